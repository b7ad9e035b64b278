"""The GPU's families with a call's sizes as constants. A small reduction spends much time on finding its place."""

from functools import partial
from typing import Any

import cubejit as cj
from cubeops.reductions.cuda.across import across as plan_across
from cubeops.reductions.cuda.along import along as plan_along


def _bind(kernel: cj.Kernel, *, cubes: Any, units: int, **constants: Any) -> cj.Launch:
    return reduce_exactly.bind(cubes=cubes, units=units, kernel=kernel, constants=tuple(constants.items()))


@cj.kernel
def reduce_exactly(
    source: cj.Tensor, states: cj.Tensor, result: cj.Tensor, kernel: cj.comptime, constants: cj.comptime
) -> None:
    cj.function(kernel.__wrapped__)(source, states, result, **dict(constants))


along = partial(plan_along, bind=_bind)
across = partial(plan_across, bind=_bind)
