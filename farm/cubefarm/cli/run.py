"""`cubefarm run`: becomes a command, with cubefarm attached to every Python process under it."""

import os
import re
import signal
import sys
from itertools import takewhile
from pathlib import Path

import click

from cubefarm.cli.options import PATH
from cubefarm.errors import BadInput
from cubefarm.store.cache import Cache, cache_file

_BOOT_FOLDER = Path(__file__).parents[1] / "integrations" / "triton" / "boot"
_NOT_FOUND, _NOT_EXECUTABLE = 127, 126  # as in a shell


@click.command(context_settings={"allow_interspersed_args": False})
@click.option(
    "--record",
    type=click.Path(path_type=Path, dir_okay=False),
    metavar="FILE",
    help="Add the calls that have no choice to FILE, and their values to FILE.values/.",
)
@click.option("--cache", type=PATH, help="Serve this cache, or the one in this sweep's folder.")
@click.argument("command", nargs=-1, required=True)
def run(record: Path | None, cache: Path | None, command: tuple[str, ...]) -> None:
    """Run COMMAND, unedited, recording its calls or serving them from a cache.

    This covers every TunableSet, and every kernel under @triton.autotune, in every Python process that COMMAND starts.

    \b
    cubefarm run --record calls.txt -- python train.py
    cubefarm sweep calls.txt --out out
    cubefarm run --cache out -- python train.py
    """
    if not record and not cache:
        raise click.UsageError("Give --record FILE, --cache CACHE, or both.")
    environment = {name: text for name, text in os.environ.items() if name not in ("CUBEFARM_RECORD", "CUBEFARM_CACHE")}
    if cache:
        Cache.read(cache)  # a bad one is refused now, and not at the program's first launch
        environment["CUBEFARM_CACHE"] = str(cache_file(cache).absolute())
    if record:
        _require_recordable(record)
        environment |= {"CUBEFARM_RECORD": str(record.absolute()), "CUBEFARM_RECORD_VALUES": "1"}
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, [str(_BOOT_FOLDER), os.environ.get("PYTHONPATH")]))
    _require_attachable(command)
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, environment)
    except OSError as error:
        hint = f"; is `python {command[0]}` meant?" if command[0].endswith(".py") else ""
        print(f"cubefarm: {command[0]}: {error.strerror}{hint}", file=sys.stderr)
        sys.exit(_NOT_FOUND if isinstance(error, FileNotFoundError) else _NOT_EXECUTABLE)


def _require_recordable(file: Path) -> None:
    """Or a long run would end with nothing to sweep."""
    if file.suffix.lower() in (".toml", ".py", ".msgpack"):
        raise BadInput(f"--record {file}: a recording has one call a line, so give a name such as calls.txt")
    file.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(file if file.exists() else file.parent, os.W_OK):
        raise BadInput(f"--record {file}: it cannot be written")


def _require_attachable(command: tuple[str, ...]) -> None:
    if re.fullmatch(r"python[\d.]*", os.path.basename(command[0])):
        for flags in takewhile(lambda word: re.fullmatch(r"-[bBdEiIOPqsSuv]+", word), command[1:]):
            if set(flags) & set("EIS"):
                raise BadInput(f"under `python {flags}` nothing can attach: leave it out, or call cf.attach_triton()")
