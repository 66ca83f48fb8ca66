"""Finds how a machine and its software differ from those of a run."""

import os
import sys
from dataclasses import dataclass
from typing import Any

from provtrack._format.events import Device, Environment, Host
from provtrack._probes.program.environment import read_environment
from provtrack._probes.program.hardware import read_host
from provtrack._probes.sensors.gpus import open_gpus
from provtrack._reproduce.launch import Launch
from provtrack._reproduce.original import OriginalRun, Problems


@dataclass(frozen=True)
class MachineChange:
    """One way in which this machine differs from that of the run.

    Attributes:
        section: `package`, `variable` or `machine`.
        name: What differs, such as `torch` or `CPU count`.
        then: The run's value, or None if it had none.
        now: This machine's value, or None if it has none.
    """

    section: str
    name: str
    then: str | int | None
    now: str | int | None


def changes_here(original: OriginalRun, launch: Launch, problems: Problems) -> list[MachineChange]:
    """Compare the run's machine with this one, as this process sees it."""
    environments, hosts = original.first.of(Environment), original.first.of(Host)
    changes = []
    if environments:
        then, now = environments[0], read_environment()
        if os.path.dirname(launch.python or sys.executable) == os.path.dirname(sys.executable):
            changes += package_changes(then, now)
        else:
            problems.caveats.append(
                f"The run has a Python of its own, {launch.python}. Its packages are compared "
                "once it has run, and it needs provtrack among them."
            )
        variables = _between("variable", then.variables, now.variables)
        changes += [change for change in variables if "VISIBLE_DEVICES" in change.name]
        changes += _between("machine", {"platform": then.platform}, {"platform": now.platform})
    if hosts:
        changes += _between("machine", _hardware(hosts[0]), _hardware(read_host(_gpus_here())))
    return changes


def package_changes(then: Environment, now: Environment) -> list[MachineChange]:
    old, new = {"Python": then.python, **then.packages}, {"Python": now.python, **now.packages}
    return _between("package", old, new)


def _gpus_here() -> list[Device]:
    probe = open_gpus(None)
    if probe is None:
        return []
    probe.close()
    return probe.devices


def _hardware(host: Host) -> dict[str, Any]:
    gpus = ", ".join(sorted(device.name or "unknown" for device in host.devices))
    return {"CPU": host.cpu, "CPU count": host.cpu_count, "GPUs": gpus or None}


def _between(section: str, then: dict[str, Any], now: dict[str, Any]) -> list[MachineChange]:
    changes = (MachineChange(section, name, then.get(name), now.get(name)) for name in then | now)
    return [change for change in changes if change.then != change.now]
