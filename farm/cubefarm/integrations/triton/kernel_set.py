"""An autotuned kernel as a set: its one tunable has the kernel's configs as its space."""

import inspect
import os
import pickle
import re
from collections.abc import Callable
from functools import partial
from keyword import iskeyword
from pathlib import Path
from typing import Any

import triton
from triton.runtime import _allocation
from triton.runtime.autotuner import Autotuner

from cubefarm.calls.keys import plain, stable_text
from cubefarm.compilers import triton_kernels
from cubefarm.compilers.triton_kernels import global_of, layers, reduce_kernel, source_of
from cubefarm.declare.fingerprint.result import Reach
from cubefarm.declare.tunable import Planned, Tunable, Variant
from cubefarm.declare.voted import VotedSet
from cubefarm.integrations.triton import autotuners
from cubefarm.integrations.triton.arguments import Parameters
from cubefarm.integrations.triton.fingerprint import fingerprint_of, hooks_of
from cubefarm.runtime.state import ServedSet
from cubefarm.space import Config
from cubefarm.util.pickling import pickled
from cubejit import Unsupported
from cubejit.program import digest_of

TUNABLE = "config"


def variant_of(config: triton.Config) -> Variant:
    return Variant(TUNABLE, {name: plain(value) for name, value in config.all_kwargs().items()})


def _by_identity(configs: list[triton.Config]) -> dict[str, triton.Config]:
    found: dict[str, triton.Config] = {}
    for config in configs:
        found.setdefault(variant_of(config).identity, config)
    return found


class KernelSet(ServedSet, VotedSet):
    """A sweep calls its variants on a recorded launch: the kernel's arguments, with a RecordedGrid as `grid`."""

    def __init__(self, tuner: Autotuner, name: str | None = None, place: str | None = None) -> None:
        super().__init__(name or _name_of(tuner), arrays="torch", any_shape=True)
        function = layers(tuner)[-1]
        self.tuner, self.parameters = tuner, Parameters(tuner)
        self.module = function.__module__
        self.place = place or _place_of(tuner)
        self.declared, self._declared_list = _by_identity(tuner.configs), list(tuner.configs)
        self.tunables[TUNABLE] = _Configs(self)
        self._recorded_fingerprint: str | None = None

    def summary(self, args: tuple, kwargs: dict[str, Any]) -> dict[str, Any]:
        return self.parameters.summary(args, kwargs)

    def offered(self, args: tuple, kwargs: dict[str, Any]) -> dict[str, triton.Config]:
        """The configs that its pruner gives for a launch, by the identities of their variants."""
        if not autotuners.has_pruner(self.tuner) and self.tuner.configs == self._declared_list:
            return self.declared
        return _by_identity(autotuners.pruned(self.tuner, args, kwargs))

    def variants_for(self, args: tuple, kwargs: dict[str, Any]) -> list[Variant]:
        return list(map(variant_of, self.offered(args, kwargs).values()))

    def reach(self, tunable: str) -> Reach:
        if tunable not in self._reaches:
            fingerprint = self._recorded_fingerprint or fingerprint_of(self.tuner)
            self._reaches[tunable] = Reach(fingerprint, frozenset(), frozenset({"triton"}))
        return self._reaches[tunable]

    def pickled(self) -> bytes:
        """For a sweep. A kernel that goes by value takes its fingerprint along, since that is read from files."""
        is_copied = triton_kernels.importable_as(self.tuner) is None
        fingerprint = self.fingerprint(TUNABLE) if is_copied else None
        tuner = pickled(self.tuner, reduce_kernel)[0]
        return pickle.dumps(_Revival((triton_kernels.own_folders(), tuner, self.name, self.place, fingerprint)))


class _Revival:
    def __init__(self, arguments: tuple) -> None:
        self._arguments = arguments

    def __reduce__(self) -> tuple:
        return _revived, self._arguments


def _revived(folders: list[str], tuner: bytes, name: str, place: str, fingerprint: str | None) -> KernelSet:
    triton_kernels.search_also(folders)
    found = KernelSet(pickle.loads(tuner), name, place if fingerprint else None)
    if fingerprint:
        found._recorded_fingerprint, found.module = fingerprint, ""
    return found


class _Configs(Tunable):
    """Its declared space is only what a pruner starts from."""

    def __init__(self, op: KernelSet) -> None:
        self._op = op
        space = [variant_of(config).config for config in op.declared.values()]
        super().__init__(_any_arguments, TUNABLE, space, None, None, None, (), True, False)

    def allows(self, config: Config) -> bool:
        return True

    def bound(self, config: Config) -> Callable:
        return Planned(partial(self._plan, Variant(TUNABLE, config)))

    def _plan(self, variant: Variant, /, *args: Any, **kwargs: Any) -> Callable:
        tuner = self._op.tuner
        if (config := self._op.offered(args, kwargs).get(variant.identity)) is None:
            raise Unsupported("the kernel does not offer this config for this call")
        launch, grid = autotuners.launcher(tuner, config), kwargs["grid"].of_config(config)
        _provide_scratch_memory()

        def run(*args: Any, **kwargs: Any) -> None:
            kwargs["grid"] = grid
            if len(tuner.configs) > 1:
                autotuners.reset(tuner, config, args, kwargs)
            launch(args, kwargs)

        return run


def _any_arguments(*args: Any, **kwargs: Any) -> None:
    """Stands for the kernel where a set's functions are inspected."""


def _provide_scratch_memory() -> None:
    """Some kernels need an allocator, which their program sets and a sweep does not run."""
    if isinstance(_allocation._allocator.get(), _allocation.NullAllocator):
        import torch

        triton.set_allocator(lambda size, alignment, stream: torch.empty(size, dtype=torch.int8, device="cuda"))


def _name_of(tuner: Autotuner) -> str:
    """The same in every process. It ends with the function's name."""
    function = layers(tuner)[-1]
    parts = _module_of(function).split(".")
    if not (held := global_of(tuner)):
        parts += [*function.__qualname__.split(".<locals>.")[:-1], f"made_{_digest_of_making(tuner)}"]
    elif held.name != function.__name__:
        parts.append(held.name)
    words = [re.sub(r"\W", "_", part, flags=re.ASCII) for part in (*parts, function.__name__)]
    return ".".join(word if word.isidentifier() and not iskeyword(word) else f"_{word}" for word in words)


def _module_of(function: Any) -> str:
    if function.__module__ not in ("__main__", "__mp_main__", None):
        return function.__module__
    return Path(function.__globals__.get("__file__", "main")).stem


def _digest_of_making(tuner: Autotuner) -> str:
    """Kernels from one factory share a name, and differ in what they close over."""
    *_, jitted, function = layers(tuner)
    facts = [source_of(jitted)[0], tuner.keys, [variant_of(config).identity for config in tuner.configs]]
    for each in filter(inspect.isfunction, (function, *hooks_of(tuner))):
        for value in (*inspect.getclosurevars(each).nonlocals.values(), *(each.__defaults__ or ())):
            try:
                facts.append(stable_text(value))
            except TypeError:
                facts.append(type(value).__name__)
    return digest_of(repr(facts).encode())[:8]


def _place_of(tuner: Autotuner) -> str:
    *_, jitted, function = layers(tuner)
    lines, first = source_of(jitted)
    decorators = next((count for count, line in enumerate(lines) if line.lstrip().startswith("def ")), 0)
    return f"{os.path.abspath(function.__code__.co_filename)}:{first + decorators}"
