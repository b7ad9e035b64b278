"""Matmul for a CPU in register tiles, over a packed copy of b or over b in place."""

from functools import partial
from typing import Any

import cubefarm as cf
import cubejit as cj
from cubeops.matmuls.blocks import Block, Grid
from cubeops.matmuls.cpu import copies, corrections, sizes, split, symmetric
from cubeops.matmuls.cpu.feed import Feed
from cubeops.matmuls.cpu.registers import Patch, Tile
from cubeops.matmuls.problem import Problem
from cubeops.parts import host
from cubeops.parts.matrix import Matrix
from cubeops.parts.operands import ceil_div, even_block, round_up
from cubeops.parts.plans import Plan

# Shared arrays are sized for these, so that block sizes need not be comptime. Pages never used cost nothing.
_MAX_PACKED_BYTES = 1 << 20
_MAX_STAGED_ROWS, _MAX_STAGED_COLUMNS = 256, 384
_CACHE_SHARE = 9 / 16  # for a block of b: a and the sums pass through too
_LEAST_DEPTH, _DEPTH_ALIGNMENT, _STREAMED_COLUMNS = 192, 16, 8192

PACKINGS = [{"lines": lines, "depth": depth, "swap": False} for lines in (2, 3, 4) for depth in (192, 384, 768)]
# Swapped, a is what gets packed, and b is read in place: the better way if b is a large transposed weight.
PACKINGS.append({"lines": 4, "depth": 4096, "swap": True})
STREAMS = [{"lines": lines, "depth": depth, "swap": False} for lines in (2, 3, 4, 8) for depth in (32, 128, 512)]
STREAMS.append({"lines": 4, "depth": 128, "swap": True})


def packed(problem: Problem, threads: int, *, lines: int, depth: int) -> Plan:
    """Copies b, `depth` rows or words at a time, into the order in which the tiles read it. Takes any problem."""
    return _plan(problem, threads, Tile.fitting(problem, lines, is_padded=True), depth)


def streamed(problem: Problem, threads: int, *, lines: int, depth: int) -> Plan:
    """Reads b where it is, `depth` rows side by side: with few rows of a, a copy costs more than it saves."""
    if problem.b.order != "rows":
        raise cf.Unsupported("streaming needs the rows of b to be dense")
    if lines > 4 and problem.rough.m > 4:
        raise cf.Unsupported("so wide a tile has room for few rows")
    lines *= 2 if problem.rough.m == 1 else 1  # long runs suit the memory
    tile = Tile.fitting(problem, lines, is_padded=False)
    return _plan(problem, threads, tile, max(depth // tile.packing.steps, _DEPTH_ALIGNMENT))


def _plan(problem: Problem, threads: int, tile: Tile, depth: int) -> Plan:
    feed = Feed.of(problem, tile)
    room = min(int(_CACHE_SHARE * host.private_cache_bytes()), _MAX_PACKED_BYTES) // problem.accumulator.bytes
    all_steps = round_up(ceil_div(problem.k, tile.packing.steps), _DEPTH_ALIGNMENT)
    depth = min(depth, room // tile.columns, max(all_steps, _LEAST_DEPTH)) // _DEPTH_ALIGNMENT * _DEPTH_ALIGNMENT
    if feed.copies_a:
        depth = min(depth, copies.MAX_DEPTH)
    rereads_b = tile.is_padded or (problem.m > tile.rows and not feed.goes_down)
    columns = room // depth if rereads_b else _STREAMED_COLUMNS
    plan = split.where_it_pays(_launch, problem, threads, tile=tile, feed=feed, depth=depth, columns=columns)
    return symmetric.completed(plan, problem, threads)


def _launch(problem: Problem, threads: int, tile: Tile, feed: Feed, depth: int, columns: int) -> cj.Launch:
    most, may_be_symmetric = (round_up(problem.m, tile.rows), columns), symmetric.may_be(problem)
    if _stages_result(problem):
        most = _MAX_STAGED_ROWS, min(columns, _MAX_STAGED_COLUMNS)
    if may_be_symmetric and threads > 1:
        threads *= 2  # each thread takes a long strip of the triangle and a short one
    grid = Grid.for_threads(problem, threads, (tile.rows, tile.columns), most)
    depth = even_block(grid.steps // tile.packing.steps, depth, tile.line.width if tile.is_padded else 1)
    others = {"grid": grid, "depth": depth, "may_be_symmetric": may_be_symmetric, "tile": tile, "feed": feed}
    return sizes.bind(tiled_matmul, grid.cubes(problem), problem, **others)


def _stages_result(problem: Problem) -> bool:
    """Whether the sums build up in a shared array, as the result cannot hold them or has no dense rows."""
    return problem.types[2] is not problem.accumulator or problem.out.order != "rows"


@cj.cpu_kernel
def tiled_matmul(
    first: cj.Tensor,
    second: cj.Tensor,
    result: cj.Tensor,
    problem: Problem,
    grid: Grid,
    depth: int,
    may_be_symmetric: bool,
    tile: cj.comptime[Tile],
    feed: cj.comptime[Feed],
) -> None:
    *_, top, left = grid.corner(problem)
    # No row needs the columns past its diagonal. For any other product, that lies outside the block.
    diagonal = cj.select(symmetric.is_so(may_be_symmetric, first, second), top - left, grid.columns)
    grid.for_each_block(problem, first, second, result, partial(_multiply, problem, diagonal, depth, tile, feed))


@cj.function
def _multiply(problem: Problem, diagonal: Any, depth: Any, tile: Tile, feed: Feed, block: Block) -> None:
    line, packs, packing = tile.line, tile.is_padded, tile.packing
    a, b, all_steps = packing.words_of_a(block.a), packing.words_of_b(block.b), block.steps // packing.steps
    out, rows, columns = block.out, block.rows, block.columns
    sums = out
    if _stages_result(problem):
        pitch = _MAX_STAGED_COLUMNS + line.width
        sums = Matrix(cj.shared(line.scalar, _MAX_STAGED_ROWS, pitch), 0, pitch, 1)
    if packs:
        panels = cj.shared(packing.word, _MAX_PACKED_BYTES // packing.word.bytes)
    biases = Matrix(cj.shared(line.scalar, tile.rows + line.width), 0, 1, 0) if packing.flips_b else None
    shift = cj.select(columns < 8 * tile.columns, 0, -b.to_alignment(line.width) % line.width) if feed.aligns_b else 0
    span = tile.columns if feed.goes_down else columns + line.width

    for start in range(0, max(all_steps, 1), depth):
        steps = min(all_steps - start, depth)
        if packs:
            copies.pack(b.at(start, 0), steps, columns, panels, (depth, tile.columns), tile.words, feed.is_shallow)
        for begin in range(-shift, columns if feed.goes_down else 1 - shift, span):  # else once, as g++ can see
            for row in range(0, rows, tile.rows):
                height = min(rows - row, tile.rows)
                end = min(begin + span, columns, diagonal + row + height)
                if end <= 0:
                    continue
                a_rows = [a.at(row + min(at, height - 1), start) for at in range(tile.rows)]
                if feed.copies_a:
                    a_rows = copies.compact_rows(a.at(row, start), height, steps, tile.rows, tile.words)
                if biases is not None:
                    corrections.write_biases(packing, a_rows[0], height, steps, tile.rows, biases, line)
                fetches = feed.fetches_a, (feed.ahead_in_b(b, row, tile), feed.fetched_b)
                for edge in range(begin, end, tile.columns):
                    column = max(edge, 0)
                    count = min(edge + tile.columns, columns) - column
                    panel = Matrix(panels, column * depth, tile.columns, 1) if packs else b.at(start, column)
                    to = sums.at(row, column)
                    tile.update(Patch(a_rows, panel, to, height, count, steps, start == 0, biases, *fetches))

    corrections.add_leftover_steps(packing, block, sums, line)
    if sums is not out:
        copies.write(sums, out, rows, columns, line)
