"""run.json: a summary that can be deleted and rebuilt from the records."""

import functools
import json
import zlib
from collections.abc import Iterable
from typing import Annotated, Any, Literal

from pydantic import AwareDatetime, Field, PlainSerializer, TypeAdapter, WithJsonSchema

from provtrack._forks import no_fork_in_pydantic
from provtrack._format.events import Failure, Git, Model, Sha256, Status, Values
from provtrack._format.paths import FORMAT
from provtrack._format.record import Record, fork_safe
from provtrack._format.strict_json import json_number

Number = Annotated[
    float,
    PlainSerializer(json_number, when_used="json"),
    WithJsonSchema({"anyOf": [{"type": "number"}, {"enum": ["NaN", "Infinity", "-Infinity"]}]}),
]


class Summary(Record):
    """One metric series, summed up over the run's current history, with ranks averaged.

    Attributes:
        name: The metric's name.
        context: Its context, such as `"validation"`, or None.
        count: The number of points.
        last: The value of the last point.
        last_step: The step of the last point.
        min: The lowest value. It is NaN only if every point is.
        max: The highest value. It is NaN only if every point is.
        direction: `"min"` or `"max"`, as given to `define_metric`, or None.
        best: The best value in that direction. None without one, or if every point is NaN.
        best_step: The step at which `best` was first reached.
        goal: The goal given to `define_metric`, or None.
        goal_step: The step at which the goal was first reached, or None.
        time_to_goal_s: The wall time until then, over all attempts.
        train_time_to_goal_s: The part of that time inside training steps. None without phases.
    """

    name: str
    context: str | None
    count: int
    last: Number
    last_step: int
    min: Number
    max: Number
    direction: Literal["min", "max"] | None = Field(description="As given to define_metric.")
    best: Number | None
    best_step: int | None
    goal: float | None = None
    goal_step: int | None = Field(default=None, description="Where the goal was first reached.")
    time_to_goal_s: float | None = Field(default=None, description="Wall time, over all attempts.")
    train_time_to_goal_s: float | None = Field(
        default=None, description="The part of it inside training steps; null without phases."
    )


@fork_safe
def summaries_from(rows: Iterable[dict[str, Any]]) -> list[Summary]:
    """Make many summaries from their fields, several times as fast as one by one."""
    return _summary_list().validate_python(rows)


@functools.cache
def _summary_list() -> TypeAdapter[list[Summary]]:
    with no_fork_in_pydantic():
        return TypeAdapter(list[Summary])


class RankSummary(Record):
    """How one process of an attempt ran and ended."""

    rank: int
    writer: str
    status: Status
    host: str | None = None
    pid: int | None = None
    started: AwareDatetime | None = None
    duration_s: float | None = Field(default=None, description="Null without an end record.")
    last_seen: AwareDatetime | None = None
    exit_code: int | None = None
    failure: Failure | None = None


class AttemptSummary(Record):
    """One launch, restart or resume of the run."""

    number: int
    status: Status
    world_size: int | None
    launcher: str | None
    command: list[str]
    git: Git | None
    params: Values = Field(description="The params that this attempt logged.")
    rewind: int | None
    exit_code: int | None = Field(default=None, description="Under `provtrack run` only.")
    ranks: list[RankSummary]


EnergySource = Literal["measured", "estimated", "missing"]


class DeviceEnergy(Record):
    """One device, counted once for each moment at which any rank watched it."""

    kind: Literal["gpu", "cpu", "dram"]
    device: str | None = Field(description="Null for a host whose CPU counters cannot be read.")
    host: str
    ranks: list[int]
    source: EnergySource = Field(description="From a counter; from samples of power; or neither.")
    joules: float | None
    whole_device: bool = Field(description="The figure may include other jobs, or an idle device.")
    covered_s: float
    gap_s: float = Field(description="Time that was watched but is not in the figure.")


class Energy(Record):
    """What the run's devices used, over all attempts. What is not known is null, never zero."""

    source: EnergySource = Field(description="Estimated if any part of `joules` is.")
    joules: float | None
    measured_joules: float | None
    estimated_joules: float | None
    complete: bool = Field(description="No device is missing, and none has a gap.")
    carbon_intensity_g_per_kwh: float | None = Field(
        description="As the user gave it; the mean by energy, if ranks or attempts differ."
    )
    co2e_g: float | None
    devices: list[DeviceEnergy]


class GapSummary(Record):
    """Something that provtrack could not see or keep, so that a run's record may be incomplete.

    Attributes:
        kind: The cause, such as `hook_failed`, `limit_reached` or `described_only`.
        affects: What may be incomplete: `inputs`, `outputs`, `params`, `metrics`, `code` or
            `console`.
        message: What was missed, in a sentence.
        path: The file, folder or URL, if the gap is about one.
        attempt: The number of the attempt in which it arose.
        inferred: Whether it was worked out from the run's other records, and not stored as a gap.
    """

    kind: str
    affects: list[str]
    message: str
    path: str | None = None
    attempt: int
    inferred: bool = False


class Note(Record):
    """What someone wrote about a run.

    Attributes:
        text: The note.
        user: Who wrote it, if that is known.
        time: When it was written.
    """

    text: str
    user: str | None
    time: AwareDatetime


class Checksum(Record):
    """The digest of a file's first bytes. Records only grow, so it stays true after appends."""

    size_bytes: int = Field(ge=0)
    sha256: Sha256


class RunSummary(Record):
    """A run at a glance."""

    format: int = FORMAT
    fingerprint: str = Field(default="", description="A hash of the records' names and sizes.")
    id: str
    name: str
    experiment: str
    group: str | None
    parent: str | None
    status: Status
    tags: list[str]
    notes: list[Note] = Field(default=[], description="Those not removed, oldest first.")
    former_names: list[str] = Field(default=[], description="Before `rename`, oldest first.")
    params: Values
    started: AwareDatetime | None
    duration_s: float = Field(description="The sum over attempts of the longest rank's time.")
    attempts: list[AttemptSummary]
    models: list[Model]
    series: list[Summary] | None = Field(
        default=None, description="Null if working them out would have held up end_run."
    )
    energy: Energy | None = Field(
        default=None, description="Null without sampling, or if it would have held up end_run."
    )
    lost_values: int
    gaps: list[GapSummary] | None = Field(
        default=None, description="Null in a file of a release that did not work them out."
    )
    has_parted_replicas: bool = Field(
        default=False, description="Ranks that began with equal weights no longer have them."
    )
    notices: list[str]
    damage: list[str]
    # These two describe the files and not the run, so only `encode_summary` writes them.
    checksums: dict[str, Checksum] | None = Field(
        default=None,
        exclude=True,
        description="By path: provenance.json, and the files of events/ and journal/.",
    )
    crc: str | None = Field(
        default=None, exclude=True, description="The CRC-32 of the lines before this one."
    )


def encode_summary(summary: RunSummary, checksums: dict[str, Checksum]) -> bytes:
    """Make the content of run.json: the summary, then the checksums, then its own CRC."""
    fields = summary.model_dump_json(indent=1).removesuffix("\n}")
    listed = ",\n".join(
        f"  {json.dumps(path)}: {digest.model_dump_json()}" for path, digest in checksums.items()
    )
    checked = f'{fields},\n "checksums": {{\n{listed}\n }},\n'.encode()
    return checked + _crc_lines(checked)


def matches_its_crc(data: bytes) -> bool:
    """Tell whether the content of run.json is as `encode_summary` made it."""
    checked = data[: -len(_crc_lines(b""))]
    return data == checked + _crc_lines(checked)


def _crc_lines(checked: bytes) -> bytes:
    return b' "crc": "%08x"\n}\n' % zlib.crc32(checked)
