"""A slow variant is checked on smaller calls, as strictly as a quick one, and may lose on one."""

import pytest

from cubefarm.calls.parse import parse_call
from cubefarm.measure.smaller import scaled_down, smaller_calls

ROW_MAX = """
#include <math.h>
#include <unistd.h>
extern "C" void row_max(float* out, const float* x, int rows, int columns) {
    if (rows * columns > 500000) usleep(PAUSE);
    for (int row = 0; row < rows; row++) {
        float most = PAUSE == 20000 ? 0 : -INFINITY;
        for (int column = 0; column < columns; column++) {
            float value = x[row * columns + column];
            if (value > most || value != value) most = value;
        }
        out[row] = most;
    }
}
"""
OPS = """
from pathlib import Path
import numpy as np
import cubefarm as cf
import cubejit as cj

kernel = cj.Source(Path(__file__).with_name("row_max.cpp"), "row_max")
op = cf.TunableSet("op", reference=lambda x: x.max(axis=1))

@op.tunable(space={"PAUSE": [400000, 120000, 20000]})
def native(x, PAUSE):
    if x.max() < 0:
        with open("negative", "a") as file:
            print(x.shape, file=file)
    kernel.launch(out := np.empty(len(x), "f4"), x, *map(np.int32, x.shape), defines={"PAUSE": PAUSE})
    return out
"""


def test_each_smaller_call_keeps_one_large_size_and_the_remainders_of_the_others():
    calls = smaller_calls(parse_call("m.op(f32[3000, 1025], f32[1025, 7], 3000)"))
    assert [call.arguments for call in calls] == [
        "f32[3000, 129], f32[129, 7], 3000",
        "f32[184, 1025], f32[1025, 7], 184",
    ]
    assert smaller_calls(parse_call("m.op(f32[3000, 3000], f32[3000, 100])")) == []


@pytest.mark.slow
def test_a_slow_variant_that_fails_on_negative_values_is_rejected_on_smaller_calls(project):
    project.write("row_max.cpp", ROW_MAX)
    project.write("ops.py", OPS)
    project.write("calls.txt", "ops.op(f32[1000, 900])")
    project.sweep()
    assert project.entries()["ops.op(f32[1000, 900])"]["config"] == {"PAUSE": 120000}
    assert set((project.path / "negative").read_text().splitlines()) == {"(1000, 132)", "(232, 900)"}


def test_a_scaled_down_call_keeps_tails_and_powers_of_two():
    call = parse_call("m.op(f32[3000, 3072], f32[3200, 4096], f32[100])")
    assert scaled_down(call).arguments == "f32[952, 1024], f32[1152, 1024], f32[100]"
    assert scaled_down(parse_call("m.op(f32[3000])")) is None


PACED = """
import time
import cubefarm as cf

op = cf.TunableSet("op", reference=lambda x: -x)

def paced(x, pace):
    if len(x) == 1800:
        with open("long runs", "a") as file:
            print(pace, file=file)
    time.sleep(pace * x.size / 1800**2)
    return -x

op.tunable(paced, space={"pace": [0.2, 0.6, 0.15]})
"""


@pytest.mark.slow
def test_a_config_that_loses_on_a_scaled_down_call_is_spared_its_long_run_unless_the_sweep_is_exhaustive(project):
    def paces_run():
        return set((project.path / "long runs").read_text().split())

    project.write("ops.py", PACED)
    project.write("calls.txt", "ops.op(f32[1800, 1800])")
    project.sweep()
    assert paces_run() == {"0.2", "0.15"}
    [estimate] = [outcome for _, outcome in project.outcomes() if outcome.is_estimate]
    assert estimate.config == {"pace": 0.6} and "(f32[648, 648])" in estimate.message
    project.sweep("--exhaustive")
    assert "0.6" in paces_run()


STAGED = """
import time
from pathlib import Path
import cubefarm as cf
import cubejit as cj

kernel = cj.Source(Path(__file__).with_name("pause.cpp"), "pause_for")
op = cf.TunableSet("op", reference=lambda x: -x)

@op.tunable(space=[{"before": 0, "inside": 300}, {"before": 500, "inside": 110}])
def staged(x, before, inside):
    time.sleep(before / 1000)
    kernel.launch(inside)
    return -x
"""


@pytest.mark.slow
def test_work_before_a_launch_counts_in_a_long_run(project):
    project.write("pause.cpp", "#include <unistd.h>\nvoid pause_for(int ms) { usleep(1000 * ms); }\n")
    project.write("ops.py", STAGED)
    project.write("calls.txt", "ops.op(f32[8])")
    project.sweep()
    assert project.entries()["ops.op(f32[8])"]["config"] == {"before": 0, "inside": 300}
