"""The family and config on a CPU for a call that was never tuned."""

import cubefarm as cf
import cubejit as cj
from cubeops.matmuls.cpu import dots, logical, rows, tiled, tiny
from cubeops.matmuls.cpu.packing import Packing
from cubeops.matmuls.problem import Problem
from cubeops.parts import host
from cubeops.parts.plans import Plan

_SMALL_BYTES = 256 << 10  # a block of b this small is as quick to read in place as from a copy


def by_shape(problem: Problem, threads: int) -> Plan:
    if tiny.applies(problem):
        return tiny.tiny(problem, threads)
    if problem.types == (cj.bool_,) * 3:
        return logical.logical(problem, threads)
    if problem.m == problem.rough.m == 1 and problem.b.order != "rows" and tiny.applies(problem.transposed):
        return tiny.tiny(problem.transposed, threads)
    if _suits_dots(problem):
        return dots.dots(problem, threads, rows=4, columns=4 if min(problem.rough[1:3]) <= 2 else 8)
    if threads == 1 and _suits_vendor(problem):
        raise cf.Unsupported("OpenBLAS is quicker at many small products of a transposed a")
    way = problem.transposed if _suits_swap(problem) else problem
    if rows.applies(way) and way.rough.m <= 2 and way.rough.k >= 64:
        return rows.scaled_rows(way, threads, streams=8 if way.rough.m == 2 else 4)
    return _tiles(way, threads)


def _suits_dots(problem: Problem) -> bool:
    """They fill their lines however thin the result is, but each ends in adding up its lanes."""
    if not (way := dots.oriented(problem)):
        return False
    _, m, n, k = way.rough
    k //= Packing.of(way).steps
    if way.a.order != "rows" and m > 2 and n < 4 * m:  # too few columns to pay for a copy of a
        return False
    width = host.line_width(problem.accumulator)
    return k >= 8 * m if m <= width // 2 else m <= 2 * width and k >= 16 * m and n < 4 * m


def _suits_vendor(problem: Problem) -> bool:
    """It has kernels of its own for these, which use one thread."""
    batches, m, n, k = problem.rough
    is_native = problem.types in ((cj.f32,) * 3, (cj.f64,) * 3)
    return is_native and problem.a.order == "columns" and batches >= 64 and m > 4 and max(n, k) <= 64


def _suits_swap(problem: Problem) -> bool:
    (_, m, n, k), width = problem.rough, host.line_width(problem.accumulator)
    if problem.a.order == "columns" and n < m and 2 * n <= k and n <= (4 if 8 * n <= m else 2) * width:
        return True  # lines run along n, and would be partly empty
    # Then it is the small operand that gets transposed.
    return (
        problem.b.order != "rows"
        and abs(problem.b.row) < abs(problem.b.column)
        and 4 * m <= n
        and 8 <= m <= 4 * width
        and k >= 64
    )


def _tiles(problem: Problem, threads: int) -> Plan:
    (_, m, n, k), type = problem.rough, problem.accumulator
    width, has_tall_tiles = host.line_width(type), host.accumulator_registers() >= 24  # they pass over b less often
    # A narrow result is likely to be a power of 2 wide, but taller tiles pass over the columns of a less often.
    lines = 3 if n > 8 * width or problem.a.order == "columns" else 4 if has_tall_tiles else 2
    packing = Packing.of(problem)
    if packing.most_sums(lines) < host.accumulator_registers():
        lines = 2
    is_small = problem.types[1] is type and min(k, 512) * n * type.bytes <= _SMALL_BYTES
    most_streamed_rows = 64 if has_tall_tiles else 16
    if packing.steps > 1:  # without a copy, each row of tiles interleaves b's rows into words again
        most_streamed_rows = 32 // packing.steps if has_tall_tiles else 4
    if problem.b.order == "rows" and (m <= most_streamed_rows or is_small):
        # Tiles after the first of a column must find their operands still in the cache.
        depth = 512 if m <= 8 else 128 if problem.a.order != "rows" else 512 if is_small else 256
        if m <= 4:
            lines = 4 if packing.steps == 4 else 8  # four lines of bytes are a cache line of each row
        return tiled.streamed(problem, threads, lines=lines, depth=depth)
    # Deep blocks pass over the result less often. Wide ones copy a less often, and read longer runs of b.
    if problem.a.order == "rows" and n <= lines * width:
        depth = 4096
    elif problem.a.order != "rows" or problem.types[0] is not packing.left or (problem.b.order == "rows" and m <= 256):
        depth = 192
    else:
        depth = 768 if has_tall_tiles else 384
    return tiled.packed(problem, threads, lines=lines, depth=depth)
