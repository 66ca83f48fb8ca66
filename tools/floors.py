"""Prints the oldest release of each dependency that pyproject.toml allows, as pip constraints."""

import re
import tomllib
from pathlib import Path

PYPROJECT = Path(__file__).parent.parent / "pyproject.toml"


def floors() -> list[str]:
    project = tomllib.loads(PYPROJECT.read_text(encoding="utf-8"))["project"]
    pins = []
    for requirement in [*project["dependencies"], *project["optional-dependencies"]["ui"]]:
        match = re.match(r"([\w-]+)>=([\w.]+)", requirement)
        if match is None:
            raise SystemExit(f"{requirement!r} has no floor. Write it as NAME>=VERSION.")
        pins.append(f"{match[1]}=={match[2]}")
    return pins


if __name__ == "__main__":
    print("\n".join(floors()))
