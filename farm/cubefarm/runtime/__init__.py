"""The cache inside an application: from a call to the variant that runs it."""
