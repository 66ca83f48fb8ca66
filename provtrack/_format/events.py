"""Events: the rare records that describe a run and carry its lineage."""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from pydantic import AwareDatetime, Field

from provtrack._format.paths import FORMAT
from provtrack._format.record import Record

Sha256 = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
EndStatus = Literal["finished", "failed", "interrupted"]
Status = Literal["running", "finished", "failed", "interrupted", "crashed"]
Severity = Literal["error", "warning", "info"]
RecordPart = Literal["inputs", "outputs", "params", "metrics", "code", "console"]
Values = Annotated[
    dict[str, Any],
    Field(description='JSON values. NaN and the infinities are written as {"$float": "nan"}.'),
]


class Event(Record):
    """The fields of every event. The writer fills in `writer` and `seq`."""

    format: int = FORMAT
    writer: str = ""
    seq: int = Field(default=0, description="Order within the writer, shared with its points.")
    time: AwareDatetime = Field(default_factory=lambda: datetime.now(UTC))


class Process(Record):
    """Identifies a process well enough to tell, on the same machine, whether it still exists."""

    pid: int = Field(gt=0, lt=2**31)
    pid_space: str = Field(description="The boot and the PID namespace that `pid` belongs to.")
    started: str = Field(description="The kernel's start time, which tells a reused pid apart.")


class Joining(Record):
    """What a process knew when it joined a run. It orders attempts whatever the clocks say."""

    after: list[str] = Field(default=[], description="Some writers that its store already had.")
    counters: dict[str, int] = Field(
        default={}, description="What its launchers count, such as the restarts of one job."
    )
    uptime_s: float | None = Field(default=None, description="Since the boot in `pid_space`.")
    may_be_apart: bool = Field(
        default=False, description="Nothing made sure that the other ranks chose this run too."
    )


class Start(Event):
    """A process joined the run. It is the first event of every rank and worker."""

    type: Literal["start"] = "start"
    run_id: str
    experiment: str
    name: str | None = None
    group: str | None = None
    parent: str | None = None
    tags: list[str] = []
    namespace: str | None = None
    world_size: int | None
    local_rank: int | None = None
    launcher: str | None = None
    host: str
    user: str | None = None
    process: Process
    command: list[str] = []
    cwd: str | None = None
    seeds: dict[str, int] = {}
    started_by: str | None = Field(default=None, description="The writer that launched this one.")
    joining: Joining | None = None
    provtrack_version: str
    carbon_intensity_g_per_kwh: float | None = Field(default=None, ge=0, allow_inf_nan=False)


class Labels(Event):
    """What `start_run` was given in a run that had already begun. It overrides the start's."""

    type: Literal["labels"] = "labels"
    experiment: str | None = None
    name: str | None = None
    group: str | None = None
    parent: str | None = None
    namespace: str | None = None
    carbon_intensity_g_per_kwh: float | None = Field(default=None, ge=0, allow_inf_nan=False)


class Trial(Event):
    """The run is one trial of its parent's command. A writer's later one replaces its earlier."""

    type: Literal["trial"] = "trial"
    source: str = Field(
        description="What marked it: hydra, optuna, wandb, mlflow, nested mlflow or adapter."
    )
    number: int = Field(description="Hydra's or Optuna's own number, or else a count from 0.")
    sweep: int = Field(default=0, description="Which of the process's Optuna studies, from 0.")
    overrides: list[str] = Field(default=[], description="Those that give this Hydra job alone.")
    values: Values = Field(default={}, description="What Optuna suggested.")
    pruned_at: int | None = Field(default=None, description="The last step reported, if pruned.")


class Params(Event):
    """Hyperparameters, flattened with dots."""

    type: Literal["params"] = "params"
    values: Values


class Git(Record):
    root: str
    commit: str | None = Field(description="Null in a repository with no commit yet.")
    branch: str | None = None
    remote: str | None = None
    dirty: bool = False
    diff: Sha256 | None = Field(default=None, description="The object that holds `git diff HEAD`.")


class Code(Event):
    """The program's source. A later one in the same attempt adds modules imported since."""

    type: Literal["code"] = "code"
    root: str | None = Field(default=None, description="What `entry` and `files` are relative to.")
    entry: str | None = None
    files: dict[str, Sha256] = Field(default={}, description="The object that holds each file.")
    git: Git | None = None


class Environment(Event):
    """The software around the program, recorded once an attempt."""

    type: Literal["environment"] = "environment"
    python: str
    platform: str
    packages: dict[str, str] = {}
    variables: dict[str, str] = Field(default={}, description="Allow-listed variables only.")


class Device(Record):
    uuid: str
    name: str | None = None
    memory_bytes: int | None = None
    driver: str | None = None


class Host(Event):
    """A machine's hardware, recorded once a host in each attempt."""

    type: Literal["host"] = "host"
    name: str
    cpu: str | None = None
    cpu_count: int | None = None
    memory_bytes: int | None = None
    devices: list[Device] = []


class Meter(Event):
    """A device whose energy this rank tries to sample."""

    type: Literal["meter"] = "meter"
    kind: Literal["gpu", "cpu", "dram"]
    device: str | None = Field(description="As in the system table. Null if none can be read.")
    range_joules: float | None = Field(default=None, description="Where its counter wraps.")
    in_use: bool = Field(default=False, description="The rank has a CUDA context on this GPU.")
    split: bool = Field(default=False, description="The rank has only a part, such as a MIG one.")


class Member(Record):
    """One file of a directory."""

    path: str
    sha256: Sha256
    size_bytes: int | None = None


class Content(Record):
    """The bytes of a file or directory."""

    sha256: Sha256
    size_bytes: int
    n_files: int | None = Field(default=None, description="Null for a single file.")
    members: list[Member] | None = Field(
        default=None, description="Null for a large directory: the object `sha256` lists them."
    )


class Artifact(Event):
    """A file, directory or dataset that the run read or wrote."""

    type: Literal["artifact"] = "artifact"
    role: Literal["input", "output"]
    name: str
    kind: str
    step: int | None = None
    context: str | None = None
    path: str | None = Field(default=None, description="Where it was: an absolute path or a URL.")
    is_directory: bool = False
    content: Content | None = None
    ticket: str | None = Field(default=None, description="Names a later digest event's content.")
    stored: bool = Field(default=False, description="Whether objects/ holds the bytes.")
    shard: bool = False
    metadata: Values = {}


class Digest(Event):
    """The content of the artifacts that carry this ticket, hashed or copied after their event."""

    type: Literal["digest"] = "digest"
    ticket: str
    content: Content
    stored: bool = Field(default=False, description="Whether objects/ holds the bytes.")


class KeptText(Event):
    """The text of a file, with its secrets redacted. Artifacts keep the real file's digest."""

    type: Literal["kept_text"] = "kept_text"
    sha256: Sha256 = Field(description="The digest of the real file.")
    kept: Sha256 | None = Field(
        description="The object that holds the text: the same digest if nothing was redacted. "
        "Null if the file holds a secret and has no redacted copy, as for a key or a binary file."
    )


class Model(Event):
    """A model's architecture and size."""

    type: Literal["model"] = "model"
    name: str
    class_name: str
    architecture: str
    parameters: int
    trainable_parameters: int
    parameters_by_dtype: dict[str, int] = {}
    memory_bytes: int = Field(description="Parameters and buffers of the whole, unsharded model.")
    wrappers: list[str] = Field(default=[], description="DDP, FSDP and the like, outermost first.")
    forward_flops: int | None = Field(default=None, description="Counted on the example input.")
    example_samples: int | None = Field(
        default=None, description="The first dimension of the example input's first tensor."
    )


class Definition(Event):
    """Which way a metric is better. With no context, it holds for every context."""

    type: Literal["definition"] = "definition"
    name: str
    context: str | None = None
    best: Literal["min", "max"]
    goal: float | None = None

    def is_met_by(self, value: float | None) -> bool:
        if self.goal is None or value is None:
            return False
        return bool(value >= self.goal if self.best == "max" else value <= self.goal)


class Rewind(Event):
    """Hides the records of earlier attempts from this step on."""

    type: Literal["rewind"] = "rewind"
    step: int
    resumed_at: int | None = Field(
        default=None,
        description="Set if autolog inferred the rewind: the optimiser step that is done again. "
        "Points are then hidden if they were logged after that step, whatever their own steps.",
    )


class Adding(Event):
    """This attempt does nothing again, so its points replace none of an earlier attempt."""

    type: Literal["adding"] = "adding"


class Checkpoint(Event):
    """The optimiser step of a file of weights, from which a later process learns where it is."""

    type: Literal["checkpoint"] = "checkpoint"
    action: Literal["saving", "saved", "loaded"]
    step: int = Field(description="How many optimiser steps came before it.")
    path: str | None = None
    fingerprint: str | None = Field(default=None, description="A hash of parts of a saved file.")


class Mesh(Event):
    """The rank's place among the others. A writer's later one replaces its earlier."""

    type: Literal["mesh"] = "mesh"
    coordinates: dict[str, int] = Field(description="By dimension, such as dp or pp.")


class Fingerprint(Event):
    """A summary of an optimiser's weights before one of its steps, equal on equal replicas."""

    type: Literal["fingerprint"] = "fingerprint"
    optimiser: int = Field(description="Which of the process's optimisers, from 0.")
    count: int = Field(description="How many steps that optimiser had taken in this process.")
    step: int
    checksum: str = Field(description="A hash of the sum of each tensor's bits.")
    norm: float | None = Field(description="The sum of the tensors' norms. Null if not finite.")
    in_ddp: bool = Field(default=False, description="At count 0: a DDP wrapper has these weights.")


class Frame(Record):
    file: str
    line: int
    function: str
    code: str | None = Field(default=None, description="The line's text. Null in a library.")


class Stack(Record):
    """Where one thread was, outermost frame first."""

    owner: str = Field(description="training, thread or loader_worker.")
    name: str
    frames: list[Frame]


class Collectives(Record):
    """torch's count of the collectives of one process group."""

    group: str
    enqueued: int
    completed: int


class Stall(Event):
    """The rank has made no progress for a while. It is repeated as the while grows."""

    type: Literal["stall"] = "stall"
    silent_s: float = Field(ge=0, lt=1e10)
    usual_s: float = Field(ge=0, lt=1e10, description="The longest earlier pause at this place.")
    is_overdue: bool = Field(description="It has lasted much longer than that.")
    is_computing: bool = Field(description="It seems to be compiling, evaluating or saving.")
    phase: str | None = Field(default=None, description="The innermost one that is open.")
    stacks: list[Stack]
    collectives: list[Collectives] = []


class StallEnd(Event):
    """The rank has made progress again."""

    type: Literal["stall_end"] = "stall_end"


class Alert(Event):
    """A message that the script wants someone to be told."""

    type: Literal["alert"] = "alert"
    title: str
    text: str = ""
    level: Severity = "warning"


class Signal(Event):
    """The process was asked to stop."""

    type: Literal["signal"] = "signal"
    name: str


class Notice(Event):
    """A warning that the process gave."""

    type: Literal["notice"] = "notice"
    message: str


class Gap(Event):
    """Something that the process could not see or keep, so that the record may be incomplete."""

    type: Literal["gap"] = "gap"
    kind: str = Field(description="The cause, such as hook_failed or limit_reached.")
    affects: list[str] = Field(
        description="What may be incomplete: inputs, outputs, params, metrics, code or console."
    )
    message: str
    path: str | None = Field(default=None, description="The file or folder, if it is about one.")


class Loss(Event):
    """How many logged values this writer has lost so far."""

    type: Literal["loss"] = "loss"
    values: int


class Compacted(Event):
    """A journal segment became these Parquet files."""

    type: Literal["compacted"] = "compacted"
    segment: str
    size_bytes: int = Field(description="The segment's size. A shorter file is a stale copy.")
    tables: dict[str, Sha256] = Field(description="The digest of each table's file.")


class Tags(Event):
    """Tags changed after the start. Changes apply in the order of `revision`."""

    type: Literal["tags"] = "tags"
    revision: int
    add: list[str] = []
    remove: list[str] = []


class Renamed(Event):
    """The run was given a name after its start. The highest `revision` holds."""

    type: Literal["renamed"] = "renamed"
    revision: int
    name: str
    user: str | None = None


class Noted(Event):
    """Someone wrote a note on the run, or took one back. A note is known by its writer."""

    type: Literal["noted"] = "noted"
    revision: int
    text: str = ""
    removes: str | None = None
    user: str | None = None


class Pruned(Event):
    """The run no longer needs the bytes of these saves. Their digests and lineage stay."""

    type: Literal["pruned"] = "pruned"
    saves: list[str] = Field(description="Artifact events, each as `<writer>:<seq>`.")
    user: str | None = None


class AliasTarget(Record):
    """The save that an alias names."""

    run_id: str
    save: str = Field(description="Its artifact event, as `<writer>:<seq>`.")
    artifact: str
    step: int | None = None
    sha256: Sha256 | None = Field(description="Null if it was still being hashed.")


class AliasMoved(Event):
    """An alias was set, moved or removed. It is a file of its own in aliases/, and in no run."""

    type: Literal["alias"] = "alias"
    name: str
    target: AliasTarget | None = Field(description="Null if the alias was removed.")
    replaces: list[str] = Field(description="The writers of the moves that were in force.")
    user: str | None = None
    host: str | None = None
    by_run: str | None = Field(default=None, description="The run whose script made the move.")


class Failure(Record):
    type: str
    message: str
    traceback: str | None = None


class End(Event):
    """The process left the run."""

    type: Literal["end"] = "end"
    status: EndStatus
    duration_s: float = Field(description="Time since the start event, by a monotonic clock.")
    exit_code: int | None = None
    failure: Failure | None = None
    oom_kills: int | None = Field(
        default=None, description="How many processes of its cgroup ran out of memory meanwhile."
    )
    seeds: dict[str, int] = Field(default={}, description="Torch's, if it is not as at the start.")


AnyEvent = Annotated[
    Start
    | Labels
    | Trial
    | Params
    | Code
    | Environment
    | Host
    | Meter
    | Artifact
    | Digest
    | KeptText
    | Model
    | Definition
    | Rewind
    | Adding
    | Checkpoint
    | Mesh
    | Fingerprint
    | Stall
    | StallEnd
    | Alert
    | Signal
    | Notice
    | Gap
    | Loss
    | Compacted
    | Tags
    | Renamed
    | Noted
    | Pruned
    | AliasMoved
    | End,
    Field(discriminator="type"),
]
