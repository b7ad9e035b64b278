"""cubeops.matmul. A family plans a problem, given a number of threads or a GPU's setting, and a config."""
