"""Finds the control groups (cgroups) through which a container or a job scheduler limits this process."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath

PROCESS = Path("/proc/self")


def settings(controller: str, *names: str) -> Iterator[list[str]]:
    """The words in the files `names`, for each group that has them all: this process's own, and its ancestors."""
    for folder in _folders(controller):
        try:
            yield [word for name in names for word in (folder / name).read_text().split()]
        except OSError:  # the other version of cgroups, or a group in which the controller is off
            continue


def _folders(controller: str) -> Iterator[Path]:
    try:
        memberships = [line.split(":", 2) for line in _lines("cgroup")]
        mounts = _lines("mountinfo")
    except OSError:  # a kernel without cgroups
        return
    groups = {}  # by the type of their file system
    for _, controllers, group in memberships:
        if not controllers:
            groups["cgroup2"] = PurePosixPath(group)
        elif controller in controllers.split(","):
            groups["cgroup"] = PurePosixPath(group)
    for mount in mounts:
        place, _, file_system = mount.partition(" - ")
        root, mount_point = place.split()[3:5]
        kind, *_, options = file_system.split()
        if kind not in groups or (kind == "cgroup" and controller not in options.split(",")):
            continue
        # A container mounts its own group as the top, and may still see the host's name for it.
        inner = groups[kind].relative_to(root) if groups[kind].is_relative_to(root) else PurePosixPath()
        for level in (inner, *inner.parents):
            yield Path(mount_point, level)


def _lines(name: str) -> list[str]:
    return (PROCESS / name).read_text(errors="surrogateescape").splitlines()
