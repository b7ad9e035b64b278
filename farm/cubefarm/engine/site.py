"""What a machine has to offer, and whether it matches the others."""

from collections import Counter
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from cubefarm.device import Device
from cubefarm.station import machine
from cubejit import binaries
from cubejit.program import digest_of


class Site(NamedTuple):
    devices: list[Device]  # a seat for each
    compiler: str
    code: str


def survey(kind: str, threads: int, has_devices: bool = True) -> Site:
    """Raises MissingToolchain, or BadInput."""
    devices = machine.devices(kind, threads) if has_devices else []
    return Site(devices, binaries.toolchain(kind == "cuda").version(), code_digest())


@cache
def code_digest() -> str:
    """Of the installed cubefarm. Its version number would not tell two checkouts apart."""
    folders = [
        Path(spec.origin).parent
        for name in ("cubefarm", "cubejit", "cubeops")
        if (spec := find_spec(name)) and spec.origin
    ]
    files = [
        path for folder in folders for path in sorted(folder.rglob("*")) if path.suffix in (".py", ".cpp", ".cu", ".h")
    ]
    return digest_of(b"".join(path.read_bytes() for path in files))[:8]


def odd_compilers(sites: dict[str, Site]) -> dict[str, str]:
    """A notice for each machine whose compiler is not the commonest."""
    usual = next((compiler for compiler, _ in Counter(s.compiler for s in sites.values()).most_common(1)), None)
    return {
        name: f"{name} compiles with {site.compiler}, and the rest with {usual}"
        for name, site in sites.items()
        if site.compiler != usual
    }
