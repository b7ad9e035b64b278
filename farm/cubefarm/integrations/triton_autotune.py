"""Sweeps a kernel under @triton.autotune as it is written."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from cubefarm.runtime.tunable_set import TunableSet
from cubejit import Unsupported


def triton_tunable(tunables: TunableSet, launcher: Callable, kernel: Any, **options: Any) -> None:
    """Adds `launcher` to the set, with the configs of the autotuned `kernel` that it launches as its space.

    Called directly, the launcher still uses Triton's autotuner. `options` are those of `TunableSet.tunable`.
    """
    autotuner = _autotuner_of(kernel)
    offered = _take_over(autotuner)
    configs = {frozenset(config.all_kwargs().items()): config for config in autotuner.configs}
    parameters = {name for config in autotuner.configs for name in config.all_kwargs()}

    def launch_with(candidates: list, args: tuple, kwargs: dict[str, Any]) -> Any:
        token = offered.set(candidates)
        try:
            return launcher(*args, **kwargs)
        finally:
            offered.reset(token)

    def with_config(*args: Any, **kwargs: Any) -> Any:
        config = frozenset([(name, kwargs.pop(name)) for name in parameters & kwargs.keys()])
        return launch_with([configs[config]], args, kwargs)

    def with_first_unpruned(*args: Any, **kwargs: Any) -> Any:
        return launch_with(autotuner.configs, args, kwargs)

    name = options.pop("name", None) or launcher.__name__
    # Neither closure's globals are the user's, so a fingerprint must be told of all that decides a launch.
    hooks = [autotuner.early_config_prune, *dict.fromkeys(config.pre_hook for config in autotuner.configs)]
    depends = [launcher, kernel, *filter(None, hooks), *options.pop("depends", ())]
    space = [config.all_kwargs() for config in configs.values()]
    tunables.tunable(with_config, name=name, space=space, depends=depends, **options)
    if autotuner.early_config_prune:  # it may drop the default config, and an untuned call must still run
        tunables.tunable(with_first_unpruned, name=f"{name}_unpruned", depends=depends, device=options.get("device"))


def _autotuner_of(kernel: Any) -> Any:
    while not hasattr(kernel, "configs"):  # heuristics may come first
        if (kernel := getattr(kernel, "fn", None)) is None:
            raise ValueError("the kernel is not under @triton.autotune: declare its launcher with a `space` instead")
    return kernel


def _take_over(autotuner: Any) -> ContextVar[list | None]:
    """While the variable holds configs, the autotuner times nothing, and runs the first that it does not prune."""
    from triton import OutOfResources

    offered: ContextVar[list | None] = ContextVar("triton configs", default=None)
    autotuned_run = autotuner.run

    def run(*args: Any, **kwargs: Any) -> Any:
        if (candidates := offered.get()) is None:
            return autotuned_run(*args, **kwargs)
        named = dict(zip(autotuner.arg_names, args, strict=False))
        if autotuner.early_config_prune:
            kept = autotuner.early_config_prune(autotuner.configs, named, **kwargs)
            if not (candidates := kept if candidates is autotuner.configs else [c for c in candidates if c in kept]):
                raise Unsupported("early_config_prune drops it")
        config = autotuner.best_config = candidates[0]
        kwargs |= config.all_kwargs()
        if config.pre_hook:
            config.pre_hook(named | kwargs)
        try:
            return autotuner.fn.run(*args, **kwargs)
        except OutOfResources as error:  # so that an application passes to its next choice
            raise Unsupported(str(error)) from None

    autotuner.run = run
    return offered
