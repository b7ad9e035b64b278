"""Where a recording keeps what its lines leave out: in a folder named after it, which is found as a module is."""

import glob
import os
import re
import sys
from pathlib import Path

FOLDER_SUFFIX = ".values"
SET_SUFFIX = ".set"  # after an op, for the pickle of a set that no module holds


def find_recorded(file: str) -> Path | None:
    """The newest file of this name in any folder of values on `sys.path`."""
    if not re.fullmatch(r"\w[\w.]*", file):
        return None
    paths = [
        Path(root, folder, file)
        for root in dict.fromkeys(map(os.path.abspath, sys.path))
        for folder in glob.glob(f"*{FOLDER_SUFFIX}", root_dir=root, include_hidden=True)
    ]
    return max(filter(os.path.isfile, paths), key=os.path.getmtime, default=None)
