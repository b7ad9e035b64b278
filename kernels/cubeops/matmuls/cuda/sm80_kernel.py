"""The kernel of sm_80 and later: a cube has one tile, and its units fill a ring of stages while they multiply."""

import math
from functools import partial
from typing import NamedTuple

import cubefarm as cf
import cubejit as cj
from cubeops.matmuls.cuda.cp_async import Loader, Stages
from cubeops.matmuls.cuda.epilogue import Result, Sums
from cubeops.matmuls.cuda.job import Job, Walk, ordered
from cubeops.matmuls.cuda.packing import bits_of, layout_for, on_readable_operands
from cubeops.matmuls.cuda.products import ByUnits, OnTensorCores
from cubeops.matmuls.cuda.second_pass import in_two_passes
from cubeops.matmuls.options import Setting
from cubeops.matmuls.problem import Problem
from cubeops.parts.operands import ceil_div
from cubeops.parts.plans import Plan

# Of a multiprocessor. Told how few cubes will share one, the compiler spends registers on speed.
_SHARED_BYTES, _BUSY_UNITS = 160 << 10, 512


class Pipeline(NamedTuple):
    product: OnTensorCores | ByUnits
    depth_bytes: int  # of a stage
    stages: int
    swap: bool  # the tile's rows are the result's columns
    direct: bool  # it reads element by element, so it never needs a copy of an operand
    parts: int = 1  # of k

    def no_deeper_than(self, k_bytes: int) -> "Pipeline":
        """A smaller ring lets more cubes share a multiprocessor."""
        depth = max(min(self.depth_bytes, cf.anchor(k_bytes)), self.product.least_depth_bytes)
        return self._replace(depth_bytes=depth, stages=max(min(self.stages, ceil_div(k_bytes, depth) + 1), 2))


def plan(problem: Problem, setting: Setting, pipeline: Pipeline) -> Plan:
    """The parts of k are the cubes of a cluster where that can be."""
    if setting.gpu.target.sm < 80:
        raise cj.Unsupported("needs sm_80 or later")
    if pipeline.parts > (cj.MAX_CLUSTER if setting.gpu.target.sm >= 90 else 1):
        return in_two_passes(partial(plan, pipeline=pipeline._replace(parts=1)), problem, setting, pipeline.parts)

    k_bytes = ceil_div(problem.rough.k * problem.types[0].bytes, pipeline.parts * problem.parts)
    pipeline = pipeline.no_deeper_than(k_bytes)

    def bind(job: Job) -> cj.Launch:
        walk, depth = Walk.of(job, pipeline.product.tile, pipeline.swap), pipeline.depth_bytes // job.element_bytes
        return staged_matmul.bind(
            cubes=(walk.count * pipeline.parts, problem.parts),
            units=pipeline.product.units,
            cluster=pipeline.parts,
            job=job,
            walk=walk,
            steps=ceil_div(job.k, depth * pipeline.parts * problem.parts),
            pipeline=pipeline,
            **job.scales.arguments,
        )

    job = Job.of(problem, setting)
    return bind(job) if pipeline.direct else on_readable_operands(job, bind)


@cj.kernel
def staged_matmul(
    first: cj.Tensor,
    second: cj.Tensor,
    row_scales: cj.Tensor | None,
    column_scales: cj.Tensor | None,
    out: cj.Tensor,
    job: Job,
    walk: Walk,
    steps: cj.i32,
    pipeline: cj.comptime[Pipeline],
) -> None:
    product, depth_bytes, count, swap, direct, parts = pipeline
    sums, depth = Sums(product.tile, swap, product.layers), depth_bytes // job.element_bytes
    sides, arrays = job.sides_of_tile(swap), ordered(bits_of(first), bits_of(second), swap)
    size = max(count * sum(product.tile) * depth_bytes, math.prod(sums.shape) * job.sums.bytes)
    cj.resident_cubes(min(max(_SHARED_BYTES // size, 1), _BUSY_UNITS // (1 + direct) // product.units))
    memory = cj.shared(arrays[0].type, size // job.element_bytes)

    index, part = divmod(cj.u32(cj.CUBE_POS_X), parts)
    batch, down, across = walk.tile(job, index)
    corner = down * product.tile[0], across * product.tile[1]
    first_k = cj.i32(cj.CUBE_POS_Y * parts + part) * steps * depth
    starts = 0, count * product.tile[0] * depth
    rings = [Stages(memory, starts[at], product.tile[at], depth, layout_for(job, sides[at])) for at in range(2)]
    readers = [product.reader(at, rings[at], sides[at].type) for at in range(2)]
    loaders = [Loader.of(rings[at], sides[at], corner[at], product.units, direct) for at in range(2)]
    batch_place, ks = job.split_batch(batch), min(job.k - first_k, steps * depth)
    cursors = [loaders[at].cursor(arrays[at], batch_place, first_k, ks) for at in range(2)]

    # The first rounds only fetch. Every round commits a group, so that a fixed number of them are in flight.
    totals, filled = product.zeros(job.sums), cj.i32(0)
    for step in range(cj.i32(1 - count), steps):
        if step >= 0:
            cj.wait_copies(count - 2)
            cj.sync_cube()
        if direct:
            held = list(map(Loader.read_elements, loaders, cursors))
        elif step + (count - 1) < steps:
            for axis in cj.unroll(2):
                loaders[axis].start_copies(filled, cursors[axis])
        cj.commit_copies()
        oldest = cj.select(filled == count - 1, 0, filled + 1)
        if step >= 0:
            totals = product.add(totals, readers, oldest)
        if direct:
            for axis in cj.unroll(2):
                loaders[axis].write_elements(filled, held[axis])
        filled, cursors = oldest, list(map(Loader.advanced, loaders, cursors))

    cj.sync_cube()  # the sums take the place of the stages
    shared = memory.view(job.sums, *sums.shape)
    product.put(totals, sums, shared)
    result = Result(out, job, batch + cj.CUBE_POS_Y * job.batch_count, row_scales, column_scales)
    sums.write(shared, result, *corner, parts, product.units)
