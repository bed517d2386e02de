"""Every example in the manual and in the docstrings runs, and the reference is current."""

import doctest
import importlib
import pkgutil
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import tensmith as ts

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
LINK = re.compile(r"\]\(([\w/.-]+\.\w+|(?=#))#?([\w-]*)\)")


def modules():
    """Walk each folder by itself, since an editable install maps them apart."""
    roots = [importlib.import_module(f"tensmith.{n}") for n in ("frontend", "lowering", "runtime")]
    found = (
        m
        for root in (ts, *roots)
        for m in pkgutil.walk_packages(root.__path__, f"{root.__name__}.")
    )
    return sorted({module.name for module in found} - {"tensmith.__main__"})


@pytest.mark.parametrize(
    "page", [p for p in PAGES if EXAMPLE.search(p.read_text())], ids=lambda p: p.name
)
def test_examples_in_the_manual(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = tmp_path / "examples.py"
    script.write_text("\n".join(EXAMPLE.findall(page.read_text())))
    assert runpy.run_path(str(script), run_name="__main__")["ts"] is ts


def test_examples_in_the_docstrings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    results = [
        doctest.testmod(importlib.import_module(name), extraglobs={"np": np, "ts": ts})
        for name in modules()
    ]
    assert sum(result.failed for result in results) == 0
    assert sum(result.attempted for result in results) > 100


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(page, path, anchor):
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


def test_links_lead_somewhere():
    links = [(page, *link) for page in PAGES for link in LINK.findall(page.read_text())]
    assert [link for link in links if not leads_somewhere(*link)] == []


def test_the_reference_is_current():
    tool = runpy.run_path(str(ROOT / "tools" / "write_reference.py"))
    assert tool["PAGE"].read_text() == tool["page"](), "run python tools/write_reference.py"
