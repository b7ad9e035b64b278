"""`cf.sweep`. It imports the rest when it is called, so that importing cubefarm stays quick."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from cubefarm.declare.declaration import Declaration


def sweep(
    target: Declaration | str | os.PathLike,
    /,
    calls: Iterable[Any] | None = None,
    *,
    out: str | os.PathLike,
    device: str | None = None,
    address: str | None = None,
    threads: int | None = None,
    arrays: str | None = None,
    retry: bool = False,
    exhaustive: bool = False,
    strict: bool = False,
    budget: float | None = None,
    skip: str | Sequence[str] = (),
    timeout: float | None = None,
    compile_timeout: float | None = None,
) -> list[dict[str, Any]]:
    """Tunes a set on these very arguments, or the calls in a sweep file, and returns a row for each variant tried.

    Each of `calls` is a tuple of arguments, a dict of them by name, or a lone argument. The options are those of
    `cubefarm sweep`, which this runs in a process of its own. See docs/workbench.md.
    """
    from cubefarm.workbench import launching

    options = {
        "device": device,
        "address": address,
        "threads": threads,
        "arrays": arrays,
        "retry": bool(retry),
        "exhaustive": bool(exhaustive),
        "budget": budget,
        "skip": [skip] if isinstance(skip, str) else list(skip),
        "timeout": timeout,
        "compile-timeout": compile_timeout,
    }
    if isinstance(target, Declaration) and calls is not None:
        return launching.sweep_set(target, calls, Path(out), options, strict)
    if isinstance(target, (str, os.PathLike)) and calls is None:
        return launching.sweep_file(Path(target), Path(out), options, strict)
    raise TypeError('cf.sweep takes a set and its calls, as in cf.sweep(op, [(a, b)], out="out"), or a file alone')
