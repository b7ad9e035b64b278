"""A row for each call, then geometric means."""

from collections import defaultdict
from statistics import geometric_mean
from typing import NamedTuple, Protocol

from trial import Trial, WrongResult

from cubefarm.calls.spec import Call


class Timing(NamedTuple):
    seconds: float
    figures: dict[str, float]  # by column
    remark: str = ""


class Device(Protocol):
    is_gpu: bool
    heading: str
    columns: dict[str, str]  # with their formats

    def measure(self, trial: Trial) -> Timing: ...


def report(device: Device, calls: list[Call], must_be_tuned: bool) -> int:
    """Returns 1 if a call has no figure."""
    names = [str(call).removeprefix("cubeops.") for call in calls]
    width = max(map(len, names), default=0)
    print(f"\n{device.heading}\n{'call':{width}} {'ours us':>9}", *(f"{name:>9}" for name in device.columns), " choice")
    groups, failures = defaultdict(list), []
    for call, name in zip(calls, names, strict=True):
        trial = Trial(call, device.is_gpu)
        choice = trial.tunables.choice(*trial.args, **trial.kwargs)
        chosen = " ".join([choice.tunable, *map(str, choice.config.values())])
        if must_be_tuned and not choice.tuned:
            failures.append(f"{name}: the sweep gave it no choice")
            continue
        try:
            seconds, figures, remark = device.measure(trial)
        except WrongResult:
            failures.append(f"{name}: the result of {chosen} is wrong")
            continue
        cells = (
            format(figures[column], style) if column in figures else "-" for column, style in device.columns.items()
        )
        print(
            f"{name:{width}} {seconds * 1e6:9.1f}", *(f"{cell:>9}" for cell in cells), f" {chosen}{remark}", flush=True
        )
        for group in trial.groups():
            groups[group].append(figures)
    print(f"\n{'geometric mean (lowest)':38}", *(f"{name:>14}" for name in device.columns))
    for group, rows in groups.items():
        cells = (_summary([row[name] for row in rows if name in row], style) for name, style in device.columns.items())
        print(f"{f'{group}, {len(rows)} calls':38}", *(f"{cell:>14}" for cell in cells))
    for failure in failures:
        print(f"FAILED, and in no mean: {failure}")
    return int(bool(failures))


def _summary(figures: list[float], style: str) -> str:
    return f"{geometric_mean(figures):{style}} ({min(figures):{style}})" if figures else "-"
