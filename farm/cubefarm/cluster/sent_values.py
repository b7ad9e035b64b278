"""Recorded values on their way to a cluster's nodes. Each device fetches only those of the calls that it gets."""

import tempfile
from collections.abc import Collection
from pathlib import Path
from typing import Any

from cubefarm.calls.recorded import FOLDER_SUFFIX, SET_SUFFIX, find_recorded
from cubefarm.calls.spec import Call
from cubefarm.store.values import Values
from cubefarm.util.files import write_whole
from cubefarm.worker.settings import Settings


class SentValues:
    """The files are in Ray's object store. A node keeps them in its actor's own folder, which ends with the sweep."""

    def __init__(self, calls: Collection[Call]) -> None:
        import ray

        pickled_sets = filter(None, (find_recorded(op + SET_SUFFIX) for op in {call.op for call in calls}))
        self._sets = {path.name: path.read_bytes() for path in pickled_sets}
        self._files_of: dict[str | None, list[str]] = {}  # by the name of the values
        self._stored: dict[str, Any] = {}  # references, by file
        for call in calls:
            if not call.values:
                continue
            paths = Values.holding(call.values).files(call.values)
            self._files_of[call.values] = [path.name for path in paths]
            for path in paths:
                if path.name not in self._stored:
                    self._stored[path.name] = ray.put(path.read_bytes())

    def settle(self, settings: Settings) -> Settings:
        """Makes their folder on this machine, and points the settings at it."""
        root = tempfile.mkdtemp()
        self._folder = Path(root, f"sent{FOLDER_SUFFIX}")
        self._folder.mkdir()
        for file, content in self._sets.items():
            write_whole(self._folder / file, content)
        base_folders = (*settings.base_folders, root) if settings.base_folders else ()
        return settings._replace(folders=(*settings.folders, root), base_folders=base_folders)

    async def fetch(self, call: Call) -> None:
        for file in self._files_of.get(call.values, ()):
            if not (self._folder / file).exists():
                write_whole(self._folder / file, await self._stored[file])
