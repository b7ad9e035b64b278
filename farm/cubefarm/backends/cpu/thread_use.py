"""Finds out whether code would use several threads, by letting it and watching."""

import os
import resource
import sys
import threading
import time
from collections.abc import Callable, Sequence

from threadpoolctl import ThreadpoolController

from cubejit import Unsupported
from cubejit.cpu import host

POOL_SIZES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS", "CUBEJIT_THREADS")
# Numba imports one of these for its first parallel loop, and cannot enlarge its pool afterwards.
_FIXED_POOLS = ("numba.np.ufunc.omppool", "numba.np.ufunc.tbbpool", "numba.np.ufunc.workqueue")
_NOISE_SECONDS = 20e-6
_NONE_DOES = 255


def first_to_use_threads(runs: Sequence[Callable[[], object]], machine_cores: Sequence[int]) -> int | None:
    """In doubt, a run uses them. A process of one thread asks a fork, so that no pool is left to disturb its timing."""
    if host.available_threads() > 1:
        return _first_with_helpers(runs)
    if any(name in sys.modules for name in _FIXED_POOLS):
        return 0
    if not (fork := os.fork()):
        answer: int | None = 0
        try:
            _allow_two_threads(machine_cores)
            answer = _first_with_helpers(runs[:_NONE_DOES])
        finally:
            os._exit(_NONE_DOES if answer is None else answer)
    status = os.waitstatus_to_exitcode(os.waitpid(fork, 0)[1])
    return None if status == _NONE_DOES else max(status, 0)


def _allow_two_threads(machine_cores: Sequence[int]) -> None:
    own = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [*own, *[core for core in machine_cores if core not in own][:1]])
    os.environ.update(dict.fromkeys(POOL_SIZES, "2"))
    host.thread_limit.set(2)
    ThreadpoolController().limit(limits=2)
    if "torch" in sys.modules:
        sys.modules["torch"].set_num_threads(2)


def _first_with_helpers(runs: Sequence[Callable[[], object]]) -> int | None:
    for place, run in enumerate(runs):
        threads = _threads()
        try:
            # Other threads' time may be a pool's last spin, so it must show twice.
            is_helped = _is_helped(run) and _is_helped(run)
        except Unsupported:
            continue
        except BaseException:  # with more threads it may need a binary that was never built
            return place
        if is_helped or _threads() - threads:
            return place
    return None


def _is_helped(run: Callable[[], object]) -> bool:
    _, most_before = _seconds_of_others()
    run()
    least_after, _ = _seconds_of_others()
    return least_after - most_before > _NOISE_SECONDS


def _wait_for_idle_pools() -> None:
    """A pool's threads spin for a while after they start or work."""
    for _ in range(100):
        if not any(map(_is_running, _threads() - {str(threading.get_native_id())})):
            return
        time.sleep(0.0005)


def _threads() -> set[str]:
    return set(os.listdir("/proc/self/task"))


def _is_running(thread: str) -> bool:
    try:
        with open(f"/proc/self/task/{thread}/stat") as file:
            return file.read().rpartition(") ")[2].startswith("R")
    except OSError:
        return False


def _seconds_of_others() -> tuple[float, float]:
    """The processor time of other threads than this and the farm's own, and of child processes that have ended.

    The clocks cannot be read at one moment, so this gives the least and the most that it may be.
    """
    _wait_for_idle_pools()  # the time of a thread that is running is brought up to date only now and then
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    farms = [thread.ident or 0 for thread in threading.enumerate() if thread.name.startswith("cubefarm")]
    clocks = [time.pthread_getcpuclockid(thread) for thread in {threading.get_ident(), *farms}]
    own_before = sum(map(time.clock_gettime, clocks))
    total = time.process_time() + children.ru_utime + children.ru_stime
    return total - sum(map(time.clock_gettime, clocks)), total - own_before
