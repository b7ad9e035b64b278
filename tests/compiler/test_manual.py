import re
import runpy
from pathlib import Path

from cubejit import reference

DOCS = Path(__file__).parents[2] / "docs"


def test_the_tutorial_runs_as_written(tmp_path, capsys):
    blocks = re.findall(r"```python\n(.*?)```", (DOCS / "tutorial.md").read_text(), re.DOTALL)
    (path := tmp_path / "tutorial.py").write_text("\n".join(blocks))
    runpy.run_path(str(path))
    printed = capsys.readouterr().out
    assert re.search(r"# (race .*) \.\.\.", path.read_text())[1] in printed and "registers" in printed


def test_the_table_of_operations_is_current():
    assert (DOCS / "operations.md").read_text() == reference.page(), reference.__doc__
