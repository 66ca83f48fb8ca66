"""Which rank printed a line, where several ranks share the output of `provtrack run`."""

import subprocess
import sys

import pytest

from provtrack._api.console import console_lines
from tests.support import latest, write_script

LAUNCHER = """
    import os, subprocess, sys

    print("from the launcher", flush=True)
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    ranks = [
        subprocess.Popen(
            [sys.executable, "-u", "rank.py"],
            env=os.environ | {"RANK": str(rank), "WORLD_SIZE": "2", "LOCAL_RANK": str(rank)},
            **pipes,
        )
        for rank in range(2)
    ]
    for rank in ranks * 3:  # They take turns.
        print(file=rank.stdin, flush=True)
        rank.stderr.read(1)
    for rank in ranks:
        rank.communicate()
"""
RANK = """
    import os, sys
    import provtrack

    run = provtrack.start_run()
    for text in (f"loss of rank {run.rank}", "\\n", "the same on both\\n"):
        input()
        sys.stdout.write(text)
        os.write(2, b".")
    if run.rank == 1:
        os.write(1, b"from native code\\n")
"""


@pytest.mark.slow
def test_lines_that_ran_together_are_parted_and_what_no_rank_printed_has_no_rank():
    write_script(RANK, "rank.py")
    command = [
        sys.executable,
        "-m",
        "provtrack",
        "run",
        "--",
        sys.executable,
        write_script(LAUNCHER),
    ]
    printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    assert "loss of rank 0loss of rank 1\n\n" in printed
    assert "\n".join(latest().texts("stdout")["value"].to_pylist()) + "\n" == printed
    lines = console_lines(latest()).to_pylist()
    assert [(line["rank"], line["text"]) for line in lines if line["stream"] == "stdout"] == [
        (None, "from the launcher"),
        *((rank, f"loss of rank {rank}") for rank in (0, 1)),
        *((rank, "the same on both") for rank in (0, 1)),
        (None, "from native code"),
    ]
