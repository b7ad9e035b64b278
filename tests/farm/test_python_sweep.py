"""cf.sweep, from a script and from a notebook."""

import json
import shutil
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import cubefarm as cf

NOTEBOOK = Path(__file__).parents[2] / "examples/sparse/spmv.ipynb"
SCRIPT = """
    import asyncio, dataclasses, json, os, sys, warnings
    import numpy as np
    import cubefarm as cf

    @dataclasses.dataclass
    class Scale:
        mode: str
        factors: np.ndarray
        total: np.ndarray

    def product(scale, x):
        assert isinstance(scale, Scale)
        scale.total += x.sum()
        return scale.factors * x

    op = cf.TunableSet("my scale", key=lambda scale, x: scale.mode, reference=product)

    @op.tunable(space={"suits": ["a", "b", "nothing"]})
    def scaled(scale, x, suits):
        if suits == "nothing":
            print("it holds", scale.factors[0])
            os.abort()
        cf.report_time(1e-6 if suits == scale.mode else 1e-3)
        return product(scale, x)

    @op.tunable(space={"fault": ["spoils", "forgets"]})
    def careless(scale, x, fault):
        cf.report_time(1e-8)
        if fault == "forgets":
            return scale.factors * x
        result = product(scale, x)
        scale.factors[0] = 0
        return result

    x = np.linspace(1, 2, 50)
    a, b = (Scale(mode, np.full(50, 1234.5678), np.ones(1)) for mode in "ab")
    calls = [(a, x), (b, x), (b, 2 * x)]
    op(*calls[0])

    async def main():
        found = {}
        with warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always")
            found["rows"] = cf.sweep(op, calls, out="out", device="cpu", threads=1, exhaustive=True)
        found["warnings"] = [[os.path.basename(each.filename), str(each.message)] for each in warned]
        cf.load("out", on_miss="error")
        found["choices"] = [[op.choice(*call).source, op.choice(*call).config["suits"]] for call in calls]
        found["again"] = cf.sweep(op, calls[:1], out="out", threads=1)
        found["has_ray"] = "ray" in sys.modules
        json.dump(found, open("found.json", "w"))

    asyncio.run(main())
"""


@pytest.fixture(scope="module")
def script(module_project):
    module_project.write("my script.py", SCRIPT)
    module_project.ran = module_project.run(sys.executable, "my script.py")
    module_project.found = json.loads((module_project.path / "found.json").read_text())
    return module_project


def test_a_script_sweeps_its_own_set_inside_an_event_loop(script):
    rows = script.found["rows"]
    assert [row["suits"] for row in rows if row["winner"]] == ["a", "b", "b"]
    assert [row["suits"] for row in rows if row["status"] == "crashed"] == ["nothing"] * 3
    assert "[3/3]" in script.ran.stderr and "Wrote out/tune.msgpack" in script.ran.stdout
    assert not script.found["has_ray"]


def test_the_arrays_inside_an_object_are_checked(script):
    assert [row["status"] for row in script.found["rows"] if row["tunable"] == "careless"] == ["wrong"] * 6


def test_the_cache_then_serves_each_object_by_its_key(script):
    assert script.found["choices"] == [["call", "a"], ["call", "b"], ["call", "b"]]


def test_a_second_sweep_resumes_and_gives_only_its_own_rows(script):
    assert script.found["again"] == script.found["rows"][:5]
    assert "all was up to date" in script.ran.stdout


def test_calls_that_an_application_cannot_tell_apart_are_reported(script):
    ((file, message),) = script.found["warnings"]
    assert file == "my script.py" and "cannot tell these calls of my scale apart" in message
    assert message.count("__main__.my_scale(") == 2


def test_values_reach_no_file(script):
    assert any("it holds" in row["details"] for row in script.found["rows"])
    for path in (script.path / "out").iterdir():
        assert b"1234.5" not in path.read_bytes() and np.float64(1234.5678).tobytes() not in path.read_bytes()


def test_mistakes_are_errors_that_name_their_cause(tmp_path):
    op = cf.TunableSet("negate")
    op.tunable(lambda x: -x, name="minus")
    x, out = np.ones(4), tmp_path / "out"
    with pytest.raises(TypeError, match="a list of calls"):
        cf.sweep(op, x, out=out)
    with pytest.raises(cf.BadInput, match="call 2: its arguments cannot be pickled"):
        cf.sweep(op, [x, threading.Lock()], out=out)
    with pytest.raises(cf.BadInput, match=r"^call 1: tunable minus cannot take these arguments"):
        cf.sweep(op, [(x, x)], out=out)
    with pytest.raises(cf.BadInput, match=r"absent\.txt"):
        cf.sweep(tmp_path / "absent.txt", out=out)
    with pytest.raises(ValueError, match="metrics must be a dict"):
        cf.TunableSet("negate", metrics={"GB/s": 1})


def test_a_module_that_was_edited_since_its_import_is_refused(project):
    project.write("helpers.py", "def negate(x):\n    return -x\n")
    code = """
        import numpy as np, cubefarm as cf, helpers
        op = cf.TunableSet("negate")
        op.tunable(helpers.negate)
        open("helpers.py", "w").write("def negate(x):\\n    return x\\n")
        cf.sweep(op, [np.ones(4)], out="out")
    """
    assert "helpers.py was edited after this process imported it" in project.python(code, status=1).stderr


@pytest.mark.slow
def test_a_sweep_file_is_swept_where_ray_is_imported_and_new_metrics_reach_old_timings(project):
    module = """
        import cubefarm as cf
        op = cf.TunableSet("negate", metrics={"size": lambda seconds, x: len(x)})
        @op.tunable(space={"way": range(12)})
        def minus(x, way):
            return -x
    """
    project.write("m.py", module)
    project.write("calls.txt", "m.op(f32[8])\n")
    code = """
        import ray, cubefarm as cf
        for _ in range(2):
            rows = cf.sweep("calls.txt", out="out", device="cpu", threads=1, exhaustive=True)
            print("sizes", len(rows), {row["size"] for row in rows}, ray.is_initialized())
            text = open("m.py").read()
            open("m.py", "w").write(text.replace("len(x)", "x.nbytes"))
    """
    printed = project.python(code).stdout
    assert [line for line in printed.splitlines() if line.startswith("sizes")] == [
        "sizes 12 {8.0} False",
        "sizes 12 {32.0} False",
    ]


@pytest.mark.slow
def test_an_interrupt_ends_the_sweep_and_reaches_the_caller(project):
    code = """
        import os, signal, time, numpy as np, psutil, cubefarm as cf
        signal.signal(signal.SIGINT, signal.default_int_handler)
        op, caller = cf.TunableSet("op"), os.getpid()
        @op.tunable
        def interrupts(x):
            os.kill(caller, signal.SIGINT)
            time.sleep(50)
        try:
            cf.sweep(op, [np.ones(5)], out="out", threads=1)
        except KeyboardInterrupt:
            print("left:", psutil.Process().children(recursive=True))
    """
    ran = project.python(code)
    assert "Interrupted" in ran.stderr and ran.stdout == "left: []\n"


@pytest.mark.slow
def test_the_notebook_tunes_a_sparse_product_and_plots_it(project):
    for package in ("ipykernel", "matplotlib", "nbclient", "scipy"):
        pytest.importorskip(package)
    shutil.copy(NOTEBOOK, project.path)
    code = """
        import nbclient, nbformat
        from jupyter_client import AsyncKernelManager
        notebook = nbformat.read("spmv.ipynb", 4)
        nbclient.NotebookClient(notebook, km=AsyncKernelManager(transport="ipc")).execute(cleanup_kc=True)
        nbformat.write(notebook, "run.ipynb")
    """
    project.python(code, IPYTHONDIR=str(project.path / "ipython"), JUPYTER_RUNTIME_DIR=str(project.path / "jupyter"))
    cells = json.loads((project.path / "run.ipynb").read_text())["cells"]
    outputs = [output for cell in cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert "".join(outputs[-1]["text"]).count("which was tuned on this call") == 2
    outcomes = [outcome for _, outcome in project.outcomes()]
    assert {outcome.status for outcome in outcomes} == {"ok"}
    assert {outcome.tunable for outcome in outcomes} == {"scipy_product", "row_loop"}
