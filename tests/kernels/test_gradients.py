"""cubeops where PyTorch must see each call: gradients, tracers, transforms and subclasses."""

import pytest

import cubejit as cj
import cubeops

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")


def leaf(*shape, dtype=torch.float32):
    """Small integers, whose products are exact."""
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randint(-3, 4, shape, generator=generator).to(dtype).requires_grad_()


def assert_same_gradients(ours, theirs, *leaves):
    got, want = ours(*leaves), theirs(*leaves)
    weights = leaf(*want.shape, dtype=want.dtype).detach()
    torch.testing.assert_close(got, want)
    torch.testing.assert_close(*(torch.autograd.grad(each, leaves, weights) for each in (got, want)))


@pytest.mark.parametrize(
    ("left", "right"),
    [((3, 4), (4, 4)), ((2, 3, 4), (4, 4)), ((3, 4), (2, 4, 4)), ((4,), (2, 4, 3)), ((2, 3, 4), (4,)), ((4,), (4,))],
)
def test_matmul_has_pytorchs_gradients(left, right):
    a, b = leaf(*left), leaf(*right)
    cubeops.matmul(a.detach(), b.detach())  # a plan for plain tensors of this layout must not serve these
    assert_same_gradients(cubeops.matmul, torch.matmul, a, b)


def test_both_passes_run_kernels_and_skip_the_gradient_that_nobody_needs():
    class Counter(cj.Observer):
        launches = 0

        def launch(self, *launch):
            self.launches += 1
            return True

    a, b = leaf(3, 4), leaf(4, 4).detach()
    with cj.observing(counter := Counter()):
        cubeops.matmul(a, b).sum().backward()
    assert counter.launches == 2
    torch.testing.assert_close(a.grad, b.sum(1).expand(3, 4))


def test_second_derivatives():
    def second(matmul):
        return lambda w: torch.autograd.grad(matmul(w, w).square().sum(), w, create_graph=True)[0]

    assert_same_gradients(second(cubeops.matmul), second(torch.matmul), leaf(4, 4))


def test_scales_have_gradients_too():
    assert_same_gradients(
        lambda a, b, rows: cubeops.matmul(a, b, scale_a=rows, scale_b=0.5, out_dtype="f16"),
        lambda a, b, rows: (a @ b * rows * 0.5).half(),
        *(leaf(3, 4), leaf(4, 4), leaf(3, 1)),
    )


@pytest.mark.parametrize(("op", "method"), [("sum", "sum"), ("mean", "mean"), ("prod", "prod"), ("max", "amax")])
def test_reduce_has_pytorchs_gradients(op, method):
    x = leaf(3, 4)
    assert_same_gradients(lambda x: cubeops.reduce(x, op, 1), lambda x: getattr(x, method)(1), x)
    assert_same_gradients(
        lambda x: cubeops.reduce(x, op, 1, out_dtype="f64"), lambda x: getattr(x.double(), method)(1), x
    )


def test_a_parameter_needs_no_gradient_under_no_grad():
    w = torch.nn.Parameter(leaf(4, 4))
    with torch.no_grad():
        assert not cubeops.matmul(w, w).requires_grad
    assert cubeops.matmul(w, w).requires_grad


def ours(x):
    return cubeops.reduce(cubeops.matmul(x, x.mT, scale_a=2.0) + cubeops.matmul(x, x.mT), "sum", 1)


def theirs(x):
    return (3 * x @ x.mT).sum(1)


def by_make_fx(**options):
    from torch.fx.experimental.proxy_tensor import make_fx

    return lambda function, x: make_fx(function, **options)(torch.zeros_like(x))(x)


def by_dual_tensors(function, x):
    forward_ad = torch.autograd.forward_ad
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(function(forward_ad.make_dual(x, x + 1))).tangent


TRANSFORMS = {
    "make_fx": lambda function, x: by_make_fx()(function, x),
    "make_fx before dispatch": lambda function, x: by_make_fx(pre_dispatch=True)(function, x),
    "jit.trace": lambda function, x: torch.jit.trace(function, torch.zeros_like(x))(x),
    "vmap": lambda function, x: torch.func.vmap(function)(torch.stack([x, x + 1])),
    "func.grad": lambda function, x: torch.func.grad(lambda x: function(x).sum())(x),
    "dual tensors": by_dual_tensors,
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_transform_sees_the_whole_computation(name):
    x = leaf(4, 4).detach()
    torch.testing.assert_close(ours(x), theirs(x))
    torch.testing.assert_close(TRANSFORMS[name](ours, x), TRANSFORMS[name](theirs, x))


def test_a_subclass_sees_its_operations():
    class Marked(torch.Tensor):
        pass

    x = leaf(4, 4).detach()
    got = ours(x.as_subclass(Marked))
    assert type(got) is Marked and got.tolist() == theirs(x).tolist()


def test_a_plain_tensor_and_a_lazy_view_of_one_layout_get_their_own_values():
    z = torch.complex(torch.zeros(3, 40), torch.ones(3, 40))
    assert [cubeops.reduce(x, "sum", 1).tolist() for x in (z.imag, z.conj().imag)] == [[40] * 3, [-40] * 3]


def test_a_plan_for_host_tensors_reads_no_meta_tensor():
    x = torch.ones(300, 40)
    cubeops.reduce(x[200:], "sum", 1)
    with pytest.raises(TypeError, match="meta"):
        cubeops.reduce(x.to("meta")[200:], "sum", 1)
