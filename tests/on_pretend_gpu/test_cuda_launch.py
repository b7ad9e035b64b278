"""What a launch of cubejit's hands to the driver."""

import ctypes
from types import SimpleNamespace

import cupy
import numpy as np
import pytest
from pretend import driver, gpu

import cubejit as cj
from cubejit.cuda import tensor_maps

MAP_WORDS = "2Q"  # of an encoded map, those that `encoded` writes
FAULTY_BIT = 1 << 21
# A generated kernel's first parameter packs the grid, the scalars, and each array's address and layout.
gpu.kernels |= {
    "kernel_copy": gpu.Kernel(("7q",)),
    "kernel_tiles": gpu.Kernel(("7q", MAP_WORDS, MAP_WORDS)),
    "kernel_bound_tiles": gpu.Kernel(("7q", MAP_WORDS, MAP_WORDS)),
    "user": gpu.Kernel(("q", "q", "q")),
}


@cj.kernel
def copy(x: cj.Tensor, count: cj.i32, out: cj.Tensor, room: cj.comptime = 4):
    stage = cj.shared(cj.f32, room)
    stage.store(0, x.load(0, 4))
    out[count] = stage[count]


@cj.kernel
def tiles(x: cj.TensorMap, others: cj.Sequence[cj.TensorMap], a: int, b: int):
    pass


@cj.kernel
def bound_tiles(x: cj.TensorMap, y: cj.TensorMap, a: int, b: int):
    pass


@pytest.fixture
def x():
    return cupy.empty(256, "f4")[:18:2]


@pytest.fixture
def unaligned():
    return cupy.empty(256, "f4")[1:19:2]


@pytest.fixture
def user(tmp_path):
    (tmp_path / "user.cu").write_text('extern "C" __global__ void user(float*, long, long) {}')
    return cj.Source(tmp_path / "user.cu", "user")


@pytest.fixture
def encoded(monkeypatch):
    """What the driver was asked to encode as tensor maps, with sizes innermost first."""
    asked = []

    def encoder(*names):
        def encode(target, type, rank, address, *rest):
            assert target.value % 64 == 0
            gpu.view(target.value, (2,), np.uint64)[:] = address.value, FAULTY_BIT | 5
            values = [list(value) if isinstance(value, ctypes.Array) else value for value in rest]
            asked.append({"type": type} | dict(zip(("shape", "strides", *names), values, strict=False)))
            del asked[-1]["interleave"]
            return 0

        return encode

    library = SimpleNamespace(
        cuTensorMapEncodeTiled=encoder("box", "steps", "interleave", "swizzle"),
        cuTensorMapEncodeIm2col=encoder("lower", "upper", "channels", "pixels", "steps", "interleave", "swizzle"),
    )
    monkeypatch.setattr(tensor_maps, "_library", lambda: library)
    return asked


def launches(log):
    return [work for work in log if work.grid]


def test_a_launch_goes_to_the_current_stream_with_its_geometry_and_arguments(log, x, unaligned):
    with cupy.cuda.Stream() as stream:
        copy.launch(x, 5, unaligned, cubes=(2, 3), units=64)
        copy.launch(x, 5, unaligned, cubes=0, units=64)
    [launch] = launches(log)
    assert (launch.stream, launch.grid, launch.block, launch.shared_bytes) == (stream.ptr, (2, 3, 1), (64, 1, 1), 128)
    assert launch.arguments == ((2, 3, 1, 5, x.data.ptr, unaligned.data.ptr, 9),)


def test_a_kernel_asks_for_more_shared_memory_than_it_gets_unasked(log, x):
    copy.launch(x, 5, x, room=16000)
    assert launches(log)[0].shared_bytes == 64000


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"units": 1024}, "kernel_copy has registers for 512 threads"),
        ({"room": 32000}, "kernel_copy can have 100000 bytes of shared memory"),
        ({"cubes": (1, 70000)}, r"a grid of \(1, 70000, 1\)"),
    ],
)
def test_a_geometry_that_the_gpu_cannot_launch_is_refused(log, x, options, message):
    with pytest.raises(cj.Unsupported, match=message):
        copy.launch(x, 5, x, **options)
    assert not launches(log)


def test_arrays_that_do_not_suit_are_refused(x, unaligned):
    with pytest.raises(cj.Unsupported, match="copy needs `x` aligned to 16 bytes"):
        copy.launch(unaligned, 5, x)
    with pytest.raises(TypeError, match="must be on one device, not `x` on GPU 0, `out` on the host"):
        copy.launch(x, 5, np.zeros(9, "f4"))


def test_a_repeated_launch_follows_addresses_scalars_grid_and_shapes(log, x, unaligned):
    other = cupy.empty(256, "f4")[:18:2]
    bound = copy.bind(count=7, units=64)
    bound(x, unaligned)
    bound(other, x)
    with pytest.raises(cj.Unsupported, match="aligned to 16 bytes"):
        bound(unaligned, x)
    copy.launch(x, 8, other, units=64)
    copy.launch(x, 8, other, cubes=2, units=64)
    bound(x, other[:3])
    assert [launch.arguments[0] for launch in launches(log)] == [
        (1, 1, 1, 7, x.data.ptr, unaligned.data.ptr, 9),
        (1, 1, 1, 7, other.data.ptr, x.data.ptr, 9),
        (1, 1, 1, 8, x.data.ptr, other.data.ptr, 9),
        (2, 1, 1, 8, x.data.ptr, other.data.ptr, 9),
        (1, 1, 1, 7, x.data.ptr, other.data.ptr, 3),
    ]


def test_a_source_gets_each_argument_as_a_parameter(log, x, user):
    with cupy.cuda.Stream() as stream:
        user.launch(x, np.int64(3), 4, grid=2, block=(4, 8), shared_bytes=16)
    [launch] = launches(log)
    assert (launch.stream, launch.grid, launch.block, launch.shared_bytes) == (stream.ptr, (2, 1, 1), (4, 8, 1), 16)
    assert launch.arguments == ((x.data.ptr,), (3,), (4,))
    with pytest.raises(TypeError, match=r"argument 2 of user must be a Python number or np\.int64"):
        user.launch(x, np.int32(1), 2, grid=1, block=1)


def test_a_graph_replays_each_launchs_own_constants(monkeypatch, x, user):
    seen, table = [], np.zeros(1, "i8")
    monkeypatch.setitem(gpu.kernels, "user", gpu.Kernel((), lambda work: seen.append(driver.constant()[0])))
    with cupy.cuda.Stream() as stream:
        stream.begin_capture()
        for number in (1, 2):
            table[0] = number
            user.launch(x, 0, 0, grid=1, block=1, constants={"table": table})
        graph = stream.end_capture()
        table[0] = 3
        graph.launch()
        stream.synchronize()
    assert seen == [1, 2]


def test_an_observer_tells_launches_apart_by_their_constants(launch_log, x, user):
    with cj.observing(launch_log):
        for number in (1, 2, 1):
            user.launch(x, 0, 0, grid=1, block=1, constants={"table": np.array([number])})
    assert len({geometry for _, geometry, _ in launch_log.launches}) == 2


def test_tensor_maps_are_encoded_innermost_first_and_mended(log, encoded, x):
    images = cupy.empty((2, 5, 6, 8), "f4")
    patches = cj.TensorMap.im2col(images, 64, 8, (-1, -2), (0, -3), (1, 2), swizzle=32)
    rows = cj.TensorMap(x, (2, 32), swizzle=128, shape=(3, 40), strides=(44, 1))
    tiles.launch(rows, [patches], 8, 9, cubes=4, cluster=2)
    assert encoded == [
        {"type": 2, "shape": [40, 3], "strides": [176], "box": [32, 2], "steps": [1, 1], "swizzle": 3},
        {"type": 2, "shape": [8, 6, 5, 2], "strides": [32, 192, 960], "steps": [1, 2, 1, 1], "swizzle": 1}
        | {"lower": [-2, -1], "upper": [-3, 0], "channels": 8, "pixels": 64},
    ]
    first, second = x.data.ptr, images.data.ptr
    assert launches(log)[0].arguments == ((4, 1, 1, 8, 9, first, second), (first, 5), (second, 5))


def test_a_bound_map_is_encoded_once_for_each_address(log, encoded, x, unaligned):
    other = cupy.empty(256, "f4")
    rows = cj.Tiles((2, 8), shape=(9, 8), strides=(8, 1), steps=(3, 1), nan_fill=True)
    bound = bound_tiles.bind(x=rows, y=rows, a=1, b=2)
    pairs = [(x, x), (other, x), (x, other)]
    for pair in pairs:
        bound(*pair)
    with pytest.raises(cj.Unsupported, match="a tensor map needs an array aligned to 16 bytes"):
        bound(x, unaligned)
    assert encoded == [{"type": 7, "shape": [8, 9], "strides": [32], "box": [8, 6], "steps": [1, 3], "swizzle": 0}] * 2
    maps = [launch.arguments[1:] for launch in launches(log)]
    assert maps == [((one.data.ptr, 5), (two.data.ptr, 5)) for one, two in pairs]


def test_a_tensor_maps_axes_of_one_element_span_the_next(x):
    assert cj.TensorMap(x, (1, 8, 32), shape=(1, 1, 37), strides=(0, 1, 1)).byte_strides == (160, 160, 4)


def test_an_array_tells_its_gpu(x):
    assert (cj.gpu_for(x).target.name, cj.gpu_for(x).multiprocessors) == ("sm_90a", 114)
