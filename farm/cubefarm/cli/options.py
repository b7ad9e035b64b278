"""The kinds of argument that several commands take."""

import math
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from cubefarm.backends import all_kinds
from cubefarm.errors import BadInput
from cubefarm.store.cache import cache_file

PATH = click.Path(path_type=Path)


def positive(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise ValueError(f"{text} is not a positive number")


def cache_argument(command: Any) -> Any:
    return click.argument("cache", type=PATH, callback=lambda _, __, path: cache_file(path))(command)


def device_options(usual_device: str = "the GPUs, else the CPU", usual_threads: str = "1") -> Callable[[Any], Any]:
    device = click.option("--device", type=click.Choice(all_kinds(), False), help=f"[default: {usual_device}]")
    address = click.option("--address", help="Of a Ray cluster; auto on its head.  [default: an embedded Ray]")
    threads = click.option("--threads", type=click.IntRange(1), help=f"Cores a CPU device.  [default: {usual_threads}]")
    return lambda command: device(address(threads(command)))


def refuse_overwriting(source: Path, out: Path | None) -> None:
    if out and out.resolve() == source.resolve():
        raise BadInput(f"that would overwrite {source}")
