"""Embeds batches of random sentences with kernels.py, and compares the results with PyTorch's."""

import argparse

import kernels
import torch

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--sentences", type=int, nargs="+", default=[6, 24], help="in each batch")
batches = parser.parse_args().sentences

torch.manual_seed(0)
torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
table = torch.randn(500, 128)
for sentences in batches:
    starts = torch.cat([torch.tensor([0]), torch.randint(1, 60, (sentences,)).cumsum(0)])
    tokens = torch.randint(len(table), (int(starts[-1]),))
    embedded = kernels.normalise_(kernels.pool(table, tokens, starts))
    expected = torch.nn.functional.normalize(torch.nn.functional.embedding_bag(tokens, table, starts[:-1]))
    torch.testing.assert_close(embedded, expected)
    print(f"{sentences} sentences: right, with {kernels.pool_kernel.best_config.kwargs}", end=" ")
    print(f"and {kernels.normalise_kernel.best_config.kwargs}")
