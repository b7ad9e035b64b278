"""A call as data, its notation and its keys."""
