"""`cubefarm build`: its options."""

import re
from pathlib import Path

import click

from cubefarm.cli.options import PATH, positive

_FIRST_WITH_OWN_INSTRUCTIONS = 90


def _architecture(text: str) -> str:
    """As a sweep names it: from sm_90 on, the "a" form."""
    if not (match := re.fullmatch(r"(?:sm_?)?(\d{1,2})\.?(\d)[af]?", text.strip().lower())):
        raise ValueError(f"{text} is not an architecture such as sm_80 or sm_90")
    number = int(match[1] + match[2])
    return f"sm_{number}a" if number >= _FIRST_WITH_OWN_INSTRUCTIONS else f"sm_{number}"


@click.command()
@click.argument("file", type=PATH)
@click.option("--arch", required=True, type=_architecture, metavar="sm_XX", help="Of the GPU that will sweep.")
@click.option("--out", required=True, type=click.Path(path_type=Path, file_okay=False), help="The sweep's folder.")
@click.option("--skip", multiple=True, metavar="TUNABLE", help="Leave a tunable out. May be repeated.")
@click.option(
    "--sample", type=click.IntRange(1), default=2000, metavar="N", help="Most configs of a tunable.  [default: 2000]"
)
@click.option("--compile-timeout", type=positive, default=60, metavar="SECONDS", help="For a variant.  [default: 60]")
def build(file: Path, arch: str, out: Path, skip: tuple[str, ...], sample: int, compile_timeout: float) -> None:
    """Compile the variants of the calls in FILE for a GPU, without one.

    Lists each variant's registers, spills, shared memory and errors. A later sweep into OUT takes the binaries.
    """
    from cubefarm.cli.run_build import run_build

    raise SystemExit(run_build(file, arch, out, skip, sample, float(compile_timeout)))
