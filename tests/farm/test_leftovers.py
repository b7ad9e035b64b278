"""What a sweep leaves on a machine, and what it sends to others."""

import os
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

from cubefarm.util.scratch import scratch_folder

HOLDER = """
import sys
from cubefarm.util.scratch import scratch_folder
with scratch_folder(sys.argv[1]) as folder:
    print(folder, flush=True)
    input()
"""


@pytest.mark.parametrize("janitor_too", [False, True])
def test_a_killed_process_leaves_no_folder_for_long(tmp_path, janitor_too):
    (tmp_path / "cubefarm-results").mkdir()
    command = [sys.executable, "-c", HOLDER, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as holder:
        folder = holder.stdout.readline().strip()
        with scratch_folder(str(tmp_path)):
            assert os.path.isdir(folder)
        for process in psutil.process_iter() if janitor_too else ():
            with suppress(psutil.Error):
                if process.cmdline()[-1:] == [folder]:
                    process.kill()
        holder.kill()
    if janitor_too:
        with scratch_folder(str(tmp_path)):
            pass
    for _ in range(200 * (not janitor_too)):
        time.sleep(0.05 * os.path.exists(folder))
    assert os.listdir(tmp_path) == ["cubefarm-results"]


def test_a_cluster_gets_only_the_data_files_that_the_code_names(project):
    project.write("ops.py", "import cubefarm as cf\nop = cf.TunableSet('op')\nTABLE = f'{__file__}/../table.json'")
    project.edit("ops.py", "TABLE =", "if not op:\n    from . import (\n gpu_only,\n)\nTABLE =")
    project.edit("ops.py", "TABLE =", f"# {'1, ' * 300_000}\nTABLE =")  # a search that backtracks would never end
    for name in ("gpu_only.py", "table.json", "kernel.cu", "credentials.json", "tokens.txt", "passwords.py"):
        project.write(name, "1")
    script = """
        import os, ops
        from cubefarm.cluster.bundle import Bundle, Settings
        print(*sorted(map(os.path.basename, Bundle.of([ops.op], Settings(())).files)))
    """
    assert project.python(script).stdout.split() == ["gpu_only.py", "kernel.cu", "ops.py", "table.json"]
