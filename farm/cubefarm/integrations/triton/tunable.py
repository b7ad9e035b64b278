"""Makes the launcher of a kernel under @triton.autotune a tunable, with the kernel's configs as its space."""

import inspect
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import triton
from triton.runtime.autotuner import Autotuner

from cubefarm.compilers import TRITON
from cubefarm.compilers.triton_kernels import layers
from cubefarm.integrations.triton import autotuners
from cubefarm.runtime.tunable_set import TunableSet
from cubejit import Unsupported

_FIRST_UNPRUNED = "the first config that the pruner gives"


def add_launcher(tunables: TunableSet, launcher: Callable, kernel: Any, options: dict[str, Any]) -> None:
    tuner = next((layer for layer in layers(kernel) if isinstance(layer, Autotuner)), None)
    if tuner is None:
        raise ValueError("the kernel is not under @triton.autotune: declare its launcher with a `space` instead")
    TRITON.use_shipped_binaries()
    wanted = _take_over(tuner)
    configs = {frozenset(config.all_kwargs().items()): config for config in tuner.configs}
    parameters = {name for config in tuner.configs for name in config.all_kwargs()}

    def launch_with(config: Any, args: tuple, kwargs: dict[str, Any]) -> Any:
        token = wanted.set(config)
        try:
            return launcher(*args, **kwargs)
        finally:
            wanted.reset(token)

    def with_config(*args: Any, **kwargs: Any) -> Any:
        config = frozenset([(name, kwargs.pop(name)) for name in parameters & kwargs.keys()])
        return launch_with(configs[config], args, kwargs)

    def with_first_unpruned(*args: Any, **kwargs: Any) -> Any:
        return launch_with(_FIRST_UNPRUNED, args, kwargs)

    with_config.__signature__ = _signature_with(launcher, sorted(parameters))  # type: ignore[attr-defined]
    with_first_unpruned.__signature__ = _signature_with(launcher, [])  # type: ignore[attr-defined]
    name = options.pop("name", None) or launcher.__name__
    # Neither closure's globals are the user's, so a fingerprint must be told of all that decides a launch.
    hooks = [tuner.early_config_prune, *dict.fromkeys(config.pre_hook for config in tuner.configs)]
    depends = [launcher, kernel, *filter(None, hooks), *options.pop("depends", ())]
    space = [config.all_kwargs() for config in configs.values()]
    tunables.tunable(with_config, name=name, space=space, depends=depends, **options)
    if tuner.early_config_prune:  # it may drop the default config, and an untuned call must still run
        tunables.tunable(with_first_unpruned, name=f"{name}_unpruned", depends=depends, device=options.get("device"))


def _signature_with(launcher: Callable, config: list[str]) -> inspect.Signature:
    """The launcher's own, so that a set knows its parameters, and then the config's."""
    own = list(inspect.signature(launcher).parameters.values())
    if config and not any(each.kind is each.VAR_KEYWORD for each in own):
        own.append(inspect.Parameter("triton_config", inspect.Parameter.VAR_KEYWORD))
    return inspect.Signature(own)


def _take_over(tuner: Autotuner) -> ContextVar:
    """While the variable holds a config, the autotuner times nothing, and launches with that."""
    if "_cubefarm_wanted" in vars(tuner):
        return tuner._cubefarm_wanted
    wanted: ContextVar = ContextVar("triton config", default=None)

    def run(*args: Any, **kwargs: Any) -> Any:
        if (config := wanted.get()) is None:
            return type(tuner).run(tuner, *args, **kwargs)
        try:
            return autotuners.launcher(tuner, _as_pruned(tuner, config, args, kwargs))(args, kwargs)
        except triton.OutOfResources as error:  # so that an application passes to its next choice
            raise Unsupported(str(error)) from None

    tuner.run, tuner._cubefarm_wanted = run, wanted
    return wanted


def _as_pruned(tuner: Autotuner, config: Any, args: tuple, kwargs: dict[str, Any]) -> triton.Config:
    """A pruner may keep a config, drop it, or make another of it."""
    if not tuner.early_config_prune:
        return config

    def prune(configs: list) -> list:
        return list(tuner.early_config_prune(configs, autotuners.named(tuner, args, {}), **kwargs) or ())

    kept = prune(list(tuner.configs))
    if config is not _FIRST_UNPRUNED:
        declared = [each.all_kwargs() for each in tuner.configs]
        if same := [each for each in kept if each.all_kwargs() == config.all_kwargs()]:
            kept = same
        else:
            kept = prune([config]) if any(each.all_kwargs() not in declared for each in kept) else []
    if not kept:
        raise Unsupported("early_config_prune drops it")
    return kept[0]
