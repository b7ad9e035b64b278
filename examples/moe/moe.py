"""A mixture-of-experts layer with the arguments of vLLM's fused_experts, and an output argument.

hidden and out     [tokens, size]
w1                 [experts, 2 * n, size]: the gate's rows, then the up projection's
w2                 [experts, size, n]
topk_weights, ids  [tokens, top_k]
"""

from functools import partial

import grouped_triton
import torch
from torch.nn.functional import silu

import cubefarm as cf
import cubejit as cj


def reference(hidden, w1, w2, topk_weights, topk_ids, out):
    total = torch.zeros_like(hidden, dtype=torch.float32)
    for expert in range(len(w1)):
        tokens, ranks = torch.where(topk_ids == expert)
        gate, up = (hidden[tokens].float() @ w1[expert].float().T).chunk(2, dim=1)
        total.index_add_(0, tokens, topk_weights[tokens, ranks, None] * ((silu(gate) * up) @ w2[expert].float().T))
    out.copy_(total)


def inputs(hidden, w1, w2, topk_weights, topk_ids, out, rng):
    """Random integers are no routing. Here each token takes the best of its random scores, as a router would."""
    scores, experts = torch.from_numpy(rng.standard_normal((len(hidden), len(w1)))).topk(topk_ids.shape[1])
    topk_weights.copy_(scores.softmax(dim=1))
    topk_ids.copy_(experts)
    for weights in (w1, w2):
        weights /= weights.shape[2] ** 0.5  # keeps the activations near 1, and so in the range of f16
    return hidden, w1, w2, topk_weights, topk_ids, out


def key(hidden, w1, w2, topk_weights, topk_ids, out):
    return hidden.dtype, cf.anchor(len(hidden)), w1.shape, topk_ids.shape[1]


# Each variant is right on any number of tokens, so a model may choose where no key was swept.
fused_experts = cf.TunableSet(
    "fused_experts", key=key, reference=reference, inputs=inputs, arrays="torch", any_shape=True
)
grouped_cpp = cj.Source("grouped.cpp", "grouped_product", options=["-fopenmp-simd"])


@fused_experts.tunable(
    device="cpu",
    space={
        "rows": [1, 2, 3, 4, 6],
        "columns": [1, 2, 4, 6],
        "block_m": [12, 24, 48, 96, 192],
        "block_n": [12, 24, 48, 96, 192],
        "block_k": [128, 512],
    },
    default={"rows": 2, "columns": 4, "block_m": 48, "block_n": 48, "block_k": 512},
)
def cpp(hidden, w1, w2, topk_weights, topk_ids, out, *, rows, columns, block_m, block_n, block_k):
    if {hidden.dtype, w1.dtype, w2.dtype} != {torch.float32}:
        raise cf.Unsupported("needs f32")

    def product(x, weights, result, pairs, starts, pairs_a_row):
        # Only the register tile is compiled in, so the 1,000 configs need 20 binaries.
        sizes = *weights.shape, pairs_a_row, block_m, block_n, block_k
        grouped_cpp.launch(x, weights, result, pairs, starts, *sizes, defines={"ROWS": rows, "COLUMNS": columns})

    layer(product, hidden, w1, w2, topk_weights, topk_ids, out)


@fused_experts.tunable(
    device="cuda",
    space={
        "BLOCK_SIZE_M": [16, 32, 64, 128, 256],
        "BLOCK_SIZE_N": [16, 32, 64, 128, 256],
        "BLOCK_SIZE_K": [64, 128],
        "GROUP_SIZE_M": [1, 8, 16, 32, 64],
        "num_warps": [4, 8],
        "num_stages": [3, 4],
    },
    default={"BLOCK_SIZE_M": 64, "BLOCK_SIZE_N": 64, "GROUP_SIZE_M": 8},
)
def triton(hidden, w1, w2, topk_weights, topk_ids, out, **config):
    layer(partial(grouped_triton.product, **config), hidden, w1, w2, topk_weights, topk_ids, out)


def layer(product, hidden, w1, w2, topk_weights, topk_ids, out):
    """Each pair of a token and one of its experts is a row of two products. No value is read on the host."""
    if not (w1.is_contiguous() and w2.is_contiguous()):
        raise cf.Unsupported("needs dense weights")
    (tokens, top_k), (experts, size, n) = topk_ids.shape, w2.shape
    if hidden.shape != (tokens, size) or w1.shape != (experts, 2 * n, size):
        raise ValueError(f"hidden {hidden.shape}, w1 {w1.shape}, w2 {w2.shape} and ids {topk_ids.shape} do not fit")
    sorted_ids, pairs = topk_ids.flatten().sort()  # expert e has pairs[starts[e] : starts[e + 1]]
    starts = torch.searchsorted(sorted_ids, torch.arange(experts + 1, device=pairs.device))
    gate_up, down = hidden.new_empty(tokens * top_k, 2 * n), hidden.new_empty(tokens, top_k, size)
    product(hidden.contiguous(), w1, gate_up, pairs, starts, top_k)
    product(silu(gate_up[:, :n]) * gate_up[:, n:], w2, down, pairs, starts, 1)
    out.copy_((down * topk_weights[:, :, None]).sum(dim=1))
