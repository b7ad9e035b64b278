"""The CPU target: the host, its C++ compiler and loading."""
