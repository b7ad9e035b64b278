"""What the GPU's clock queues, in what order, and what it then reports."""

import time

import cupy
import pytest
from pretend import gpu

import cubefarm as cf
from cubefarm.backends import backend_named
from cubefarm.backends.base import Workload
from cubefarm.backends.cuda import clock
from cubefarm.declare.tunable import Variant


@pytest.fixture(autouse=True)
def quick_host(monkeypatch):
    """The pretend GPU's clock is exact, but its work takes the host's time, which would look like another stream's."""
    monkeypatch.setattr(clock, "_OTHER_STREAMS_ABOVE", 60)


def seconds_for(elements):
    return pytest.approx(gpu.LAUNCH_SECONDS + gpu.THREAD_SECONDS * elements, rel=0.01)


def test_a_run_is_restored_then_flushed_then_held_and_only_itself_is_between_the_events(log):
    x, first = cupy.empty(1024, "f4"), cupy.empty(1024, "f4")
    work = Workload(cupy.negative, (x,), {"out": x}, lambda: x.data.copy_from_device_async(first.data, x.nbytes))
    with cupy.cuda.Stream() as stream:
        seconds = backend_named("cuda").clock([x]).sample(work, 0, 0)
    queued = [work for work in log if work.what != "synchronize"]
    restore, flush, hold, start, run, stop = queued[:6]
    assert (restore.what, flush.what, hold.what) == ("copy", "memset", "hold")
    assert (start.what, run.what, stop.what) == ("event", "cupy_negative__float32_float32", "event")
    assert flush.bytes >= 2 * gpu.L2_BYTES
    assert hold.arguments[1][0] >= 100_000  # nanoseconds
    assert "synchronize" not in [work.what for work in log[log.index(flush) : log.index(run)]]
    assert {work.stream for work in (flush, hold, start, run, stop)} == {stream.ptr}
    assert seconds == seconds_for(1024)


def test_work_left_on_another_stream_counts(monkeypatch):
    monkeypatch.setattr(clock, "_OTHER_STREAMS_ABOVE", 1e-3)
    other = cupy.cuda.Stream()
    work = Workload(lambda: gpu.later(other.ptr, lambda: time.sleep(0.002)), (), {}, None)
    assert backend_named("cuda").clock([cupy.empty(1)]).sample(work, 0, 0) >= 0.002


def test_variants_that_differ_only_in_what_cupy_queues_get_their_own_times(bench_for):
    op = cf.TunableSet("op", reference=lambda x: -x)

    @op.tunable(space={"waste": [1 << 8, 1 << 16]})
    def wasteful(x, waste):
        cupy.empty(waste, "f4").fill(1)
        return -x

    bench, case = bench_for(op, "f32[128]")
    for waste in (1 << 8, 1 << 16):
        timing = bench.trial(case, Variant("wasteful", {"waste": waste}), None).timing
        assert timing.seconds - gpu.LAUNCH_SECONDS == seconds_for(waste + 128)


@pytest.mark.parametrize("writes", [False, True])
def test_the_references_time_leaves_out_its_first_run(bench_for, writes):
    compiling = [0.02]

    def reference(x):
        time.sleep(compiling.pop() if compiling else 0)
        return cupy.negative(x, out=x if writes else None)

    op = cf.TunableSet("op", reference=reference)
    op.tunable(reference)
    bench, case = bench_for(op, "f32[128]")
    assert bench.time_reference(case) == seconds_for(128)
