"""cubeops.reduce. A family plans a problem, given a number of threads or a GPU, and a config."""
