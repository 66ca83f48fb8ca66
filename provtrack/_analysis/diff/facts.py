"""What can be compared between runs: each section's facts, by name and field."""

import re
import shlex
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from provtrack._format.events import Code, Environment, Host, Model
from provtrack._format.text import from_json_value
from provtrack._storage.artifacts import ArtifactEntry, read_artifacts
from provtrack._storage.catalog.cached import cached_summary
from provtrack._storage.run import Attempt, RunRecord
from provtrack._storage.series.summaries import summarise

Facts = dict[tuple[str, str | None], Any]

# These say which launch or process this is, and so differ between any two runs.
_OF_THE_LAUNCH = re.compile(
    r".*(?:_PORT|_ADDR|JOB_?ID|RANK|RESTART_COUNT|_ERROR_FILE|_RUN_ID|_COMM_ID)"
    r"|SLURM_(?:JOB_NAME|JOB_NODELIST|JOB_GPUS|ARRAY_TASK_ID|STEP_ID|PROCID|LOCALID|NODEID)"
)


def _named(values: Mapping[str, Any]) -> Facts:
    return {(name, None): value for name, value in values.items() if value is not None}


def _one_or_all(values: Iterable[Any]) -> Any:
    distinct = sorted({value for value in values if value is not None})
    return distinct if len(distinct) > 1 else next(iter(distinct), None)


def params(attempt: Attempt) -> Facts:
    return {(name, None): from_json_value(value) for name, value in attempt.params.items()}


def seeds(attempt: Attempt) -> Facts:
    """The lowest rank's seeds, and those of other ranks that have their own."""
    facts: Facts = {}
    for rank in attempt.ranks:
        for name, seed in (rank.start.seeds if rank.start else {}).items():
            if facts.setdefault((name, None), seed) != seed:
                facts[name, f"rank {rank.id.rank}"] = seed
    return facts


def command(attempt: Attempt) -> Facts:
    start = attempt.start
    return _named({"command": shlex.join(start.command), "directory": start.cwd} if start else {})


def code(attempt: Attempt) -> Facts | None:
    if not (captures := attempt.of(Code)):
        return None
    git = captures[0].git
    # Changes too large to capture have no digest.
    changes = (git.diff or "not captured") if git and git.dirty else None
    named = {"commit": git and git.commit, "uncommitted": changes, "entry": captures[0].entry}
    files = {path: digest for each in captures for path, digest in each.files.items()}
    return _named(named) | {(path, "sha256"): files[path] for path in sorted(files)}


def models(attempt: Attempt) -> Facts:
    fields = set(Model.model_fields) - {"type", "name", "format", "writer", "seq", "time"}
    return {
        (model.name, field): value
        for model in attempt.of(Model)[::-1]
        for field, value in model.model_dump(include=fields).items()
    }


def packages(attempt: Attempt) -> Facts | None:
    for environment in attempt.of(Environment):
        return _named({"Python": environment.python, **environment.packages})
    return None


def variables(attempt: Attempt) -> Facts | None:
    for environment in attempt.of(Environment):
        given = environment.variables
        return _named({name: given[name] for name in given if not _OF_THE_LAUNCH.fullmatch(name)})
    return None


def launch(attempt: Attempt) -> Facts:
    start = attempt.start
    return _named({"world size": start.world_size, "launcher": start.launcher} if start else {})


def hardware(attempt: Attempt) -> Facts | None:
    """What the machines are, not which: two nodes of one cluster are equal."""
    if not (hosts := list({host.name: host for host in attempt.of(Host)}.values())):
        return None
    devices = [device for host in hosts for device in host.devices]
    kinds = Counter(device.name or "unknown" for device in devices)
    memories = (host.memory_bytes and round(host.memory_bytes / 2**30) for host in hosts)
    return _named(
        {
            "hosts": len(hosts),
            "GPUs": ", ".join(f"{n} x {name}" for name, n in sorted(kinds.items())) or None,
            "GPU driver": _one_or_all(device.driver for device in devices),
            "CPU": _one_or_all(host.cpu for host in hosts),
            "CPU count": _one_or_all(host.cpu_count for host in hosts),
            "memory GiB": _one_or_all(memories),
            "platform": _one_or_all(each.platform for each in attempt.of(Environment)),
        }
    )


def inputs(record: RunRecord) -> list[ArtifactEntry]:
    """Those from outside: a checkpoint that the run saved and resumed from is not one."""
    saved, found = set(), []
    for item in read_artifacts(record):
        digest = item.content and item.content.sha256
        if item.event.role == "output":
            saved.add(digest)
        elif digest is None or digest not in saved:
            found.append(item)
    return found


def data(items: list[ArtifactEntry]) -> Facts:
    """An input is its digest. Only one that has none is known by its place."""
    found: dict[tuple[str, str | None], dict[str, Any]] = {}
    for item in items:
        fields = _flat(from_json_value(item.event.metadata))
        if item.content:
            fields = {"sha256": item.content.sha256} | fields
        elif item.path or not fields:
            fields = {"path": item.path} | fields
        for field, value in fields.items():
            found.setdefault((item.event.name, field), {})[repr(value)] = value
    listed = {key: [values[each] for each in sorted(values)] for key, values in found.items()}
    return {key: values if len(values) > 1 else values[0] for key, values in listed.items()}


def _flat(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in values.items():
        is_nested = isinstance(value, dict) and value
        flat |= _flat(value, f"{prefix}{key}.") if is_nested else {prefix + key: value}
    return flat


def outcome(record: RunRecord) -> Facts:
    return _named({"status": record.status, "attempts": len(record.attempts)})


def metrics(record: RunRecord) -> Facts:
    cached = cached_summary(record.paths)
    summaries = (cached and cached.series) or [each.summary for each in summarise(record)]
    return {
        (f"{each.context}/{each.name}" if each.context is not None else each.name, field): value
        for each in summaries
        for field in ("last", "best", "best_step", "min", "max", "count")
        if (value := getattr(each, field)) is not None
    }
