"""A tunable: one callable and the space of its configs."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

from cubefarm.backends import backend_named
from cubefarm.calls.keys import plain
from cubefarm.calls.spec import leaves
from cubefarm.declare import snapshot
from cubefarm.errors import at, nearest
from cubefarm.space import Config, Space, Where
from cubejit import Unsupported
from cubejit.program import digest_of

SpaceDescription = Mapping[str, Iterable] | Iterable[Mapping[str, Any]]
Predicates = Callable[..., Any] | Sequence[Callable[..., Any]]
_VARIADIC = inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD


class Variant(NamedTuple):
    """A tunable with one config, in plain values."""

    tunable: str
    config: Config

    @property
    def identity(self) -> str:
        return repr((self.tunable, sorted(self.config.items())))

    def fault_id(self, fingerprint: str) -> int:
        """A short name for this variant of this code, in a list of those that failed."""
        return int(digest_of(f"{self.identity} {fingerprint}".encode())[:12], 16)

    def __str__(self) -> str:
        return self.tunable + "".join(f" {name}={value}" for name, value in self.config.items())


class Planned:
    """Makes its plan at the first call, and keeps it."""

    def __init__(self, planner: Callable[..., Callable]) -> None:
        self._planner = planner
        self.run: Callable = self._plan_and_run

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.run(*args, **kwargs)

    def _plan_and_run(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            plan = self._planner(*args, **kwargs)
        except Unsupported as refusal:
            plan = partial(_refuse, str(refusal))
        if not callable(plan):
            raise TypeError(f"a tunable with plans=True must return a function, not {type(plan).__name__}")
        self.run = plan
        return plan(*args, **kwargs)


def _refuse(reason: str, /, *args: Any, **kwargs: Any) -> None:
    raise Unsupported(reason)


def parameters_of(function: Callable) -> tuple[Mapping[str, inspect.Parameter], bool]:
    """The named parameters, and whether it takes any other keyword."""
    try:
        parameters = inspect.signature(function).parameters
    except ValueError:  # some built-ins do not say
        return {}, True
    named = {name: parameter for name, parameter in parameters.items() if parameter.kind not in _VARIADIC}
    return named, any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())


def refuse_options(owner: Callable, unknown: Mapping[str, Any]) -> None:
    for name in unknown:
        raise TypeError(f"{owner.__name__} has no option {name}{nearest(name, parameters_of(owner)[0])}")


class Tunable:
    """Configs are in plain values everywhere but in `real_config`, so that they can be stored and sent."""

    def __init__(
        self,
        function: Callable,
        name: str,
        space: SpaceDescription | None,
        where: Predicates | None,
        default: Mapping[str, Any] | None,
        device: str | None,
        depends: Sequence,
        plans: bool,
        exact: bool,
    ) -> None:
        self.function, self.name, self.device, self.depends = function, name, device, tuple(depends)
        self.plans, self.exact = plans, exact
        self._where: list[Any] = []
        if where:
            self._where = list(where) if isinstance(where, (list, tuple)) else [where]
        self._default = dict(default or {})
        self._described: dict[str, Sequence] | list[Mapping[str, Any]]
        if isinstance(space, Mapping):
            self._described = {parameter: self._values(parameter, values) for parameter, values in space.items()}
        else:
            self._described = [{}] if space is None else list(space)
        self._objects: dict[tuple[str, Any], Any] = {}  # by parameter and plain value
        self.origin = snapshot.origin()
        self._check()

    @cached_property
    def space(self) -> Space:
        described = self._described
        if isinstance(described, dict):
            lists = {name: self._plain_values(name, values) for name, values in described.items()}
            return Space(lists, list(map(self._rule, self._where)))
        return Space(list(map(self.plain_config, described)), list(map(self._rule, self._where)))

    @cached_property
    def default(self) -> Config:
        space = self.space  # first, since it names the objects
        if self._default and self._default.keys() == set(self.parameter_names()):
            return self.plain_config({name: self._default[name] for name in self.parameter_names()})
        if (first := space.first()) is None and not self._default:
            raise ValueError(f"`where` of tunable {self.name} allows no config")
        return (first or {}) | self.plain_config(self._default)

    def replaces(self, earlier: "Tunable") -> bool:
        """Whether a notebook has declared it again: in another cell, an edited one, or the same one run twice."""
        now, before = self.origin[-1], earlier.origin[-1]
        if not (now.is_in_cell and before.is_in_cell) or self.name == "<lambda>":
            return False
        # Each run of a cell compiles it anew, and a loop in it does not.
        return now.file != before.file or (now.line == before.line and now.code is not before.code)

    def code_in_space(self) -> list:
        """The functions and classes behind the values in its space."""
        self.space  # noqa: B018  (names the objects)
        found = (leaf if callable(leaf) else type(leaf) for leaf in leaves(list(self._objects.values())))
        return [code for code in dict.fromkeys(found) if getattr(code, "__module__", "") not in ("builtins", "numpy")]

    def allows(self, config: Config) -> bool:
        return config in self.space or (bool(self._default) and config == self.default)

    def plain_config(self, config: Mapping[str, Any]) -> Config:
        return {name: self._plain(name, value) for name, value in config.items()}

    def real_config(self, config: Config) -> Config:
        self.space  # noqa: B018  (names the objects)
        return {name: self._real(name, value) for name, value in config.items()}

    def bound(self, config: Config) -> Callable:
        """What runs a variant. If the tunable plans, it serves only calls like the first that it is given."""
        function = partial(self.function, **self.real_config(config)) if config else self.function
        return Planned(function) if self.plans else function

    def _plain(self, name: str, value: Any) -> Any:
        stored = plain(value)
        if stored is not value:
            while self._objects.setdefault((name, repr(stored)), value) is not value and callable(value):
                stored = f"{stored}'"  # lambdas share a name
        return stored

    def _plain_values(self, name: str, values: Sequence) -> Sequence:
        return values if isinstance(values, range) else [self._plain(name, value) for value in values]

    def _real(self, name: str, value: Any) -> Any:
        return self._objects.get((name, repr(value)), value) if self._objects else value

    def parameter_names(self) -> list[str]:
        if isinstance(self._described, dict):
            return list(self._described)
        return list(dict.fromkeys(name for config in self._described for name in config))

    def declared_values(self, parameter: str) -> Sequence:
        """In plain values, before `where` has had its say."""
        self.space  # noqa: B018  (names the objects)
        if isinstance(self._described, dict):
            return self._plain_values(parameter, self._described[parameter])
        return self._plain_values(parameter, [config[parameter] for config in self._described if parameter in config])

    def _rule(self, where: Callable[..., Any]) -> Where:
        named, takes_any = parameters_of(where)
        names = [name for name in self.parameter_names() if takes_any or name in named]
        if not self._objects and set(names) == set(named) and all(p.kind < p.KEYWORD_ONLY for p in named.values()):
            return list(named), where
        return names, lambda *values: where(**{n: self._real(n, v) for n, v in zip(names, values, strict=True)})

    def _values(self, parameter: str, values: Any) -> Sequence:
        if isinstance(values, range) and values:  # it may be too long to list
            return values
        if isinstance(values, str) or not isinstance(values, Iterable) or not (listed := list(values)):
            raise ValueError(f"in the space of tunable {self.name}, {parameter} needs a list of values, not {values!r}")
        return sorted(listed, key=repr) if isinstance(values, (set, frozenset)) else listed

    def _check(self) -> None:
        if self.device is not None:
            with at(f"tunable {self.name}"):
                backend_named(self.device)
        if isinstance(self._described, list) and {isinstance(c, Mapping) for c in self._described} != {True}:
            raise ValueError(f"the space of tunable {self.name} must be a dict of lists, or a list of dicts")
        names = self.parameter_names()
        accepted, takes_any = parameters_of(self.function)
        if not all(map(callable, self._where)):
            raise ValueError(f"`where` of tunable {self.name} must be a function, or a list of functions")
        needed = [n for where in self._where for n, p in parameters_of(where)[0].items() if p.default is p.empty]
        for what, used, owner, known in (
            ("its space", [] if takes_any else names, "the function", accepted),
            ("`where`", needed, "its space", names),
            ("`default`", self._default, "its space", names),
        ):
            for name in used:
                if name not in known:
                    raise ValueError(
                        f"tunable {self.name}: {what} has {name}, but {owner} does not{nearest(name, known)}"
                    )
