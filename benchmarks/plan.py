"""The table to fill: a tracker is a column, a figure is a row, and a target belongs to a row."""

from dataclasses import dataclass, field, replace
from typing import Any

from benchmarks.trial import Trial
from benchmarks.workload import Workload

SUBJECT, WRITE_THROUGH = "provtrack", "`flush_interval=0`"
QUEUE_ONLY = "trailer-sdk"  # its calls are timed before it has written any but a few of them
CALLS = 200_000
READ_POINTS = 20_000


@dataclass(frozen=True)
class Column:
    title: str
    tracker: str
    calls: int = CALLS
    options: dict[str, Any] = field(default_factory=dict)
    has_reader: bool = True

    @property
    def is_peer(self) -> bool:
        return self.tracker != "provtrack"


@dataclass(frozen=True)
class Target:
    """At most `limit`, or that share of the best peer's figure in the same row."""

    limit: float
    of_best_peer: bool = False
    column: str = SUBJECT
    but: str | None = None  # a peer that is shown, and left out of this target


@dataclass(frozen=True)
class Row:
    title: str
    scenario: str
    figure: str
    targets: tuple[Target, ...] = ()


# The slower peers get only the first calls, since all of them would take hours.
COLUMNS = [
    Column(SUBJECT, "provtrack"),
    Column(WRITE_THROUGH, "provtrack", options={"flush_interval": 0}),
    Column("trackio", "trackio"),
    Column("TensorBoard", "tensorboard", calls=5000),
    Column("W&B", "wandb", calls=5000, has_reader=False),
    Column("MLflow", "mlflow", calls=2000),
    Column("Aim", "aim", calls=2000),
    Column("SwanLab", "swanlab", calls=5000, has_reader=False),
    Column(QUEUE_ONLY, "trailer", calls=2000, has_reader=False),
]
_TENTH = Target(1 / 10, of_best_peer=True)
_TENTH_AT_CALL = replace(_TENTH, but=QUEUE_ONLY)
_QUARTER_AT_CALL = replace(_TENTH_AT_CALL, limit=1 / 4, column=WRITE_THROUGH)
ROWS = [
    Row("Values logged", "float64", "values"),
    Row("Call time a value (µs)", "float64", "mean_us", (_TENTH_AT_CALL, _QUARTER_AT_CALL)),
    Row("99.9th percentile call (µs)", "float64", "p999_us"),
    Row("Worst call (ms)", "float64", "worst_ms"),
    Row("Total time a value, with the finish (µs)", "float64", "total_us", (_TENTH,)),
    Row("A call with one value (µs)", "single", "mean_us", (_TENTH_AT_CALL,)),
    Row("Bytes a float64", "float64", "bytes", (Target(10),)),
    Row("Bytes a float64, calls 100 ± 5 ms apart", "spaced", "bytes", (Target(10),)),
    Row("Bytes a float32", "float32", "bytes", (Target(6),)),
    Row("Import and start, with torch loaded (s)", "single", "start_s", (Target(1, True),)),
    Row("Reading one series of 20,000 out of ten (ms)", "read", "read_ms", (Target(1 / 5, True),)),
    Row("`end_run` after 100 million values (s)", "endurance", "end_s", (Target(1),)),
    Row("Peak RSS by then, with the compactor (MiB)", "endurance", "end_mib"),
    Row("Its growth since 10 million (MiB)", "endurance", "growth_mib", (Target(32),)),
]

Cell = tuple[str, str]  # a scenario and a column's title


def trials(rounds: int, columns: list[Column]) -> list[tuple[Cell, Trial]]:
    """Trackers take turns, so that a busy spell on the machine does not fall on one of them."""
    plan = []
    for scenario in ["float64", "single"] * rounds + ["read"]:
        for column in columns:
            trial = Trial(column.tracker, Workload(column.calls), options=column.options)
            if scenario == "single":
                workload = Workload(column.calls, width=1)
                trial = replace(trial, workload=workload, measure="one_at_a_time", after_torch=True)
            elif scenario == "read":
                trial = replace(trial, workload=Workload(READ_POINTS), measure="reading")
            if scenario != "read" or column.has_reader:
                plan.append(((scenario, column.title), trial))
    if all(column.title != SUBJECT for column in columns):
        return plan
    clock = {"calls": CALLS, "step_s": 0.1, "jitter_s": 0.005}
    own = {
        "float32": Trial("provtrack", Workload(CALLS, "float32")),
        "spaced": Trial("provtrack", Workload(CALLS), options={"clock": clock}),
        "endurance": Trial("provtrack", Workload(10_000_000), measure="endurance"),
    }
    return plan + [((scenario, SUBJECT), trial) for scenario, trial in own.items()]
