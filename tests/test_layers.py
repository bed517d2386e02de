"""Which part may import which, and that the wheel lists every package."""

import ast
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
ALLOWED = {
    "frontend": ("tensmith.errors", "tensmith.frontend"),
    "lowering": ("tensmith.errors", "tensmith.frontend", "tensmith.lowering", "tensmith.runtime"),
    # The last is imported only to recompile an artifact that the installed runtime cannot load.
    "runtime": ("tensmith.errors", "tensmith.runtime", "tensmith.exporting.recompile"),
}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("folder", ALLOWED)
def test_imports_point_one_way(folder):
    wrong = [
        (path.name, name)
        for path in (ROOT / folder).rglob("*.py")
        for name in imports(path)
        if name.startswith(("tensmith", "iree")) and not name.startswith(ALLOWED[folder])
    ]
    assert wrong == []


def test_every_package_is_listed_for_the_wheel():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    found = [
        ".".join(["tensmith", *path.parent.relative_to(ROOT).parts])
        for folder in ALLOWED
        for path in (ROOT / folder).rglob("__init__.py")
    ]
    assert sorted(listed) == sorted(["tensmith", *found])
