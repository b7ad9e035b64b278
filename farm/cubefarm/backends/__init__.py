"""Kinds of device, and array libraries."""
