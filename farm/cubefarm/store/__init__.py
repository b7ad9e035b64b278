"""The cache and the journal."""
