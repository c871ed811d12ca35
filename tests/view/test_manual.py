"""The manual's commands print what it shows."""

import re
import shutil

import pytest

from tests.support.commands import ROOT
from tests.support.manual import follow


@pytest.mark.long
@pytest.mark.parametrize(
    ("page", "example", "source", "commands"),
    [("tutorial.md", "tutorial", "train.py", 10), ("replay.md", "federated", "late_fault.py", 5)],
)
def test_a_walk_through(tmp_path, page, example, source, commands):
    directory = shutil.copytree(ROOT / "examples" / example, tmp_path / example)
    assert follow(ROOT / "docs" / page, directory / source) == commands


def test_the_readmes_answer_is_the_tutorials():
    (answer,) = re.findall(r"```console\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    assert answer in (ROOT / "docs/tutorial.md").read_text()


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
