"""Puts cubefarm in front of every Triton autotuner of this process."""

import sys
from contextlib import suppress
from functools import lru_cache
from typing import Any

import triton
from triton.runtime.autotuner import Autotuner

from cubefarm.compilers import TRITON
from cubefarm.integrations.triton import autotuners
from cubefarm.integrations.triton.serving import AttachedKernel
from cubefarm.runtime import state
from cubefarm.store.cache import CorruptCache
from cubejit.program import Binary


def attach() -> None:
    if autotuners.VERSION < autotuners.OLDEST_VERSION:
        oldest = ".".join(map(str, autotuners.OLDEST_VERSION))
        raise ImportError(f"cubefarm needs Triton {oldest} or later, and this is {triton.__version__}")
    if autotuners.intercept(_front):
        TRITON.serve(_shipped_with_any_entry)
        TRITON.use_shipped_binaries()


def _shipped_with_any_entry(name: str) -> Binary | None:
    """Triton may need a module before any kernel is looked up, and an unswept call may suit another's binary."""
    loaded = state.loaded()
    with suppress(CorruptCache):
        if digest := _digests(loaded).get(name):
            return loaded.cache.binary(digest)
    return None


@lru_cache(maxsize=1)
def _digests(loaded: state.LoadedCache) -> dict[str, str]:
    choices = (choice for entry in loaded.cache.entries() for choice in entry.choices)
    return {name: digest for choice in choices for name, digest in choice.binaries.items()}


def _front(tuner: Autotuner, args: tuple, kwargs: dict[str, Any]) -> Any:
    kernel = tuner.__dict__.get("_cubefarm_kernel")
    if kernel is None or (kernel and kernel.tuner is not tuner):  # a copy of an autotuner is another kernel
        kernel = tuner._cubefarm_kernel = _attached(tuner)
    if kernel and not _is_compiling():
        return kernel.serve(args, kwargs)
    return autotuners.own_run(type(tuner))(tuner, *args, **kwargs)


def _attached(tuner: Autotuner) -> AttachedKernel | bool:
    try:
        return AttachedKernel(tuner)
    except (AttributeError, TypeError, ValueError, OSError) as error:
        name = getattr(getattr(tuner, "base_fn", None), "__name__", "a kernel")
        state.loaded().warn(f"{name} is left to Triton's autotuner: {error}")
        return False


def _is_compiling() -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and torch.compiler.is_compiling()
