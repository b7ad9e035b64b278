"""What a newcomer gets wrong, and what cubefarm then says."""

import sys

import pytest
from click.testing import CliRunner

import cubefarm as cf
from cubefarm.cli import commands
from cubefarm.runtime.live_call import LiveCall
from cubefarm.runtime.recorder import CannotRecord, Recorder
from cubefarm.store.journal import Journal

SETS = """
    import cubefarm as cf

    blur = cf.TunableSet("blur")
    blur.tunable(lambda x, radius=1: x, name="direct")
    hinted = cf.TunableSet("hinted", reference=lambda x: x, inputs=lambda x, context=1: x)
    hinted.tunable(lambda x, **config: x, name="direct")
    vast = cf.TunableSet("vast")
    vast.tunable(lambda x, **config: x, name="direct", space={name: range(100) for name in "abcde"})
"""


@pytest.fixture
def refusal(project, monkeypatch):
    """Of a command that stops before it starts a device, and so can run in this process."""
    project.write("imaging/filters.py", SETS)
    project.write("src/acoustics/echo.py", SETS)
    project.write("script.py", "raise SystemExit(2)")
    monkeypatch.chdir(project.path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def of(*arguments):
        result = CliRunner().invoke(commands, arguments)
        assert isinstance(result.exception, cf.BadInput) or result.exit_code == 2, result.exception
        return f"{result.exception} {result.output}"

    yield of
    for name in ("imaging", "imaging.filters"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        ("imagign.filters.blur(f32[4])", "did you mean imaging?"),
        ("imaging.fitlers.blur(f32[4])", "did you mean filters?"),
        ("imaging.filters.blru(f32[4])", "did you mean blur?"),
        ("imaging.filters.direct(f32[4])", "its sets are: blur, hinted, vast"),
        ("imaging.filters(f32[4])", "name a set in it: imaging.filters.NAME"),
        ("acoustics.echo.blur(f32[4])", "PYTHONPATH=src"),
        ("random.blur(f32[4])", "random.py has no sets"),
        ("script.blur(f32[4])", "__main__"),
        ("imaging.filters.blur(f32[4], raduis=2)", "did you mean radius?"),
        ("imaging.filters.hinted(f32[4], contxet=2)", "did you mean context?"),
        ("imaging.filters.blur()", "missing a required argument: 'x'"),
        ("imaging.filters.vast(f32[4])", "the limit is 20,000,000"),
    ],
)
def test_a_wrong_call_is_explained_and_earlier_results_stay(project, refusal, call, advice):
    project.write("calls.txt", f"imaging.filters.blur(f32[8])\n{call}")
    project.write("out/tune.msgpack", "earlier results")
    message = refusal("sweep", "calls.txt", "--out", "out", "--device", "cpu")
    assert message.startswith("calls.txt:2: ") and advice in message
    assert (project.path / "out/tune.msgpack").read_text() == "earlier results"


@pytest.mark.parametrize(
    ("command", "advice"),
    [
        ("swep calls.txt", "'sweep'"),
        ("sweep calls.txt --out out --exaustive", "--exhaustive"),
        ("sweep calls.txt --out out --skip dirct --device cpu", "did you mean direct?"),
        ("sweep calls.txt --out out --budget 5m", "5m is not a positive number"),
        ("sweep call.txt --out out", "did you mean calls.txt?"),
        ("sweep script.py --out out", "CUBEFARM_RECORD=calls.txt python script.py"),
        ("sweep imaging.filters.blur(f32[8]) --out out", "one call a line"),
        ("check out.msgpack --json out.msgpack", "would overwrite"),
    ],
)
def test_a_wrong_command_is_explained(project, refusal, command, advice):
    project.write("calls.txt", "imaging.filters.blur(f32[8])")
    assert advice in refusal(*command.split())


def test_arrays_that_cannot_fit_are_refused_before_any_device_starts(project):
    project.write("filters.py", SETS)
    project.write("calls.txt", "filters.blur(f32[1000000, 1000000, 1000])")
    result = project.run(
        sys.executable, "-X", "importtime", "-m", "cubefarm", "sweep", "calls.txt", "--out", "out", status=1
    )
    assert "No choice for filters.blur" in result.stderr and "GiB" in result.stderr and " ray\n" not in result.stderr


@pytest.mark.slow
def test_a_typo_in_a_kernel_does_not_cost_the_measurements_of_the_right_code(project):
    project.write("calls.txt", "ops.double(f32[8])\nops.double(f32[9])")
    project.write(
        "ops.py",
        """
        import cubefarm as cf
        double = cf.TunableSet("double", reference=lambda x: 2 * x)
        double.tunable(lambda x, n: x + x, name="add", space={"n": range(3)})
        """,
    )
    assert "over reference" in project.sweep().stdout
    project.edit("ops.py", "x + x", "x - x")
    errors = project.sweep(status=1).stderr
    assert errors.count("No choice for") == 1 and "Likewise ops.double(f32[9])" in errors
    project.edit("ops.py", "x - x", "x + x")
    project.sweep()
    journal = Journal(project.path / "out/journal.msgpack")
    searched = [
        o for subject in journal.subjects() for b in journal.batches(subject) if not b.final for o in b.outcomes
    ]
    assert len(project.entries("out")) == 2 and sum(outcome.status == "ok" for outcome in searched) == 2 * 3


@pytest.mark.parametrize(("name", "content"), [("tune.msgpack", b"\x84\xa6format"), ("sweep.toml", b"[[sweep]]")])
def test_recording_leaves_a_file_of_another_kind_alone(tmp_path, monkeypatch, name, content):
    monkeypatch.setattr(cf, "recorded", recorded := cf.TunableSet("recorded"), raising=False)
    (tmp_path / name).write_bytes(content)
    with pytest.raises(CannotRecord, match=name):
        Recorder(str(tmp_path / name)).record(recorded, LiveCall.of(recorded, (1,), {}), (1,), {})
    assert (tmp_path / name).read_bytes() == content
