"""Print the package's requirements, or with `--oldest` the least version of each that it admits."""

import sys
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))
for requirement in project["project"]["dependencies"]:
    print(requirement.replace(">=", "==") if "--oldest" in sys.argv else requirement)
