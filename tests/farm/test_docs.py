"""Runs the manual's examples. A block whose first line is `# name.py` or `# name.txt` is that file."""

import re
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("page", ["README.md", "docs/tuning.md"])
def test_a_pages_example_runs_as_written(project, page):
    blocks = re.findall(r"```(\w+)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    for _, text in blocks:
        if name := re.match(r"# (\w+\.(py|txt))\n", text):
            project.write(name[1], text)
    (commands,) = (text for language, text in blocks if language == "sh" and "cubefarm sweep" in text)
    result = project.run("sh", "-ec", commands, PATH=f"{Path(sys.executable).parent}:/usr/bin:/bin")
    assert "gain is over the default variant" in result.stdout


def test_links_between_pages_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*.md")]:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), (page, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings], (page, anchor)
