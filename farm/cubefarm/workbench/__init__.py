"""Everyday work around a sweep: start one from Python, try one variant, prune a folder."""
