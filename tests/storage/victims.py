"""Forks a writer for each order on stdin, kills it, and answers with how far it said it had got.

Everything is imported before the fork, so that a kill costs no interpreter start.
"""

import itertools
import json
import os
import random
import signal
import sys
import time
import traceback
from pathlib import Path

import provtrack
import provtrack._prov.derived_files
import provtrack._recorder.start
from provtrack._format.lines import event_adapter
from provtrack._recorder.disk import flusher
from provtrack._storage.tables import compaction
from tests.storage.workload import artifact_bytes, calls_at


def write(order, tell):
    folder, choose = Path(order["folder"]), random.Random(order["seed"])
    folder.mkdir()
    os.chdir(folder)
    flusher.SEGMENT_BYTES = choose.choice([2000, 8000])
    compact, numbers = compaction.compact_segment, itertools.count(1)

    def compact_and_tell(*arguments, **options):
        tell("compacting", number := next(numbers))
        gone = compact(*arguments, **options)
        tell("compacted", number)
        return gone

    compaction.compact_segment = compact_and_tell
    run = provtrack.start_run(
        store="store", flush_interval=order["flush_interval"], system_interval=None
    )
    params = artifacts = 0
    for step in range(order["steps"]):
        for values, context in calls_at(step):
            run.log(values, step=step, context=context)
        tell("logged", step + 1)
        chance = choose.random()
        if chance < 0.015:
            run.flush()
            tell("flushed", step + 1)
        elif chance < 0.03:
            run.log_param(f"p{params}", params)
            tell("params", params := params + 1)
        elif chance < 0.04:
            Path("weights").write_bytes(artifact_bytes(artifacts))
            run.log_artifact("weights", step=artifacts)
            tell("artifacts", artifacts := artifacts + 1)
        elif chance < 0.3:
            time.sleep(0.002)
    tell("ending", 1)
    run.end()
    tell("ended", 1)


def kill_one(order):
    reading, writing = os.pipe()
    if (pid := os.fork()) == 0:
        try:
            write(order, lambda what, n: os.write(writing, f"{what} {n}\n".encode()))
            time.sleep(60)
        except BaseException:
            traceback.print_exc()
        os._exit(1)
    os.close(writing)
    told, is_killed = {}, False
    with open(reading) as progress:
        for line in progress:
            what, number = line.split()
            told[what] = int(number)
            if not is_killed and ([what, told[what]] == order["after"] or what == "ended"):
                time.sleep(order["delay_s"])
                os.kill(pid, signal.SIGKILL)
                is_killed = True
    return {**told, "signal": -os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])}


if __name__ == "__main__":
    event_adapter()
    for line in sys.stdin:
        print(json.dumps(kill_one(json.loads(line))), flush=True)
