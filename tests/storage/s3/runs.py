"""Runs of every shape."""

import contextlib
import subprocess
import sys
from pathlib import Path

import numpy as np

import provtrack
from tests.support import run_script, write_script

STEERED = """
import sys, provtrack, provtrack._recorder.disk.flusher as flusher
flusher.SEGMENT_BYTES = 2000
with provtrack.start_run(run_id=sys.argv[1], flush_interval=0, system_interval=None) as run:
    count = 0
    for line in sys.stdin:
        for count in range(count + 1, count + 1 + int(line)):
            run.log({"x": count - 1, "note": "text"})
        with open("live.pt", "w") as file:
            file.write(str(count))
        run.log_artifact("live.pt", step=count)
        run.flush()
        print(count, flush=True)
"""
KILLED = """
import os, provtrack
run = provtrack.start_run(run_id="killed", system_interval=None)
run.log({"loss": 1.5})
run.log({"loss": float("nan")})
run.flush()
os.kill(os.getpid(), 9)
"""


@contextlib.contextmanager
def live_run(run_id="live"):
    """A process whose `log(n)` returns once n more points, 0, 1, 2 and so on, are on disk."""
    command = [sys.executable, write_script(STEERED, "steered.py"), run_id]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as process:

        def log(count):
            print(count, file=process.stdin, flush=True)
            return int(process.stdout.readline())

        process.log = log
        yield process


def save(run_id, data=b"weights", **arguments):
    Path("model.pt").write_bytes(data)
    with provtrack.start_run(run_id=run_id, system_interval=None, **arguments) as run:
        run.log({"x": run.rank})
        run.log_artifact("model.pt")
    return run


def record_all_kinds():
    """`train` has two ranks and two attempts, `tune` uses its output, and `killed` is."""
    Path("shards").mkdir()
    for name in "ab":
        Path("shards", name).write_text(name)
    for attempt, rank in np.ndindex(2, 2):
        params = {"optim": {"lr": 0.1}, "layers": [1, 2], "seed": 2**70, "note": None}
        seat = {"rank": rank, "world_size": 2, "resume": "allow", "system_interval": 0.01}
        with provtrack.start_run("a", run_id="train", params=params, tags=["t"], **seat) as run:
            run.define_metric("loss", best="min")
            for step in range(2 * attempt, 4 + attempt):
                with run.phase("forward", step=step):
                    run.log({"loss": 9 - step + rank / 2, "count": 2**60 + step}, step=step)
                run.log({"unstepped": step, "grid": np.eye(2), "said": "é'\n"}, context="train")
                run.log_samples([step, 9], {"loss": [0.5, 3.0]}, step=step, context="train")
            run.log_image("picture", np.zeros((2, 2, 3), np.uint8), step=attempt)
            Path("model.pt").write_bytes(b"attempt %d" % attempt)
            run.log_artifact("model.pt", kind="checkpoint", step=attempt)
            run.log_artifact("shards")
    with provtrack.start_run("b", run_id="tune", params={"optim": {"lr": 0.01}}) as run:
        run.use_artifact("model.pt")
        run.log({"loss": 0.25})
    run_script(KILLED, code=-9, name="killed.py")
