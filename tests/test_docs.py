import re
from pathlib import Path

import pytest

import sbn_adapters
import sbn_pgm as sbn

ROOT = Path(__file__).parent.parent
PAGES = {page.name: page for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}


def code_blocks(name):
    return re.findall(r"^```python\n(.*?)^```", PAGES[name].read_text("utf-8"), re.S | re.M)


@pytest.mark.parametrize("name", [name for name in PAGES if code_blocks(name)])
def test_the_code_on_a_page_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for block in code_blocks(name):
        exec(compile(block, name, "exec"), namespace)


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_to_files(name):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", PAGES[name].read_text("utf-8"))
    assert [link for link in links if not (PAGES[name].parent / link).exists()] == []


@pytest.mark.parametrize("module", [sbn, sbn.plots, sbn_adapters])
def test_every_public_name_exists_and_is_in_the_reference(module):
    text = PAGES["api.md"].read_text("utf-8")
    assert all(hasattr(module, name) for name in module.__all__)
    assert [name for name in module.__all__ if not re.search(rf"`(\w+\.)?{name}\b", text)] == []
