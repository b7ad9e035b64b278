"""The commands that read caches."""

import json
from pathlib import Path

import click

from cubefarm.cli.options import PATH, cache_argument
from cubefarm.cli.tables import choices_table
from cubefarm.interchange.rows import row_of
from cubefarm.store.cache import Cache, cache_file, latest_entries


@click.command()
@cache_argument
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def show(cache: Path, as_json: bool) -> None:
    """Print the choice for each swept call and device."""
    entries = latest_entries(Cache.read(cache).entries())
    if as_json:
        print(json.dumps({"entries": list(map(row_of, entries))}))
    else:
        print(choices_table(entries) or f"{cache} has no entries")


@click.command()
@click.argument("caches", nargs=-1, required=True, type=PATH)
@click.option("--out", required=True, type=PATH, help="The file to write. It may be one of the caches.")
def merge(caches: tuple[Path, ...], out: Path) -> None:
    """Join caches. Their order does not matter."""
    merged = Cache.merged(list(map(Cache.read, caches)))
    merged.write(out := cache_file(out))
    print(f"{out}: {sum(len(merged.rows(name)) for name in merged.sets)} entries")
