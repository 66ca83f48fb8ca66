"""Recorded runs to export."""

import io
import math
import os
from pathlib import Path

import provtrack
from provtrack._exporters import EXPORTERS
from provtrack._storage.run import RunRecord

NOT_UTF8 = os.fsdecode(b"caf\xe9")
PRINTABLE = ["a \"b\" 'c'", "<b>&amp;</b>]]>", "λ 学习率 😀", "`a|b` *c*", "../x\\", "a\\|b"]
NAMES = [*PRINTABLE, "two\nlines\r", "\x1b[0m\x00\ufffe", "␛001b", NOT_UTF8]
VALUES = [2**70, -(2**63), 0.1 + 0.2, 5e-324, math.nan, math.inf, -math.inf, True, "", " ", None]


def records(views):
    return [RunRecord(view._paths) for view in views]


def export(name, *views):
    EXPORTERS[name].write(records(views), file := io.BytesIO())
    return file.getvalue()


def write(name, text):
    path = Path(name)
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    return path


def start(run_id, **options):
    return provtrack.start_run(**{"name": run_id, **options}, run_id=run_id, system_interval=None)


def view_of(run_id):
    return provtrack.open_store().run(run_id)


def awkward(names=NAMES, run_id="odd"):
    """Each name as a tag, a param, a value, a metric, a context and an artifact."""
    params = {name: name for name in names} | {f"v{i}": v for i, v in enumerate(VALUES)}
    with start(run_id, name=names[0], tags=names, params=params) as run:
        run.use_artifact(write(f"{NOT_UTF8}\x1b.txt", "input"))
        for name in names:
            run.log({name: math.nan}, context=name)
            run.log_artifact(write("file", ascii(name)), name=name)
        run.log_artifact(write(f"folder/{NOT_UTF8}", "member").parent)
    return view_of(run_id)


def pipeline():
    """Three runs in three namespaces, the last one first. It is a fork, and was resumed."""
    with start("prepare", namespace="a.example.org") as run:
        run.log_dataset(write("raw.csv", "raw"))
        write("data/train.csv", "train")
        run.log_artifact(write("data/test.csv", "test").parent, kind="dataset")
    with start("pretrain", namespace="b.example.org", params={"lr": 0.1}) as run:
        run.log_dataset("data/train.csv")
        for step in range(8):
            run.log({"loss": 1 / (step + 1)}, step, context="train")
            run.log_artifact(write("last.pt", f"step {step}"), kind="checkpoint", step=step)
    for attempt in (1, 2):
        with start("tune", namespace="c.example.org", parent="pretrain", resume="allow") as run:
            run.log_params({"lr": 0.01 / attempt})
            run.use_artifact("last.pt")
            run.log({"accuracy": 0.4 * attempt}, attempt)
            run.log_artifact(write("tuned.pt", f"tuned {attempt}"), step=attempt)
    return [view_of(run_id) for run_id in ("tune", "pretrain", "prepare")]
