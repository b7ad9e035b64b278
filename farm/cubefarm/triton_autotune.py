"""Sweeps a kernel under @triton.autotune as it is written."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from cubefarm.tunable_set import TunableSet
from cubejit import Unsupported


def triton_tunable(tunables: TunableSet, launcher: Callable, kernel: Any, **options: Any) -> None:
    """Adds `launcher` to the set, with the configs of the autotuned `kernel` that it launches as its space.

    Called directly, the launcher still uses Triton's autotuner. `options` are those of `TunableSet.tunable`.
    """
    while not hasattr(kernel, "configs"):  # heuristics may come first
        if (kernel := getattr(kernel, "fn", None)) is None:
            raise ValueError("the kernel is not under @triton.autotune: declare its launcher with a `space` instead")
    configs = {_identity(config.all_kwargs()): config for config in kernel.configs}
    names = {name for config in kernel.configs for name in config.all_kwargs()}
    chosen: ContextVar[Any] = ContextVar("triton config", default=None)
    autotuned_run = kernel.run

    def run(*args: Any, **kwargs: Any) -> Any:
        if (config := chosen.get()) is None:
            return autotuned_run(*args, **kwargs)
        named = dict(zip(kernel.arg_names, args, strict=False))
        if kernel.early_config_prune and config not in kernel.early_config_prune(kernel.configs, named, **kwargs):
            raise Unsupported("early_config_prune drops it")
        kwargs |= config.all_kwargs()
        if config.pre_hook:
            config.pre_hook(named | kwargs)
        return kernel.fn.run(*args, **kwargs)

    def launch(*args: Any, **kwargs: Any) -> Any:
        token = chosen.set(configs[_identity({name: kwargs.pop(name) for name in names & kwargs.keys()})])
        try:
            return launcher(*args, **kwargs)
        finally:
            chosen.reset(token)

    kernel.run = run
    options = {"name": launcher.__name__, **options, "depends": [launcher, kernel, *options.get("depends", ())]}
    tunables.tunable(launch, space=[config.all_kwargs() for config in configs.values()], **options)


def _identity(config: dict[str, Any]) -> frozenset:
    return frozenset(config.items())
