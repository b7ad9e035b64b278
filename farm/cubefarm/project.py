"""Finds the set that a call names. Only sweeps and checks import users' modules."""

import importlib
import sys
import traceback
from collections.abc import Sequence

from cubefarm.errors import BadInput, nearest
from cubefarm.tunable_set import TunableSet


def search_in(folders: Sequence[str]) -> None:
    sys.path[:0] = folders


def find_set(op: str) -> TunableSet:
    module_name, _, attribute = op.rpartition(".")
    try:
        module = importlib.import_module(module_name)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(f"{error.name}."):
            from pkgutil import iter_modules

            hint = nearest(module_name, (found.name for found in iter_modules()))
            raise BadInput(f"no module {module_name} is here, beside the sweep file or installed{hint}") from None
        raise BadInput(f"importing {module_name} failed: {explained(error)}") from None
    if not isinstance(found := getattr(module, attribute, None), TunableSet):
        sets = [name for name, value in vars(module).items() if isinstance(value, TunableSet)]
        hint = nearest(attribute, sets) or f"; its sets are: {', '.join(sets) or 'none'}"
        raise BadInput(f"{module_name} has no TunableSet named {attribute}{hint}")
    return found


def explained(error: BaseException) -> str:
    """An exception in a user's code, and the last place there that it passed through."""
    frames = traceback.extract_tb(error.__traceback__)
    foreign = (
        "<frozen",
        "-packages/",
        "/cubefarm/bench/",
        "/cubefarm/project",
        "/cubefarm/tunable",
        "/cubejit/",
        "/lib/python",
    )
    own = [frame for frame in frames if not any(part in frame.filename for part in foreign)]
    return f"{type(error).__name__}: {error}" + (f" ({own[-1].filename}:{own[-1].lineno})" if own else "")
