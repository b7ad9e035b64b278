"""The command line. Each command imports what it needs when it runs, so that the light ones start quickly."""

import atexit
import gc
import os
import sys

import click

from cubefarm.cli import build, caches, check, interchange, report, run, sweep, workbench
from cubefarm.errors import BadInput
from cubejit import MissingToolchain

commands = click.Group(
    commands=[
        *(run.run, sweep.sweep, sweep.devices, caches.show, caches.merge, check.check),
        *(build.build, report.report, interchange.import_calls, interchange.export),
        *(workbench.try_variant, workbench.diff, workbench.prune),
    ],
    help="Tune kernels on every device that you have, and ship one cache file.",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
click.version_option(package_name="cubefarm", message="cubefarm %(version)s")(commands)


def main() -> None:
    save_collections()
    try:
        commands()
    except (BadInput, MissingToolchain, OSError) as error:
        print(f"cubefarm: {error_text(error)}", file=sys.stderr)
        sys.exit(2)


def save_collections() -> None:
    gc.set_threshold(50_000)  # the default collects so often that it takes a third of the time of reading a large file
    atexit.register(_skip_last_collections)


def _skip_last_collections() -> None:
    """They take 0.2 s once Ray is imported. But nanobind, which Triton uses, would report their objects as leaks."""
    if not any(metaclass.__module__ == "nanobind" for metaclass in type.__subclasses__(type)):
        gc.freeze()


def error_text(error: Exception) -> str:
    if isinstance(error, OSError):
        return f"{os.fsdecode(error.filename or 'error')}: {error.strerror or error}"
    return str(error)
