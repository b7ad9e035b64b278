"""The GPU families of matmul, in the simulator and on a GPU. Inputs are small integers, so every result is exact."""

import re
from contextlib import nullcontext, suppress

import ml_dtypes
import numpy as np
import pytest

import cubejit as cj
import cubeops
from cubeops.matmuls.cuda import wgmma
from cubeops.matmuls.cuda.job import Divisor, Job
from cubeops.matmuls.options import describe_call
from cubeops.matmuls.reference import exact_in_tf32

BF16, E4M3, E5M2 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2
TUNABLES = cubeops.matmul.tunables
WGMMA, SPLIT = {"rows": 128, "columns": 64}, {"rows": 64, "columns": 32, "swap": True, "parts": 3}
MMA, DIRECT = {"tile": (32, 32)}, {"tile": (32, 32), "direct": True}
SKINNY = {"width": 16, "parts": 2, "direct": False}
rng = np.random.default_rng(0)


def matrix(*shape, dtype=BF16, transposed=False):
    shape = (*shape[:-2], shape[-1], shape[-2]) if transposed else shape
    values = rng.integers(0 if np.dtype(dtype).kind == "u" else -3, 4, shape).astype(dtype)
    return values.mT if transposed else values


def operands(m, k, n, layout="nt", dtype=BF16):
    return matrix(m, k, dtype=dtype, transposed=layout[0] == "t"), matrix(
        k, n, dtype=dtype, transposed=layout[1] == "t"
    )


def expected(a, b, out_dtype=None, scale_a=1, scale_b=1, tf32=False):
    return (a.astype("f8") @ b.astype("f8") * scale_a * scale_b).astype("f4").astype(out_dtype or a.dtype)


@pytest.fixture(params=["simulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def check(request, monkeypatch, on_gpu):
    """Runs a variant on a GPU of four multiprocessors, so that persistent cubes have several tiles."""
    is_real, gpu_for = request.param == "gpu", cj.gpu_for
    monkeypatch.setattr(cj, "gpu_for", lambda array: gpu_for(array)._replace(multiprocessors=4))

    def placed(value):
        return on_gpu(value) if is_real and isinstance(value, np.ndarray) else value

    def run(name, config, a, b, architecture="sm_90a", want=None, **options):
        try:
            with nullcontext() if is_real else cj.simulate(architecture):
                got = TUNABLES[name].bound(config)(placed(a), placed(b), **{k: placed(v) for k, v in options.items()})
        except cj.Unsupported as refusal:
            if is_real and gpu_for(placed(a)).target.name != "sm_90a":
                pytest.skip(str(refusal))
            raise
        want = expected(a, b, **options) if want is None else want
        assert got.dtype == want.dtype
        np.testing.assert_array_equal(
            (got.get() if is_real else got).astype("f8"), want.astype("f8"), f"{name} {config}"
        )

    return run


def call_for(name, config, layout):
    """Ragged in every size, with more tiles than cubes and more steps than stages."""
    if name == "cuda_skinny":
        return operands(8 if layout[0] == "t" else 5, 2000, 72, layout)
    rows, columns = (config["rows"], config["columns"]) if name == "cuda_wgmma" else config.get("tile", (32, 32))
    m, n = (rows + 8, 2 * columns + 24)[:: -1 if config.get("swap") else 1]
    return operands(m, 328 if rows * columns > 4096 else 840, n, layout)


VARIANTS = [
    pytest.param(name, config, ("nt", "nn", "tn", "tt")[index % 4], id=f"{name}-{index}")
    for name in ("cuda_wgmma", "cuda_mma", "cuda_skinny", "cuda_shared")
    for index, config in enumerate(TUNABLES[name].space)
]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "config", "layout"), VARIANTS)
def test_every_config(check, name, config, layout):
    check(name, config, *call_for(name, config, layout))


@pytest.mark.parametrize(
    ("name", "config", "call"),
    [
        ("cuda_wgmma", {"rows": 128, "columns": 256, "pair": True}, (136, 328, 520, "nt")),
        ("cuda_wgmma", {"rows": 64, "columns": 96, "pair": True, "alternate": True}, (264, 136, 200, "tn")),
        ("cuda_wgmma", {"rows": 256, "columns": 48, "swap": True}, (101, 72, 264, "nn")),
        ("cuda_wgmma", SPLIT, (40, 1000, 72, "tt")),
        ("cuda_mma", {"tile": (64, 64), "parts": 4}, (72, 1224, 88, "tn")),
        ("cuda_skinny", SKINNY, (3, 3400, 24, "nt")),
        ("cuda_skinny", SKINNY, (24, 72, 1, "tn")),
    ],
)
def test_each_kind_of_kernel(check, name, config, call):
    check(name, config, *operands(*call))


def test_before_sm_90_the_parts_of_k_take_a_second_pass(check, programs):
    config, call = MMA | {"parts": 4}, operands(40, 600, 48, dtype="f2")
    check("cuda_mma", config, *call, architecture="sm_80", scale_a=0.5)
    for architecture, last in ("sm_80", "add_parts"), ("sm_90a", "staged_matmul"):
        assert programs("cuda_mma", config, architecture, *call)[-1].entry.endswith(last)


@pytest.mark.parametrize(("name", "config"), [("cuda_wgmma", WGMMA), ("cuda_mma", MMA), ("cuda_mma", DIRECT)])
def test_pitches_and_addresses_that_are_not_aligned(check, name, config):
    check(name, config, *operands(37, 131, 75, "nn"))
    check(name, config, *operands(37, 72, 77, "nt"))
    check(name, config, matrix(40, 80)[:, 3:75], matrix(80, 40)[4:76, 1:33])
    check(name, config, matrix(1, 131), matrix(131, 80)[::-1, ::2])


@pytest.mark.parametrize(("name", "config"), [("cuda_wgmma", WGMMA), ("cuda_mma", MMA)])
def test_batches(check, name, config):
    check(name, config, matrix(2, 20, 2, 3, 24).transpose(0, 2, 3, 1, 4), matrix(2, 1, 3, 24, 40))
    check(name, config, matrix(2, 1, 9, 21), matrix(3, 21, 13))


def test_more_batch_axes_than_a_tensor_map_has(check):
    check("cuda_default", {}, matrix(2, 1, 2, 1, 3, 8), matrix(2, 1, 2, 8, 8))


TYPES = {
    "i8": ("i1", "u1", {"out_dtype": "int32"}),
    "scaled i8": ("i1", "i1", {"out_dtype": "float16", "scale_a": 0.25, "scale_b": (1,)}),
    "fp8": (E4M3, E5M2, {"out_dtype": BF16, "scale_a": (24, 1), "scale_b": (40,)}),
    "tf32": ("f4", "f4", {"tf32": True}),
    "wider": ("f2", "f2", {"out_dtype": "float32"}),
}
FAMILIES = [("cuda_wgmma", WGMMA), ("cuda_mma", MMA), ("cuda_wgmma", WGMMA | {"swap": True}), ("cuda_wgmma", SPLIT)]
FAMILIES += [("cuda_mma", DIRECT), ("cuda_skinny", SKINNY), ("cuda_shared", TUNABLES["cuda_shared"].default)]


def typed_call(types):
    left, right, options = TYPES[types]
    scales = {name: 2 ** matrix(*shape, dtype="f4") for name, shape in options.items() if type(shape) is tuple}
    options = {name: np.dtype(value) if name == "out_dtype" else value for name, value in options.items()}
    return matrix(24, 272, dtype=left), matrix(272, 40, dtype=right, transposed=types != "tf32"), options | scales


@pytest.mark.parametrize("types", TYPES)
@pytest.mark.parametrize(
    ("name", "config"), [pytest.param(*each, marks=[pytest.mark.slow] * (at > 1)) for at, each in enumerate(FAMILIES)]
)
def test_types_and_scales(check, name, config, types):
    a, b, options = typed_call(types)
    check(name, config, a, b, **options)


@pytest.mark.parametrize("types", TYPES)
def test_the_options_on_a_cpu(types):
    a, b, options = typed_call(types)
    for function in cubeops.matmul, cubeops.matmul.reference, TUNABLES["vendor"].bound({}):
        np.testing.assert_array_equal(function(a, b, **options), expected(a, b, **options), strict=True)


@pytest.mark.parametrize(
    ("dtype", "options"), [("i1", {"out_dtype": np.int32}), ("f4", {"tf32": True}), (BF16, {"out_dtype": np.float32})]
)
def test_vendor_takes_what_cublas_has(check, dtype, options):
    check("vendor", {}, matrix(3, 24, 64, dtype=dtype), matrix(3, 64, 40, dtype=dtype, transposed=True), **options)


@pytest.mark.parametrize(("name", "config"), [("cuda_wgmma", WGMMA), ("cuda_mma", MMA)])
def test_tensor_cores_round_what_tf32_does_not_hold(check, name, config):
    a, b, _ = typed_call("tf32")
    a[...], b[...] = 0, 1 + 0.75 * 2**-10
    a[:, 0] = 1 + 0.75 * 2**-10
    check(name, config, a, b, tf32=True, want=np.full((24, 40), (1 + 2**-10) ** 2, "f4"))


def test_a_sweep_checks_tf32_on_numbers_that_it_holds_exactly():
    a, b = exact_in_tf32(rng.standard_normal((2, 64, 64), "f4"))
    assert a.std() > 0.9 and not (np.stack([a, b]).view("u4") & 0x1FFF).any()
    np.testing.assert_array_equal(a @ b, a.astype("f8") @ b)


def test_a_scale_for_each_row_of_each_batch(check):
    a, b, scales = matrix(3, 5, 16), matrix(3, 16, 8), 2 ** matrix(3, 5, 1, dtype="f4")
    check("cuda_default", {}, a, b, scale_a=scales)
    np.testing.assert_array_equal(cubeops.matmul(a, b, scale_a=scales), expected(a, b, scale_a=scales))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"out_dtype": "i32"}, "out_dtype is f16"),
        ({"out_dtype": "e4m3"}, "out_dtype is f16"),
        ({"scale_a": np.ones(4, "f4")}, r"scale_a has one element, or the shape \(4, 1\)"),
        ({"scale_b": np.ones(8, "f4")[::2]}, "scale_b must be contiguous"),
        ({"scale_b": np.ones(4)}, "a number or an f32 array, not float64"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        cubeops.matmul(*operands(4, 4, 4), **options)


@pytest.mark.parametrize(
    ("call", "dtype"),
    [((1, 300, 72, "nn"), "f4"), ((70, 301, 2, "nn"), "f4"), ((40, 70, 50, "tn"), "f4"), ((4, 0, 8, "nn"), BF16)],
)
def test_the_default_without_tensor_cores(check, call, dtype):
    check("cuda_default", {}, *operands(*call, dtype=dtype))


def test_fitted_tilings(check):
    for rank in 0, 5:
        check("cuda_wgmma_fitted", {"rank": rank}, *operands(200, 264, 136, "nn"))


@pytest.fixture
def programs(monkeypatch):
    """What a sweep would ship for a variant on an architecture."""

    def launched(name, config, architecture, *args, **options):
        found = []

        def note(launch, *tensors):
            found.append(launch.program(architecture, *tensors))

        with monkeypatch.context() as patch, cj.simulate(architecture):
            patch.setattr(cj.Launch, "__call__", note)
            patch.setattr(cj.Launch, "precompile", note)
            TUNABLES[name].bound(config)(*args, **options)
        return found

    return launched


def assert_compiles_well(programs):
    assert programs
    for program in programs:
        log = cj.binary_for(program).log
        assert " 0 bytes spill stores" in log and "C75" not in log, log  # ptxas's warnings of lost performance
        if "setmaxnreg" in program.source:  # with fewer, the warpgroups would wait for registers for ever
            assert re.search(r"Used (\d+) registers", log)[1] == "168"


@pytest.mark.slow
@pytest.mark.parametrize(("name", "config", "layout"), VARIANTS)
def test_every_config_compiles_well(programs, name, config, layout):
    a, b = (np.empty((rows, 4096), BF16) for rows in (32 if name == "cuda_skinny" else 512, 512))
    for architecture in ["sm_90a"] + ["sm_80"] * (name in ("cuda_mma", "cuda_skinny")):
        assert_compiles_well(programs(name, config, architecture, a, b.T.copy() if layout[1] == "n" else b.T))


def test_the_fetching_unit_has_registers_for_batches_of_narrow_panels(programs):
    a, config = np.empty((3, 512, 512), BF16), {"rows": 256, "columns": 176, "swap": True, "pair": True}
    assert_compiles_well(programs("cuda_wgmma", config, "sm_90a", a.mT, a))


@pytest.mark.parametrize("architecture", ["sm_75", "sm_80", "sm_90a", "sm_120a"])
def test_the_default_compiles_well(programs, architecture):
    for rows, dtype in (1, BF16), (2048, BF16), (2048, E4M3):
        a, b = np.empty((rows, 1024), dtype), np.empty((4096, 1024), dtype).T
        found = programs("cuda_default", {}, architecture, a, b, out_dtype="bf16")
        assert_compiles_well(found)
        assert any("wgmma" in program.source for program in found) == (architecture == "sm_90a" and rows > 1)


@pytest.mark.parametrize(("name", "config"), [("cuda_wgmma", WGMMA), ("cuda_mma", MMA), ("cuda_skinny", SKINNY)])
def test_calls_with_one_key_launch_the_same_programs(programs, name, config):
    calls = [operands(m, k, n) for m, k, n in ((32, 512, 256), (17, 257, 129), (24, 264, 255))]
    assert len({cubeops.matmul.key_text(call, {}) for call in calls}) == 1
    assert len({tuple(each.digest for each in programs(name, config, "sm_90a", *call)) for call in calls}) == 1


def test_a_call_launches_the_same_with_an_observer_and_names_the_copy_that_it_skips(launch_log):
    a, b = operands(32, 64, 32)
    launch_log.needs = (needed := []).append
    with cj.simulate("sm_90a"):
        run = TUNABLES["cuda_mma"].bound(MMA)
        run(a, b)
        with cj.observing(launch_log):
            run(a, b)
    assert [program.entry for program, *_ in launch_log.launches] == ["kernel_staged_matmul"]
    assert [program.entry for program in needed] == ["kernel_pack_operands"]


def test_the_model_fills_the_multiprocessors():
    for m, k, n in (4096, 4096, 4096), (2048, 768, 768), (197, 3072, 768):
        problem, _, setting = describe_call(np.empty((m, k), BF16), np.empty((n, k), BF16).T, None, None, None, False)
        job = Job.of(problem, setting)
        cubes = wgmma.cube_count(job, wgmma.ranked(job, setting.gpu, 2)[0])
        assert cubes / -(-cubes // 132) > 0.7 * 132


def test_a_divisor_is_exact():
    for size in 1, 2, 3, 7, 641, 2**20 + 1, 2**31 - 1:
        _, multiplier, shift = Divisor.of(size)
        last = (2**31 - 1) // size * size
        assert multiplier < 2**32
        assert all(
            index * multiplier >> shift == index // size for index in (0, size - 1, size, last - 1, last, 2**31 - 1)
        )


@pytest.mark.gpu
@pytest.mark.parametrize("call", [(4096, 4096, 4096, "nt"), (8, 768, 50257, "nt"), (197, 3072, 768, "nn")])
def test_model_sizes_on_the_whole_gpu(on_gpu, call):
    a, b = operands(*call)
    want, given = (a.astype("f4") @ b.astype("f4")).astype(BF16), (on_gpu(a), on_gpu(b))
    for name in "vendor", "cuda_default", "cuda_wgmma_fitted":
        for config in TUNABLES[name].space:
            with suppress(cj.Unsupported) if name == "cuda_wgmma_fitted" else nullcontext():
                run = TUNABLES[name].bound(config)
                got, again = run(*given).get(), run(*given).get()
                assert got.tobytes() == again.tobytes()
                # cuBLAS may round the parts of k.
                np.testing.assert_allclose(got.astype("f4"), want.astype("f4"), atol=8 * (name == "vendor"), rtol=0)


@pytest.mark.gpu
@pytest.mark.parametrize("call", [(512, 1024, 768), (333, 1001, 1024), (20, 30000, 24)])
def test_pytorchs_graphs_replay_a_call_with_its_scratch(call):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    a, b = (torch.tensor(each).cuda().bfloat16() for each in operands(*call, "nn", "f4"))
    run = TUNABLES["cuda_default"].bound({})
    run(a, b)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):  # on a stream of its own
        out = run(a, b)
    a.neg_()
    graph.replay()
    assert torch.equal(out, (a.double() @ b.double()).bfloat16())
