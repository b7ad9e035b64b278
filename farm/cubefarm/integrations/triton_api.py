"""The public functions for Triton. They import it only when they are called."""

from collections.abc import Callable
from typing import Any

from cubefarm.runtime.tunable_set import TunableSet


def attach_triton() -> None:
    """Makes every kernel under `@triton.autotune` in this process a set: served by `load`, and recorded as usual."""
    from cubefarm.integrations.triton.attaching import attach

    attach()


def triton_tunable(tunables: TunableSet, launcher: Callable, kernel: Any, **options: Any) -> None:
    """Adds `launcher` to the set, with the configs of the autotuned `kernel` that it launches as its space.

    Called directly, the launcher still uses Triton's autotuner. `options` are those of `TunableSet.tunable`.
    """
    from cubefarm.integrations.triton.tunable import add_launcher

    add_launcher(tunables, launcher, kernel, options)
