"""The CPU families of matmul, which families.py lists, and their parts."""
