"""cubeops.matmul. A family is a function from a problem and a config to a launch."""
