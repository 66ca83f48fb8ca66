"""Captured files are on record early and in their true order, and never hold up the script."""

import hashlib
import os
from pathlib import Path

import pytest

from provtrack._format.events import Artifact, Params
from provtrack._format.paths import RunPaths
from provtrack._storage.run import RunRecord
from tests.support import only_run, rows, run_script

pytestmark = pytest.mark.slow
LARGE = 9 << 20
# Reading a large file stalls, as on a slow disk, until `go_on` is set.
SLOW_DISK = f"""
import os, subprocess, threading, time, provtrack
from pathlib import Path
from provtrack._autolog.files import artifacts
from provtrack._autolog.process_capture import ProcessCapture
from provtrack._recorder.disk import artifacts as disk

has_begun, go_on, read_content = threading.Event(), threading.Event(), disk.read_content

def slowly(tree, *rest, **options):
    if tree.size_bytes >= {LARGE}:
        has_begun.set()
        if not go_on.wait(60):
            os._exit(3)
    return read_content(tree, *rest, **options)

disk.read_content = slowly
provtrack.autolog()
resolver = ProcessCapture.instance.current.resolver
"""


def run(source, **options):
    return run_script(SLOW_DISK + source, **options)


def digest(data):
    return hashlib.sha256(data).hexdigest()


def test_nothing_that_the_script_does_waits_for_the_hash_of_a_large_input():
    Path("train.bin").write_bytes(bytes(LARGE))
    Path("small.txt").write_text("small")
    done = run("""
open("train.bin", "rb").read(1)
assert has_begun.wait(60)
with open("log.txt", "a") as log:
    log.write("line")
Path("small.txt").write_text(Path("small.txt").read_text().upper())
Path("a.tmp").write_text("a")
os.replace("a.tmp", "a.txt")
subprocess.run(["true"])
provtrack.log_artifact("a.txt")
os.remove("train.bin")
go_on.set()
""")
    assert sorted(rows(only_run().artifacts(), "role", "name", "sha256")) == [
        ("input", "small.txt", digest(b"small")),
        ("input", "train.bin", digest(bytes(LARGE))),
        ("output", "a.txt", digest(b"a")),
        ("output", "log.txt", digest(b"line")),
        ("output", "small.txt", digest(b"SMALL")),
    ]
    assert (done.stderr, only_run().gaps) == ("", [])


@pytest.mark.parametrize("save", ["pass", "provtrack.log_artifact('last.pt', step=2)"])
def test_a_save_that_is_killed_in_mid_copy_is_on_record_as_a_reference(save):
    run(
        f"""
threading.Thread(target=lambda: has_begun.wait(60) and os.kill(os.getpid(), 9)).start()
Path("last.pt").write_text("first")
provtrack.log_artifact("last.pt", step=1)
resolver.go_to_step(2)
Path("last.pt").write_bytes(bytes({LARGE}))
{save}
time.sleep(60)
""",
        code=-9,
    )
    view = only_run()
    assert rows(view.artifacts(), "path", "step", "stored", "sha256") == [
        (os.path.abspath("last.pt"), 1, True, digest(b"first")),
        (os.path.abspath("last.pt"), 2, False, None),
    ]
    assert "no_digest" in [gap.kind for gap in view.gaps]
    with pytest.warns(match="of step 2, has not been copied"):
        assert view.artifact_path("last.pt").read_text() == "first"


def test_a_checkpoint_that_is_overwritten_during_its_copy_is_kept_whole():
    run(f"""
resolver.go_to_step(1)
Path("last.pt").write_bytes(bytes({LARGE}))
resolver.go_to_step(2)
assert has_begun.wait(60)
threading.Timer(1, go_on.set).start()
Path("last.pt").write_text("second")
""")
    assert rows(only_run().artifacts(), "step", "stored", "sha256") == [
        (1, True, digest(bytes(LARGE))),
        (2, True, digest(b"second")),
    ]


def test_no_number_of_files_crowds_out_a_checkpoint_or_the_final_model():
    run("""
artifacts.MAX_PATHS, artifacts.LAST_OUTPUTS = 3, 2
for step in range(1, 9):
    resolver.go_to_step(step)
    Path(f"{step}.pt").write_text(str(step))
    Path(f"{step}.pkl").write_text(str(step))
    resolver.record("closed")
    Path(f"{step - 1}.pkl").unlink(missing_ok=True)
assert not provtrack.open_store().run("latest").gaps
for step in range(9, 15):
    resolver.go_to_step(step)
    Path(f"{step}.png").write_text(str(step))
Path("final.onnx").write_text("final")
""")
    rotated = [f"{step}.{suffix}" for step in range(1, 9) for suffix in ("pt", "pkl")]
    names = only_run().artifacts()["name"].to_pylist()
    assert names == [*rotated, "9.png", "10.png", "14.png", "final.onnx"]
    assert [(gap.kind, list(gap.affects)) for gap in only_run().gaps] == [
        ("limit_reached", ["outputs"])
    ]


def test_a_save_comes_before_later_params_and_has_its_own_step():
    run("""
results = open("results.txt", "w")
for trial in 1, 2, 3:
    provtrack.log_params({"lr": trial})
    resolver.go_to_step(10 * trial)
    if trial != 2:
        Path(f"{trial}.pt").write_text(str(trial))
    elif not (child := os.fork()):
        Path("2.pt").write_text("2")
        os._exit(0)
    else:
        os.waitpid(child, 0)
    print(trial, file=results)
results.close()
""")
    (rank,) = RunRecord(RunPaths(only_run().path)).attempts[0].ranks
    saves, rate = {}, None
    for event in rank.events:
        if isinstance(event, Params):
            rate = event.values.get("lr", rate)
        elif isinstance(event, Artifact):
            saves[event.name] = rate, event.step
    assert saves == {"1.pt": (1, 10), "2.pt": (2, 20), "3.pt": (3, 30), "results.txt": (3, None)}
