"""try, diff, prune and the export of outcomes, on one sweep."""

import csv
import io
import json
import shutil
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from cubefarm.backends.device import Device
from cubefarm.cli import commands
from cubefarm.interchange.outcome_rows import Tried, outcome_rows
from cubefarm.store.cache import Cache, packed_binary
from cubefarm.store.entries import Entry, StoredChoice
from cubefarm.store.journal import Journal
from cubefarm.store.outcomes import Batch, CallResult, Outcome
from cubefarm.util.text import fitted
from cubejit.program import Binary, Resources

H100 = Device("cuda", "NVIDIA H100", "sm_90a")
MODULE = """
    import cubefarm as cf

    metrics = {"=GB/s": lambda seconds, x: x.nbytes / seconds / 1e9, "broken": lambda seconds, x: 1 / 0}
    double = cf.TunableSet("double", reference=lambda x: x * 2, metrics=metrics)

    def split_into_rows(x, width):
        return x.reshape(-1, width)

    @double.tunable(space={"width": [2, 7], "status": ["@text"]})
    def rows(x, width, status):
        print("rows of", width)
        return (split_into_rows(x, width) * 2).ravel()

    @double.tunable(space={"clips": [False, True]})
    def clipped(x, clips):
        return (x.clip(-1e-3, 1e-3) if clips else x) * 2

    triple = cf.TunableSet("triple", reference=lambda x: x * 3)

    @triple.tunable
    def times(x):
        cf.report_time(1e-6)
        return x * 3

    @triple.tunable
    def slow(x):
        cf.report_time(1e-3)
        return x + x + x
"""
DOUBLE, TRIPLE = "m.double(f32[100])", "m.triple(f32[100])"


@pytest.fixture(scope="module")
def swept(module_project):
    module_project.write("m.py", MODULE)
    module_project.write("calls.txt", f"{DOUBLE}\n{TRIPLE}\n")
    module_project.printed = module_project.sweep("--exhaustive", "--threads", "1").stdout
    return module_project


@pytest.fixture
def copy(swept, project):
    shutil.copytree(swept.path, project.path, dirs_exist_ok=True)
    return project


def run(*arguments):
    result = CliRunner().invoke(commands, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def outcomes_of(project):
    return list(csv.DictReader(io.StringIO(run("export", project.path / "out", "--format", "outcomes"))))


def entry(call, config, seconds=2e-6, binaries=None):
    choice = StoredChoice("tiled", config, "code", seconds, 0.01, binaries=binaries or {})
    return Entry("set", H100, call, None, call, (choice,), 8e-6, None, "cold", 1.0, form="()")


def test_outcomes_have_a_row_for_each_variant_with_its_metrics(swept):
    rows = [row for row in outcomes_of(swept) if row["call"] == DOUBLE]
    assert list(rows[0])[:7] == ["call", "device", "tunable", "status", "time_us", "spread", "winner"]
    statuses = {(row["width"], row["clips"]): row["status"] for row in rows}
    assert statuses == {("2", ""): "ok", ("7", ""): "crashed", ("", "False"): "ok", ("", "True"): "wrong"}
    assert [row["winner"] for row in rows].count("True") == 1
    for row in rows:
        expected = pytest.approx(0.4 / float(row["time_us"]), rel=0.01) if row["status"] == "ok" else 0
        assert float(row["'=GB/s"] or 0) == expected
    assert {row["parameter status"] for row in rows} == {"'@text", ""}


def test_a_failure_keeps_its_traceback_and_output(swept):
    (row,) = [row for row in outcomes_of(swept) if row["status"] == "crashed"]
    assert "in rows" in row["details"] and "in split_into_rows" in row["details"]
    assert "rows of 7" in row["details"] and "rows of 2" not in row["details"]
    assert "in split_into_rows" in (swept.path / "out/report.html").read_text()


def test_metrics_reach_the_tables_and_a_broken_one_costs_only_a_note(swept):
    assert "=GB/s" in swept.printed and "metric broken is left out, since it raised ZeroDivisionError" in swept.printed
    shown = json.loads(run("show", swept.path / "out", "--json"))["entries"][0]
    assert shown["metrics"] == {"=GB/s": pytest.approx(0.4 / shown["time_us"], rel=0.01), "broken": None}
    assert "'=GB/s" in run("export", swept.path / "out").splitlines()[0]
    assert " =GB/s" in (swept.path / "out/report.html").read_text()


def test_a_cuda_kernels_resources_are_columns():
    outcome = Outcome("tiled", {}, "ok", 1e-6, resources=Resources(96, 8, 16, 1024))
    subject = "m.op()", H100
    rows = outcome_rows([Tried(subject, outcome, True, {}), Tried(subject, Outcome("blas", {}, "wrong"), False, {})])
    assert [(row["registers"], row["spill_bytes"], row["shared_bytes"]) for row in rows] == [(96, 8, 1024), (None,) * 3]


def test_try_prints_one_run_and_the_time(swept):
    printed = swept.cubefarm("try", DOUBLE, "--device", "cpu", "--set", "width=4").stdout
    assert printed.count("rows of 4") == 1
    assert "rows width=4 status=@text: ok" in printed and "=GB/s" in printed
    assert "outside the tunable's space" in printed


def test_try_fails_with_the_whole_traceback(swept):
    failed = swept.cubefarm("try", DOUBLE, "--device", "cpu", "--tunable", "rows", "--set", "width=7", status=1)
    assert "rows of 7" in failed.stdout
    assert "in rows" in failed.stderr and "in split_into_rows" in failed.stderr


@pytest.mark.parametrize(
    ("options", "status", "cause"),
    [
        (["--set", "clips=true"], 1, "clipped clips=True: wrong"),
        (["--set", "widht=2"], 2, "has no parameter widht"),
        (["--set", "width=wide"], 2, "needs a value like 2"),
    ],
)
def test_try_says_what_is_wrong(swept, options, status, cause):
    assert cause in swept.cubefarm("try", DOUBLE, "--device", "cpu", *options, status=status).stderr


@pytest.mark.slow
def test_try_judges_a_recorded_triton_config_by_the_majority(project):
    pytest.importorskip("torch", reason="needs PyTorch: install cubefarm[pytorch]")
    pytest.importorskip("triton", reason="needs Triton: install cubefarm[pytorch]")
    shutil.copytree(Path(__file__).parents[2] / "examples/triton_program", project.path, dirs_exist_ok=True)
    project.environment = {"TRITON_INTERPRET": "1"}
    project.cubefarm("run", "--record", "calls.txt", "--", sys.executable, "embed.py")
    call = next(line for line in (project.path / "calls.txt").read_text().splitlines() if "normalise_kernel" in line)
    wrong = "--set", "ROWS=32", "--set", "COLUMNS=64"
    assert ": wrong" in project.cubefarm("try", call, "--device", "cpu", *wrong, status=1).stderr


def test_diff_lists_what_changed_came_and_went(tmp_path):
    same = entry("m.op(1)", {"n": 1})
    Cache.of([same, entry("m.op(2)", {"n": 1}), entry("m.op(3)", {"n": 1})], {}).write(tmp_path / "old")
    Cache.of([same, entry("m.op(2)", {"n": 2}, 1e-6), entry("m.op(4)", {"n": 1})], {}).write(tmp_path / "new")
    lines = [" ".join(line.split()) for line in run("diff", tmp_path / "old", tmp_path / "new").splitlines()]
    assert lines[2:5] == [
        "m.op(2) changed 2 us 1 us 2.00x tiled n=1 -> tiled n=2",
        "m.op(3) removed 2 us - - tiled n=1",
        "m.op(4) added - 2 us - tiled n=1",
    ]
    assert run("diff", tmp_path / "old", tmp_path / "old") == "The choices are the same.\n"


def test_prune_drops_a_stale_entry_and_keeps_the_rest(copy):
    before = outcomes_of(copy)
    copy.edit("m.py", "1e-6", "2e-6")
    assert "the code of tunable times has changed" in copy.cubefarm("prune", "out").stdout
    assert [each.call for each in Cache.read(copy.path / "out").entries()] == [DOUBLE]
    assert [call for call, _ in Journal(copy.path / "out/journal.msgpack").results] == [DOUBLE]
    after = outcomes_of(copy)
    assert [row for row in after if row["call"] == DOUBLE] == [row for row in before if row["call"] == DOUBLE]
    assert [row["tunable"] for row in after if row["call"] == TRIPLE] == ["slow"]


def test_prune_keeps_what_it_cannot_check_and_drops_unlisted_calls_with_their_binaries(project):
    (project.path / "out").mkdir()
    journal = Journal(project.path / "out/journal.msgpack")
    journal.open()
    digests = []
    for size in (8, 64, 4096):
        digest, content = packed_binary(Binary(b"image %d" % size, "kernel", ""))
        own = entry(f"elsewhere.op(f32[{size}])", {}, binaries={f"program {size}": digest})
        outcomes = (Outcome("tiled", {}, "ok", 1e-6),)
        journal.add_batch(Batch(own.call, H100, "gpu", 1, 2, {"tiled": "code/1"}, (None, 60), outcomes, False))
        journal.add_result(CallResult(own.call, H100, "", 2, None, own, None, ()), {digest: content})
        digests.append(digest)
    journal.close()
    project.write("keep.toml", '[[sweep]]\ncall = "elsewhere.op(f32[n])"\nn = "1..100"\n')
    project.write("other.txt", "other.op(f32[8])\n")
    assert "nothing would be left" in project.cubefarm("prune", "out", "--keep", "other.txt", status=2).stderr
    assert "elsewhere.op unchecked" in project.cubefarm("prune", "out", "--keep", "keep.toml").stdout
    journal = Journal(journal.path)
    assert set(journal.binaries) == set(Cache.read(project.path / "out").binaries) == set(digests[:2])
    assert [call for call, _ in journal.subjects()] == ["elsewhere.op(f32[8])", "elsewhere.op(f32[64])"]


@pytest.mark.parametrize("width", [20, 40, 60, 80])
def test_tables_fit_the_terminal_and_lose_nothing(monkeypatch, width):
    choice = "tiled " + " ".join(f"parameter_{n}={n}" for n in range(9))
    rows = [["call", "time", "gain", "choice"], ["m.op(" + "f32[128, 128], " * 8 + ")", "12.5 us", "1.25x", choice]]
    monkeypatch.setenv("COLUMNS", str(width))
    table = fitted(rows, right=(1, 2))
    assert max(map(len, table.splitlines())) <= width
    assert "".join(table.split()) == "".join("".join(cell for row in rows for cell in row).split())


def test_show_fits_the_terminal(swept, monkeypatch):
    monkeypatch.setenv("COLUMNS", "60")
    assert max(map(len, run("show", swept.path / "out").splitlines())) <= 60
