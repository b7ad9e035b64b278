"""One decoding step of grouped-query attention over a paged cache.

q             [sequences, heads, size]: usually a view into the output of the qkv projection
keys, values  [pages, page_size, kv_heads, size]
block_table   [sequences, most pages]: the pages of each sequence in order, then any other pages
lengths       [sequences]: the tokens of each, 1 or more
"""

import math

import torch
from torch.nn.functional import scaled_dot_product_attention

import cubefarm as cf


def reference(q, keys, values, block_table, lengths):
    results = []
    for query, pages, length in zip(grouped(q, keys).float(), block_table, lengths.tolist(), strict=True):
        k, v = (cache[pages].flatten(0, 1)[:length].transpose(0, 1).float() for cache in (keys, values))
        results.append((query @ k.mT / math.sqrt(q.shape[2])).softmax(dim=2) @ v)
    return torch.stack(results).flatten(1, 2).to(q.dtype)


def inputs(q, keys, values, block_table, lengths, rng, context=None):
    """Shapes do not say how long the sequences are, so a call in a sweep file may hint at the longest."""
    pages, page_size = keys.shape[:2]
    room = block_table.shape[1] * page_size
    longest = min(context or room, room)
    lengths.copy_(torch.from_numpy(rng.integers(longest // 2, longest, len(lengths)) + 1))
    lengths[0] = longest
    block_table.copy_(torch.from_numpy(rng.choice(pages, block_table.shape, replace=block_table.numel() > pages)))
    return q, keys, values, block_table, lengths


def key(q, keys, values, block_table, lengths):
    """The table's width stands for the lengths: reading those would wait for the GPU."""
    return q.dtype, *map(cf.anchor, block_table.shape), q.shape[1], keys.shape[1:]


decode = cf.TunableSet("paged_decode", key=key, reference=reference, inputs=inputs, arrays="torch")


@decode.tunable(space={"sequences": [1024, 64, 16, 4, 2, 1]})
def by_sequences(q, keys, values, block_table, lengths, *, sequences):
    """Gathering few sequences at once takes more calls, but what is gathered stays in the processor's cache."""
    results = []
    for query, table, counts in zip(
        *(x.split(sequences) for x in (grouped(q, keys), block_table, lengths)), strict=True
    ):
        results.append(scaled_dot_product_attention(query, *gathered(keys, values, table, counts)))
    return torch.cat(results).flatten(1, 2)


@decode.tunable(space={"pages": [4, 16, 64, 256]})
def by_pages(q, keys, values, block_table, lengths, *, pages):
    """Attends to a few pages at once, and weighs those results by their softmax sums."""
    query, parts, log_sums = grouped(q, keys).float() / math.sqrt(q.shape[2]), [], []
    for index, table in enumerate(block_table.split(pages, dim=1)):
        k, v, visible = gathered(keys, values, table, lengths - index * pages * keys.shape[1])
        scores = torch.where(visible, query @ k.float().mT, -1e30)  # finite, since all of these may be hidden
        parts.append(scores.softmax(dim=3) @ v.float())
        log_sums.append(scores.logsumexp(dim=3, keepdim=True))
    return (torch.stack(log_sums).softmax(dim=0) * torch.stack(parts)).sum(dim=0).flatten(1, 2).to(q.dtype)


def grouped(q, keys):
    """[sequences, kv_heads, the heads that share each, size]"""
    return q.unflatten(1, (keys.shape[2], -1))


def gathered(keys, values, table, lengths):
    """The keys and values of a table's pages, as [sequences, kv_heads, tokens, size], and a mask of those in use."""
    k, v = (
        cache.index_select(0, table.flatten()).view(len(table), -1, *cache.shape[2:]).transpose(1, 2)
        for cache in (keys, values)
    )
    return k, v, torch.arange(k.shape[2], device=k.device) < lengths[:, None, None, None]
