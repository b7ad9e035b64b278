"""Checks and times variants in this process. In a sweep, that is a child which may die."""
