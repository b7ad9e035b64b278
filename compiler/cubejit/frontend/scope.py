"""The names of one call, as the globals in which its expressions run."""

from collections.abc import Callable
from typing import Any

from cubejit.frontend.builtins import BUILTINS
from cubejit.objects.reach import FRAME


class Scope(dict):
    """Holds the function's own names. Any other is looked up where Python would, at the time of use."""

    def __init__(self, function: Callable, local_names: set[str], arguments: dict[str, Any]) -> None:
        super().__init__(arguments, __builtins__=BUILTINS)
        self[FRAME] = True
        self._globals, self._local_names = function.__globals__, local_names
        self._cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        self.lost: dict[str, str] = {}  # why a name that was assigned has no value now

    def __missing__(self, name: str) -> Any:
        if name in self._local_names:
            raise Unassigned(f"`{name}` cannot be used here: {self.lost.get(name, 'it has not been assigned yet')}")
        return self._cells[name].cell_contents if name in self._cells else self._globals[name]

    def get(self, name: str, default: Any = None) -> Any:
        try:
            return self[name]
        except (KeyError, ValueError, Unassigned):
            return default


class Unassigned(TypeError):
    """One of the function's own names has no value at this point."""
