"""The variant that `--tunable` and `--set` ask for."""

import ast
from collections.abc import Sequence
from typing import Any, NamedTuple

from cubefarm.calls.keys import plain
from cubefarm.declare.declaration import Declaration
from cubefarm.declare.tunable import Tunable, Variant
from cubefarm.errors import BadInput, nearest
from cubefarm.space import Config


class Wanted(NamedTuple):
    """A tunable, and the values of some of its parameters as they were typed."""

    tunable: Tunable
    texts: dict[str, str]

    @classmethod
    def of(cls, op: Declaration, kind: str, name: str | None, settings: Sequence[str]) -> "Wanted":
        texts = dict(map(_split, settings))
        if name is None:
            tunables = op.tunables_for(kind)
        elif name not in op.tunables:
            known = nearest(name, op.tunables) or f"; its tunables are: {', '.join(op.tunables)}"
            raise BadInput(f"{op.name} has no tunable {name}{known}")
        elif op.tunables[name].device not in (None, kind):
            raise BadInput(f"tunable {name} needs --device {op.tunables[name].device}")
        else:
            tunables = [op.tunables[name]]
        if not tunables:
            raise BadInput(f"{op.name} has no tunable for {kind}")
        tunable = max(tunables, key=lambda each: len(texts.keys() & each.parameter_names()))
        for parameter in texts:
            if parameter not in (names := tunable.parameter_names()):
                known = nearest(parameter, names) or f"; its parameters are: {', '.join(names) or 'none'}"
                raise BadInput(f"tunable {tunable.name} has no parameter {parameter}{known}")
        return cls(tunable, texts)

    def variant(self, default: Config) -> Variant:
        given = {name: self._value(name, text, default.get(name)) for name, text in self.texts.items()}
        return Variant(self.tunable.name, default | given)

    def _value(self, name: str, text: str, default: Any) -> Any:
        """One of the declared values, as tables print it; else a Python literal; else the text."""
        declared = self.tunable.declared_values(name)
        if not isinstance(declared, range):
            for value in declared:
                if str(value) == text or (isinstance(value, bool) and str(value).lower() == text.lower()):
                    return value
        try:
            return plain(ast.literal_eval(text))
        except (ValueError, SyntaxError):
            if isinstance(default, (int, float)):
                raise BadInput(f"--set {name} needs a value like {default}, not {text!r}") from None
            return text


def _split(setting: str) -> tuple[str, str]:
    name, equals, text = setting.partition("=")
    if not equals:
        raise BadInput(f"--set takes PARAM=VALUE, such as block=64, not {setting!r}")
    return name.strip(), text.strip()
