"""A command whose output goes to a file sees a file, and its output is recorded."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.autolog.tracked import RUN, printed
from tests.support import only_run, wait_until, write_script

pytestmark = pytest.mark.slow
SYNCING = """
    import os, stat, subprocess, sys
    for stream in sys.stdout, sys.stderr:
        print("epoch 1", file=stream, flush=True)
        os.fsync(stream.fileno())
        os.fdatasync(stream.fileno())
        assert stream.seekable() and stat.S_ISREG(os.fstat(stream.fileno()).st_mode)
    subprocess.run(["sync", "/dev/stdout"], check=True)
"""


def test_a_log_file_is_the_commands_own_stdout_and_only_its_lines_are_recorded():
    script = write_script(f"""{SYNCING}
    assert os.path.getsize("out.log") == 16
    print("at", sys.stdout.tell(), os.path.samefile("/dev/stderr", "err.log"))
    """)
    Path("out.log").write_text("earlier\n")
    with open("out.log", "a") as out, open("err.log", "w") as err:
        subprocess.run([*RUN, "--", sys.executable, script], stdout=out, stderr=err, check=True)
    assert Path("out.log").read_text() == "earlier\nepoch 1\nat 16 True\n"
    view = only_run()
    assert (printed(view), printed(view, "stderr")) == ("epoch 1\nat 16 True", "epoch 1")
    assert view.gaps == []


def test_lines_of_a_program_that_shares_the_log_are_not_recorded():
    script = write_script(f"""{SYNCING}
    with open("to_other", "w") as other:
        print("other", file=other)
    while os.path.getsize("job.log") < 22:
        pass
    subprocess.Popen(["sh", "-c", "read line < to_late; echo $line"])
    """)
    subprocess.run(["mkfifo", "to_other", "to_late"], check=True)
    with open("job.log", "w") as log, subprocess.Popen(["cat", "to_other"], stdout=log):
        subprocess.run([*RUN, "--", sys.executable, script], stdout=log, stderr=log, check=True)
    assert printed(only_run()) == "epoch 1\nepoch 1"
    Path("to_late").write_text("late\n")
    wait_until(lambda: "late" in Path("job.log").read_text())
    assert sorted(Path("job.log").read_text().splitlines()) == ["epoch 1"] * 2 + ["late", "other"]
