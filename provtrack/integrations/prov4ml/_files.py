"""Files, datasets and code."""

import os
from typing import Any

from provtrack.integrations._calls import left_out, tolerant, whole_step
from provtrack.integrations.prov4ml._names import as_context
from provtrack.integrations.prov4ml._runs import current
from provtrack.integrations.prov4ml._shapes import shapes

_tolerant = tolerant("prov4ml")
_COPY = "log_copy_in_prov_directory"


@_tolerant
@shapes(
    f"artifact_name artifact_path | context step {_COPY} is_model is_input",
    f"artifact_name artifact_path | context source step {_COPY} log_copy_subdirectory is_model "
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
) -> None:
    """An output or, with `is_input`, an input."""
    about.pop("log_copy_subdirectory", None)
    kind = "checkpoint" if is_model else "file"
    copy = None if log_copy_in_prov_directory else False
    record_file(
        artifact_path, artifact_name, kind, context, step, about, copy=copy, is_input=is_input
    )


def record_file(
    path: str | os.PathLike[str],
    name: str | None,
    kind: str,
    context: Any,
    step: Any,
    about: dict[str, Any],
    *,
    copy: bool | None,
    is_input: bool,
    shard: bool = False,
) -> None:
    """`about` holds `source`, `timestamp`, `other_attrs` and the like, which become metadata."""
    run = current().run
    if is_input:
        left_out("A prov4ml input", about)
        run.use_artifact(path, name=name, kind=kind)
        return
    metadata = dict(about.pop("other_attrs", None) or {})
    metadata |= {key: value for key, value in about.items() if value is not None}
    run.log_artifact(
        path,
        name=name,
        kind=kind,
        step=whole_step(step),
        context=as_context(context),
        copy=copy,
        shard=shard,
        metadata=metadata,
    )


@_tolerant
@shapes(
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
    left_out("prov4ml.log_dataset", {"source": source})
    run, name = current().run, dataset_label or label
    run.log_dataset(dataset, name=name, context=as_context(context))
    if other_attrs:
        run.log_params({name: other_attrs})


@_tolerant
def log_source_code(path: Any = None, use_git: bool = False) -> None:
    """The commit, the diff and the imported modules are always recorded. A path is an input too."""
    if path and not isinstance(path, bool):  # the third generation's only argument is use_git
        current().run.use_artifact(path, kind="code")


@_tolerant
def log_input(inp: Any) -> None:
    """Kept as the param `input.<n>`. A path is also recorded as an input."""
    if _numbered("input", inp):
        current().run.use_artifact(inp)


@_tolerant
def log_output(out: Any) -> None:
    """Kept as the param `output.<n>`. A path is also recorded as an output."""
    if _numbered("output", out):
        current().run.log_artifact(out)


def _numbered(role: str, value: Any) -> bool:
    """Returns whether it is the path of something."""
    state = current()
    state.run.log_param(f"{role}.{state.counts[role]}", value)
    state.counts[role] += 1
    return isinstance(value, str | os.PathLike) and os.path.exists(value)
