"""The commands that use devices: their options."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click


def positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise ValueError(f"{text} is not a positive number")
    return float(text)


def device_options(usual_device: str = "the GPUs, else the CPU", usual_threads: str = "1") -> Callable[[Any], Any]:
    device = click.option("--device", type=click.Choice(["cpu", "cuda"], False), help=f"[default: {usual_device}]")
    address = click.option("--address", help="Of a Ray cluster; auto on its head.  [default: an embedded Ray]")
    threads = click.option("--threads", type=click.IntRange(1), help=f"Cores a CPU device.  [default: {usual_threads}]")
    return lambda command: device(address(threads(command)))


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--out", required=True, type=click.Path(path_type=Path, file_okay=False), help="The folder to write.")
@device_options()
@click.option("--exhaustive", is_flag=True, help="Time every config.")
@click.option("--budget", type=positive, metavar="SECONDS", help="Search for this long, where most can be won.")
@click.option("--skip", multiple=True, metavar="TUNABLE", help="Leave a tunable out. May be repeated.")
@click.option(
    "--timeout",
    type=positive,
    metavar="SECONDS",
    help="For one run.  [default: 20 times the default variant's, 5 at least]",
)
@click.option("--compile-timeout", type=positive, default=60, metavar="SECONDS", help="For one compile.  [default: 60]")
def sweep(
    file: Path,
    out: Path,
    device: str | None,
    address: str | None,
    threads: int | None,
    exhaustive: bool,
    budget: float | None,
    skip: tuple[str, ...],
    timeout: float | None,
    compile_timeout: float,
) -> None:
    """Tune the calls in FILE, and write OUT/tune.msgpack. Run again, it does only what is missing or stale."""
    from cubefarm.cli.sweeping import run_sweep
    from cubefarm.sweep.plan import Options

    options = Options(exhaustive, budget, skip, (timeout, float(compile_timeout)))
    raise SystemExit(run_sweep(file, out, options, device, threads or 1, address))


@click.command()
@device_options()
def devices(device: str | None, address: str | None, threads: int | None) -> None:
    """List the devices that a sweep would use."""
    from cubefarm.cli.tables import aligned
    from cubefarm.engine.farm import Farm

    found = Farm(device, threads or 1, address).devices()
    print(
        aligned(
            [
                (machine, f"{one.kind} {place}", str(one))
                for machine in found
                for place, one in enumerate(found[machine])
            ]
        )
    )
