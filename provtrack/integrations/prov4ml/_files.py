"""prov4ml's calls for files, datasets and code."""

import os
from typing import Any

from provtrack.integrations._calls import UnsupportedName, integer_step, tolerant, warn_ignored
from provtrack.integrations.prov4ml._names import as_context
from provtrack.integrations.prov4ml._runs import current_state
from provtrack.integrations.prov4ml._signatures import signatures

_tolerant = tolerant("prov4ml")
COPY_ARG = "log_copy_in_prov_directory"
ENTITY = UnsupportedName("prov4ml.ProvEntity")


@_tolerant
@signatures(
    f"artifact_name artifact_path | context step {COPY_ARG} is_model is_input",
    f"artifact_name artifact_path | context source step {COPY_ARG} log_copy_subdirectory is_model "
    "is_input other_attrs",
    "artifact_path | context step timestamp",
)
def log_artifact(
    *,
    artifact_path: str | os.PathLike[str],
    artifact_name: str | None = None,
    context: Any = None,
    step: Any = None,
    log_copy_in_prov_directory: bool = True,
    is_model: bool = False,
    is_input: bool = False,
    **about: Any,
) -> UnsupportedName:
    """Record a file or folder as an output or, with `is_input`, as an input.

    Args:
        artifact_path, artifact_name, context, step: Its path, name, context and step.
        log_copy_in_prov_directory: False keeps only its path and digest.
        is_model, is_input: Whether it is a checkpoint, and whether it is an input.
        **about: `source`, `timestamp` and `other_attrs` become an output's metadata.

    Returns:
        A stand-in for prov4ml's entity, whose methods warn.
    """
    about.pop("log_copy_subdirectory", None)
    kind = "checkpoint" if is_model else "file"
    if is_input:
        record_input(artifact_path, artifact_name, kind, about)
        return ENTITY
    copy = None if log_copy_in_prov_directory else False
    run, fields = current_state().run, output_fields(context, step, about)
    run.log_artifact(artifact_path, name=artifact_name, kind=kind, copy=copy, **fields)
    return ENTITY


def record_input(path: Any, name: str | None, kind: str, about: dict[str, Any]) -> None:
    warn_ignored("A prov4ml input", about)
    current_state().run.use_artifact(path, name=name, kind=kind)


def output_fields(context: Any, step: Any, about: dict[str, Any]) -> dict[str, Any]:
    """Return keywords for `Run.log_artifact`. `about`, such as `source`, becomes the metadata."""
    metadata = dict(about.pop("other_attrs", None) or {})
    roles = {key: value for key, value in about.items() if key.startswith("is_")}
    warn_ignored("A prov4ml output", roles)
    metadata |= {key: value for key, value in about.items() if value is not None}
    return {"step": integer_step(step), "context": as_context(context), "metadata": metadata}


@_tolerant
@signatures(
    "dataset_label dataset | context log_dataset_info",
    "dataset_label dataset | context source log_dataset_info other_attrs",
    "dataset label |",
)
def log_dataset(
    *,
    dataset: Any,
    dataset_label: str | None = None,
    label: str | None = None,
    context: Any = None,
    source: Any = None,
    log_dataset_info: bool = True,
    other_attrs: dict[str, Any] | None = None,
) -> None:
    """Record a dataset or a loader as an input.

    Args:
        dataset, context: The dataset and its context.
        dataset_label, label: Its name, as different generations call it.
        other_attrs: Kept as params under its name.
        source, log_dataset_info: Ignored, the first with a warning.
    """
    warn_ignored("prov4ml.log_dataset", {"source": source})
    run, name = current_state().run, dataset_label or label
    run.log_dataset(dataset, name=name, context=as_context(context))
    if other_attrs:
        run.log_params({name: other_attrs})


@_tolerant
def log_source_code(path: Any = None, use_git: bool = False) -> None:
    """Record code as an input. The commit, diff and imported modules are recorded in any case.

    Args:
        path: A file or folder.
        use_git: Ignored.
    """
    if path and not isinstance(path, bool):  # the third generation's only argument is use_git
        current_state().run.use_artifact(path, kind="code")


@_tolerant
def log_input(inp: Any) -> None:
    """Log the param `input.<n>`.

    Args:
        inp: Its value. The path of a file or folder is recorded as an input too.
    """
    if _log_numbered_param("input", inp):
        current_state().run.use_artifact(inp)


@_tolerant
def log_output(out: Any) -> None:
    """Log the param `output.<n>`.

    Args:
        out: Its value. The path of a file or folder is recorded as an output too.
    """
    if _log_numbered_param("output", out):
        current_state().run.log_artifact(out)


def _log_numbered_param(role: str, value: Any) -> bool:
    """Log the next param `<role>.<n>`, and return whether its value is a path that exists."""
    state = current_state()
    state.run.log_param(f"{role}.{state.counts[role]}", value)
    state.counts[role] += 1
    return isinstance(value, str | os.PathLike) and os.path.exists(value)
