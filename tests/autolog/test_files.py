"""Which files become inputs and outputs."""

import hashlib
import os
from pathlib import Path

import pytest

import provtrack
from provtrack._autolog.files.folding import fold
from provtrack._autolog.files.paths import PathClassifier
from tests.autolog.tracked import files, tracked
from tests.support import only_run, rows, write_script


def digest(data):
    return hashlib.sha256(data).hexdigest()


def make(*paths):
    for path in map(Path, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(str(path))
    return {os.path.abspath(path) for path in paths}


@pytest.mark.slow
def test_only_the_scripts_own_files_are_recorded():
    make("in.txt", "settings.py", ".cache/tool/state")
    write_script("", "helper.py")
    tracked("""
        import json, os, pathlib, shutil, tempfile, traceback
        import helper
        traceback.format_stack()
        open("in.txt").read()
        pathlib.Path("settings.py").read_text()
        open(".cache/tool/state").read()
        open("/proc/self/status").read()
        open(json.__file__).read()
        try:
            open("absent")
        except OSError:
            pass
        with tempfile.NamedTemporaryFile(delete=False, dir=".") as left:
            left.write(b"x")
        with tempfile.TemporaryDirectory() as folder:
            pathlib.Path(folder, "scratch").write_text("x")
            pathlib.Path(folder, "scratch").read_text()
        pathlib.Path("scratch").write_text("x")
        pathlib.Path("scratch").read_text()
        os.remove("scratch")
        open(os.devnull, "w").write("x")
        shutil.copy("in.txt", "copy.txt")
        never_closed = open("out.txt", "w")
        never_closed.write("all of it")
    """)
    assert rows(only_run().artifacts(), "role", "name", "sha256") == [
        ("input", "in.txt", digest(b"in.txt")),
        ("input", "settings.py", digest(b"settings.py")),
        ("output", "copy.txt", digest(b"in.txt")),
        ("output", "out.txt", digest(b"all of it")),
    ]


@pytest.mark.slow
def test_a_file_that_is_written_and_renamed_has_its_last_name():
    tracked("""
        import os, pathlib, tempfile, time
        pathlib.Path("a.tmp").write_text("a")
        time.sleep(2)
        os.replace("a.tmp", "a.txt")
        descriptor, name = tempfile.mkstemp(dir=".")
        os.write(descriptor, b"b")
        os.close(descriptor)
        pathlib.Path(name).rename("b.txt")
        folder = tempfile.mkdtemp(dir=".")
        pathlib.Path(folder, "c.txt").write_text("c")
        os.rename(folder, "done")
    """)
    assert rows(only_run().artifacts(), "path", "sha256") == [
        (os.path.abspath(path), digest(data))
        for path, data in [("a.txt", b"a"), ("b.txt", b"b"), ("done/c.txt", b"c")]
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    "change",
    ["open('f', 'w').write('new')", "os.remove('f')", "os.rename('f', 'g')", "os.rename('e', 'f')"],
)
def test_an_input_has_the_digest_of_what_was_read(change):
    make("e", "f")
    assert tracked(f"import os\nopen('f').read()\n{change}").stderr == ""
    assert rows(only_run().artifacts(), "role", "sha256")[0] == ("input", digest(b"f"))


@pytest.mark.slow
def test_a_log_that_grows_is_one_output_and_equal_names_are_told_apart():
    make("train/data.csv", "test/data.csv")
    tracked("""
        import time
        for part in "train", "test":
            open(f"{part}/data.csv").read()
        for line in range(3):
            with open("log.txt", "a") as log:
                print(line, file=log)
            time.sleep(0.8)
    """)
    assert files() == [("input", "data.csv"), ("input", "test/data.csv"), ("output", "log.txt")]
    assert only_run().artifact_path("log.txt").read_text() == "0\n1\n2\n"


@pytest.mark.slow
def test_what_a_subprocess_reads_and_writes_is_the_runs():
    make("raw.txt")
    write_script("open('made.txt', 'w').write(open('raw.txt').read() + '!')", "step.py")
    tracked("import subprocess, sys; subprocess.run([sys.executable, 'step.py'])")
    assert files() == [("input", "raw.txt"), ("output", "made.txt")]
    assert len(only_run().describe()["attempts"][0]["ranks"]) == 1
    assert not (only_run().path / "spool").exists()


@pytest.mark.slow
def test_many_files_written_and_many_read_are_one_folder_that_links_the_runs():
    make("raw.txt")
    tracked("""
        import os
        text = open("raw.txt").read()
        for label in range(4):
            os.makedirs(f"images/{label}")
            for n in range(50):
                with open(f"images/{label}/{n}.png", "w") as file:
                    file.write(f"{text} {label} {n}")
    """)
    assert files() == [("input", "raw.txt"), ("output", "images")]
    tracked("""
        import glob
        total = sum(len(open(path).read()) for path in glob.glob("images/*/*"))
        open("total.txt", "w").write(str(total))
    """)
    store = provtrack.open_store()
    assert rows(store.run("latest").artifacts(), "name", "kind") == [
        ("images", "dataset"),
        ("total.txt", "file"),
    ]
    assert "raw.txt" in str(store.why("total.txt"))


@pytest.mark.slow
def test_a_folder_with_older_files_is_not_claimed_and_a_copy_is_no_input():
    make("results/last_week.txt")
    tracked("""
        import shutil
        for n in range(40):
            open(f"results/{n}.txt", "w").write(str(n))
        shutil.copy("results/0.txt", "best.txt")
    """)
    assert files() == [("output", f"{name}.txt") for name in (*range(40), "best")]


@pytest.mark.slow
def test_parquet_files_are_seen():
    pytest.importorskip("pandas")
    tracked("""
        import pandas as pd
        pd.DataFrame({"x": [1]}).to_parquet("a.parquet")
        pd.read_parquet("a.parquet")
    """)
    assert files() == [("output", "a.parquet"), ("input", "a.parquet")]


@pytest.mark.slow
def test_outputs_can_be_left_where_they_are():
    tracked("open('out', 'w').write('x')", options=["--no-copy"])
    assert rows(only_run().artifacts(), "stored", "sha256") == [(False, digest(b"x"))]


def test_a_disk_is_not_taken_for_a_dataset():
    make(*(f"disk/sets/other{n}/x" for n in range(5)))
    read = make("disk/conf/a.yaml", *(f"disk/sets/mine/{n}" for n in range(40)))
    assert fold(read, [], PathClassifier("store").is_too_wide) == {
        os.path.abspath("disk/sets/mine")
    }


def test_files_in_the_working_directory_are_never_folded():
    assert fold(make(*map(str, range(40))), [], PathClassifier("store").is_too_wide) == set()


def test_a_project_inside_a_cache_keeps_its_own_files(monkeypatch):
    make(".cache/project/data", ".cache/other/data")
    monkeypatch.chdir(".cache/project")
    places = PathClassifier("/store")
    assert not places.is_ignored(os.path.abspath("data"))
    assert places.is_ignored(os.path.abspath("../other/data"))


@pytest.mark.slow
def test_an_output_that_is_logged_by_hand_comes_from_what_was_just_read():
    make("in.txt", "later.txt")
    tracked("""
        import provtrack
        from pathlib import Path
        Path("out.txt").write_text(Path("in.txt").read_text().upper())
        assert Path("out.txt").read_text()
        provtrack.log_artifact("out.txt")
        Path("later.txt").read_text()
    """)
    nodes = provtrack.open_store().why("out.txt").to_dict()["nodes"]
    assert [(node["type"], node["name"]) for node in nodes[1:]] == [
        ("save", "out.txt"),
        ("input", "in.txt"),
    ]
