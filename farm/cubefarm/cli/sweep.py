"""`cubefarm sweep` and `cubefarm devices`: their options."""

import sys
from pathlib import Path

import click

from cubefarm.backends.arrays import library_names
from cubefarm.cli.options import PATH, device_options, positive
from cubefarm.store.cache import Cache
from cubefarm.util.text import aligned
from cubefarm.worker.settings import COMPILE_SECONDS, Settings


@click.command()
@click.argument("file", type=PATH)
@click.option("--out", required=True, type=click.Path(path_type=Path, file_okay=False), help="The folder to write.")
@device_options(usual_threads="as recorded; else 1, then all")
@click.option(
    "--arrays", type=click.Choice(library_names(), False), help="For calls that name no library of their own."
)
@click.option("--retry", is_flag=True, help="Try the variants that failed again.")
@click.option("--exhaustive", is_flag=True, help="Time every config.")
@click.option("--strict", is_flag=True, help="Exit with 1 if any variant in OUT was wrong, crashed or timed out.")
@click.option("--budget", type=positive, metavar="SECONDS", help="Search for this long, where most can be won.")
@click.option("--skip", multiple=True, metavar="TUNABLE", help="Leave a tunable out. May be repeated.")
@click.option(
    "--timeout",
    type=positive,
    metavar="SECONDS",
    help="For one run.  [default: 20 times the default variant's, 5 at least]",
)
@click.option(
    "--compile-timeout",
    type=positive,
    default=COMPILE_SECONDS,
    show_default=True,
    metavar="SECONDS",
    help="For one compile.",
)
def sweep(
    file: Path,
    out: Path,
    device: str | None,
    address: str | None,
    threads: int | None,
    arrays: str | None,
    retry: bool,
    exhaustive: bool,
    strict: bool,
    budget: float | None,
    skip: tuple[str, ...],
    timeout: float | None,
    compile_timeout: float,
) -> None:
    """Tune the calls in FILE, and write OUT/tune.msgpack.

    FILE has one call a line, such as my_module.my_set(f32[8, 64]), or is TOML. `cubefarm run --record` writes
    one, and so does an application when CUBEFARM_RECORD names it. Run again, the sweep does only what is missing or
    stale.
    """
    from cubefarm.cli.run_sweep import run_sweep
    from cubefarm.sweep.plan import Options

    options = Options(exhaustive, budget, skip, (timeout, float(compile_timeout)), retry, threads, arrays)
    status = run_sweep(file, out, options, device, address)
    if strict and not status and any(entry.faulty for entry in Cache.read(out).entries()):
        print("cubefarm: --strict fails the sweep, since a variant was wrong, crashed or timed out", file=sys.stderr)
        status = 1
    raise SystemExit(status)


@click.command()
@device_options()
def devices(device: str | None, address: str | None, threads: int | None) -> None:
    """List the devices that a sweep would use."""
    from cubefarm.cluster.farm import Farm

    with Farm(device, address, {}, Settings(())) as farm:
        found = farm.devices(threads or 1)
    print(aligned([(name, f"{one.kind} {n}", str(one)) for name in found for n, one in enumerate(found[name])]))
