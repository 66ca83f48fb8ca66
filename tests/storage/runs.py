"""Runs to damage: real ones, stopped at a chosen point of their life."""

import json
import shutil
import warnings
import zlib

import pytest

import provtrack
from provtrack._format.paths import RunPaths
from provtrack._recorder.writer import Writer
from provtrack._storage.run import RunRecord
from provtrack._storage.tables.compaction import compact_leftovers
from tests.storage.workload import calls, points_of

STEPS = 12


def record(store, run_id, *, journal):
    """An ended run with one segment: as Parquet, or as a journal with a frame for each record."""
    with pytest.MonkeyPatch.context() as patch:
        for chore in ("_compact", "_leave") if journal else ():
            patch.setattr(Writer, chore, lambda *_: None)
        options = {"flush_interval": 0, "system_interval": None, "params": {"lr": 0.25}}
        with provtrack.start_run(store=store, run_id=run_id, **options) as run:
            run.define_metric("loss", best="min")
            for step, values, context in calls(STEPS):
                run.log(values, step=step, context=context)
            run.log_param("late", 7)
            run.log_artifact(__file__, name="source", step=1)
    return run.path


def copy_store(template, store):
    shutil.copytree(template, store)
    return store / "runs"


def view_of(folder):
    return provtrack.open_store(folder.parent.parent).run(folder.name)


def read(folder):
    """The run's points, and the damage that was warned of."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        points = points_of(view_of(folder))
    return points, [str(each.message) for each in caught]


def compact(folder):
    return compact_leftovers(RunRecord(RunPaths(folder)), lambda event: None)


def only(folder, pattern):
    (path,) = folder.glob(pattern)
    return path


def flipped(data, at, mask=0x55):
    return data[:at] + bytes([data[at] ^ mask]) + data[at:][1:]


def fields_of(line):
    return {key: value for key, value in json.loads(line).items() if key != "crc"}


def checked_line(fields):
    return checked_text(json.dumps(fields, separators=(",", ":")).encode()[:-1])


def checked_text(text):
    return text + b',"crc":"%08x"}\n' % zlib.crc32(text)
