"""The text that the demo prints when it has finished."""

import os
import shlex
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

import provtrack

__all__: list[str] = []

_COMMANDS = [
    "show {}",
    "metrics {} accuracy",
    "get {} best.pt",
    "export {} -o provenance.json",
    "report {} -o report.html",
]


def what_next(run: provtrack.Run, flipped: Sequence[int], slow_rank: int | None) -> str:
    """Say what was planted and where the run is, and suggest commands that work as printed."""
    if not run.id:
        return "Nothing was recorded, since PROVTRACK_DISABLED is set."
    store = run.path.parent.parent
    is_default = store == Path("provruns").absolute() and not os.environ.get("PROVTRACK_STORE")
    option = "" if is_default else f" --store {_quoted(store)}"
    lines, commands = [], []
    if flipped:
        lines.append(f"Samples with a flipped label: {', '.join(map(str, flipped))}")
        commands.append("outliers {}")
    if slow_rank is not None:
        lines.append(f"Rank {slow_rank} loaded its data slowly.")
        commands.append("stragglers {}")
    lines += [f"The run is in {_quoted(run.path)}", "", "Try next:"]
    for command in commands + _COMMANDS:
        lines.append(f"  {_program()} {command.format(run.id)}{option}")
    return "\n".join(lines)


def _program() -> str:
    """Return how to call provtrack. `make demo` runs from an environment that is not on PATH."""
    script = Path(sys.executable).with_name("provtrack")
    if not script.exists():
        return f"{shlex.quote(sys.executable)} -m provtrack"
    on_path = shutil.which("provtrack")
    return "provtrack" if on_path and script.samefile(on_path) else _quoted(script)


def _quoted(path: Path) -> str:
    here = Path.cwd()
    return shlex.quote(f"./{path.relative_to(here)}" if path.is_relative_to(here) else str(path))
