"""The CUDA target: NVRTC and the driver. Each is imported on first use."""
