"""Declare variants, sweep them on a farm of devices, and load the choices in production."""

from typing import TYPE_CHECKING, Any

from cubefarm import sweep as _package  # noqa: F401  (now, or its first import would replace the function `sweep`)
from cubefarm.calls.keys import anchor
from cubefarm.declare.self_timing import report_time
from cubefarm.errors import BadInput, CacheMiss, TuningWarning
from cubefarm.integrations.torch_op import torch_op
from cubefarm.integrations.triton_api import attach_triton, triton_tunable
from cubefarm.measure.close import close
from cubefarm.runtime.admin import alias, override, stats, warmup
from cubefarm.runtime.candidate import Choice
from cubefarm.runtime.state import load
from cubefarm.runtime.tunable_set import TunableSet
from cubefarm.workbench.sweeping import sweep
from cubejit import Unsupported

if TYPE_CHECKING:
    from cubefarm.search import Search

__all__ = [
    "BadInput",
    "CacheMiss",
    "Choice",
    "Search",
    "TunableSet",
    "TuningWarning",
    "Unsupported",
    "alias",
    "anchor",
    "attach_triton",
    "close",
    "load",
    "override",
    "report_time",
    "stats",
    "sweep",
    "torch_op",
    "triton_tunable",
    "warmup",
]


def __getattr__(name: str) -> Any:
    if name == "Search":
        from cubefarm.search import Search

        return Search
    raise AttributeError(f"module 'cubefarm' has no attribute {name!r}")
