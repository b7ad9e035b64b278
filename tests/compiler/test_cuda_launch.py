"""What reaches the driver. CuPy cannot run on a stand-in driver, so its arrays are stand-ins too."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

import cubejit as cj

SCRIPT = """
import sys
from types import SimpleNamespace as Namespace
import numpy as np

class GpuArray:
    dtype, itemsize, ndim, shape, strides = np.dtype("f4"), 4, 1, (9,), (8,)
    def __init__(self, address):
        self.data = Namespace(ptr=address, device_id=0)

sys.modules["cupy"] = Namespace(ndarray=GpuArray, cuda=Namespace(get_current_stream=lambda gpu: Namespace(ptr=77)))
import cubejit as cj

@cj.kernel
def copy(x: cj.Tensor, count: cj.i32, out: cj.Tensor, room: cj.comptime = 4):
    stage = cj.shared(cj.f32, room)
    stage.store(0, x.load(0, 4))
    out[count] = stage[count]

def attempt(action):
    try:
        action()
    except (cj.Unsupported, TypeError) as error:
        print(type(error).__name__, error, flush=True)

x, out = GpuArray(1024), GpuArray(2052)
copy.launch(x, 5, out, cubes=(2, 3), units=64)
copy.launch(x, 5, out, cubes=0, units=64)
attempt(lambda: copy.launch(out, 5, x, units=64))
attempt(lambda: copy.launch(x, 5, np.zeros(9, "f4")))
attempt(lambda: copy.launch(x, 5, out, units=1024))
copy.launch(x, 5, out, room=16000)
attempt(lambda: copy.launch(x, 5, out, room=32000))
attempt(lambda: copy.launch(x, 5, out, cubes=(1, 70000), units=64))
source = cj.Source("user.cu", "user")
source.launch(x, *map(np.int64, range(6)), grid=2, block=(4, 8), shared_bytes=16)
attempt(lambda: source.launch(x, np.int32(1), 2, 3, 4, 5, 6, grid=1, block=1))

@cj.kernel
def tiles(x: cj.TensorMap, others: cj.Sequence[cj.TensorMap], a: int, b: int):
    pass

images = GpuArray(4096)
images.shape, images.strides = (2, 5, 6, 8), (960, 192, 32, 4)
patches = cj.TensorMap.im2col(images, 64, 8, (-1, -2), (0, -3), (1, 2), swizzle=32)
tiles.launch(cj.TensorMap(x, (2, 32), swizzle=128, shape=(3, 40), strides=(44, 1)), [patches], 8, 9, cubes=4, cluster=2)

bound = copy.bind(count=7, units=64)
bound(x, out), bound(GpuArray(512), GpuArray(256))
attempt(lambda: bound(out, out))
copy.launch(x, 8, out, units=64), copy.launch(x, 8, out, cubes=2, units=64)
out.shape = (3,)
bound(x, out)

@cj.kernel
def bound_tiles(x: cj.TensorMap, y: cj.TensorMap, a: int, b: int):
    pass

rows = cj.Tiles((2, 8), shape=(9, 8), strides=(8, 1), steps=(3, 1), nan_fill=True)
bound = bound_tiles.bind(x=rows, y=rows, a=1, b=2)
bound(x, x), bound(images, x), bound(x, images)
attempt(lambda: bound(x, out))
print(cj.gpu_for(x).target.name, cj.gpu_for(x).multiprocessors)
"""
CONSTANTS = """
import ctypes
import numpy as np
import cubejit as cj

source, driver = cj.Source("user.cu", "user"), ctypes.CDLL("libcuda.so.1")
table = np.zeros(1, "i8")

def launch(number):
    table[0] = number
    source.launch(None, *range(6), grid=0, block=1, constants={"table": table})

driver.begin_capture(), launch(1), launch(2)
table[0] = 3
driver.replay()

class Geometries(cj.Observer):
    seen = set()
    def launch(self, program, geometry, arguments):
        self.seen.add(geometry)

with cj.observing(Geometries()):
    launch(1), launch(2), launch(1)
print(len(Geometries.seen))
"""
EXPECTED = [
    "kernel_copy 2,3,1 64,1,1 shared=128 stream=77 2 3 1 5 1024 2052 9",
    "Unsupported copy needs `x` aligned to 16 bytes",
    "TypeError the arrays of copy must be on one device, not `x` on GPU 0, `out` on the host",
    "Unsupported kernel_copy has registers for 512 threads",
    "kernel_copy 1,1,1 1,1,1 shared=64000",
    "Unsupported kernel_copy can have 100000 bytes of shared memory",
    "Unsupported a grid of (1, 70000, 1)",
    "user 2,1,1 4,8,1 shared=16 stream=77 1024 0 1 2 3 4 5",
    "TypeError argument 2 of user must be a Python number or np.int64",
    " box 32 2 shape 40 3 strides 176 steps 1 1 type 2 swizzle 3",
    " lower -2 -1 upper -3 0 channels 8 pixels 64 shape 8 6 5 2 strides 32 192 960 steps 1 2 1 1 type 2 swizzle 1",
    "kernel_tiles 4,1,1 1,1,1 shared=0 stream=77 4 1 1 8 9 1024 4096 maps 1024 5 4096",
    "kernel_copy 1,1,1 64,1,1 shared=128 stream=77 1 1 1 7 1024 2052 9",
    "kernel_copy 1,1,1 64,1,1 shared=128 stream=77 1 1 1 7 512 256 9",
    "Unsupported copy needs `x` aligned to 16 bytes",
    "kernel_copy 1,1,1 64,1,1 shared=128 stream=77 1 1 1 8 1024 2052 9",
    "kernel_copy 2,1,1 64,1,1 shared=128 stream=77 2 1 1 8 1024 2052 9",
    "kernel_copy 1,1,1 64,1,1 shared=128 stream=77 1 1 1 7 1024 2052 3",
    " box 8 6 shape 8 9 strides 32 steps 1 3 type 7 swizzle 0",
    "kernel_bound_tiles 1,1,1 1,1,1 shared=0 stream=77 1 1 1 1 2 1024 1024 maps 1024 5 1024",
    " box 8 6 shape 8 9 strides 32 steps 1 3 type 7 swizzle 0",
    "kernel_bound_tiles 1,1,1 1,1,1 shared=0 stream=77 1 1 1 1 2 4096 1024 maps 4096 5 1024",
    "kernel_bound_tiles 1,1,1 1,1,1 shared=0 stream=77 1 1 1 1 2 1024 4096 maps 1024 5 4096",
    "Unsupported a tensor map needs an array aligned to 16 bytes",
    "sm_90a 114",
]


def test_a_tensor_maps_axes_of_one_element_span_the_next():
    row = np.zeros(48, "f4")[:37]
    assert cj.TensorMap(row, (1, 8, 32), shape=(1, 1, 37), strides=(0, 1, 1)).byte_strides == (160, 160, 4)


@pytest.fixture
def with_driver(python, tmp_path):
    stand_in, library = Path(__file__).with_name("stand_in_libcuda.cpp"), tmp_path / "libcuda.so.1"
    subprocess.run(["g++", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", stand_in, "-o", library], check=True)
    (tmp_path / "user.cu").write_text('extern "C" __global__ void user(float*, long, long, long, long, long, long) {}')
    return lambda script: python(script, LD_LIBRARY_PATH=str(tmp_path)).splitlines()


def test_a_graph_replays_each_launchs_own_constants_and_an_observer_tells_them_apart(with_driver):
    assert with_driver(CONSTANTS) == ["replayed 1 2", "2"]


def test_launches_reach_the_driver(with_driver):
    lines = with_driver(SCRIPT)
    assert [line[: len(start)] for line, start in zip(lines, EXPECTED, strict=True)] == EXPECTED
