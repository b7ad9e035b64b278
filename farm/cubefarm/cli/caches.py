"""The commands that read caches."""

import json
import re
from pathlib import Path
from typing import Any

import click

from cubefarm.cache import Cache, Entry, Ranked
from cubefarm.cli import tables

FILE = click.Path(path_type=Path)


@click.command()
@click.argument("cache", type=FILE)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def show(cache: Path, as_json: bool) -> None:
    """Print the choice for each swept call and device."""
    entries = latest_entries(Cache.read(cache))
    if as_json:
        print(json.dumps({"entries": list(map(entry_fields, entries))}))
    else:
        print(tables.choices_table(entries) or f"{cache} has no entries")


@click.command()
@click.argument("caches", nargs=-1, required=True, type=FILE)
@click.option(
    "--out",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="The file to write. It may be one of the caches.",
)
def merge(caches: tuple[Path, ...], out: Path) -> None:
    """Join caches. Their order does not matter."""
    merged = Cache.merged(list(map(Cache.read, caches)))
    out.parent.mkdir(parents=True, exist_ok=True)
    merged.write(out)
    print(f"{out}: {sum(len(merged.rows(name)) for name in merged.sets)} entries")


def latest_entries(cache: Cache) -> list[Entry]:
    """One for each call and device, though a merge may have kept others for other code. In order of size."""
    latest = {(entry.call, entry.device): entry for entry in sorted(cache.entries(), key=lambda entry: entry.measured)}
    return sorted(latest.values(), key=lambda e: (re.sub(r"\d+", lambda size: size[0].zfill(20), e.call), e.device))


def entry_fields(entry: Entry) -> dict[str, Any]:
    winner, *fallbacks = map(_choice_fields, entry.choices)
    return {
        "op": entry.op,
        "call": entry.call,
        "device": str(entry.device),
        **winner,
        "default_us": _microseconds(entry.default_seconds),
        "reference_us": _microseconds(entry.reference_seconds),
        "caches": entry.caches,
        "threads": entry.device.threads or None,
        "key": entry.key,
        "measured": entry.measured,
        "fallbacks": fallbacks,
    }


def _choice_fields(choice: Ranked) -> dict[str, Any]:
    return {
        "tunable": choice.tunable,
        "config": choice.config,
        "time_us": _microseconds(choice.seconds),
        "spread": round(choice.spread, 4),
        "serves_key": choice.serves_key,
        "fingerprint": choice.fingerprint,
    }


def _microseconds(seconds: float | None) -> float | None:
    return seconds and round(seconds * 1e6, 4)
