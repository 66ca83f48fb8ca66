"""Reads the limits that a container or a scheduler sets, and their use, from cgroup v1 or v2."""

import functools
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from provtrack._probes.sensors.kernel_files import read_fields, read_number, read_text
from provtrack._probes.sensors.rates import Rates
from provtrack._probes.sensors.reading import Reading, Sensor

PROC = Path("/proc/self")
# Version 1 spells "no limit" as a number just under 2**63.
_UNLIMITED_BYTES = 2**62


class Group(NamedTuple):
    name: str
    folder: Path
    is_v2: bool

    def reading(self, name: str, value: float) -> Reading:
        return Reading(f"container_{name}", value, device=self.name, scope="container")


def find_sensors() -> dict[str, Sensor]:
    """Return a sensor for each resource, under a key that is equal in processes of one group.

    That group is the one with the tightest limit, since a limit holds for everything below it. With
    no limit it is the process's own.
    """
    chain = _chain_finder()
    sensors: dict[str, Sensor] = {}

    def add(resource: str, group: Group | None, read: Callable[[Group], Iterator[Reading]]) -> None:
        if group is not None:
            # The key has the inode, since every container calls its own group "/".
            sensors[f"{resource}-{group.folder.stat().st_ino}"] = functools.partial(read, group)

    accounts = {group.name: group for group in chain("cpuacct")}
    cpu = _tightest(chain("cpu"), _cpu_limit) or next(iter(accounts.values()), None)
    add("memory", _tightest(chain("memory"), _memory_limit), _memory)
    add("cpu", cpu, functools.partial(_cpu, accounts, Rates()))
    add("cpuset", next(filter(_cpuset_size, chain("cpuset")), None), _cpuset)
    return sensors


def find_oom_counter() -> Callable[[], int | None]:
    """Return a function that reads how many of the group's processes the OOM killer has ended."""
    chain = _chain_finder()("memory")
    group = _tightest(chain, _memory_limit)
    if group is None:
        return lambda: None
    # Version 1 counts a kill only in the group of its victim.
    path = group.folder / "memory.events" if group.is_v2 else chain[0].folder / "memory.oom_control"
    return lambda: read_fields(path).get("oom_kill")


def _tightest(chain: list[Group], limit: Callable[[Group], float | None]) -> Group | None:
    """Return the group with the lowest limit, else the innermost.

    Of equal limits the outermost counts, since it has the most users and so is reached first.
    """
    limits = {group: limit(group) for group in reversed(chain)}
    limited = {group: value for group, value in limits.items() if value is not None}
    return min(limited, key=limited.__getitem__, default=chain[0] if chain else None)


def _memory_limit(group: Group) -> int | None:
    if group.is_v2:
        return read_number(group.folder / "memory.max")
    # The hierarchical limit takes in the ancestors that a container cannot see.
    limit = read_fields(group.folder / "memory.stat").get("hierarchical_memory_limit")
    limit = limit or read_number(group.folder / "memory.limit_in_bytes")
    return limit if limit and limit < _UNLIMITED_BYTES else None


def _memory(group: Group) -> Iterator[Reading]:
    limit = _memory_limit(group)
    if limit is not None:
        yield group.reading("memory_limit_bytes", limit)
    usage_file = "memory.current" if group.is_v2 else "memory.usage_in_bytes"
    used = read_number(group.folder / usage_file)
    if used is not None:
        # The file cache does not count, since the kernel drops it before it kills anything.
        key = "inactive_file" if group.is_v2 else "total_inactive_file"
        cache = read_fields(group.folder / "memory.stat").get(key, 0)
        yield group.reading("memory_used_bytes", max(used - cache, 0))


def _cpu_limit(group: Group) -> float | None:
    if group.is_v2:
        quota, _, period = read_text(group.folder / "cpu.max").partition(" ")
    else:
        quota, period = (read_text(group.folder / f"cpu.cfs_{n}_us") for n in ("quota", "period"))
    return int(quota) / int(period) if quota.isdecimal() and period.isdecimal() else None


def _cpu(accounts: dict[str, Group], rates: Rates, group: Group) -> Iterator[Reading]:
    cores, account = _cpu_limit(group), accounts.get(group.name)
    if cores is not None:
        yield group.reading("cpu_limit_cores", cores)
    counters = read_fields(group.folder / "cpu.stat")
    if account and not account.is_v2:
        nanoseconds = read_number(account.folder / "cpuacct.usage")
        if nanoseconds is not None:
            counters["usage_usec"] = nanoseconds // 1000
    rate = rates.per_second(counters)
    if "usage_usec" in rate:
        yield group.reading("cpu_percent", rate["usage_usec"] / 1e4)
    if rate.get("nr_periods") and "nr_throttled" in rate:
        throttled = rate["nr_throttled"] / rate["nr_periods"]
        yield group.reading("cpu_throttled_percent", 100 * throttled)


def _cpuset_size(group: Group) -> int:
    name = "cpuset.cpus.effective" if group.is_v2 else "cpuset.effective_cpus"
    spans = re.findall(r"(\d+)(?:-(\d+))?", read_text(group.folder / name))
    return sum(int(last or first) - int(first) + 1 for first, last in spans)


def _cpuset(group: Group) -> Iterator[Reading]:
    size = _cpuset_size(group)
    if size:
        yield group.reading("cpuset_cores", size)


def _chain_finder() -> Callable[[str], list[Group]]:
    """Return a function that lists, for a controller, this process's group and its ancestors."""
    paths: dict[str, PurePosixPath] = {}  # version 2 is under the empty name
    for line in _lines("cgroup"):
        _, controllers, path = line.split(":", 2)
        paths |= dict.fromkeys(controllers.split(","), PurePosixPath(path))
    mounts = []
    for line in _lines("mountinfo"):
        place, _, filesystem = (part.split(" ") for part in line.partition(" - "))
        if filesystem[0] in ("cgroup", "cgroup2"):
            names = filesystem[-1].split(",") if filesystem[0] == "cgroup" else [""]
            mounts.append((names, PurePosixPath(_unescape(place[3])), Path(_unescape(place[4]))))

    def chain(controller: str) -> list[Group]:
        key = controller if controller in paths else ""
        for names, root, mount in mounts:
            path = paths.get(key)
            if key in names and path and path.is_relative_to(root) and ".." not in path.parts:
                groups = (
                    Group(str(above), mount / above.relative_to(root), is_v2=not key)
                    for above in (path, *path.parents)
                    if above.is_relative_to(root)
                )
                return list(filter(_is_container, groups))
        return []

    return chain


def _is_container(group: Group) -> bool:
    """Return False for the topmost group, which is the whole host."""
    if group.is_v2:
        return os.path.exists(group.folder / "cgroup.type")
    return os.path.isdir(group.folder) and not os.path.exists(group.folder / "release_agent")


def _lines(name: str) -> list[str]:
    try:
        return os.fsdecode((PROC / name).read_bytes()).splitlines()
    except OSError:
        return []


def _unescape(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), path)
