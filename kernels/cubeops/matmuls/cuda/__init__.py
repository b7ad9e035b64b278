"""The GPU families of matmul, which families.py lists, and their parts."""
