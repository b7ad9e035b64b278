"""Runs a cubefarm command in a process of its own, so that the caller's event loop, Ray and signals stay its own."""

import codecs
import json
import os
import select
import subprocess
import sys
import tempfile
from collections.abc import Sequence

from cubefarm.errors import BadInput

_TICK = 0.2


def run_command(arguments: Sequence[str]) -> None:
    """Raises BadInput where the command would exit with 2."""
    search_path = os.pathsep.join(dict.fromkeys(map(os.path.abspath, sys.path)))
    sys.stdout.flush()
    with tempfile.TemporaryFile("w+") as verdict:
        with subprocess.Popen(
            [sys.executable, "-P", "-u", "-m", "cubefarm.cli.for_caller", str(verdict.fileno()), *arguments],
            env=os.environ | {"PYTHONPATH": search_path, "PYTHONIOENCODING": "utf-8"},
            stdin=subprocess.PIPE,
            stdout=None if _is_terminal() else subprocess.PIPE,
            stderr=None if _is_terminal() else subprocess.PIPE,
            pass_fds=[verdict.fileno()],
            start_new_session=True,  # so that Ctrl-C reaches it once, from here
        ) as process:
            try:
                _relay(process)
            except BaseException:
                assert process.stdin
                process.stdin.close()  # it saves the finished calls, and ends
                _relay(process)
                raise
        verdict.seek(0)
        text = verdict.read()
    if not text:
        raise RuntimeError(f"cubefarm {arguments[0]} ended with status {process.returncode}")
    if error := json.loads(text):
        raise BadInput(error)


def _is_terminal() -> bool:
    return sys.stdout is sys.__stdout__ and sys.stderr is sys.__stderr__ and os.isatty(2)


def _relay(process: subprocess.Popen) -> None:
    """Until it ends. A notebook shows only what is written to its own streams."""
    streams = {pipe: stream for pipe, stream in ((process.stdout, sys.stdout), (process.stderr, sys.stderr)) if pipe}
    decoders = {pipe: codecs.getincrementaldecoder("utf-8")("replace") for pipe in streams}
    while streams:
        has_ended = process.poll() is not None
        ready, _, _ = select.select(list(streams), [], [], 0 if has_ended else _TICK)
        if has_ended and not ready:  # something that it started may still hold the pipes
            break
        for pipe in ready:
            if content := os.read(pipe.fileno(), 1 << 16):
                print(decoders[pipe].decode(content), end="", file=streams[pipe], flush=True)
            else:
                del streams[pipe]
    process.wait()
