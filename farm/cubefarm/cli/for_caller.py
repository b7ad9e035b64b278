"""Runs a command for `cf.sweep`. See workbench/command.py for the caller's side.

The first argument is the descriptor of a file for the verdict: the error as JSON, or null if the command ran to its
end. The command is interrupted when standard input closes, so it does not outlive its caller.
"""

import json
import os
import signal
import sys
import threading

import click

from cubefarm.cli import commands, error_text, save_collections
from cubefarm.errors import BadInput
from cubejit import MissingToolchain


def main() -> None:
    descriptor, *arguments = sys.argv[1:]
    os.set_inheritable(int(descriptor), False)
    save_collections()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    threading.Thread(target=_interrupt_at_end_of, args=[os.dup(0)], daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    error = None
    try:
        commands.main(arguments, "cubefarm", standalone_mode=False)
    except SystemExit as end:
        if end.code not in (0, 1):  # 1 says that a call has no choice, which the journal says too
            raise
    except click.Abort:
        return
    except click.ClickException as problem:
        error = problem.format_message()
    except (BadInput, MissingToolchain, OSError) as problem:
        error = error_text(problem)
    os.write(int(descriptor), json.dumps(error).encode())


def _interrupt_at_end_of(descriptor: int) -> None:
    os.read(descriptor, 1)
    os.kill(os.getpid(), signal.SIGINT)


if __name__ == "__main__":
    main()
