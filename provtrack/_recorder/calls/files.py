"""Checks the arguments of the calls that record files, datasets and models, and records them."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from provtrack._format.events import Artifact
from provtrack._probes.program.dataset import describe_dataset
from provtrack._probes.program.flops import count_flops
from provtrack._probes.program.model import describe_model
from provtrack._probes.tree import existing_path
from provtrack._recorder.calls import checks
from provtrack._recorder.calls.params import plain_metadata

if TYPE_CHECKING:
    from provtrack._recorder.writer import Writer

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")


def file_event(
    role: Literal["input", "output"], path: Path, name: object, kind: object, **fields: Any
) -> Artifact:
    """Describe a file or directory, without its content."""
    return Artifact(
        role=role,
        name=checks.optional_name(name, "name") or path.name or str(path),
        kind=checks.name(kind, "kind"),
        path=str(path),
        is_directory=path.is_dir(),
        **fields,
    )


def record_dataset(writer: Writer, source: object, name: str | None, context: str | None) -> None:
    context, name = checks.context(context), checks.optional_name(name, "name")
    fields: dict[str, Any] = {"role": "input", "kind": "dataset", "context": context}
    if isinstance(source, str) and _URL.match(source):
        last_part = re.split("[?#]", source)[0].rstrip("/").rpartition("/")[2]
        base_name = last_part.rpartition("@")[2]  # without any credentials
        writer.channel.emit(Artifact(name=name or base_name or "dataset", path=source, **fields))
    elif isinstance(source, str | os.PathLike):
        path = existing_path(source)
        event = file_event("input", path, name, "dataset", context=context)
        writer.artifacts.use_dataset(path, event)
    else:
        dataset = describe_dataset(source)
        fields["metadata"] = plain_metadata(dataset.details, writer.channel.redactor)
        writer.channel.emit(Artifact(name=name or dataset.name, content=dataset.content, **fields))


def record_model(writer: Writer, model: object, name: str, example_input: object) -> None:
    event = describe_model(model, checks.name(name))
    if example_input is not None:
        try:
            event = event.model_copy(update={"forward_flops": count_flops(model, example_input)})
        except Exception as error:
            writer.channel.notice(f"flops {name}", f"FLOPs of {name!r} not counted: {error}")
    writer.channel.emit(event)
