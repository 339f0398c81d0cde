import re
import shlex
import subprocess
from pathlib import Path

import pytest

import sbn_adapters
import sbn_pgm as sbn
from sbn_pgm.cli import main

ROOT = Path(__file__).parent.parent
PAGES = {
    page.relative_to(ROOT).as_posix(): page
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
}


def code_blocks(name):
    """Python, and the shell sessions whose lines start with a prompt."""
    text = PAGES[name].read_text("utf-8")
    return re.findall(r"^```(python|console)\n(.*?)^```", text, re.S | re.M)


@pytest.mark.parametrize("name", [name for name in PAGES if code_blocks(name)])
def test_the_code_on_a_page_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for language, block in code_blocks(name):
        if language == "python":
            exec(compile(block, name, "exec"), namespace)
        for line in re.findall(r"^\$ (.*)", block, re.M) if language == "console" else ():
            if line.startswith("sbn-pgm "):
                assert main(shlex.split(line, comments=True)[1:]) == 0, line
            else:
                subprocess.run(line, shell=True, check=True)


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_to_files(name):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", PAGES[name].read_text("utf-8"))
    assert [link for link in links if not (PAGES[name].parent / link).exists()] == []


@pytest.mark.parametrize("module", [sbn, sbn.plots, sbn_adapters])
def test_every_public_name_exists_and_is_in_the_reference(module):
    assert all(hasattr(module, name) for name in module.__all__)
    reference = "".join(page.read_text("utf-8") for page in (ROOT / "docs/reference").glob("*.md"))
    for text, before in (PAGES["docs/api.md"].read_text("utf-8"), "`"), (reference, r"\."):
        assert [name for name in module.__all__ if not re.search(rf"{before}{name}\b", text)] == []
