"""One kernel has every planted fault, and picks one at run time, so that it is compiled once."""

import inspect
from contextlib import nullcontext

import numpy as np
import pytest

import cubejit as cj

PLANTED = {}


def planted(kind, message):
    def register(function):
        PLANTED[function.__name__] = cj.function(function), kind, message
        return function

    return register


@planted("out of bounds", "unit 127 .* reads 4 bytes at offset 256 of `x`, which spans 256 elements")
def reads_past_a_tensor(x, map, box, barrier):
    box[cj.UNIT_POS] = x[cj.UNIT_POS + 129]  # here


@planted("out of bounds", r"writes 4 bytes at offset -1 of the shared f32\[128\]")
def writes_before_a_shared_array(x, map, box, barrier):
    box[cj.UNIT_POS - 1] = 1  # here


@planted("out of bounds", r"offset 2 of the local f32\[2\]")
def writes_past_a_local_array(x, map, box, barrier):
    cj.local(cj.f32, 2)[cj.UNIT_POS] = 1  # here


@planted("out of bounds", "far from any array")
def reads_far_away(x, map, box, barrier):
    box[0] = x[-1 << 50]  # here


@planted("misaligned", "offset 2 of `x`, which is not at a multiple of 16 bytes")
def loads_a_line_askew(x, map, box, barrier):
    box.store(0, x.load(2, 4))  # here


@planted("misaligned", "starts a tile at column 2")
def starts_a_tile_askew(x, map, box, barrier):
    cj.tma_load(box.pointer(), map, [2], barrier)  # here


@planted("uninitialised", "reads offset 0 of the shared f32.* before anything wrote it")
def reads_what_was_never_written(x, map, box, barrier):
    x[cj.ABSOLUTE_POS] = box[cj.UNIT_POS]  # here


@planted("uninitialised", "uses the barrier at")
def forgets_init(x, map, box, barrier):
    cj.barriers(1)[0].arrive()  # here


@planted("race", "reads offset 0 .* which unit 0 writes")
def reads_with_no_sync(x, map, box, barrier):
    box[cj.UNIT_POS] = 1  # other
    x[cj.ABSOLUTE_POS] = box[0]  # here


@planted("race", "which unit .* reads")
def overwrites_with_no_sync(x, map, box, barrier):
    box[cj.UNIT_POS] = 1
    cj.sync_cube()
    value = box[0]  # other
    cj.sync_plane()
    box[cj.UNIT_POS] = value  # here


@planted("race", "nothing orders the two")
def trusts_a_shuffle(x, map, box, barrier):
    box[cj.UNIT_POS] = 1  # other
    x[cj.ABSOLUTE_POS] = box[cj.plane_shuffle_xor(cj.UNIT_POS, 1)]  # here


@planted("race", "cube .1, 0, 0. writes offset 0 of `x`, which another cube writes")
def cubes_write_one_place(x, map, box, barrier):
    x[cj.UNIT_POS] = 1  # here


@planted("race", "which another cube writes")
def passes_data_with_no_fence(x, map, box, barrier):
    if cj.UNIT_POS == 0:
        x[1 + cj.CUBE_POS] = 1  # other
        if cj.atomic_add(x, 0, 1) == 1:
            box[0] = x[1]  # here


@planted("race", "before a wait for the copy")
def waits_for_too_few_groups(x, map, box, barrier):
    cj.copy_async(box.at(cj.UNIT_POS), x.at(0), 1)  # other
    cj.commit_copies()
    cj.wait_copies(1)
    box[cj.UNIT_POS] += 1  # here


@planted("race", "before a wait for the copy")
def expects_no_bytes(x, map, box, barrier):
    if cj.UNIT_POS == 0:
        cj.tma_load(box.pointer(), map, [0], barrier)  # other
        barrier.arrive_and_wait()
        box[0] += 1  # here


@planted("race", "no fence_async_proxy")
def forgets_the_proxy_fence(x, map, box, barrier):
    box[cj.UNIT_POS] = 1  # other
    cj.sync_cube()
    cj.tma_store(map, [0], box.pointer())  # here


@planted("race", "before a wait for the operation that reads it")
def refills_a_tile_that_is_being_stored(x, map, box, barrier):
    box[cj.UNIT_POS] = 1
    cj.fence_async_proxy()
    cj.sync_cube()
    if cj.UNIT_POS == 0:
        cj.tma_store(map, [0], box.pointer())  # other
        box[0] = 2  # here


@planted("race", "never waits for")
def ends_during_a_load(x, map, box, barrier):
    if cj.UNIT_POS == 0:
        cj.tma_load(box.pointer(), map, [0], barrier)  # here


def a_tile_of_zeros():
    tile = cj.shared(cj.f16, 64, 16, swizzle=32)
    tile.store(8 * cj.UNIT_POS, cj.f16.line(8)(0))
    cj.fence_async_proxy()
    cj.sync_cube()
    return cj.wgmma_descriptor(tile.pointer()), cj.wgmma_accumulator(cj.f32, 8)


@planted("race", "an accumulator before wgmma_wait")
def reads_an_accumulator_early(x, map, box, barrier):
    tile, sums = a_tile_of_zeros()
    cj.wgmma_fence(sums)
    cj.wgmma(sums, tile, tile)
    box[cj.UNIT_POS] = sums[0]  # here


@planted("race", "no wgmma_fence")
def forgets_the_wgmma_fence(x, map, box, barrier):
    tile, sums = a_tile_of_zeros()
    cj.wgmma(sums, tile, tile)  # here


@planted("divergent barrier", "waits for its cube, but only 100 of 128 units come")
def syncs_after_some_have_left(x, map, box, barrier):
    if cj.UNIT_POS < 100:
        cj.sync_cube()  # here


@planted("divergent barrier", "waits for its cube here, and unit .* elsewhere")
def syncs_in_two_branches(x, map, box, barrier):
    if cj.UNIT_POS < 127:
        cj.sync_cube()  # here or other
    else:
        cj.sync_cube()  # here or other


@planted("divergent barrier", "waits for its plane, but only 31 of 32")
def multiplies_without_one_unit(x, map, box, barrier):
    if cj.UNIT_POS > 0:
        cj.mma(cj.f16.line(4)(1), cj.f16.line(2)(1), cj.f32.line(4)(0))  # here


@planted("deadlock", "a barrier that lacks 0 arrivals and 16 bytes")
def expects_too_many_bytes(x, map, box, barrier):
    if cj.UNIT_POS == 0:
        barrier.arrive_and_expect(map.box_bytes + 16)
        cj.tma_load(box.pointer(), map, [0], barrier)
    barrier.wait_parity(0)  # here


@planted("deadlock", "named barrier, but only 128 of 160")
def waits_for_too_many_units(x, map, box, barrier):
    cj.sync_units(1, 160)  # here


@planted("deadlock", "polls a value that no running unit changes")
def waits_for_a_later_cube(x, map, box, barrier):
    while cj.UNIT_POS == 0 and cj.atomic_add(x, 0, cj.CUBE_POS) == 0:  # here
        pass


@planted("race", "writes offset 0 of `x`, which unit 0 reads")
def polls_with_plain_loads(x, map, box, barrier):
    while cj.UNIT_POS == 0 and x[0] == 0:  # other
        pass
    if cj.UNIT_POS == 99:
        x[0] = 1  # here


@planted("misuse", "arrives 2 times at a barrier that awaits 1")
def arrives_too_often(x, map, box, barrier):
    barrier.arrive(2)  # here


@cj.kernel
def faulty(x: cj.Tensor, map: cj.TensorMap, which: int):
    box, (barrier,) = cj.shared(cj.f32, 128), cj.barriers(1)
    if cj.UNIT_POS == 0:
        barrier.init(1)
    cj.sync_cube()
    for index, (function, _, _) in enumerate(PLANTED.values()):
        if which == index:
            function(x, map, box, barrier)


def run_faulty(which):
    with cj.simulate("sm_90a"):
        faulty.launch(np.zeros(256, "f4"), cj.TensorMap(np.zeros(256, "f4"), [128]), which, cubes=2, units=128)


@pytest.mark.parametrize("name", PLANTED)
def test_a_planted_fault_is_caught_with_its_line(name):
    function, kind, message = PLANTED[name]
    with pytest.raises(cj.KernelFault, match=message) as caught:
        run_faulty(list(PLANTED).index(name))
    assert caught.value.kind == kind and "in faulty\n" in str(caught.value)
    lines, start = inspect.getsourcelines(function)
    for line in (start + at for at, text in enumerate(lines) if "# here" in text or "# other" in text):
        assert f"{__file__}:{line}: in {name}" in str(caught.value)
    run_faulty(-1)  # a fault leaves nothing behind


@cj.kernel
def greets_its_neighbour(out: cj.Tensor, lingers: bool):
    (barrier,) = cj.barriers(1)
    barrier.init(1)
    cj.sync_cluster()
    barrier.arrive_in(1 - cj.CUBE_POS_CLUSTER)
    if lingers:
        barrier.wait_parity(0)


def test_a_cube_must_outlive_arrivals_from_its_cluster():
    with cj.simulate():
        greets_its_neighbour.launch(np.zeros(1), True, cubes=2, cluster=2)
        with pytest.raises(cj.KernelFault, match="may have ended"):
            greets_its_neighbour.launch(np.zeros(1), False, cubes=2, cluster=2)


@cj.kernel
def reads_its_neighbour(out: cj.Tensor, lingers: bool):
    box = cj.shared(cj.i32, 1)
    box[0] = cj.CUBE_POS_CLUSTER
    cj.meet_cluster()
    out[cj.CUBE_POS] = cj.load_from_cube(box.pointer(), 1 - cj.CUBE_POS_CLUSTER)
    if lingers:
        cj.meet_cluster()


def test_a_cube_must_outlive_reads_from_its_cluster():
    with cj.simulate():
        reads_its_neighbour.launch(out := np.zeros(2), True, cubes=2, cluster=2)
        assert out.tolist() == [1, 0]
        with pytest.raises(cj.KernelFault, match=r"reads from cube . of its cluster, which may have ended"):
            reads_its_neighbour.launch(out, False, cubes=2, cluster=2)


@cj.kernel
def writes_to_its_neighbour(mail: cj.Tensor, out: cj.Tensor, sync: int, in_shared: bool):
    box, (barrier,), me = cj.shared(cj.f64, 1), cj.barriers(1), cj.CUBE_POS_CLUSTER
    barrier.init(1)
    cj.sync_cluster()
    box[0] = me
    mail[me] = me
    if sync == 0:
        barrier.arrive_in(1 - me)
        barrier.wait_parity(0)
    elif sync == 1:
        cj.meet_cluster()
    else:
        cj.sync_cluster()
    out[me] = cj.load_from_cube(box.pointer(), 1 - me) if in_shared else mail[1 - me]
    cj.sync_cluster()


@pytest.mark.parametrize("in_shared", [False, True])
@pytest.mark.parametrize("sync", range(3), ids=["arrive_in", "meet_cluster", "sync_cluster"])
def test_each_sync_of_a_cluster_publishes_only_what_its_fence_covers(sync, in_shared):
    out, is_published = np.zeros(2), sync == 2 or (sync == 1 and in_shared)
    with cj.simulate(), nullcontext() if is_published else pytest.raises(cj.KernelFault, match="use sync_cluster"):
        writes_to_its_neighbour.launch(np.zeros(2), out, sync, in_shared, cubes=2, cluster=2)
        assert out.tolist() == [1, 0]


@cj.kernel
def trades_registers(out: cj.Tensor, kept: cj.comptime, wanted: cj.comptime):
    if cj.UNIT_POS >= 2 * cj.WARPGROUP_DIM:
        cj.set_max_registers(kept, increase=False)
    else:
        cj.set_max_registers(wanted, increase=True)
        out[cj.ABSOLUTE_POS] = 1


def test_warpgroups_get_only_the_registers_that_others_give_back():
    out = np.zeros(768)
    assert "Used 168 registers" in cj.binary_for(trades_registers.program("sm_90a", out, 40, 232, units=384)).log
    with cj.simulate("sm_90a"):
        trades_registers.launch(out, 40, 232, cubes=2, units=384)
        assert out.sum() == 512
        with pytest.raises(cj.KernelFault, match="waits for ever for 72 more registers"):
            trades_registers.launch(out, 40, 240, units=384)


@cj.kernel
def shift(x: cj.Tensor, out: cj.Tensor, room: cj.comptime = 1):
    cj.shared(cj.u8, room)
    out.store(4 * cj.CUBE_POS, x.load(4 * cj.CUBE_POS, 4))


def test_arrays_that_overlap_can_race():
    x = np.zeros(12, "f4")
    with cj.simulate():
        shift.launch(x, x, cubes=3)
        with pytest.raises(cj.KernelFault, match="race"):
            shift.launch(x, x[4:], cubes=2)


def test_a_gpus_limits_hold():
    x = np.zeros(12, "f4")
    for options, message in [
        ({"x": x[1:]}, "`x` aligned to 16 bytes"),
        ({"room": 100 << 10}, "can have 101376 bytes of shared memory"),
        ({"cubes": (1, 70000)}, "past CUDA's limit"),
    ]:
        with cj.simulate("sm_86"), pytest.raises(cj.Unsupported, match=message):
            shift.launch(**{"x": x, "out": x} | options)


def test_a_bound_launch_follows_the_switch_but_a_process_that_times_does_not():
    memory, launch = np.zeros(8, "f4"), shift.bind(cubes=2)
    launch(memory[:4], memory[:4])
    with cj.simulate():
        with pytest.raises(cj.KernelFault):
            launch(memory[:4], memory[:4])
        timing = cj.Observer()
        timing.allows_simulation = False
        with cj.observing(timing):
            launch(memory[:4], memory[:4])


def test_a_cpu_kernel_is_not_simulated():
    x = np.arange(9, dtype="f4")
    with cj.simulate():
        cj.cpu_kernel(shift.__wrapped__).launch(x[5:], x[1:])
    assert x[1:5].tolist() == [5, 6, 7, 8]


SCRIPT = """
import numpy as np, cubejit as cj

@cj.kernel
def fill(out: cj.Tensor):
    out[cj.UNIT_POS] = 1

try:
    fill.launch(np.zeros(9)[:8], units=9)
except (cj.KernelFault, ValueError) as error:
    print(error)
"""


def test_one_variable_turns_it_on(python):
    assert "script.py:6: in fill\n    out[cj.UNIT_POS] = 1" in python(SCRIPT, CUBEJIT_SIMULATE="1")
    assert "an architecture such as \"sm_90a\", not 'yes'" in python(SCRIPT, CUBEJIT_SIMULATE="yes")
