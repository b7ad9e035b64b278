"""Plumbing that knows nothing of tuning."""
