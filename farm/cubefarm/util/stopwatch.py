"""Wall time, less what this thread lost to other processes on its core."""

import time

from cubejit.cpu import host


class Stopwatch:
    seconds: float

    def __enter__(self) -> "Stopwatch":
        self._queued, self._busy = seconds_queued(), time.process_time()
        self._start = time.perf_counter()
        return self

    def __exit__(self, *_: object) -> None:
        wall = time.perf_counter() - self._start
        busy, queued = time.process_time() - self._busy, seconds_queued() - self._queued
        # Waiting behind the variant's own threads is not lost time, so their work sets a floor.
        self.seconds = min(wall, max(wall - queued, busy / host.threads()))


def seconds_queued() -> float:
    try:
        with open("/proc/thread-self/schedstat", "rb", buffering=0) as file:
            return int(file.read(100).split()[1]) * 1e-9
    except FileNotFoundError:  # sandboxes that emulate the kernel have none
        return 0.0
