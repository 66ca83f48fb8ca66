"""Writes every rank's phases as one timeline, in the JSON format that Perfetto and Chrome read."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

from provtrack._errors import warn
from provtrack._format.events import Alert, Stall
from provtrack._format.text import unescape
from provtrack._storage.run import RunRecord
from provtrack._storage.tables.columns import to_numpy
from provtrack._storage.tables.segments import in_logging_order, read_segment, segments_by_writer
from provtrack._storage.writers import WriterLog

_FIELDS = ["name", "context", "step", "duration_s", "device_duration_s"]


def write_trace(records: Sequence[RunRecord], file: BinaryIO) -> None:
    """Write a process for each rank of each run. Times are by each host's own clock."""
    file.write(b'{"displayTimeUnit":"ms","traceEvents":[')
    separator = b""
    for event in _events(records):
        file.write(separator + b"\n" + json.dumps(event, separators=(",", ":")).encode())
        separator = b","
    file.write(b"\n]}\n")
    if not separator:
        warn(
            f"Run {records[0].paths.id} has no timed phases, so its timeline is empty. Put the "
            'parts of a step inside `with run.phase("forward"):`, or use `provtrack run`.'
        )


def _events(records: Sequence[RunRecord]) -> Iterator[dict[str, Any]]:
    pids: dict[tuple[str, int], int] = {}
    for record in records:
        segments = segments_by_writer(record, "phases")
        for attempt in record.attempts:
            for writer in (writer for writer in attempt.writers if writer.id in segments):
                parts = [read_segment(record, "phases", each) for each in segments[writer.id]]
                rows, key = in_logging_order(parts), (record.paths.id, writer.id.rank)
                if rows.num_rows and key not in pids:
                    pid = pids[key] = len(pids) + 1  # Perfetto keeps 0 for the kernel
                    name = f"rank {key[1]}" + (f" of {key[0]}" if len(records) > 1 else "")
                    yield {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}}
                if rows.num_rows:
                    yield from _phases(rows, pids[key], attempt.number, writer)
                    yield from _moments(writer, pids[key])


def _phases(rows: Any, pid: int, attempt: int, writer: WriterLog) -> Iterator[dict[str, Any]]:
    """Slices on one track must nest, so a phase that overlaps another goes to a further track."""
    starts_us, phases = to_numpy(rows["time"]).tolist(), rows.select(_FIELDS).to_pylist()
    lengths_us = [int(phase["duration_s"] * 1e6) for phase in phases]
    tracks: list[list[int]] = []  # the ends of the slices that are open on each
    first_track = 1 if writer.id.role == "r" or writer.start is None else writer.start.process.pid
    for at in sorted(range(len(phases)), key=lambda at: (starts_us[at], -lengths_us[at])):
        start_us, end_us = starts_us[at], starts_us[at] + lengths_us[at]
        for number, ends_us in enumerate([*tracks, []]):
            while ends_us and ends_us[-1] <= start_us:
                ends_us.pop()
            if not ends_us or end_us <= ends_us[-1]:
                tracks += [ends_us] * (number == len(tracks))
                ends_us.append(end_us)
                break
        phase = phases[at]
        details = {name: phase[name] for name in ("step", "device_duration_s")}
        yield {
            "ph": "X",
            "name": unescape(phase["name"]),
            "cat": unescape(phase["context"] or ""),
            "ts": start_us,
            "dur": lengths_us[at],
            "pid": pid,
            "tid": pid * 1000 + first_track + number,
            "args": details | {"rank": writer.id.rank, "attempt": attempt},
        }


def _moments(writer: WriterLog, pid: int) -> Iterator[dict[str, Any]]:
    named = [(event, "stall") for event in writer.of(Stall)]
    for event, name in [*named, *((event, unescape(event.title)) for event in writer.of(Alert))]:
        at_us = round(event.time.timestamp() * 1e6)
        yield {"ph": "i", "s": "p", "name": name, "ts": at_us, "pid": pid, "tid": pid * 1000 + 1}
