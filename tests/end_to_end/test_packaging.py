"""The wheel lists every package."""

import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_every_package_is_listed_for_the_wheel():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    found = {
        ".".join(["tensmith", *path.parent.relative_to(base).parts])
        for base, folder in [(ROOT, name) for name in ("frontend", "lowering", "runtime")]
        + [(ROOT / "src" / "tensmith", "")]
        for path in (base / folder).rglob("__init__.py")
    }
    assert sorted(listed) == sorted(found)
