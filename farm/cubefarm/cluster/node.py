"""What a machine has to offer, and whether it matches the others."""

from collections import Counter
from typing import NamedTuple

from cubefarm.backends import backend_named
from cubefarm.backends.device import Device
from cubefarm.declare.fingerprint.files import package_digest
from cubefarm.declare.packages import OURS


class NodeInfo(NamedTuple):
    devices: list[Device]
    compiler: str
    code: str


def survey(kind: str, threads: int, has_devices: bool = True) -> NodeInfo:
    """Raises MissingToolchain, or BadInput."""
    backend = backend_named(kind)
    return NodeInfo(backend.devices(threads) if has_devices else [], backend.compiler_version(), code_digest())


def code_digest() -> str:
    """Of the installed cubefarm."""
    return " ".join(map(package_digest, sorted(OURS)))


def odd_compilers(nodes: dict[str, NodeInfo]) -> dict[str, str]:
    """A notice for each machine whose compiler is not the commonest."""
    usual = next((compiler for compiler, _ in Counter(node.compiler for node in nodes.values()).most_common(1)), None)
    return {
        name: f"{name} compiles with {node.compiler}, and the rest with {usual}"
        for name, node in nodes.items()
        if node.compiler != usual
    }
