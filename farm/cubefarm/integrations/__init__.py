"""PyTorch and Triton."""
