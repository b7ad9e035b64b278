"""Sweeps on a three-node Ray while killing drivers, actors and nodes at random.

    python benchmarks/fault_drill.py [--runs 50] [--first-seed 0]

A run passes if every call is tuned, no variant is blamed or tried twice, and every outcome that was ever seen in the
journal is still there.
"""

import argparse
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from cubefarm.cluster.ray_setup import closed_ray
from cubefarm.store.cache import Cache
from cubefarm.store.journal import Journal

CALLS, CONFIGS, FAULTS_A_RUN = 6, 12, 3
OPS = f"""
import time
import cubefarm as cf

op = cf.TunableSet("op", reference=lambda x: -x)

@op.tunable(space={{"n": range({CONFIGS})}})
def paced(x, n):
    time.sleep(0.002 if n == 7 else 0.02)
    return -x
"""
NODE = {"num_cpus": 1, "object_store_memory": 80 << 20}


def outcomes_in(folder):
    journal = Journal(folder / "out/journal.msgpack")
    batches = (batch for subject in journal.subjects() for batch in journal.batches(subject))
    return Counter((batch.call, o.config["n"], o.status, o.seconds) for batch in batches for o in batch.outcomes)


def drill(cluster, folder, rng):
    """Returns the faults that it caused."""
    (folder / "ops.py").write_text(OPS)
    (folder / "calls.txt").write_text("".join(f"ops.op(f32[{n + 1}])\n" for n in range(CALLS)))
    command = [sys.executable, "-m", "cubefarm", "sweep", "calls.txt", "--out", "out", "--exhaustive"]

    def start():
        with (folder / "log").open("a") as log:
            return subprocess.Popen([*command, "--address", cluster.address], cwd=folder, stdout=log, stderr=log)

    driver, seen, faults = start(), Counter(), []
    try:
        for progress in sorted(rng.sample(range(CALLS * CONFIGS - CONFIGS), FAULTS_A_RUN)):
            while driver.poll() is None and outcomes_in(folder).total() < progress:
                time.sleep(0.05)
            time.sleep(rng.uniform(0, 0.2))
            seen |= outcomes_in(folder)
            faults.append(fault := rng.choice(["driver", "actor", "node"]))
            if fault == "driver":
                driver.kill()
                driver.wait()
                driver = start()
            elif fault == "node":
                cluster.remove_node(rng.choice(sorted(cluster.worker_nodes, key=str)), allow_graceful=False)
                cluster.add_node(wait=False, **NODE)
            else:
                with suppress(IndexError, psutil.Error):
                    ours = psutil.Process().children(recursive=True)
                    rng.choice([p for p in ours if p.name().startswith("ray::DeviceActor")]).send_signal(signal.SIGKILL)
        assert driver.wait(180) == 0, (folder / "log").read_text()
    finally:
        driver.kill()
    final = outcomes_in(folder)
    assert not seen - final, "recorded outcomes were lost"
    assert sorted(outcome[1:3] for outcome in final.elements()) == [
        (n, "ok") for n in range(CONFIGS) for _ in range(CALLS)
    ]
    assert [entry.choices[0].config["n"] for entry in Cache.read(folder / "out/tune.msgpack").entries()] == [7] * CALLS
    return faults


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--runs", type=int, default=50)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    os.environ.update(RAY_health_check_period_ms="500", RAY_health_check_initial_delay_ms="0")
    closed_ray()
    from ray.cluster_utils import Cluster

    caused = Counter()
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch:
        os.environ.update(CUBEJIT_CACHE_DIR=scratch, RAY_TMPDIR=scratch)
        cluster = Cluster(initialize_head=True, head_node_args=NODE | {"num_cpus": 0})
        try:
            for _ in range(2):
                cluster.add_node(**NODE)
            for seed in range(options.first_seed, options.first_seed + options.runs):
                (folder := Path(scratch, f"run{seed}")).mkdir()
                start = time.monotonic()
                caused.update(faults := drill(cluster, folder, random.Random(seed)))
                print(
                    f"seed {seed}: passed in {time.monotonic() - start:.0f} s; killed {', '.join(faults)}", flush=True
                )
        finally:
            cluster.shutdown()
    print(f"{options.runs} runs passed; killed", ", ".join(f"{count} {what}s" for what, count in caused.items()))


if __name__ == "__main__":
    main()
