"""Writes runs as an RO-Crate 1.1 of the Process Run Crate profile, in a directory or a zip."""

import io
import itertools
import json
import re
import shlex
import shutil
import stat
import time
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO, cast

from provtrack._errors import StoreError
from provtrack._exporters import EXPORTERS
from provtrack._format.events import Code, Content
from provtrack._format.paths import stable_hex
from provtrack._format.text import escape, from_json_value
from provtrack._storage.artifacts import ArtifactEntry, read_artifacts
from provtrack._storage.objects import find_object, members_of
from provtrack._storage.redacted import names_with_secrets, redacted_content
from provtrack._storage.run import RunRecord
from provtrack._storage.texts import files_with_secrets, kept_texts
from provtrack._storage.writers import seconds_in_run

# The files that other exporters write, with their media types.
_DOCUMENTS = {
    "README.md": ("card", "text/markdown"),
    "provenance.json": ("prov-json", "application/json"),
    "provenance.svg": ("svg", "image/svg+xml"),
    "metrics.parquet": ("parquet", "application/vnd.apache.parquet"),
}
_SPECIFICATION = "https://w3id.org/ro/crate/1.1"
_PROFILE = "https://w3id.org/ro/wfrun/process/0.5"
_SHA256 = "https://w3id.org/ro/terms/workflow-run#sha256"

Link = dict[str, str]


def write_zip(records: Sequence[RunRecord], file: BinaryIO) -> None:
    # Given a file that cannot seek, zipfile only appends, which suits a pipe and `>>` too.
    with zipfile.ZipFile(_UnseekableWriter(file), "w") as archive:
        files = dict(_files(records))
        # Readers look for a directory's own entry.
        directories = {parent for name in files for parent in PurePosixPath(name).parents[:-1]}
        for directory in sorted(directories):
            archive.mkdir(escape(str(directory)), 0o755)
        for name, write in files.items():
            entry = zipfile.ZipInfo(escape(name), time.localtime()[:6])
            entry.external_attr = (stat.S_IFREG | 0o644) << 16
            entry.compress_type = zipfile.ZIP_DEFLATED
            with archive.open(entry, "w", force_zip64=True) as member:
                write(cast(BinaryIO, member))


def write_directory(records: Sequence[RunRecord], path: Path) -> None:
    for name, write in _files(records):
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        with open(path / name, "xb") as file:
            write(file)


def _files(records: Sequence[RunRecord]) -> Iterator[tuple[str, Callable[[BinaryIO], object]]]:
    """Yield the path of each file in the crate, and a function that writes its bytes."""
    crate = Crate(records)
    metadata = json.dumps(crate.metadata(), indent=1, ensure_ascii=False, allow_nan=False)
    yield "ro-crate-metadata.json", lambda file: file.write(f"{metadata}\n".encode())
    for name, (exporter, _) in _DOCUMENTS.items():
        yield name, partial(EXPORTERS[exporter].write, records)
    for name, source in crate.payload.items():
        yield name, partial(_copy, source)


def _copy(source: Path, file: BinaryIO) -> None:
    with open(source, "rb") as original:
        shutil.copyfileobj(original, file)


class _UnseekableWriter(io.RawIOBase):
    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def write(self, data: Any, /) -> int:
        return self._file.write(data)


class Crate:
    """Holds a `CreateAction` for each run. Equal bytes are one entity, which links the runs."""

    def __init__(self, records: Sequence[RunRecord]) -> None:
        self.payload: dict[str, Path] = {}  # a path in the crate, and the object to put there
        self._store = records[0].paths.store
        self._entities: dict[str, dict[str, Any]] = {}
        self._by_digest: dict[str, Link] = {}
        self._texts = {sha256 for record in records for sha256 in kept_texts(record)}
        self._redacted = {k: v for record in records for k, v in files_with_secrets(record).items()}
        self._parts = [
            self._add(name, "File", name=name, encodingFormat=media_type)
            for name, (_, media_type) in _DOCUMENTS.items()
        ]
        items = [[item for item in read_artifacts(record) if item.current] for record in records]
        # Stored saves come first, so that a use of the same bytes points at the file.
        for item in itertools.chain.from_iterable(items):
            if item.stored:
                self._file(item)
        actions = [self._action(*pair) for pair in zip(records, items, strict=True)]
        summary = records[0].summary()
        self._root = {
            "@id": "./",
            "@type": "Dataset",
            "name": summary.name,
            "description": f"Run {summary.id} of the experiment {summary.experiment}.",
            "datePublished": datetime.now(UTC).isoformat(timespec="seconds"),
            "license": "No licence was recorded. Ask the author before you reuse this.",
            "conformsTo": self._add(
                _PROFILE, "CreativeWork", name="Process Run Crate", version="0.5"
            ),
            "hasPart": _unique(self._parts),
            "mentions": actions,
        }

    def metadata(self) -> dict[str, Any]:
        descriptor = {
            "@id": "ro-crate-metadata.json",
            "@type": "CreativeWork",
            "conformsTo": {"@id": _SPECIFICATION},
            "about": {"@id": "./"},
        }
        return {
            "@context": [f"{_SPECIFICATION}/context", {"sha256": _SHA256}],
            "@graph": [descriptor, self._root, *self._entities.values()],
        }

    def _add(self, identifier: str, kind: str, /, **properties: Any) -> Link:
        known = {name: value for name, value in properties.items() if value not in (None, [])}
        self._entities.setdefault(identifier, {"@id": identifier, "@type": kind, **known})
        return {"@id": identifier}

    def _action(self, record: RunRecord, items: list[ArtifactEntry]) -> Link:
        run = record.summary()
        ranks = [rank for attempt in run.attempts for rank in attempt.ranks]
        ends = [r.started + timedelta(seconds=seconds_in_run(r)) for r in ranks if r.started]
        start = record.attempts[-1].start if record.attempts else None
        failures = [r.failure for attempt in run.attempts[-1:] for r in attempt.ranks if r.failure]
        error = f"{failures[0].type}: {failures[0].message}" if failures else run.status
        status = {"finished": "Completed", "running": "Active"}.get(run.status, "Failed")
        user = start and start.user
        params = [
            self._add(
                f"#param-{run.id}-{stable_hex(16, name)}",
                "PropertyValue",
                name=name,
                value=_text(from_json_value(value)),
            )
            for name, value in run.params.items()
        ]
        inputs = _unique(self._file(item) for item in items if item.event.role == "input")
        outputs = _unique(self._file(item) for item in items if item.event.role == "output")
        return self._add(
            f"#run-{run.id}",
            "CreateAction",
            name=run.name,
            identifier=run.id,
            description=shlex.join(start.command) if start else None,
            instrument=self._program(record),
            agent=self._add(f"#user-{stable_hex(16, user)}", "Person", name=user) if user else None,
            startTime=_time(run.started),
            endTime=None if status == "Active" else _time(max(ends, default=None)),
            actionStatus=f"http://schema.org/{status}ActionStatus",
            error=error if status == "Failed" else None,
            object=[*inputs, *params],
            result=[*outputs, {"@id": "metrics.parquet"}],
        )

    def _program(self, record: RunRecord) -> Link:
        captures = [code for attempt in record.attempts[-1:] for code in attempt.of(Code)]
        code = captures[0] if captures else Code.model_construct()
        git, digest = code.git, code.files.get(code.entry or "")
        return self._add(
            f"#program-{record.paths.id}",
            "SoftwareApplication",
            name=code.entry or "Python",
            softwareVersion=git.commit if git and git.commit and not git.dirty else digest,
            url=git and git.remote,
            sha256=digest,
        )

    def _file(self, item: ArtifactEntry) -> Link:
        """Add a data entity if the store holds the file's bytes, or else only a description."""
        event, content = item.event, item.content
        if content is None:
            identifier = f"#described-{stable_hex(16, event.name, item.path)}"
            about = f"{event.kind}, not hashed" + (f", at {item.path}" if item.path else "")
            return self._add(identifier, "CreativeWork", name=event.name, description=about)
        if content.sha256 in self._by_digest:
            return self._by_digest[content.sha256]

        about = event.kind + ("" if event.step is None else f" at step {event.step}")
        facts = {"name": event.name, "sha256": content.sha256, "description": about}
        facts["contentSize"] = str(content.size_bytes)
        with_secrets = names_with_secrets(self._store, item, self._redacted)
        is_kept = item.stored or content.sha256 in self._texts
        if is_kept and content.n_files != 0 and not with_secrets:
            link = self._add_data(item, content, facts)
        else:
            why = " because it holds a secret" if with_secrets else ""
            facts["description"] += f", not included{why}; it was at {item.path}"
            link = self._add(f"#sha256-{content.sha256}", "CreativeWork", **facts)
            if with_secrets and (event.role == "output" or not item.is_directory):
                self._add_redacted(item, content, link, with_secrets)
        self._by_digest[content.sha256] = link
        return link

    def _add_data(self, item: ArtifactEntry, content: Content, facts: dict[str, Any]) -> Link:
        kind = "Dataset" if item.is_directory else "File"
        link = self._add(self._include(item, content), kind, **facts)
        self._parts.append(link)
        return link

    def _add_redacted(
        self, item: ArtifactEntry, real: Content, original: Link, with_secrets: list[str]
    ) -> None:
        """Add the redacted copy as an entity of its own, under its own digest."""
        try:
            content = redacted_content(self._store, real, self._redacted)
        except StoreError:
            if item.stored:
                raise
            return  # it is a reference, so the store need not have its other files
        if content is not None:
            facts = {
                "name": f"{item.event.name} (redacted)",
                "sha256": content.sha256,
                "description": f"a copy without the secrets in {', '.join(with_secrets)}",
                "contentSize": str(content.size_bytes),
                "isBasedOn": original,
            }
            self._add_data(item, content, facts)

    def _include(self, item: ArtifactEntry, content: Content) -> str:
        """Choose the file's path in the crate. Its name is users' text, so it is only a hint."""
        base = re.sub(r"[^A-Za-z0-9._-]+", "_", item.event.name)[-100:].strip(".") or "artifact"
        path = f"artifacts/{content.sha256[:16]}/{base}"
        if not item.is_directory:
            self.payload[path] = find_object(self._store, content.sha256)
            return path
        for member in members_of(self._store, content):
            inside = PurePosixPath(member.path)
            if inside.is_absolute() or ".." in inside.parts:
                raise StoreError(
                    f"{item.event.name!r} lists {escape(member.path)!r}, which lies outside it."
                )
            self.payload[f"{path}/{inside}"] = find_object(self._store, member.sha256)
        return f"{path}/"


def _unique(links: Iterable[Link]) -> list[Link]:
    return list({link["@id"]: link for link in links}.values())


def _text(value: object) -> str:
    """Write a param as text, because JSON-LD rounds a large integer and has no NaN."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _time(time: datetime | None) -> str | None:
    return None if time is None else time.astimezone(UTC).isoformat(timespec="milliseconds")
