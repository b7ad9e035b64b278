"""`cubefarm try`, `diff` and `prune`: their options."""

from pathlib import Path

import click

from cubefarm.backends import all_kinds
from cubefarm.backends.arrays import library_names
from cubefarm.cli.changes import changes_table
from cubefarm.cli.options import PATH
from cubefarm.store.cache import Cache
from cubefarm.util.text import counted, wrapped


@click.command("try")
@click.argument("call")
@click.option("--tunable", metavar="NAME", help="[default: the first that has the parameters given]")
@click.option("--set", "settings", multiple=True, metavar="PARAM=VALUE", help="Others keep their defaults.")
@click.option("--device", type=click.Choice(all_kinds(), False), help="[default: a GPU, else the CPU]")
@click.option("--arrays", type=click.Choice(library_names(), False), help="If the call names no library.")
@click.option("--pdb", "debug", is_flag=True, help="Open Python's debugger where the variant raises.")
def try_variant(
    call: str, tunable: str | None, settings: tuple[str, ...], device: str | None, arrays: str | None, debug: bool
) -> None:
    """Check and time one variant in this process, with its prints and its whole traceback.

    CALL is a line of a sweep file, such as "my_module.my_set(f32[8, 64])". The status is 1 if the variant fails.
    """
    from cubefarm.cli.run_try import run_try

    raise SystemExit(run_try(call, tunable, settings, device, arrays, debug))


@click.command()
@click.argument("old", type=PATH)
@click.argument("new", type=PATH)
def diff(old: Path, new: Path) -> None:
    """Print the choices that changed, came or went between two caches, and their times."""
    print(changes_table(Cache.read(old).entries(), Cache.read(new).entries()))


@click.command()
@click.argument("path", type=PATH, metavar="DIR")
@click.option("--keep", type=PATH, metavar="FILE", help="A sweep file. Calls that it does not have are dropped too.")
def prune(path: Path, keep: Path | None) -> None:
    """Drop stale entries and their binaries from a sweep's cache and journal.

    Run it where the sweep ran, so that it finds the sets. DIR may also be a lone cache file.
    """
    from cubefarm.workbench.pruning import prune

    pruned = prune(path, keep)
    for entry, reason in pruned.dropped:
        print(wrapped(f"Dropped {entry.call} on {entry.device}: {reason}", "  "))
    for op, reason in pruned.unchecked.items():
        print(wrapped(f"Kept the calls of {op} unchecked: {reason}", "  "))
    sizes = f"{counted(pruned.bytes_before, 'byte')} before, {pruned.bytes_after} now"
    print(f"{path}: dropped {len(pruned.dropped)} and kept {pruned.kept} of its entries; {sizes}.")
