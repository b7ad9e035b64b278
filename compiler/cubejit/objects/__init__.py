"""The Python objects that a kernel reads, and how to tell that one has changed."""
