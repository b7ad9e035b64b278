"""The CPU families with every size as a comptime value: no tile is wasted at an edge, and short loops vanish."""

import cubefarm as cf
import cubejit as cj
from cubeops.matmuls.cpu import dots, sizes, tiled, tiny
from cubeops.matmuls.problem import Problem
from cubeops.parts.plans import Plan

_SHORT = 128  # with two longer sizes, edges and overheads cost a few percent at most
_THIN = 32


def exact(problem: Problem, threads: int, *, method: str) -> Plan:
    """Each config costs a compile for each call, so it declines where it is unlikely to win."""
    problem = sizes.made_exact(problem)
    if not _may_win(problem, method):
        raise cf.Unsupported("exact sizes gain nothing for this call")
    if method == "dot products":
        return dots.dots(problem, threads, rows=4, columns=8)
    if method == "tiles" and tiny.applies(problem):
        return tiny.tiny(problem, threads)
    problem = problem if method == "tiles" else problem.transposed
    return (tiled.streamed if problem.b.order == "rows" else tiled.packed)(problem, threads, lines=4, depth=512)


def _may_win(problem: Problem, method: str) -> bool:
    _, m, n, k = problem.rough
    least, middle, _ = sorted((m, n, k))
    if not least or middle > _SHORT or problem.types[2] is cj.bool_:
        return False
    if method == "dot products":
        return min(m, n) <= _THIN and k >= 2 * min(m, n)
    return method == "tiles" or (problem.a.order == "columns" and n < m)
