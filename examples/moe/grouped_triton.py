"""result[pair] = x[pair // pairs_a_row] @ weights[expert].T, for the pairs of each expert."""

import torch
import triton
import triton.language as tl


def product(x, weights, result, pairs, starts, pairs_a_row, **config):
    (experts, n, k), block_m = weights.shape, config["BLOCK_SIZE_M"]
    # Each expert's pairs fill whole tiles. Only the GPU knows how many, so the grid is for the most there can be.
    tiles = min(len(pairs), len(pairs) // block_m + experts)
    tile_ends = triton.cdiv(starts.diff(), block_m).cumsum(dim=0)
    tile_experts = torch.searchsorted(tile_ends, torch.arange(tiles, device=x.device), right=True)
    grid = (tiles * triton.cdiv(n, config["BLOCK_SIZE_N"]),)
    routing = pairs, starts, tile_ends, tile_experts, tiles
    grouped_product[grid](x, weights, result, *routing, experts, n, k, pairs_a_row, **config)


@triton.jit(do_not_specialize=["tiles"])  # so that all batch sizes share a binary
def grouped_product(
    x,
    weights,
    result,
    pairs,
    starts,
    tile_ends,
    tile_experts,
    tiles,
    EXPERTS: tl.constexpr,
    N: tl.constexpr,
    K: tl.constexpr,
    PAIRS_A_ROW: tl.constexpr,
    BLOCK_SIZE_M: tl.constexpr,
    BLOCK_SIZE_N: tl.constexpr,
    BLOCK_SIZE_K: tl.constexpr,
    GROUP_SIZE_M: tl.constexpr,
):
    # A group of tiles takes each block of the weights in turn, which then stays in the L2 cache.
    programs_a_group = GROUP_SIZE_M * tl.cdiv(N, BLOCK_SIZE_N)
    first_tile, place = tl.program_id(0) // programs_a_group * GROUP_SIZE_M, tl.program_id(0) % programs_a_group
    group_size = tl.minimum(tiles - first_tile, GROUP_SIZE_M)
    tile = first_tile + place % group_size
    expert = tl.load(tile_experts + tile)
    if expert == EXPERTS:
        return

    tiles_before = tl.load(tile_ends + expert - 1, expert > 0, other=0)
    slots = tl.load(starts + expert) + (tile - tiles_before) * BLOCK_SIZE_M + tl.arange(0, BLOCK_SIZE_M)[:, None]
    filled = slots < tl.load(starts + expert + 1)
    rows = tl.load(pairs + slots, filled, other=0)
    columns = place // group_size * BLOCK_SIZE_N + tl.arange(0, BLOCK_SIZE_N)[None, :]
    x_rows, weight_rows = x + rows // PAIRS_A_ROW * K, weights + (expert * N + columns) * K
    total = tl.zeros((BLOCK_SIZE_M, BLOCK_SIZE_N), tl.float32)
    for start in range(0, K, BLOCK_SIZE_K):
        steps = start + tl.arange(0, BLOCK_SIZE_K)
        left = tl.load(x_rows + steps[None, :], filled & (steps[None, :] < K), other=0)
        right = tl.load(weight_rows + steps[:, None], (columns < N) & (steps[:, None] < K), other=0)
        total = tl.dot(left, right, total, input_precision="ieee")
    tl.store(result + rows * N + columns, total, filled & (columns < N))
