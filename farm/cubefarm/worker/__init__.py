"""One device and its child processes. It touches neither CUDA nor code of users."""
