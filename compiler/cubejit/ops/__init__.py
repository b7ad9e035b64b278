"""The operations of the kernel language. Each has its typing, its lowerings and its lowest architecture in one place.

A name in a module's __all__ is a name in cubejit.
"""
