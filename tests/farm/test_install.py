"""The package as a stranger installs it. The dependencies come from this environment, and the build's from an index."""

import shutil
import site
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
@pytest.mark.parametrize("form", ["wheel", "git"])
def test_a_sweep_works_when_installed_outside_the_checkout(project, form):
    shutil.copytree(ROOT, project.path / "clone", ignore=shutil.ignore_patterns(".*", "results", "__pycache__"))
    project.run(sys.executable, "-m", "venv", "env")
    if form == "wheel":
        project.run(sys.executable, "-m", "build", "--wheel", "--outdir", "dist", "clone")
        (source,) = (project.path / "dist").iterdir()
    else:
        git = "git init -q && git add . && git -c user.name=a -c user.email=a@example.org commit -qm Start"
        project.run("sh", "-c", f"cd clone && {git}")
        source = f"git+file://{project.path}/clone"
    project.run("env/bin/pip", "install", "--no-deps", source)
    shutil.rmtree(project.path / "clone")
    (packages,) = project.path.glob("env/lib/*/site-packages")
    (packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))

    project.write("calls.txt", 'cubeops.matmul(f32[8, 64], f32[64, 32])\ncubeops.reduce(f32[40, 100], "argmax", 1)')
    project.run("env/bin/cubefarm", "sweep", "calls.txt", "--out", "out", "--device", "cpu")
    choice = "cubeops.reduce.choice(numpy.ones((40, 100), 'f4'), 'argmax', 1)"
    app = f"import cubeops, numpy; print(cubeops.__file__, {choice})"
    installed = project.run("env/bin/python", "-c", app, CUBEFARM_CACHE="out/tune.msgpack").stdout
    assert installed.startswith(str(packages))
    assert "tuned=True" in installed
    assert "tuned=True" in project.python(app, CUBEFARM_CACHE="out/tune.msgpack").stdout  # another install path
    assert (project.path / "out/report.html").exists()
