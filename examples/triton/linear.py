"""A Triton kernel and its launcher, as they were before cubefarm: silu(x @ weight.T)."""

import triton
import triton.language as tl


@triton.jit
def silu(x):
    return x / (1 + tl.exp(-x))


@triton.autotune(
    configs=[
        triton.Config({"BLOCK_M": m, "BLOCK_N": n, "BLOCK_K": k}, num_warps=warps, num_stages=stages)
        for m, n, warps in [(16, 64, 2), (64, 64, 4), (128, 128, 8)]
        for k, stages in [(32, 4), (64, 3)]
    ],
    key=["M", "N", "K"],
)
@triton.heuristics({"RAGGED_K": lambda args: args["K"] % args["BLOCK_K"] != 0})
@triton.jit
def linear_silu_kernel(
    x,
    weight,
    out,
    M,
    N,
    K: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    RAGGED_K: tl.constexpr,
):
    rows = tl.program_id(0).to(tl.int64) * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    columns = tl.program_id(1).to(tl.int64) * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    total = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for start in range(0, K, BLOCK_K):
        steps = start + tl.arange(0, BLOCK_K)
        x_mask, weight_mask = rows < M, columns < N
        if RAGGED_K:
            x_mask, weight_mask = x_mask & (steps[None, :] < K), weight_mask & (steps[:, None] < K)
        left = tl.load(x + rows * K + steps[None, :], x_mask, other=0)
        right = tl.load(weight + columns * K + steps[:, None], weight_mask, other=0)
        total = tl.dot(left, right, total, input_precision="ieee")
    tl.store(out + rows * N + columns, silu(total), (rows < M) & (columns < N))


def linear_silu(x, weight):
    (m, k), n = x.shape, len(weight)
    out = x.new_empty(m, n)

    def grid(meta):
        return triton.cdiv(m, meta["BLOCK_M"]), triton.cdiv(n, meta["BLOCK_N"])

    linear_silu_kernel[grid](x.contiguous(), weight.contiguous(), out, m, n, k)
    return out
