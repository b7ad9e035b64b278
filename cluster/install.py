"""Installs this checkout on a node, in ~/.cubefarm, and puts that on the PATH. `ray up` runs it.

The environment also sees the packages of the Python that runs this, such as your PyTorch. A node that has every
dependency already needs no network. Arguments name the extras for a node without a GPU.
"""

import glob
import site
import subprocess
import sys
import sysconfig
import tomllib
import venv
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]
ENVIRONMENT = Path.home() / ".cubefarm"
PYTHON = ENVIRONMENT / "bin/python"
COMMANDS = {"cubefarm": "cubefarm.cli", "ray": "ray.scripts.scripts"}


def main() -> None:
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(ENVIRONMENT)}))
    if Path(sys.prefix) != ENVIRONMENT:
        venv.create(ENVIRONMENT, symlinks=True, with_pip=True)
        inherited = site.getsitepackages()
        if site.ENABLE_USER_SITE:
            inherited.append(site.getusersitepackages())
        (packages / "inherited.pth").write_text("".join(f"import site; site.addsitedir({p!r})\n" for p in inherited))
    folders = [
        (CHECKOUT / package).parent for package in project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    ]
    (packages / "checkout.pth").write_text("".join(f"{folder}\n" for folder in folders))  # read first, by its name

    extras = project["project"]["optional-dependencies"]
    wanted = ["nvrtc", "cuda"] if glob.glob("/dev/nvidia[0-9]*") else sys.argv[1:]
    needs = project["project"]["dependencies"]
    for extra in wanted:
        needs += [need for need in extras[extra] if not need.startswith("cubefarm")]
    subprocess.run([PYTHON, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", *needs], check=True)

    for name, module in COMMANDS.items():
        (ENVIRONMENT / "bin" / name).write_text(f"#!{PYTHON}\nfrom {module} import main\n\nmain()\n")
        (ENVIRONMENT / "bin" / name).chmod(0o755)
    line = 'export PATH="$HOME/.cubefarm/bin:$PATH"\n'
    with (Path.home() / ".bashrc").open("a+") as bashrc:
        bashrc.seek(0)
        if line not in bashrc.read():
            bashrc.write(f"\n{line}")


if __name__ == "__main__":
    main()
