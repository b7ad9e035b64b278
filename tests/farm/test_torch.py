"""Sets as PyTorch custom ops."""

from importlib import import_module
from types import SimpleNamespace

import numpy as np
import pytest

import cubefarm as cf
import cubeops

torch = pytest.importorskip("torch", reason="needs PyTorch: install cubefarm[pytorch]")

OPS = """
import time
import cubefarm as cf

ran = []
double = cf.TunableSet("double", key=lambda x: cf.anchor(len(x), base=4), reference=lambda x: x * 2, arrays="torch")

@double.tunable(space={"suits": [0, 4, 16, 64]})
def timed(x, *, suits):
    ran.append(suits)
    time.sleep(0 if suits == cf.anchor(len(x), base=4) else 0.003)
    return x + x
"""
APP = """
import torch
from torch._dynamo.testing import CompileCounterWithBackend
import cubefarm as cf, cubeops, ops

cf.load("out/tune.msgpack")
double, matmul, reduce = map(cf.torch_op, (ops.double, cubeops.matmul, cubeops.reduce))
weight, counter = torch.nn.Parameter(torch.randn(48, 50)), CompileCounterWithBackend("inductor")

@torch.compile(fullgraph=True, dynamic=True, backend=counter)
def model(x):
    return reduce(matmul(double(x), weight), "max", 1)

with torch.no_grad():
    for batch in range(2, 42):
        x = torch.randn(batch, 48, device="%s")
        weight.data = weight.data.to(x.device)
        torch.testing.assert_close(model(x), (2 * x @ weight).amax(1), rtol=1e-4, atol=1e-4)
        assert ops.ran.pop() == cf.anchor(batch, base=4)
    cf.load("out/tune.msgpack", on_miss="error")
    model(x[:32].clone())  # so cubeops' calls from inside the graph find their entries too
    cf.load(None)
    model(x)
    assert ops.ran.pop() == 0
assert counter.frame_count == 1
"""


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.slow
def test_one_graph_serves_40_batch_sizes_and_each_runs_its_own_choice(project, device):
    calls = [f"ops.double(f32[{batch}, 48])" for batch in (4, 16, 64)]
    calls += ["cubeops.matmul(f32[32, 48], f32[48, 50])", 'cubeops.reduce(f32[32, 50], "max", 1)']
    project.write("ops.py", OPS)
    project.write("calls.txt", "\n".join(calls))
    families = {name for each in (cubeops.matmul, cubeops.reduce) for name in each.tunables if "default" not in name}
    skips = [f"--skip={name}" for name in families]  # which spares their compiles
    project.sweep(*skips, "--arrays=torch", device=device)
    project.python(APP % device, TORCHINDUCTOR_CACHE_DIR=str(project.path / "inductor"))


@pytest.fixture
def compiled():
    """Compiles a function, and counts its graphs in `.graphs`."""
    from torch._dynamo.testing import CompileCounterWithBackend

    def compile(function):
        compile.graphs = CompileCounterWithBackend("aot_eager")
        return torch.compile(function, fullgraph=True, dynamic=True, backend=compile.graphs)

    yield compile
    torch.compiler.reset()


def set_of(function, **options):
    tunables = cf.TunableSet(function.__name__, **{"reference": function, "arrays": "torch"} | options)
    tunables.tunable(function)
    return tunables


def schema(op):
    return str(op._opoverload._schema).partition("::")[2]


def fake_result(op, *args, **kwargs):
    mode = torch._subclasses.FakeTensorMode()
    with mode:
        return op(*(mode.from_tensor(arg) if torch.is_tensor(arg) else arg for arg in args), **kwargs)


@pytest.mark.parametrize(
    ("left", "right"),
    [((5, 7), (7, 3)), ((4, 4), (4, 4)), ((1, 7), (7, 1)), ((7,), (7,)), ((2, 1, 5, 7), (6, 7, 3)), ((0, 7), (7,))],
)
def test_matmul_needs_no_fake(left, right):
    a, b = torch.empty(left, dtype=torch.bfloat16), torch.empty(right, dtype=torch.bfloat16)
    result = fake_result(cf.torch_op(cubeops.matmul), a, b)
    assert (result.shape, result.dtype) == ((a @ b).shape, torch.bfloat16)


@pytest.mark.parametrize(
    ("op", "axis", "options", "shape", "dtype"),
    [
        ("sum", 1, {}, (3, 5), torch.float16),
        ("argmax", -1, {}, (3, 4), torch.int64),
        ("mean", 0, {"out_dtype": torch.float32}, (4, 5), torch.float32),
    ],
)
def test_reduce_needs_no_fake(op, axis, options, shape, dtype):
    result = fake_result(cf.torch_op(cubeops.reduce), torch.empty(3, 4, 5).half(), op, axis, **options)
    assert (result.shape, result.dtype) == (shape, dtype)


def test_sizes_that_are_equal_by_chance_in_the_first_call_may_part_later(compiled):
    op, weight = cf.torch_op(set_of(lambda a, b: a @ b, arrays=None)), torch.nn.Parameter(torch.randn(6, 6), False)
    model = compiled(lambda x: op(x, weight).flatten() + 1)
    for x in (torch.randn(batch, 6) for batch in (6, 7, 8)):
        torch.testing.assert_close(model(x), (x @ weight).flatten() + 1)
    assert compiled.graphs.frame_count <= 2


def test_shapes_are_derived_on_pytorch_2_11_which_has_only_size_hint(monkeypatch):
    op = cf.torch_op(set_of(lambda a: a.T.copy(), arrays=None))
    older = SimpleNamespace(**vars(import_module("torch.fx.experimental.symbolic_shapes")) | {"size_hint": int})
    del older.optimization_hint
    monkeypatch.setattr(torch.fx.experimental, "symbolic_shapes", older)
    assert fake_result(op, torch.empty(5, 7)).shape == (7, 5)


def test_an_op_is_named_after_its_package_and_passes_pytorchs_own_checks():
    op, a, b = cf.torch_op(cubeops.matmul), torch.randn(5, 48), torch.randn(48, 50)
    torch.testing.assert_close(torch.ops.cubeops.matmul(a, b), a @ b)
    torch.library.opcheck(op, (a, b))


def test_registering_a_set_again_leaves_the_first_op_working():
    tunables = set_of(lambda x: -x)
    first, second = cf.torch_op(tunables), cf.torch_op(tunables)
    assert first(torch.ones(1)) == second(torch.ones(1)) == -1


def test_the_schema_comes_from_annotations_defaults_and_names():
    def mix(parts: list[torch.Tensor], x, count: int, bias=None, scale=0.5, *, mode="a", out_dtype=None):
        return x

    assert schema(cf.torch_op(set_of(mix))) == (
        'mix(Tensor[] parts, Tensor x, SymInt count, Tensor? bias=None, float scale=0.5, *, str mode="a", '
        "ScalarType? out_dtype=None) -> Tensor"
    )


def test_a_config_is_no_part_of_the_schema():
    tunables = cf.TunableSet("negate")
    tunables.tunable(lambda x, *, block: -x, name="blocked", space={"block": [1, 2]})
    assert schema(cf.torch_op(tunables, fake=torch.empty_like)) == "negate(Tensor x) -> Tensor"


def test_a_planner_names_the_parameters_but_not_the_result():
    def planner(x, out) -> object:
        return lambda x, out: torch.neg(x, out=out)

    tunables = cf.TunableSet("planned")
    tunables.tunable(planner, plans=True)
    cf.torch_op(tunables)(torch.ones(2), out := torch.empty(2))
    assert out.tolist() == [-1, -1]


def test_an_output_argument_is_written_inside_a_graph(compiled):
    def square(x, *, out):
        return torch.mul(x, x, out=out)

    op = cf.torch_op(set_of(square))

    @compiled
    def model(x):
        out = torch.empty_like(x)
        op(x, out=out)
        return out + 1

    for x in map(torch.randn, (3, 4, 9)):
        torch.testing.assert_close(model(x), x * x + 1)
    assert compiled.graphs.frame_count == 1


def test_an_op_may_write_an_argument_and_return_results(compiled):
    def step(state, x) -> tuple[torch.Tensor, torch.Tensor]:
        state += x
        return state * 2, x.sum(0)

    op, state = cf.torch_op(set_of(step), mutates=["state"]), torch.ones(3)
    doubled, total = compiled(lambda state, x: op(state, x))(state, torch.ones(3))
    assert (state.tolist(), doubled.tolist(), total.item()) == ([2] * 3, [4] * 3, 3)


def test_a_result_is_never_dropped_in_silence():
    def add_one(x, out=None):
        return torch.add(x, 1, out=out)

    with pytest.raises(TypeError, match="annotate its result"):
        cf.torch_op(set_of(add_one))(torch.ones(3))


def test_results_are_dense_and_new_whichever_variant_runs():
    def transpose(x):
        return x.T

    op = cf.torch_op(set_of(transpose))
    for x in (torch.randn(3, 4), torch.randn(4, 3).T):
        torch.library.opcheck(op, (x,), test_utils=["test_schema", "test_faketensor"])
        torch.testing.assert_close(op(x), x.T)


@pytest.mark.parametrize(
    ("reference", "arrays"),
    [
        (lambda a, b: np.convolve(a, b), None),
        (lambda a, b: a[: len(b)], None),
        (lambda a, b: a * b.tolist()[0], "torch"),
    ],
)
def test_a_shape_that_cannot_be_derived_asks_for_a_fake(reference, arrays):
    tunables, a, b = set_of(reference, arrays=arrays), torch.ones(9), torch.ones(4)
    with pytest.raises(RuntimeError, match="pass fake="):
        fake_result(cf.torch_op(tunables), a, b)
    assert fake_result(cf.torch_op(tunables, fake=lambda a, b: a.new_empty(12)), a, b).shape == (12,)


@pytest.mark.parametrize(
    ("options", "message"), [({"arrays": "numpy"}, "would pass it tensors"), ({"reference": None}, "pass fake=")]
)
def test_a_set_that_cannot_be_an_op_is_told_why(options, message):
    with pytest.raises(ValueError, match=message):
        cf.torch_op(set_of(lambda x: x, **options))


def test_a_shape_that_tiny_calls_misjudge_is_an_error(compiled):
    clipped = cf.TunableSet("clipped", reference=lambda x: x[:, :128])
    clipped.tunable(lambda x: x[:, :128], name="view")
    op = cf.torch_op(clipped)
    assert compiled(lambda x: op(x) + 1)(torch.zeros(3, 100)).shape == (3, 100)
    with pytest.raises(RuntimeError, match="pass fake="):
        compiled(lambda x: op(x) + 1)(torch.zeros(3, 200))
