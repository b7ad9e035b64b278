"""Lets a binary find the user's shared libraries wherever the project is, although it was built somewhere else."""

import os

from cubejit.command_line import SHARED_LIBRARY
from cubejit.errors import CompileError
from cubejit.program import Program

# A binary is linked with this as its search path, and each process that loads it writes its own folders there.
SEARCH_PATH = "/cubejit-library-folders".ljust(4000, "/")


def shared_libraries(program: Program) -> list[str]:
    return [path for path, _ in program.files if SHARED_LIBRARY.search(path)]


def with_library_folders(image: bytes, program: Program) -> bytes:
    if not (libraries := shared_libraries(program)):
        return image
    folders = os.fsencode(":".join(dict.fromkeys(map(os.path.dirname, libraries))))
    if len(folders) > len(SEARCH_PATH):
        raise CompileError(f"the folders of {program.entry}'s libraries come to over {len(SEARCH_PATH)} bytes")
    return image.replace(SEARCH_PATH.encode(), folders.ljust(len(SEARCH_PATH), b"\0"))
