"""A tunable's fingerprint: a digest of all that may decide what it computes. docs/fingerprints.md has the rules."""

import os
from collections.abc import Callable
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, Protocol

from cubefarm.compilers import COMPILERS
from cubefarm.declare import packages
from cubefarm.declare.fingerprint import kernels, libraries
from cubefarm.declare.fingerprint.cpp import code_digest
from cubefarm.declare.fingerprint.files import package_digest
from cubefarm.declare.fingerprint.homes import name_of
from cubefarm.declare.fingerprint.result import Reach
from cubefarm.declare.fingerprint.values import Values
from cubefarm.declare.fingerprint.variables import Held, is_set
from cubefarm.declare.snapshot import Origin
from cubefarm.declare.tunable import Tunable
from cubejit.program import digest_of


class Declared(Protocol):
    """What is read of a set."""

    origin: Origin
    module: str
    tunables: dict[str, Tunable]
    arrays: str | None
    reference: Callable | None
    key: Callable | None
    compare: Callable | None
    inputs: Callable | None


def reach(op: Declared, tunable: Tunable) -> Reach:
    walk = _Walk(name_of(op.origin[0].namespace).partition(".")[0] if op.origin else "")
    walk.options(op, "set")
    if not op.reference:  # then the default variant is the reference
        peers = (each for each in op.tunables.values() if each.device in (None, tunable.device))
        walk.tunable(next(peers), "default")
    walk.tunable(tunable, "tunable")
    return walk.result()


def fingerprint_of(*dependencies: Any) -> Reach:
    """Of code that belongs to no set. It takes what `depends=` takes."""
    walk = _Walk("")
    for index, dependency in enumerate(dependencies):
        walk.dependency(dependency, Held(f"depends {index}"))
    return walk.result()


class _Walk:
    """Adds what it is given, and all that this reaches, to one fingerprint."""

    def __init__(self, own_package: str) -> None:
        self._values = Values(own_package, self._special, libraries.names())
        self._origins: dict[str, Origin] = {}  # by the label of what was declared there

    def options(self, op: Declared, label: str) -> None:
        self._declared(op.origin, label)
        self._values.add((op.arrays, op.reference, op.key, op.compare, op.inputs), self._held(op.origin, label))

    def tunable(self, tunable: Tunable, label: str) -> None:
        self._declared(tunable.origin, label)
        held = self._held(tunable.origin, label)
        self._values.add((tunable.function, tunable.exact, tunable.plans, *tunable.code_in_space()), held)
        for index, dependency in enumerate(tunable.depends):
            if isinstance(dependency, os.PathLike) and not os.path.isfile(dependency):
                raise ValueError(f"tunable {tunable.name} depends on {dependency}, which is not a file")
            self.dependency(dependency, held.inner(f"depends {index}"))

    def dependency(self, dependency: Any, held: Held) -> None:
        """What a user lists counts in full: an array by its contents, and installed code by its source."""
        values = self._values
        if isinstance(dependency, (str, os.PathLike)) and os.path.isfile(dependency):
            values.files.add_file(Path(dependency))
        elif isinstance(dependency, ModuleType):
            values.add(getattr(dependency, "__version__", None), held)
            values.code.packages.add(kernels.package_of(dependency))
            if home := values.code.homes.named(dependency.__name__):
                values.code.whole(home, live=False)
                values.files.note(home.file)
        elif isinstance(dependency, FunctionType):
            values.function(dependency, held)
        elif functions := kernels.kernel_functions(dependency):
            values.code.packages.add(kernels.package_of(dependency))
            for function in functions:
                if kernels.package_of(function) not in (*libraries.names(), "cubefarm"):
                    values.function(function, held.inner(function.__name__), is_tuned=True)
        else:
            values.add(dependency, held._replace(by_content=True))

    def result(self) -> Reach:
        values, code = self._values, self._values.code
        values.finish()
        for label, origin in self._origins.items():
            if any(each.startswith(f"{label}.") for each in values.undescribed):
                self._count_statements(origin)
        values.finish()
        installed = code.packages - libraries.names() - {"cubefarm"}
        versions = {f"{name} {packages.version_of(name)}" for name in installed if not packages.is_standard(name)}
        versions |= {package_digest(name) for name in code.late_packages if values.is_looked_into(name)}
        versions |= {compiler.interface for compiler in COMPILERS}
        facts = sorted({*values.facts, *code.facts(), *values.files.facts(), *versions})
        fingerprint = digest_of("\n".join(facts).encode(errors="backslashreplace"))[:16]
        return Reach(fingerprint, frozenset(values.files.paths), frozenset(code.packages & libraries.names()))

    def _held(self, origin: Origin, label: str) -> Held:
        return Held(label, by_content=bool(origin) and origin[-1].is_in_cell)

    def _declared(self, origin: Origin, label: str) -> None:
        self._origins[label] = origin
        for place in origin[:1]:
            self._values.code.enter(self._values.code.homes.running(place.namespace, place.file))

    def _count_statements(self, origin: Origin) -> None:
        """An array or an object that a tunable holds counts by the statements that declared the tunable."""
        code = self._values.code
        for place in origin:
            home = code.homes.running(place.namespace, place.file)
            statement = home.module.statement_at(place.line) if home.module and home.is_file else None
            if home.module and statement and code.homes.is_users(home.name):
                code.count(home, statement, live=False)
                self._values.files.add_read_on_import(home, home.module.piece(statement))

    def _special(self, value: Any, held: Held) -> bool:
        if is_set(value):
            self._other_set(value, held)
            return True
        for compiler in COMPILERS:
            if identity := compiler.identify(value):
                self._values.add(identity.settings, held._replace(has_data=True))
                for path, digest in identity.digests.items():
                    code = identity.code.get(path)
                    self._values.files.add_digest(path, digest if code is None else code_digest(code))
                return True
        return False

    def _other_set(self, op: Declared, held: Held) -> None:
        """Any of its tunables may run."""
        package = op.module.partition(".")[0]
        if not self._values.code.homes.is_users(package):
            self._values.code.packages.add(package)
            if package in packages.OURS:
                return
        for name, tunable in op.tunables.items():
            self.tunable(tunable, f"{held.label} {name}")
