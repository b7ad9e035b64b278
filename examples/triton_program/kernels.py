"""Two autotuned kernels, as a library might have them. Nothing here knows of cubefarm."""

import torch
import triton
import triton.language as tl


@triton.autotune([triton.Config({"TOKENS": tokens}) for tokens in (16, 32, 64)], key=["WIDTH"])
@triton.jit
def pool_kernel(table, tokens, starts, out, WIDTH: tl.constexpr, TOKENS: tl.constexpr):
    first, end = tl.load(starts + tl.program_id(0)), tl.load(starts + tl.program_id(0) + 1)
    columns = tl.arange(0, WIDTH)
    total = tl.zeros([WIDTH], tl.float32)
    done = first
    while done < end:
        places = done + tl.arange(0, TOKENS)
        rows = tl.load(tokens + places, places < end, other=0)
        total += tl.sum(tl.load(table + rows[:, None] * WIDTH + columns, (places < end)[:, None], other=0), 0)
        done += TOKENS
    tl.store(out + tl.program_id(0) * WIDTH + columns, total / tl.maximum(end - first, 1))


def pool(table, tokens, starts):
    """The mean embedding of each sentence. Sentence i is tokens[starts[i]:starts[i + 1]]."""
    out = table.new_empty(len(starts) - 1, table.shape[1])
    pool_kernel[(len(out),)](table, tokens, starts, out, table.shape[1])
    return out


@triton.autotune(
    [
        triton.Config({"ROWS": 4, "COLUMNS": 128}),
        triton.Config({"ROWS": 8, "COLUMNS": 128}),
        triton.Config({"ROWS": 16, "COLUMNS": 256}, num_warps=8),
        triton.Config({"ROWS": 32, "COLUMNS": 64}),  # wrong, on purpose, for rows of over 64: the sweep will say so
    ],
    key=["width"],
    restore_value=["x"],
)
@triton.jit
def normalise_kernel(x, count, width, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    rows, columns = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None], tl.arange(0, COLUMNS)[None, :]
    inside = (rows < count) & (columns < width)
    values = tl.load(x + rows * width + columns, inside, other=0)
    tl.store(x + rows * width + columns, values / tl.sqrt(tl.sum(values * values, 1) + 1e-12)[:, None], inside)


def normalise_(x: torch.Tensor):
    """Gives each row a length of 1, in place. Rows have 128 columns at most."""
    normalise_kernel[lambda meta: (triton.cdiv(len(x), meta["ROWS"]),)](x, *x.shape)
    return x
