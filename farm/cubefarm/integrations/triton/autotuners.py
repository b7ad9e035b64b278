"""What cubefarm does with Triton's autotuner: stand in front of it, ask it for configs, and make it launch one.

Nothing here changes an autotuner's `configs` or `nargs`, so all of it is safe under threads.
"""

from collections.abc import Callable, Iterator, Sized
from functools import cache, wraps
from typing import Any

import triton
from triton.runtime.autotuner import Autotuner

Launch = Callable[[tuple, dict[str, Any]], Any]  # of a kernel's arguments; `grid` and `warmup` are among the keywords
Front = Callable[[Autotuner, tuple, dict[str, Any]], Any]

VERSION = tuple(map(int, triton.__version__.split(".")[:2]))
OLDEST_VERSION = (3, 6)


def intercept(front: Front) -> bool:
    """Sends the launches of every autotuner to `front`, those of future subclasses too. False if they go there now."""
    if hasattr(Autotuner, "_cubefarm_own_run"):
        return False
    for kind in _family(Autotuner):
        _wrap_run(kind, front)

    def wrap_subclass(kind: type, /, **options: Any) -> None:
        super(Autotuner, kind).__init_subclass__(**options)
        _wrap_run(kind, front)

    Autotuner.__init_subclass__ = classmethod(wrap_subclass)
    return True


def own_run(kind: Any) -> Callable:
    """The `run` of a class of autotuners, as it is without cubefarm."""
    return getattr(kind, "_cubefarm_own_run", kind.run)


def named(tuner: Autotuner, args: tuple, kwargs: dict[str, Any]) -> dict[str, Any]:
    return dict(zip(tuner.arg_names, args, strict=False)) | kwargs


def pruned(tuner: Autotuner, args: tuple, kwargs: dict[str, Any]) -> list:
    """The configs that Triton would time on this launch. A pruner may drop some, or make new ones."""
    if len(tuner.configs) == 1:
        return list(tuner.configs)
    twin = _twin(tuner, list(tuner.configs))
    twin.nargs = named(tuner, args, {})
    return list(twin.prune_configs(dict(kwargs)))


def has_pruner(tuner: Autotuner) -> bool:
    return (
        bool(tuner.early_config_prune or tuner.perf_model) or type(tuner).prune_configs is not Autotuner.prune_configs
    )


def launcher(tuner: Autotuner, config: triton.Config) -> Launch:
    """What launches with this config and times nothing. It runs the config's `pre_hook`, and sets `best_config`."""
    run, options = own_run(type(tuner)), config.all_kwargs()

    def through_its_run(args: tuple, kwargs: dict[str, Any]) -> Any:
        twin = _twin(tuner, [config])
        twin._cubefarm_launch = directly
        return run(twin, *args, **kwargs)

    def directly(args: tuple, kwargs: dict[str, Any]) -> Any:
        tuner.best_config = config
        if config.pre_hook is not None:
            config.pre_hook(named(tuner, args, kwargs) | options)
        return tuner.fn.run(*args, **kwargs, **options)

    return directly if run is own_run(Autotuner) else through_its_run


def reset(tuner: Autotuner, config: triton.Config, args: tuple, kwargs: dict[str, Any]) -> None:
    """Zeroes the arguments named in `reset_to_zero`, as Triton does once it has tuned."""
    tuner.pre_hook(named(tuner, args, kwargs) | config.all_kwargs(), reset_only=True)


def would_time(tuner: Autotuner, candidates: Sized) -> bool:
    """Whether Triton would tune, and then reset, on a new key."""
    return len(candidates if VERSION >= (3, 8) else tuner.configs) > 1


def tuning_key(tuner: Autotuner, args: tuple, kwargs: dict[str, Any]) -> tuple:
    """Triton tunes once for each of these."""
    given = {name: value for name, value in named(tuner, args, kwargs).items() if name in tuner.arg_names}
    types = [str(value.dtype) for value in given.values() if hasattr(value, "dtype")]
    return (*(given[name] for name in tuner.keys if name in given), *types)


def _family(kind: Any) -> Iterator[type]:
    yield kind
    for subclass in kind.__subclasses__():
        yield from _family(subclass)


def _wrap_run(kind: Any, front: Front) -> None:
    author = next(parent for parent in kind.__mro__ if "run" in vars(parent))
    if "_cubefarm_outermost" in vars(kind) or (author is not kind and issubclass(author, Autotuner)):
        return
    own = kind.run

    @wraps(own)
    def run(self: Autotuner, /, *args: Any, **kwargs: Any) -> Any:
        if self._cubefarm_outermost is kind:
            return front(self, args, kwargs)
        # A subclass has called its parent's. With one config, all that Triton's own does is launch it.
        if kind is Autotuner and (launch := getattr(self, "_cubefarm_launch", None)):
            return launch(args, kwargs)
        return own(self, *args, **kwargs)

    kind.run = run
    kind._cubefarm_own_run = own
    kind._cubefarm_outermost = kind


def _twin(tuner: Autotuner, configs: list) -> Any:
    """The same autotuner, in that it shares its attributes, but with `configs` and `nargs` of its own."""
    kind: Any = type(tuner)
    twin: Any = object.__new__(_twin_class(kind))
    twin.__dict__ = tuner.__dict__
    twin.configs, twin.nargs = configs, None
    return twin


@cache
def _twin_class(kind: type) -> type:
    members = {"__slots__": ("configs", "nargs", "_cubefarm_launch"), "_cubefarm_outermost": None}
    return type(kind.__name__, (kind,), members)
