"""How the machine and its software differ from those of a run."""

import os
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from provtrack._analysis.diff import facts
from provtrack._format.events import Device, Environment, Host
from provtrack._probes.program.environment import read_environment
from provtrack._probes.program.hardware import read_host
from provtrack._probes.sensors.drivers import open_gpus
from provtrack._reproduce.launch import Launch
from provtrack._reproduce.original import Original, Remarks
from provtrack._storage.run import Attempt


class Change(NamedTuple):
    section: str
    name: str
    then: Any
    now: Any


def changes_here(original: Original, launch: Launch, remarks: Remarks) -> list[Change]:
    """Without running anything, and so as this process sees it."""
    attempt, here, changes = original.first, read_environment(), list[Change]()
    for then in attempt.of(Environment)[:1]:
        if os.path.dirname(launch.python or sys.executable) == os.path.dirname(sys.executable):
            old, new = ({"Python": each.python, **each.packages} for each in (then, here))
            changes += _between("package", old, new)
        else:
            remarks.caveats.append(
                f"The run has a Python of its own, {launch.python}. Its packages are compared "
                "once it has run, and it needs provtrack among them."
            )
        seen = [name for name in then.variables | here.variables if "VISIBLE_DEVICES" in name]
        visible = ({name: each.variables.get(name) for name in seen} for each in (then, here))
        changes += _between("variable", *visible)
        changes += _between("machine", {"platform": then.platform}, {"platform": here.platform})
    for host in attempt.of(Host)[:1]:
        changes += _between("machine", _hardware(host), _hardware(read_host(_gpus_here())))
    return changes


def changes_between(old: Attempt, new: Attempt) -> Iterator[Change]:
    readers: dict[str, Callable[[Attempt], facts.Facts | None]] = {
        "package": facts.packages,
        "machine": facts.hardware,
    }
    for section, read in readers.items():
        if (then := read(old)) is not None and (now := read(new)) is not None:
            named = ({name: value for (name, _), value in each.items()} for each in (then, now))
            yield from _between(section, *named)


def _gpus_here() -> list[Device]:
    if (probe := open_gpus(None)) is None:
        return []
    probe.close()
    return probe.devices


def _hardware(host: Host) -> dict[str, Any]:
    gpus = ", ".join(sorted(each.name or "unknown" for each in host.devices))
    return {"CPU": host.cpu, "CPU count": host.cpu_count, "GPUs": gpus or None}


def _between(section: str, then: dict[str, Any], now: dict[str, Any]) -> list[Change]:
    changes = (Change(section, name, then.get(name), now.get(name)) for name in then | now)
    return [each for each in changes if each.then != each.now]
