"""The commands that read and write other tools' files."""

import sys
from collections import Counter
from pathlib import Path
from typing import Any

import click

from cubefarm.cli.options import PATH, cache_argument, refuse_overwriting
from cubefarm.errors import BadInput
from cubefarm.interchange.exports import formats
from cubefarm.interchange.rows import Row, row_of
from cubefarm.store.cache import Cache, latest_entries
from cubefarm.store.journal import JOURNAL_NAME

_FORMATS = formats()


@click.command("import")
@click.argument("files", nargs=-1, required=True, type=PATH, metavar="FILE...")
def import_calls(files: tuple[Path, ...]) -> None:
    """Print the calls in PyTorch TunableOp files, as a sweep file."""
    from cubefarm.interchange.tunableop import NoCounterpart, read_rows

    rows = [row for file in files for row in read_rows(file)]
    reasons = Counter(row.reason for row in rows if isinstance(row, NoCounterpart))
    for call in dict.fromkeys(str(row) for row in rows if not isinstance(row, NoCounterpart)):
        print(call)
    if reasons:
        print(f"No counterpart for {reasons.total()} of {len(rows)} rows:", file=sys.stderr)
    for reason, count in reasons.most_common():
        print(f"  {count}: {reason}", file=sys.stderr)


@click.command(epilog="\n\n".join(f"{name}: {module.__doc__}" for name, module in _FORMATS.items()))
@cache_argument
@click.option("--format", "name", type=click.Choice(list(_FORMATS), False), default="csv", show_default=True)
@click.option("--out", type=PATH, help="Where to write, as the format says below.")
@click.option("--match", multiple=True, metavar="TEXT", help="Only entries with this in their call or device.")
def export(cache: Path, name: str, out: Path | None, match: tuple[str, ...], **options: Any) -> None:
    """Write a cache's choices, or a sweep's outcomes, for another tool."""
    own = {str(option.name): options.pop(str(option.name)) for option in _FORMATS[name].OPTIONS}
    if foreign := [option for option, value in options.items() if value is not None]:
        raise BadInput(f"--{foreign[0].replace('_', '-')} does not apply to --format {name}")
    refuse_overwriting(cache, out)
    refuse_overwriting(cache.with_name(JOURNAL_NAME), out)
    read = getattr(_FORMATS[name], "read", _choice_rows)
    rows = [row for row in read(cache) if all(text in f"{row['call']} {row['device']}" for text in match)]
    if match and not rows:
        raise BadInput(f"no call or device in {cache} has {' and '.join(map(repr, match))}")
    _FORMATS[name].export(rows, out, **own)


def _choice_rows(cache: Path) -> list[Row]:
    return list(map(row_of, latest_entries(Cache.read(cache).entries())))


export.params += [option for module in _FORMATS.values() for option in module.OPTIONS]
