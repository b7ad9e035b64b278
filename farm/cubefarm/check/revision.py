"""A copy of another git revision, made without touching the checkout."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from cubefarm.errors import BadInput
from cubefarm.util.scratch import scratch_folder


class Revision(NamedTuple):
    checkout: Path
    copy: Path

    def counterpart(self, path: str | Path) -> Path | None:
        """None for a path outside the checkout, or in a virtual environment inside it."""
        real = Path(path).resolve()
        if not real.is_relative_to(self.checkout) or "site-packages" in real.parts:
            return None
        return self.copy / real.relative_to(self.checkout)


@contextmanager
def copy_of(ref: str) -> Iterator[Revision]:
    checkout = Path(_git("--base needs a git checkout", "rev-parse", "--show-toplevel")).resolve()
    unknown = f"--base {ref}: no such revision (a shallow clone must fetch it first)"
    tree = _git(unknown, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{tree}}")
    with scratch_folder() as scratch:
        index, copy = f"{scratch}/index", scratch / "tree"
        for step in (["read-tree", tree], ["checkout-index", "--all", f"--prefix={copy}/"]):
            _git(f"--base {ref} could not be copied", "-C", str(checkout), *step, GIT_INDEX_FILE=index)
        yield Revision(checkout, copy)


def _git(complaint: str, *arguments: str, **environment: str) -> str:
    done = subprocess.run(["git", *arguments], capture_output=True, text=True, env=os.environ | environment)
    if done.returncode:
        raise BadInput(f"{complaint}: {done.stderr.strip()}".removesuffix(": "))
    return done.stdout.strip()
