"""The GPU families of reduce, which families.py lists, and their parts."""
