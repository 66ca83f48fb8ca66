"""The objects that MLflow's calls return and raise."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any

DEFAULT_EXPERIMENT = "Default"
_DEFAULT_EXPERIMENT_ID = "0"


class MlflowException(Exception):
    """Raised where MLflow raises it about a run or an experiment.

    Args:
        message: What is wrong.
        error_code: MLflow's name for the kind of error.
    """

    def __init__(self, message: str, error_code: str = "INTERNAL_ERROR") -> None:
        super().__init__(message)
        self.message, self.error_code = message, error_code


@dataclass
class Experiment:
    """An experiment. Its id is its name, except that the default one has the id `"0"`."""

    name: str
    tags: dict[str, str] = field(default_factory=dict)
    lifecycle_stage: str = "active"
    artifact_location: str | None = None
    creation_time: int | None = None
    last_update_time: int | None = None

    @property
    def experiment_id(self) -> str:
        return _DEFAULT_EXPERIMENT_ID if self.name == DEFAULT_EXPERIMENT else self.name


def experiment_name(experiment_id: object) -> str:
    text = str(experiment_id)
    return DEFAULT_EXPERIMENT if text == _DEFAULT_EXPERIMENT_ID else text


@dataclass
class RunInfo:
    """A run's identity and status. Times are Unix milliseconds."""

    run_id: str
    run_name: str
    experiment_id: str
    user_id: str
    artifact_uri: str
    start_time: int
    end_time: int | None = None
    status: str = "RUNNING"
    lifecycle_stage: str = "active"


@dataclass
class RunData:
    """Each metric's latest value, and the params and tags as strings."""

    metrics: dict[str, float]
    params: dict[str, str]
    tags: dict[str, str]


@dataclass
class Run:
    """A run as it was when it was asked for."""

    info: RunInfo
    data: RunData

    def to_dictionary(self) -> dict[str, Any]:
        """Return `info` and `data` as nested dicts."""
        return dataclasses.asdict(self)


class RunOperations:
    """What a call with `synchronous=False` returns."""

    def wait(self) -> None:
        """Return at once, since the values are already in the run."""
