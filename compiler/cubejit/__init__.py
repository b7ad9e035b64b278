"""A kernel language and compiler for CUDA and the CPU."""

from cubejit.errors import CompileError, MissingToolchain, Unsupported
from cubejit.source import Source

__all__ = ["CompileError", "MissingToolchain", "Source", "Unsupported"]
