"""The demo's last words."""

import os
import shlex
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

import provtrack

__all__: list[str] = []

_TO_TRY = [
    "show {}",
    "metrics {} accuracy",
    "get {} best.pt",
    "export {} -o provenance.json",
    "report {} -o report.html",
]


def what_next(run: provtrack.Run, flipped: Sequence[int], slow_rank: int | None) -> str:
    """What was planted, where the run is, and commands that work as printed from this directory."""
    if not run.id:
        return "Nothing was recorded, since PROVTRACK_DISABLED is set."
    store = run.path.parent.parent
    is_default = store == Path("provruns").absolute() and not os.environ.get("PROVTRACK_STORE")
    option = "" if is_default else f" --store {_quoted(store)}"
    planted, to_try = "", []
    if flipped:
        planted += f"Samples with a flipped label: {', '.join(map(str, flipped))}\n"
        to_try.append("outliers {}")
    if slow_rank is not None:
        planted += f"Rank {slow_rank} loaded its data slowly.\n"
        to_try.append("stragglers {}")
    lines = [*to_try, *_TO_TRY]
    commands = "".join(f"\n  {_program()} {line.format(run.id)}{option}" for line in lines)
    return f"{planted}The run is in {_quoted(run.path)}\n\nTry next:{commands}"


def _program() -> str:
    """`make demo` runs from a virtual environment that is not on PATH."""
    script = Path(sys.executable).with_name("provtrack")
    if not script.exists():
        return f"{shlex.quote(sys.executable)} -m provtrack"
    found = shutil.which("provtrack")
    return "provtrack" if found and script.samefile(found) else _quoted(script)


def _quoted(path: Path) -> str:
    here = Path.cwd()
    return shlex.quote(f"./{path.relative_to(here)}" if path.is_relative_to(here) else str(path))
