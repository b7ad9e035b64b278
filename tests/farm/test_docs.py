"""Runs the manual's examples.

A block whose first line is a comment with a file's name is that file, or continues it. Then `sh` blocks run, and then a
page's other `python` blocks, as one program. What cannot run here, `py` fragments included, must at least parse.
"""

import ast
import re
import shlex
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from cubefarm.calls.sweep_file import read_calls
from cubefarm.cli import commands

ROOT = Path(__file__).parents[2]
PAGES = [str(path.relative_to(ROOT)) for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))]
OF_THE_COMPILER = {f"docs/{name}.md" for name in ("language", "operations", "simulator", "tutorial")}
NEEDS_MORE = re.compile(r"\b(make|pip|ray|vllm|pytest) |--device cuda|benchmarks/|train\.py|sbatch ")


def blocks(page):
    return re.findall(r"```(\w*)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def runs(language, text):
    return language == "python" or (language == "sh" and not NEEDS_MORE.search(text))


def run_examples(project, page, epilogue=""):
    """Returns what they print. `epilogue` is Python that runs after the page's own."""
    code = {"sh": "", "python": ""}
    for language, text in blocks(page):
        if name := re.match(r"(?:#|//) (\w+\.\w+)(, continued)?\n", text):
            with open(project.path / name[1], "a" if name[2] else "w") as file:
                file.write(text)
        elif runs(language, text):
            code[language] += text
    project.write("page.py", code["python"] + epilogue)
    path = f"{Path(sys.executable).parent}:/usr/bin:/bin"
    return project.run("sh", "-ec", code["sh"] + "python page.py", PATH=path).stdout


@pytest.fixture(scope="module")
def tuned(module_project):
    module_project.printed = run_examples(module_project, "docs/tuning.md")
    return module_project


@pytest.fixture
def reader(tuned, project):
    """The folder of one who has followed the page on tuning."""
    shutil.copytree(tuned.path, project.path, dirs_exist_ok=True)
    return project


def test_every_variant_on_the_page_on_tuning_is_right(tuned):
    assert "gain is over the default variant" in tuned.printed
    assert {(outcome.tunable, outcome.status) for _, outcome in tuned.outcomes()} == {
        (name, "ok") for name in ("whole", "blocked", "native", "planned")
    }


class Expected(NamedTuple):
    pattern: str  # of what a page's examples print
    epilogue: str = ""  # prints what they leave unsaid


EXPECTED = {
    "README.md": Expected(r"tuned=False.*tuned=True"),
    "docs/cubeops.md": Expected(
        r"^768.0 \(16,\) 12288.0 float16 384.0\n$",
        "print(logits[0, 0], best.shape, total[0], halves.dtype, halves[0, 0])",
    ),
    "docs/other-tools.md": Expected(
        r"cubeops.matmul\(f16\[292, 512\], f16\[1024, 512\].T\).*\nblur.blur,blur.blur\(f32\[1000000\]\),",
        "print(open('model.txt').read(), open('choices.csv').read())",
    ),
    "docs/own-code.md": Expected(r"^Resources\(registers=[1-9]\d*, spill_bytes=0.*\n\[3. 3. 3. 3.\]\n$", "print(y)"),
    "docs/production.md": Expected(
        r"^key\n.*another call with its key.*\ndefault\n.*the nearest entry is blur.blur\(f32\[1000000\]\)"
        r".*'hits': 1, 'misses': 1.*\nblur.blur\(f32\[500\]\) "
    ),
    "docs/report.md": Expected(r"Wrote out/report.html\nWrote all.html"),
    "docs/workbench.md": Expected(
        r"blocked block=16384: ok.*The choices are the same.*dropped 0 and kept.*\(7, 'crashed'\).*\ncall\n"
    ),
    "docs/search.md": Expected(r"^8\n$", "print(len(search.ask(100)))"),  # of its 24 configs, 16 were asked
}
WITH_TESTS_OF_THEIR_OWN = {"docs/triton.md", "docs/tuning.md", "docs/ci.md", "docs/pytorch.md"}
WITH_EXAMPLES = {page for page in PAGES if any(runs(*block) for block in blocks(page))}


@pytest.mark.parametrize("page", sorted(WITH_EXAMPLES - OF_THE_COMPILER - WITH_TESTS_OF_THEIR_OWN))
def test_a_pages_examples_run_as_written(reader, page):
    assert page in EXPECTED, "say what this page's examples print"
    pattern, epilogue = EXPECTED[page]
    printed = run_examples(reader, page, epilogue)
    assert re.search(pattern, printed, re.DOTALL), printed


@pytest.mark.slow
def test_the_checks_pass_on_an_unchanged_checkout(reader):
    commit = "git -c user.name=a -c user.email=a@example.com commit -m first"
    reader.run("sh", "-ec", f"git init; git add blur.*; {commit}; git update-ref refs/remotes/origin/main HEAD")
    assert run_examples(reader, "docs/ci.md").count("Passed") == 2


@pytest.mark.slow
def test_the_page_on_pytorch_runs(project):
    pytest.importorskip("triton", reason="install cubefarm[pytorch]")
    shutil.copy(ROOT / "examples/triton/linear.py", project.path)
    project.environment["TRITON_INTERPRET"] = "1"
    assert "tensor([64., 64." in run_examples(project, "docs/pytorch.md")


@pytest.mark.parametrize("page", [*PAGES, "examples/README.md"])
def test_every_command_fragment_and_sweep_file_parses(tmp_path, page):
    for language, text in blocks(page):
        if language == "py":
            ast.parse(text)
            if ").on(" in text:
                (tmp_path / "calls.txt").write_text(text)
                assert read_calls(tmp_path / "calls.txt")
        elif language == "toml" and "[[sweep]]" in text:
            (tmp_path / "sweep.toml").write_text(text)
            assert read_calls(tmp_path / "sweep.toml")
        elif language == "sh":
            for name, arguments in re.findall(r"(?<![\w/])cubefarm (\w+)([^\n#>'|&]*)", text):
                assert commands.commands[name].make_context(name, shlex.split(arguments))


def test_links_between_pages_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*.md")]:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), (page, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings], (page, anchor)
