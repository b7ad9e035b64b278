import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import cubefarm as cf
from cubefarm.store.journal import Journal


class Project:
    """A user's folder, and the commands run in it."""

    def __init__(self, path):
        self.path = Path(path)
        self.environment = {"PYTHONPATH": str(Path(__file__).parent)}

    def write(self, name, text):
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_text(textwrap.dedent(text).lstrip("\n"))

    def edit(self, name, old, new):
        text = (self.path / name).read_text()
        assert old in text
        (self.path / name).write_text(text.replace(old, new))

    def start(self, *command, **environment):
        return subprocess.Popen(
            [str(part) for part in command],
            cwd=self.path,
            env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"} | self.environment | environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def run(self, *command, status=0, **environment):
        with self.start(*command, **environment) as process:
            try:
                out, err = process.communicate(timeout=280)
            finally:
                process.kill()
        assert status in (None, process.returncode), out + err
        return subprocess.CompletedProcess(command, process.returncode, out, err)

    def cubefarm(self, *arguments, **options):
        return self.run(sys.executable, "-P", "-m", "cubefarm", *arguments, **options)

    def sweep(self, *arguments, file="calls.txt", device="cpu", **options):
        return self.cubefarm("sweep", file, "--out", "out", "--device", device, *arguments, **options)

    def settled_sweep(self, *arguments, **options):
        """Returns the first sweep. Further ones follow while a busy machine has left a final to be measured again."""
        first = last = self.sweep(*arguments, **options)
        for _ in range(10):
            if "the next sweep measures it again" not in last.stdout:
                break
            last = self.sweep(*arguments, **options)
        return first

    def python(self, code, **options):
        return self.run(sys.executable, "-c", textwrap.dedent(code), **options)

    def entries(self, cache="out/tune.msgpack"):
        return {entry["call"]: entry for entry in json.loads(self.cubefarm("show", cache, "--json").stdout)["entries"]}

    def journal(self):
        return Journal(self.path / "out/journal.msgpack")

    def outcomes(self):
        """From the journal, with the call of each."""
        journal = self.journal()
        return [(b.call, outcome) for s in journal.subjects() for b in journal.batches(s) for outcome in b.outcomes]


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture(scope="module")
def module_project(tmp_path_factory):
    return Project(tmp_path_factory.mktemp("project"))


@pytest.fixture(autouse=True)
def no_cache_left_loaded():
    yield
    cf.load(None)
