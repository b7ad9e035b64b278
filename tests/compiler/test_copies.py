from functools import partial

import numpy as np
import pytest
from cuda.bindings.driver import CUtensorMapDataType

import cubejit as cj
from cubejit.cuda import tensor_maps


@cj.kernel
def in_groups(x: cj.Tensor, out: cj.Tensor):
    stage, at = cj.shared(x.type, 5, 32, 4), cj.UNIT_POS
    for row, (width, count) in enumerate([(1, None), (2, None), (4, None), (4, at - 2), (4, at < 9)]):
        cj.copy_async(stage.at(row, at, 0), x.at(4 * at), width, count)
        cj.commit_copies()
    for row, width in enumerate([1, 2, 4, 4, 4]):
        cj.wait_copies(4 - row)
        out.store(out.offset(row, at, 0), stage.at(row, at, 0).load(width))


def test_copies_in_groups(cuda):
    x = np.arange(1, 129, dtype="f4")
    cuda(in_groups, x, out := np.zeros((5, 32, 4), "f4"), units=32, target="sm_80")
    counts = np.stack(np.broadcast_arrays(1, 2, 4, np.arange(32) - 2, 4 * (np.arange(32) < 9)))[..., None]
    np.testing.assert_array_equal(out, np.where(np.arange(4) < counts, x.reshape(32, 4), 0))


@cj.kernel
def on_barriers(x: cj.Tensor, out: cj.Tensor, has_async_copies: cj.comptime[bool]):
    """Each phase fills a row in another way, and each unit reads what another wrote."""
    stage, (barrier,), at = cj.shared(x.type, 5, 64), cj.barriers(1), cj.UNIT_POS
    if at == 0:
        barrier.init(64)
    cj.sync_cube()
    stage[0, at] = x[at]
    barrier.arrive_and_wait()
    out[0, at] = stage[0, 63 - at]
    barrier.copy(stage.at(1, 0), x.at(0), 64, 4, together=True)
    barrier.wait(barrier.arrive())
    out[1, at] = stage[1, 63 - at]
    if at == 5:
        barrier.copy(stage.at(2, 0), x.at(0), 64)
    barrier.arrive()
    barrier.wait_parity(0)
    out[2, at] = stage[2, 63 - at]
    if has_async_copies:
        cj.copy_async(stage.at(3, at), x.at(at), 1)
        barrier.track_copies(arrive=True)
    else:
        barrier.copy(stage.at(3, at), x.at(at), 1)
        barrier.arrive()
    barrier.wait_parity(1)
    out[3, at] = stage[3, 63 - at]
    out[4, at] = barrier.handle() - cj.shared_address(stage.pointer())


@pytest.mark.parametrize("target", ["sm_75", "sm_80", "sm_90"])
def test_barriers(cuda, target):
    x = np.arange(64, dtype="f4")
    cuda(on_barriers, x, out := np.zeros((5, 64), "f4"), target != "sm_75", units=64, target=target)
    np.testing.assert_array_equal(out, [x[::-1]] * 4 + [[5 * 64 * 4] * 64])


@cj.kernel
def in_bulk(x: cj.Tensor, out: cj.Tensor):
    stage, (barrier,) = cj.shared(x.type, 64), cj.barriers(1)
    if cj.UNIT_POS == 0:
        barrier.init(3)
    cj.sync_cube()
    if cj.plane_elect():
        barrier.expect(64)
        barrier.copy_bulk(stage.at(48), x.at(0), 16)
        barrier.arrive(2)
        barrier.arrive_and_expect(192)
        barrier.copy_bulk(stage.at(0), x.at(16), 48)
    barrier.wait_parity(0)
    out.store(2 * cj.UNIT_POS, stage.load(2 * cj.UNIT_POS, 2))


def test_bulk_copies(cuda):
    cuda(in_bulk, x := np.arange(64, dtype="i4"), out := np.zeros_like(x), units=32, target="sm_90")
    np.testing.assert_array_equal(out, np.roll(x, -16))


@cj.function
def loaded(map, load):
    """A tile in shared memory, once `load` has filled it."""
    tile, (barrier,) = cj.shared(map.type, *map.box, swizzle=map.tiling.swizzle), cj.barriers(1)
    barrier.init(1)
    barrier.arrive_and_expect(map.box_bytes)
    cj.sync_cluster()
    load(tile.pointer(), barrier)
    barrier.wait_parity(0)
    return tile


@cj.function
def write_out(tile, out):
    for at in range(tile.size):
        (out + at).store(tile[*(at // stride % size for stride, size in zip(tile.strides, tile.shape, strict=True))])


@cj.kernel
def move_tiles(maps: cj.Sequence[cj.Sequence[cj.TensorMap]], tiles: cj.Sequence[cj.Tensor], starts: cj.comptime):
    for (source, target), out, (start, end) in zip(maps, tiles, starts, strict=True):
        cj.ptx("prefetch.tensormap [$0];", cj.tensor_map_address(source), model=lambda address: None)
        tile = loaded(source, lambda to, barrier, map=source, at=start: cj.tma_load(to, map, at, barrier))
        write_out(tile, out.pointer())
        cj.tma_store(target, end, tile.pointer())
        cj.commit_stores()
    cj.wait_stores(1, only_reads=True)
    cj.wait_stores()


TILES = [  # dtype, shape, box, swizzle, where the tile is read, where it is written
    ("f8", (21,), (8,), 0, (16,), (0,)),
    ("f2", (20, 72), (16, 64), 128, (-3, 16), (9, 32)),
    ("u1", (3, 9, 80), (2, 8, 64), 64, (2, 4, -16), (0, 3, 48)),
    ("f4", (2, 3, 5, 12), (1, 2, 4, 8), 32, (1, 2, 0, 8), (0, 0, 2, 0)),
    ("i2", (2, 2, 3, 3, 16), (2, 1, 2, 3, 8), 0, (0, 1, 1, -1, 8), (1, 0, 0, 0, 0)),
]


def test_tiles_of_every_rank_with_edges_and_swizzles(cuda, rng):
    arrays = [(rng.integers(1, 99, shape).astype(dtype), np.zeros(shape, dtype)) for dtype, shape, *_ in TILES]
    maps = [[cj.TensorMap(x, case[2], swizzle=case[3]) for x in pair] for pair, case in zip(arrays, TILES, strict=True)]
    tiles = [np.zeros(case[2], case[0]) for case in TILES]
    cuda(move_tiles, maps, tiles, [case[4:] for case in TILES], target="sm_90")
    for (source, target), tile, (_, shape, box, _, start, end) in zip(arrays, tiles, TILES, strict=True):
        padded = np.pad(source, [(side, side) for side in box])
        want = padded[tuple(slice(at + side, at + 2 * side) for at, side in zip(start, box, strict=True))]
        np.testing.assert_array_equal(tile, want)
        placed = np.pad(want, list(zip(end, shape, strict=True)))
        np.testing.assert_array_equal(target, placed[tuple(map(slice, shape))])


@cj.kernel
def read_tile(source: cj.TensorMap, out: cj.Tensor):
    tile = loaded(source, lambda to, barrier: cj.tma_load(to, source, (1, 4), barrier, 1, evict_first=True))
    write_out(tile, out.pointer())


def test_tiles_in_steps_with_nan_past_the_edges(cuda, rng):
    x, out = rng.random((8, 8), "f4"), np.zeros((4, 8), "f4")
    cuda(read_tile, cj.TensorMap(x, (4, 8), steps=(3, 1), nan_fill=True), out, target="sm_90")
    np.testing.assert_array_equal(out, np.pad(x, (0, 4), constant_values=np.nan)[1::3, 4:])


def test_tiles_that_are_rounded_to_tf32(cuda):
    last_bit, x, out = 2.0**-10, np.zeros((8, 12), "f4"), np.zeros((4, 8), "f4")
    x[1, 4:] = [*(1 + last_bit * np.array([0.25, 0.5, 0.75, 1.5])), -1 - 0.75 * last_bit, np.inf, np.nan, 3]
    map = cj.TensorMap(x, (4, 8), tf32=True)
    cuda(read_tile, map, out, target="sm_90")
    np.testing.assert_array_equal(out[0], [1, 1, 1 + last_bit, 1 + 2 * last_bit, -1 - last_bit, np.inf, np.nan, 3])
    assert tensor_maps.data_type(map) == CUtensorMapDataType.CU_TENSOR_MAP_DATA_TYPE_TFLOAT32
    with pytest.raises(TypeError, match="takes f32"):
        cj.TensorMap(x.view("i4"), (4, 8), tf32=True)


def test_a_launch_bound_to_tiles_takes_plain_arrays(rng):
    x, out = rng.random(64, "f4"), np.zeros((4, 8), "f4")
    launch = read_tile.bind(source=cj.Tiles((4, 8), shape=(4, 12), strides=(16, 1)))
    with cj.simulate("sm_90"):
        launch(x, out)
        assert cj.gpu_for(x) == (cj.target_named("sm_90"), 132)
    np.testing.assert_array_equal(out, np.pad(x.reshape(4, 16)[1:, 4:12], [(0, 1), (0, 0)]))
    assert "cp.async.bulk.tensor.2d" in launch.program("sm_90", x, out).source


@cj.kernel
def gather_patches(images: cj.TensorMap, out: cj.Tensor, start: tuple[int, ...], taps: tuple[int, ...]):
    load = partial(load_patches, images, start, taps)
    write_out(loaded(images, load), out.at(cj.CUBE_POS, 0, 0))


@cj.function
def load_patches(images, start, taps, to, barrier):
    if cj.CUBE_POS_CLUSTER == 0:
        cj.tma_load_im2col(to, images, start, taps, barrier, multicast=0b11)


@pytest.mark.parametrize(
    ("sizes", "steps", "taps"), [((9,), (1,), (2,)), ((6, 7), (1, 2), (0, 2)), ((3, 4, 5), (2, 1, 1), (1, 0, 2))]
)
def test_im2col_for_a_whole_cluster(cuda, rng, sizes, steps, taps):
    """A filter of 3 with a padding of 1, from the second pixel of the output on."""
    x, axes = rng.integers(1, 99, (2, *sizes, 16)).astype("f2"), len(sizes)
    images = cj.TensorMap.im2col(x, 64, 8, [-1] * axes, [-1] * axes, steps)
    start, out = (0, *[-1] * (axes - 1), steps[-1] - 1, 8), np.ones((2, 64, 8), "f2")
    cuda(gather_patches, images, out, start, taps, cubes=2, cluster=2, target="sm_90")
    padded = np.pad(x, [(0, 9), *[(1, 1)] * axes, (0, 0)])
    window = (slice(tap, tap + size, step) for tap, size, step in zip(taps, sizes, steps, strict=True))
    np.testing.assert_array_equal(out, [padded[:, *window, 8:].reshape(-1, 8)[1:65]] * 2)


@pytest.mark.parametrize(
    ("array", "box", "swizzle", "error", "message"),
    [
        (np.zeros((8, 12), "f2"), (8, 8), 0, cj.Unsupported, "rows at multiples of 16 bytes"),
        (np.zeros((8, 16), "f2").T, (8, 8), 0, cj.Unsupported, "dense rows"),
        (np.zeros((8, 16), "f2")[:, 1:], (8, 8), 0, cj.Unsupported, "aligned to 16"),
        (np.zeros((0, 16), "f2"), (8, 8), 0, cj.Unsupported, "sizes of 1"),
        (np.zeros((8, 16), "f2"), (300, 8), 0, ValueError, "1 to 256"),
        (np.zeros((8, 16), "f2"), (8, 8), 64, ValueError, "not 16 bytes with swizzle=64"),
        (np.zeros((8, 16), "f2"), (8,), 0, ValueError, "each with a stride and a side"),
    ],
)
def test_bad_tensor_maps(array, box, swizzle, error, message):
    with pytest.raises(error, match=message):
        cj.TensorMap(array, box, swizzle=swizzle)


def test_a_tensor_map_is_needed_where_it_is_declared_and_only_on_hopper():
    x = np.zeros((1, 8, 16), "f2")
    with pytest.raises(TypeError, match=r"`images` of gather_patches: it must be a cubejit\.TensorMap"):
        gather_patches.launch(x, x, (0, 0, 0), (0,))
    with pytest.raises(cj.Unsupported, match="sm_89 has no tensor maps"):
        gather_patches.program("sm_89", cj.TensorMap.im2col(x, 8, 8, [0], [0]), x, (0, 0, 0), (0,))
