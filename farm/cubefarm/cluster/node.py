"""What a machine has to offer, and whether it matches the others."""

from collections import Counter
from typing import NamedTuple

from cubefarm.backends.device import Device
from cubefarm.declare.fingerprint.files import OURS, package_digest
from cubefarm.worker import machine
from cubejit import binaries


class NodeInfo(NamedTuple):
    devices: list[Device]  # a seat for each
    compiler: str
    code: str


def survey(kind: str, threads: int, has_devices: bool = True) -> NodeInfo:
    """Raises MissingToolchain, or BadInput."""
    devices = machine.devices(kind, threads) if has_devices else []
    return NodeInfo(devices, binaries.toolchain(kind == "cuda").version(), code_digest())


def code_digest() -> str:
    """Of the installed cubefarm."""
    return " ".join(map(package_digest, sorted(OURS)))


def odd_compilers(sites: dict[str, NodeInfo]) -> dict[str, str]:
    """A notice for each machine whose compiler is not the commonest."""
    usual = next((compiler for compiler, _ in Counter(s.compiler for s in sites.values()).most_common(1)), None)
    return {
        name: f"{name} compiles with {site.compiler}, and the rest with {usual}"
        for name, site in sites.items()
        if site.compiler != usual
    }
