"""Through the command line and a cluster, at the usual size and at ten times that."""

import itertools
import json
import os
import subprocess
import tempfile
from functools import partial
from pathlib import Path
from unittest.mock import patch

from measuring import SWEEP, cubefarm, least, once, python, write_calls

import cubefarm as cf
from cubefarm.cluster.ray_setup import closed_ray
from cubefarm.store.journal import Journal

NUMPY_ALONE = partial(python, "-c", "import numpy")
RAY_ALONE = partial(python, "-c", "from cubefarm.cluster.ray_setup import embedded_ray\nwith embedded_ray(2, 0): pass")
ONE_ACTOR = """
import ray, sys
ray.init(sys.argv[1])
ray.get(ray.remote(type("Actor", (), {"ready": lambda self: None})).remote().ready.remote())
"""
_OUTCOMES_A_CALL = 40


def start(table):
    for module in ("cubefarm", "cubeops"):
        table.race(f"`import {module}`", partial(python, "-c", f"import {module}"), "`import numpy`", NUMPY_ALONE, 2)
    table.race("`cubefarm --help`", partial(cubefarm, "--help"), "`import numpy`", NUMPY_ALONE, 2)


def sweeping(table):
    _sweep_and_check(table, "", "starting Ray", least(RAY_ALONE)[0])
    table.race("the last `sweep` again", partial(cubefarm, *SWEEP, "out100"), "`import numpy`", NUMPY_ALONE)


def on_a_cluster(table):
    closed_ray()
    from ray.cluster_utils import Cluster

    with tempfile.TemporaryDirectory(dir="/tmp") as folder, patch.dict(os.environ, RAY_TMPDIR=folder):
        node = {"num_cpus": 1, "object_store_memory": 80 << 20}
        cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
        try:
            cluster.add_node(**node)
            [bare] = least(partial(python, "-c", ONE_ACTOR, cluster.address))
            _sweep_and_check(table, " on two nodes", "one call of one actor", bare, "--address", cluster.address)
        finally:
            cluster.shutdown()


def _sweep_and_check(table, where, peer, bare, *options):
    for count in (1, 10, 100):
        write_calls(count)
        seconds = once(partial(cubefarm, *SWEEP, f"out{count}", *options))
        table.add(f"`sweep` of {count} x 2 trivial variants{where}", seconds, peer, bare)
    for command in ("init", "add ops.py", "-c user.name=a -c user.email=a@example.com commit -m base"):
        subprocess.run(["git", *command.split()], check=True, capture_output=True)
    for count, more in itertools.product((10, 100), ([], ["--base", "HEAD"])):
        seconds = once(partial(cubefarm, "check", f"out{count}/tune.msgpack", *more, *options))
        table.add(f"`{' '.join(['check', *more[:1]])}` of {count} calls{where}", seconds, peer, bare)


def files(table):
    write_calls(1)
    cubefarm(*SWEEP, "seed")
    for count in (1_000, 10_000):
        cache = _copies(Path("seed"), Path(f"out{count}"), count)
        Path("rows.json").write_bytes(rows := cubefarm("show", cache, "--json"))
        peer = "`json.loads` of its rows"
        table.race(f"`cf.load` of {count:,} entries", partial(cf.load, cache), peer, partial(json.loads, rows))
        [bare] = least(partial(python, "-c", "import json, numpy; print(json.dumps(json.load(open('rows.json'))))"))
        commands = {
            f"`show` of {count:,} entries": ("show", cache),
            "`show --json`": ("show", cache, "--json"),
            "`merge` of two such": ("merge", cache, cache, "--out", "merged.msgpack"),
            "`export` to CSV": ("export", cache, "--format", "csv"),
            "`export` of the outcomes": ("export", cache.parent, "--format", "outcomes"),
            "`diff` of two such": ("diff", cache, "merged.msgpack"),
            f"`report`, with {count * _OUTCOMES_A_CALL:,} outcomes": ("report", cache.parent),
            "`prune`": ("prune", cache.parent),
        }
        for name, command in commands.items():
            table.add(name, once(partial(cubefarm, *command)), "a script that rewrites the rows as JSON", bare)
    cf.load(None)


def _copies(source, folder, count):
    """A sweep's folder in which the one call of `source` stands for `count` others. Returns its cache."""
    seed, journal = Journal(source / "journal.msgpack"), Journal(folder / "journal.msgpack")
    [(subject, verdict)] = seed.results.items()
    batch = next(seed.batches(subject))
    outcomes = tuple(batch.outcomes[0]._replace(config={"n": n}) for n in range(_OUTCOMES_A_CALL))
    folder.mkdir()
    journal.open()
    for rows in range(count):
        call, arguments = (text.replace("8", str(rows), 1) for text in (verdict.call, verdict.entry.arguments))
        journal.add_batch(batch._replace(call=call, outcomes=outcomes))
        entry = verdict.entry._replace(call=call, arguments=arguments)
        journal.add_result(verdict._replace(call=call, entry=entry), {})
    journal.close()
    journal.cache().write(folder / "tune.msgpack")
    return folder / "tune.msgpack"
