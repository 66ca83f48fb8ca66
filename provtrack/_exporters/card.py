"""Writes a model card in Markdown. It states what was recorded, and guesses nothing."""

import json
import math
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from typing import BinaryIO

from provtrack._exporters.text import escape_controls
from provtrack._format.derived import Energy, GapSummary, RunSummary, Summary
from provtrack._format.events import Environment, Host
from provtrack._format.strict_json import json_number
from provtrack._format.text import from_json_value
from provtrack._storage.artifacts import read_artifacts
from provtrack._storage.catalog.lookup import cached_summary
from provtrack._storage.gaps import fold_gaps, read_gaps
from provtrack._storage.run import RunRecord
from provtrack._storage.series.energy import total_energy
from provtrack._storage.series.saved_summaries import summaries_of
from provtrack._storage.tables.checking import check_files

Row = Sequence[object]
_MAX_GAPS_OF_A_KIND = 5
_MODEL_COLUMNS = ("name", "class", "parameters", "trainable", "dtypes")
_RESULT_COLUMNS = ("metric", "context", "last", "best", "best step", "points")
_FILE_COLUMNS = ("name", "kind", "context", "step", "bytes", "SHA-256")
_RUN_COLUMNS = ("name", "id", "status", "inputs")


def write_card(records: Sequence[RunRecord], file: BinaryIO) -> None:
    record = records[0]
    cached = cached_summary(record.paths)
    series = cached.series if cached and cached.series else summaries_of(record)
    energy = cached.energy if cached and cached.energy else total_energy(record)
    check_files(record)  # so that the summary lists any damage
    run = record.summary()
    parts = [
        f"# Model card: {_code(run.name)}",
        "Written by provtrack from the run's record, which says nothing of intended use, "
        "limitations or licence. Add those before you publish the model.",
        *_section("Run", ("", ""), _facts(run)),
        *_section("Model", _MODEL_COLUMNS, _models(run)),
        *_section("Results", _RESULT_COLUMNS, map(_result, series)),
        *_section("Parameters", ("name", "value"), _params(run)),
        *_section("Data and other inputs", _FILE_COLUMNS, _files(record, "input")),
        *_section("Outputs", _FILE_COLUMNS, _files(record, "output")),
        *_section("Code and environment", ("", ""), _environment(record, run)),
        *_section("Energy", ("", ""), _energy(energy)),
        *_section("Gaps in the record", ("may be incomplete", "why"), _gaps(record)),
        *_section("Upstream runs", _RUN_COLUMNS, map(_upstream, records[1:])),
    ]
    file.write(("\n\n".join(parts) + "\n").encode())


def _code(text: str | None) -> str | None:
    """Quote text as a code span, inside which Markdown and HTML mean nothing."""
    if not text:
        return None
    text = escape_controls(text)
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    pad = " " if text.strip() and (text[0] in "` " or text[-1] in "` ") else ""
    return f"{fence}{pad}{text}{pad}{fence}"


def _codes(texts: Iterable[str | None]) -> str | None:
    return ", ".join(filter(None, map(_code, dict.fromkeys(texts)))) or None


def _section(title: str, header: Row, rows: Iterable[Row]) -> Iterator[str]:
    """Yield a heading and a table. A row with only its name is left out, as is an empty table."""
    filled = [row for row in rows if any(cell is not None for cell in row[1:])]
    if filled:
        yield f"## {title}"
        yield "\n".join(map(_table_line, (header, ["---"] * len(header), *filled)))


def _table_line(row: Row) -> str:
    cells = ("" if cell is None else str(cell).replace("|", "\\|") for cell in row)
    return f"| {' | '.join(cells)} |"


def _facts(run: RunSummary) -> Iterator[Row]:
    for field in ("id", "experiment", "group", "parent"):
        yield field, _code(getattr(run, field))
    yield "tags", _codes(run.tags)
    yield "status", run.status
    yield "started", run.model_dump(mode="json", include={"started"})["started"]
    yield "duration", f"{run.duration_s:,.1f} s"
    yield "attempts", len(run.attempts)
    for attempt in run.attempts[-1:]:
        yield "ranks", len({rank.rank for rank in attempt.ranks})
        failures = [rank.failure for rank in attempt.ranks if rank.failure]
        yield "errors", _codes(f"{failure.type}: {failure.message}" for failure in failures)
    yield "lost values", run.lost_values or None
    yield "damage", _codes(run.damage)


def _models(run: RunSummary) -> Iterator[Row]:
    for model in run.models:
        counts = f"{model.parameters:,}", f"{model.trainable_parameters:,}"
        yield _code(model.name), _code(model.class_name), *counts, _codes(model.parameters_by_dtype)


def _result(series: Summary) -> Row:
    last, best = _number(series.last), _number(series.best)
    return _code(series.name), _code(series.context), last, best, series.best_step, series.count


def _number(value: float | None) -> object:
    if value is None:
        return None
    return f"{value:.6g}" if math.isfinite(value) else json_number(value)


def _params(run: RunSummary) -> Iterator[Row]:
    for name, value in run.params.items():
        yield _code(name), _code(json.dumps(from_json_value(value), ensure_ascii=False))


def _files(record: RunRecord, role: str) -> Iterable[Row]:
    """Make a row for each distinct input, or for the newest save of each name."""
    rows: dict[object, Row] = {}
    for item in read_artifacts(record):
        event, content = item.event, item.content
        if item.current and event.role == role:
            size = f"{content.size_bytes:,}" if content else None
            digest = _code(content.sha256) if content else "not hashed"
            key = (event.name, event.context, digest) if role == "input" else event.name
            labels = _code(event.name), _code(event.kind), _code(event.context)
            rows[key] = (*labels, event.step, size, digest)
    return rows.values()


def _environment(record: RunRecord, run: RunSummary) -> Iterator[Row]:
    for attempt in run.attempts[-1:]:
        yield "command", _code(shlex.join(attempt.command))
        if attempt.git:
            yield "repository", _code(attempt.git.remote)
            yield "commit", _code(attempt.git.commit)
            yield "uncommitted changes", "yes" if attempt.git.dirty else "no"
    for latest in record.attempts[-1:]:
        for environment in latest.of(Environment)[:1]:
            yield "Python", _code(environment.python)
            yield "platform", _code(environment.platform)
            yield "torch", _code(environment.packages.get("torch"))
        hosts = latest.of(Host)
        yield "processors", _codes(host.cpu for host in hosts)
        yield "devices", _codes(device.name for host in hosts for device in host.devices)


def _energy(energy: Energy | None) -> Iterator[Row]:
    if energy and energy.joules is not None:
        yield "energy", f"{energy.joules / 3.6e6:.3g} kWh, {energy.source}"
        yield "covers every device throughout", "yes" if energy.complete else "no"
        yield "emissions", None if energy.co2e_g is None else f"{energy.co2e_g:.3g} g CO2e"


def _gaps(record: RunRecord) -> Iterator[Row]:
    groups: dict[str, list[GapSummary]] = {}
    for gap in read_gaps(record):
        groups.setdefault(", ".join(gap.affects), []).append(gap)
    for affects, gaps in groups.items():
        yield from ((_code(affects), _code(line)) for line in fold_gaps(gaps, _MAX_GAPS_OF_A_KIND))


def _upstream(record: RunRecord) -> Row:
    run = record.summary()
    events = [item.event for item in read_artifacts(record) if item.current]
    inputs = [event.name for event in events if event.role == "input"]
    return _code(run.name), _code(run.id), run.status, _codes(inputs)
