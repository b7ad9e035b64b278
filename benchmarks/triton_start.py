"""The time to the end of a first training step of flash-linear-attention, from an empty Triton cache.

    pip install fla-core==0.6.2 einops "triton>=3.7.1"
    python benchmarks/triton_start.py

It runs the step under Triton's autotuner, records and sweeps it, and runs it from that cache with no C compiler.
On a GPU it also times later steps, which shows the speed of each side's picks. Without one, a stand-in driver takes
the launches: kernels compile for sm_90 but never run, so Triton's side counts its compiles alone.
"""

import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import torch

HAS_GPU = torch.cuda.is_available()
STAND_IN = Path(__file__).parents[1] / "tests/farm/stand_in_triton"
# The library asks about the GPU as it is imported, in the sweep's processes too.
SITECUSTOMIZE = """
import contextlib, sys

class BeforeTheLibrary:
    def find_spec(self, name, path=None, target=None):
        if name == "fla":
            import stand_in_driver, torch
            torch.cuda.get_device_name = lambda device=0: "NVIDIA H100"
            torch.cuda.get_device_capability = lambda device=0: (9, 0)
            torch.cuda.device_count = lambda: 1
            torch.cuda.device = lambda index: contextlib.nullcontext()

sys.meta_path.insert(0, BeforeTheLibrary())
"""


def cpu_seconds() -> float:
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def measure_steps() -> dict[str, float]:
    from fla.ops.simple_gla import chunk_simple_gla

    device, shape = ("cuda", (4, 4096, 16, 128)) if HAS_GPU else ("cpu", (1, 256, 2, 64))
    q, k, v = (torch.randn(shape, dtype=torch.bfloat16, device=device, requires_grad=True) for _ in range(3))
    gate = torch.nn.functional.logsigmoid(torch.randn(shape[:3], device=device) + 3).requires_grad_()

    def step() -> float:
        start = time.perf_counter()
        chunk_simple_gla(q, k, v, gate)[0].sum().backward()
        if HAS_GPU:
            torch.cuda.synchronize()
        return time.perf_counter() - start

    before = cpu_seconds()
    first = step()
    return {"first": first, "cpu": cpu_seconds() - before, "later": statistics.median(step() for _ in range(21))}


def main(folder: Path) -> None:
    os.chdir(folder)
    if not HAS_GPU:
        Path("site").mkdir(exist_ok=True)
        Path("site/sitecustomize.py").write_text(SITECUSTOMIZE)
        paths = [str(folder / "site"), str(STAND_IN), os.environ.get("PYTHONPATH")]
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    cubefarm = [sys.executable, "-m", "cubefarm"]

    def steps(triton_cache: str, *under: str, **environment: str) -> dict:
        Path("events").write_text("")
        os.environ["TRITON_CACHE_DIR"] = str(folder / triton_cache)
        printed = subprocess.check_output([*under, sys.executable, __file__, "--steps"], env=os.environ | environment)
        events = Counter(json.loads(line)["event"] for line in Path("events").read_text().splitlines())
        return json.loads(printed) | events

    found = {"Triton's autotuner": steps("first")}
    steps("first", *cubefarm, "run", "--record", "calls.txt", "--")
    device = "cuda" if HAS_GPU else "cpu"
    subprocess.run([*cubefarm, "sweep", "calls.txt", "--out", "out", "--device", device], check=True, stdout=sys.stderr)
    found["cubefarm's cache"] = steps("second", *cubefarm, "run", "--cache", "out", "--", CC="/bin/false")
    for side, figures in found.items():
        counts = ", ".join(f"{figures.get(event, 0)} {event}" for event in ("compile", "gcc", "timing"))
        detail = f"a later step {figures['later'] * 1e3:.3f} ms" if HAS_GPU else f"{counts}; no GPU ran it"
        print(f"{side}: the first step takes {figures['first']:.2f} s ({figures['cpu']:.2f} s of CPU); {detail}")
    theirs, ours = found.values()
    print(f"{theirs['first'] / ours['first']:.0f}x sooner, and {theirs['cpu'] / ours['cpu']:.0f}x less CPU time")


if __name__ == "__main__":
    if sys.argv[1:] == ["--steps"]:
        print(json.dumps(measure_steps()))
    elif sys.argv[1:]:  # a new folder, to keep
        main(Path(sys.argv[1]).absolute())
    else:
        with tempfile.TemporaryDirectory() as scratch:
            main(Path(scratch))
