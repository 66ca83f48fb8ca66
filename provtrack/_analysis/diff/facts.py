"""What can be compared between runs: each section's facts, by name and field."""

import re
import shlex
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import astuple, dataclass
from typing import Any

from provtrack._format.events import Code, Environment, Host, KeptText, Model
from provtrack._format.text import from_json_value, series_key
from provtrack._storage.artifacts import ArtifactEntry, read_artifacts
from provtrack._storage.catalog.lookup import cached_summary
from provtrack._storage.run import Attempt, RunRecord
from provtrack._storage.series.saved_summaries import summaries_of

Facts = dict[tuple[str, str | None], Any]

# These variables say which launch or process this is, and so differ between any two runs.
_LAUNCH_VARIABLE = re.compile(
    r".*(?:_PORT|_ADDR|JOB_?ID|RANK|RESTART_COUNT|_ERROR_FILE|_RUN_ID|_COMM_ID)"
    r"|SLURM_(?:JOB_NAME|JOB_NODELIST|JOB_GPUS|ARRAY_TASK_ID|STEP_ID|PROCID|LOCALID|NODEID)"
)


@dataclass(frozen=True)
class Hardware:
    """What an attempt's machines are. A field is a list where they differ, and None if unknown."""

    hosts: int
    gpus: str | None
    gpu_driver: str | list[str] | None
    cpu: str | list[str] | None
    cpu_count: int | list[int] | None
    memory_gib: int | list[int] | None
    platform: str | list[str] | None


def _as_facts(values: Mapping[str, Any]) -> Facts:
    return {(name, None): value for name, value in values.items() if value is not None}


def _one_or_all(values: Iterable[Any]) -> Any:
    distinct = sorted({value for value in values if value is not None})
    return distinct if len(distinct) > 1 else next(iter(distinct), None)


def params(attempt: Attempt) -> Facts:
    return {(name, None): from_json_value(value) for name, value in attempt.params.items()}


def seeds(attempt: Attempt) -> Facts:
    """Return the lowest rank's seeds, and those of other ranks that have their own."""
    facts: Facts = {}
    for rank in attempt.ranks:
        found: Facts = {
            (name, None): seed for name, seed in (rank.start.seeds if rank.start else {}).items()
        }
        for name, seed in (rank.end.seeds if rank.end else {}).items():
            if (name, None) in found:
                found[name, "before start_run"] = found[name, None]
            found[name, None] = seed
        for (name, when), seed in found.items():
            if facts.setdefault((name, when), seed) != seed:
                facts[name, f"rank {rank.id.rank}{f' {when}' if when else ''}"] = seed
    # A captured run starts before the script seeds, and so with the seeds of the trial before.
    for name in ("torch", "numpy"):
        if f"seed.{name}" in attempt.params:
            stale = (name, "PL_GLOBAL_SEED")
            facts = {key: seed for key, seed in facts.items() if key[0] not in stale}
            facts[name, None] = attempt.params[f"seed.{name}"]
    return facts


def command(attempt: Attempt) -> Facts:
    start = attempt.start
    return _as_facts(
        {"command": shlex.join(start.command), "directory": start.cwd} if start else {}
    )


def code(attempt: Attempt) -> Facts | None:
    captures = attempt.of(Code)
    if not captures:
        return None
    # Two runs may know different secrets, and so redact one file differently.
    real: dict[str | None, str] = {text.kept: text.sha256 for text in attempt.of(KeptText)}
    real.pop(None, None)
    git = captures[0].git
    changes = None
    if git and git.dirty:
        # Changes too large to capture have no digest.
        changes = real.get(git.diff, git.diff) or "not captured"
    named = {"commit": git and git.commit, "uncommitted": changes, "entry": captures[0].entry}
    files = {path: real.get(kept, kept) for event in captures for path, kept in event.files.items()}
    return _as_facts(named) | {(path, "sha256"): files[path] for path in sorted(files)}


def models(attempt: Attempt) -> Facts:
    fields = set(Model.model_fields) - {"type", "name", "format", "writer", "seq", "time"}
    return {
        (model.name, field): value
        for model in attempt.of(Model)[::-1]
        for field, value in model.model_dump(include=fields).items()
    }


def packages(attempt: Attempt) -> Facts | None:
    for environment in attempt.of(Environment):
        return _as_facts({"Python": environment.python, **environment.packages})
    return None


def variables(attempt: Attempt) -> Facts | None:
    for environment in attempt.of(Environment):
        given = environment.variables
        return _as_facts(
            {name: given[name] for name in given if not _LAUNCH_VARIABLE.fullmatch(name)}
        )
    return None


def launch(attempt: Attempt) -> Facts:
    start = attempt.start
    return _as_facts({"world size": start.world_size, "launcher": start.launcher} if start else {})


def hardware_of(attempt: Attempt) -> Hardware | None:
    """Say what the machines are, and not which they are: two nodes of one cluster are equal."""
    hosts = {host.name: host for host in attempt.of(Host)}.values()
    if not hosts:
        return None
    devices = [device for host in hosts for device in host.devices]
    gpu_counts = Counter(device.name or "unknown" for device in devices)
    memory_sizes = [host.memory_bytes for host in hosts if host.memory_bytes is not None]
    return Hardware(
        hosts=len(hosts),
        gpus=", ".join(f"{n} x {name}" for name, n in sorted(gpu_counts.items())) or None,
        gpu_driver=_one_or_all(device.driver for device in devices),
        cpu=_one_or_all(host.cpu for host in hosts),
        cpu_count=_one_or_all(host.cpu_count for host in hosts),
        memory_gib=_one_or_all(round(size / 2**30) for size in memory_sizes),
        platform=_one_or_all(event.platform for event in attempt.of(Environment)),
    )


def hardware(attempt: Attempt) -> Facts | None:
    machines = hardware_of(attempt)
    if machines is None:
        return None
    labels = ("hosts", "GPUs", "GPU driver", "CPU", "CPU count", "memory GiB", "platform")
    return _as_facts(dict(zip(labels, astuple(machines), strict=True)))


def inputs(record: RunRecord) -> list[ArtifactEntry]:
    """Return the inputs from outside. A checkpoint that the run itself saved is not one."""
    saved, external = set(), []
    for item in read_artifacts(record):
        digest = item.content and item.content.sha256
        if item.event.role == "output":
            saved.add(digest)
        elif digest is None or digest not in saved:
            external.append(item)
    return external


def data(items: list[ArtifactEntry]) -> Facts:
    """Describe each input by its digest, or by its path if it has none, and its metadata."""
    distinct: dict[tuple[str, str | None], dict[str, Any]] = {}
    for item in items:
        fields = _flat(from_json_value(item.event.metadata))
        if item.content:
            fields = {"sha256": item.content.sha256} | fields
        elif item.path or not fields:
            fields = {"path": item.path} | fields
        for field, value in fields.items():
            distinct.setdefault((item.event.name, field), {})[repr(value)] = value
    facts: Facts = {}
    for key, by_repr in distinct.items():
        values = [by_repr[text] for text in sorted(by_repr)]
        facts[key] = values if len(values) > 1 else values[0]
    return facts


def _flat(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, dict) and value:
            flat |= _flat(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value
    return flat


def outcome(record: RunRecord) -> Facts:
    return _as_facts({"status": record.status, "attempts": len(record.attempts)})


def metrics(record: RunRecord) -> Facts:
    cached = cached_summary(record.paths)
    summaries = cached.series if cached else None
    facts: Facts = {}
    for summary in summaries or summaries_of(record):
        for field in ("last", "best", "best_step", "min", "max", "count"):
            if getattr(summary, field) is not None:
                facts[series_key(summary.context, summary.name), field] = getattr(summary, field)
    return facts
