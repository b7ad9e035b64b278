"""Tensors that a choice may not treat alike have different signatures, in whichever order they are seen."""

import warnings
from contextlib import nullcontext

import pytest

from cubefarm.backends.arrays.signature import signature

torch = pytest.importorskip("torch")


def test_each_trait_of_a_tensor_and_of_its_context_counts():
    x, z = torch.ones(2, 2), torch.ones(2, 2, dtype=torch.complex64)
    tensors = [x, x.T, x.double(), x.to("meta"), x[:1].expand(2, 2), x.clone().requires_grad_(), x.to_sparse()]
    tensors += [torch.ones(1).expand(2, 2), torch.nn.Parameter(x), z, z.conj(), z.imag, z.conj().imag]

    def in_each_context(tensor):
        for context in nullcontext(), torch.autocast("cpu"), torch.autograd.forward_ad.dual_level():
            with context:
                yield signature(tensor)

    plain = [[signature(tensor) for _ in range(2)] for tensor in tensors]
    assert all(first == again for first, again in plain)
    assert len({first for first, _ in plain}) == len(tensors)
    assert signature(x) == signature(torch.zeros(2, 2))
    for _ in range(2):
        assert len(set(in_each_context(x))) == 3


def test_the_need_for_a_gradient_follows_the_grad_mode():
    w = torch.ones(3, 5, requires_grad=True)
    for _ in range(2):
        with torch.no_grad():
            without = signature(w)
        assert signature(w) != without == signature(w.detach())


@pytest.mark.parametrize("name", ["jit.trace", "vmap"])
def test_a_tensor_that_was_seen_before_differs_under_a_tracer(name):
    x, seen = torch.ones(3, 7), []

    def function(y):
        seen.append(signature(x))
        return y + 1

    plain = signature(x)
    with warnings.catch_warnings(action="ignore"):
        if name == "vmap":
            torch.func.vmap(function)(x)
        else:
            torch.jit.trace(function, x, check_trace=False)
    assert seen and plain not in seen and signature(x) == plain
