"""The operations of the kernel language. Each has its typing, lowerings, architectures and model in one place.

A name in a module's __all__ is a name in cubejit.
"""
