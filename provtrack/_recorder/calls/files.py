"""Checks the arguments of the calls that record files, datasets and models, and records them."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from provtrack._format.events import Artifact, Content, Params
from provtrack._format.paths import StorePaths
from provtrack._format.text import map_text, unescape
from provtrack._probes.program.dataset import describe_dataset
from provtrack._probes.program.flops import count_flops, count_samples
from provtrack._probes.program.model import describe_model
from provtrack._probes.program.peft import peft_settings
from provtrack._probes.tree import existing_path
from provtrack._recorder.calls import checks
from provtrack._recorder.calls.dataset_files import record_sources, record_url
from provtrack._recorder.calls.params import flat_params, plain_metadata
from provtrack._storage import aliased_files
from provtrack._storage.retention import files_of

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


def use_alias(
    writer: Writer | None, alias: str, name: object, kind: object, context: str | None = None
) -> str:
    """Record the exact content that an alias names now as an input, and return its path.

    Without a writer nothing is recorded, but the script still needs the file.
    """
    name, kind = checks.optional_name(name, "name"), checks.name(kind, "kind")
    store = writer.channel.paths.store if writer else StorePaths.locate(None)
    record, save = aliased_files.aliased_save(store, alias)
    path = aliased_files.fetch(record, save)
    if writer is not None and save.content is not None:
        event = Artifact(
            role="input",
            name=name or unescape(save.event.name),
            kind=save.event.kind if kind == "file" else kind,
            context=context,
            path=save.path and unescape(save.path),
            is_directory=save.is_directory,
            content=Content(**map_text(save.content.model_dump(), unescape)),
            stored=path.is_relative_to(store.root),
            metadata={aliased_files.ALIAS: alias.removeprefix("@")},
        )
        writer.artifacts.note(event)
        writer.channel.emit(event, refers_to=list(files_of(store, save.content)))
    return str(path)


def record_dataset(writer: Writer, source: object, name: str | None, context: str | None) -> None:
    context, name = checks.context(context), checks.optional_name(name, "name")
    if isinstance(source, str) and _URL.match(source):
        record_url(writer, source, name, context)
    elif aliased_files.is_alias(source):
        use_alias(writer, str(source), name, "dataset", context)
    elif isinstance(source, str | os.PathLike):
        path = existing_path(source)
        event = file_event("input", path, name, "dataset", context=context)
        writer.artifacts.use_dataset(path, event)
    else:
        _record_dataset_object(writer, source, name, context)


def _record_dataset_object(
    writer: Writer, source: object, name: str | None, context: str | None
) -> None:
    dataset = describe_dataset(source)
    name, details = name or dataset.name, dataset.details
    if dataset.content is None:
        record_sources(writer, dataset.sources, name, context)
    if dataset.sources.files:
        details = details | {"source_files": len(dataset.sources.files)}
    event = Artifact(
        role="input",
        name=name,
        kind="dataset",
        context=context,
        content=dataset.content,
        metadata=plain_metadata(details, writer.channel.redactor),
    )
    writer.channel.emit(event)


def record_model(writer: Writer, model: object, name: str, example_input: object) -> None:
    event = describe_model(model, checks.name(name))
    if example_input is not None:
        try:
            flops, n_samples = count_flops(model, example_input), count_samples(example_input)
            event = event.model_copy(update={"forward_flops": flops, "example_samples": n_samples})
        except Exception as error:
            writer.channel.notice(f"flops {name}", f"FLOPs of {name!r} not counted: {error}")
    writer.channel.emit(event)
    settings = peft_settings(model)
    if settings:
        params = {"peft" if name == "model" else f"{name}.peft": settings}
        writer.channel.emit(Params(values=flat_params(params, writer.channel.redactor)))
