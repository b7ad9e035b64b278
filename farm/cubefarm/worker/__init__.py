"""One device and its child processes. Only the children touch the device or code of users."""
