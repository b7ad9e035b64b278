"""A sweep's progress on standard error: a live panel on a terminal, plain lines elsewhere."""

import asyncio
import math
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack

from cubefarm.store.outcomes import CallResult
from cubefarm.sweep.driver import Driver
from cubefarm.util.text import aligned, duration

_LIVE_SECONDS, _PLAIN_SECONDS = 0.25, 15.0
_MAX_ROWS = 16


class Progress:
    """Prints each call as it ends, and now and then what every device is doing."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._print: Callable[[str], None] = lambda line: print(line, file=sys.stderr, flush=True)
        driver.on_result, driver.on_notice = self._finished, lambda notice: self._print(notice)

    async def show(self) -> None:
        """Until it is cancelled."""
        while not sys.stderr.isatty():
            await asyncio.sleep(_PLAIN_SECONDS)
            self._print(self._panel())
        from rich.console import Console
        from rich.live import Live
        from rich.text import Text

        with ExitStack() as stack:
            live = stack.enter_context(Live(console=Console(stderr=True), auto_refresh=False, transient=True))
            stack.callback(setattr, self, "_print", self._print)
            self._print = lambda line: live.console.print(Text(line), soft_wrap=True)
            while True:
                live.update(Text(self._panel(), no_wrap=True, overflow="ellipsis"), refresh=True)
                await asyncio.sleep(_LIVE_SECONDS)

    def _finished(self, result: CallResult) -> None:
        text = "no choice"
        if entry := result.entry:
            times = f", {entry.gain:.2f}x the default" if entry.gain else ""
            text = f"{entry.choices[0].variant}, {duration(entry.choices[0].seconds)}{times}"
        total = self._total()
        self._print(f"[{total - self._driver.left}/{total}] {result.call}: {text}")

    def _total(self) -> int:
        return sum(queue.total for queue in self._driver.queues.values())

    def _panel(self) -> str:
        driver, total = self._driver, self._total()
        head = f"{total - driver.left} of {total} calls done, {driver.trials.total()} variants tried"
        if finished := sum(queue.total - queue.current - queue.left for queue in driver.queues.values()):
            seconds_a_call = (time.monotonic() - (driver.started or 0)) / finished
            head += f", about {duration(math.ceil(seconds_a_call * driver.left) or 1)} left"
        searches = {slot.worker.name: None for slot in driver.slots} | {
            s.worker.name: s.search for s in driver.slots if s.busy
        }
        rows = [
            (
                f"  {name}",
                f"{driver.trials[name]} tried",
                f"best {duration(search.best.seconds or 0)}" if search and search.best else "",
                search.call.text if search else "idle",
            )
            for name, search in sorted(searches.items())[:_MAX_ROWS]
        ]
        more = f"  and {len(searches) - _MAX_ROWS} more devices" if len(searches) > _MAX_ROWS else ""
        return "\n".join(filter(None, [head, aligned(rows, (1, 2)), more]))
