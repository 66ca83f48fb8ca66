"""The real wandb writes these tests' folders, by the calls in wandb_program.py."""

import hashlib
import importlib.util
import io
import json
import math
import os
import random
import shutil
import signal
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest

import provtrack
from provtrack.integrations import wandb as drop_in
from tests.importers.looks import notices, outcomes, points, snapshot
from tests.oracles import offline, python_of
from tests.support import rows

pytestmark = pytest.mark.slow
PROGRAM = Path(__file__).with_name("wandb_program.py")
BLOCK = 32768
OLD = [pytest.param(release, marks=pytest.mark.long) for release in ("0.13", "0.17")]


def generated_calls():
    choose = random.Random(0)

    def value(depth):
        if depth < 2 and choose.random() < 0.3:
            return {key: value(depth + 1) for key in choose.sample("xyz", 2)}
        return choose.choice([choose.gauss(0, 1e-9), choose.randrange(2**60), True, math.inf])

    calls, step = [], 0
    for number in range(200):
        step += 5
        names = choose.sample(["loss", "a/b", "é 字", "p.q"], 2)
        # wandb keeps one value of a name at a step, so each call has names of its own.
        row = {f"{name}{number % 7}": value(0) for name in names}
        calls.append((row, choose.choice([{}, {"commit": False}, {"step": step, "commit": True}])))
    return [*calls, ({"end": 1}, {})]


@pytest.fixture(scope="module", params=["installed", *OLD])
def made(request, tmp_path_factory):
    """The folder in which a release of wandb has run every part of the program."""
    if request.param != "installed":
        python = python_of(f"long/wandb-{request.param}")
    elif importlib.util.find_spec("wandb"):
        python = sys.executable
    else:
        pytest.skip("needs wandb")
    folder = tmp_path_factory.mktemp("wandb")
    (folder / "rows.json").write_text(json.dumps(generated_calls()))
    parts = "everything", "generated", "failed", "resumed", "killed"
    # A file takes the output, since a pipe would stay open for as long as any child lives.
    with open(folder / "printed", "w") as printed:
        command = offline("env", f"HOME={folder}", python, PROGRAM, *parts)
        done = subprocess.run(command, cwd=folder, stdout=printed, stderr=printed)
    assert done.returncode == -signal.SIGKILL, (folder / "printed").read_text()
    return folder


def copy_of(made, part):
    """Copy a part's `wandb/` into the test's folder, and return the run folders there."""
    shutil.copytree(made / part / "wandb", "wandb", symlinks=True)
    return sorted(Path("wandb").glob("offline-run-*"))


def log_in(folder):
    return next(folder.glob("*.wandb"))


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def artifacts(view):
    return {row["name"]: row for row in view.artifacts().to_pylist() if row["kind"] != "log"}


def test_a_run_has_its_labels_config_and_process(made, imported):
    before = snapshot(made / "everything")
    view = imported(made / "everything")
    assert snapshot(made / "everything") == before
    assert (view.name, view.experiment, view.group) == ("red-fox-2", "digits", "foxes")
    assert (view.tags, view.status) == (["a", "b", "c"], "finished")
    assert view.params == {
        "lr": 0.2,
        "model.width": 16,
        "layers": [1, 2],
        "seed": None,
        "late": True,
        "wandb.id": "all1",
        "wandb.job_type": "train",
        "wandb.notes": "A first try.",
    }
    (attempt,) = view.describe()["attempts"]
    assert attempt["command"][1:3] == [str(PROGRAM), "everything"]
    assert attempt["ranks"][0]["host"] == os.uname().nodename
    texts = rows(view.texts(context="console"), "name", "value")
    assert {("stdout", "hello"), ("stderr", "100%")} <= set(texts)
    assert not notices(view)


def test_history_and_summary_are_as_logged(made, imported):
    view = imported(made / "everything")
    logged = rows(view.metrics(), "context", "name", "step", "value")
    assert sorted(map(str, logged)) == sorted(
        str(point)
        for point in [
            *((None, "loss", step, 1 / (step + 1)) for step in range(3)),
            *((None, n, s, float(s)) for n in ("deep/er/n", "a.b", "epoch") for s in range(3)),
            *[(None, "val/acc", 10, 0.5), (None, "val/acc", 11, 0.75), (None, "flag", 11, 1.0)],
            *[(None, "epoch", 10, 2.0), (None, "epoch", 11, 2.0)],  # `step_metric` repeats it.
            *[(None, "nan", 12, math.nan), (None, "inf", 12, -math.inf)],
            (None, "big", 12, 2.0**62),
            ("summary", "best", 0, 0.9),
            ("summary", "final/f1", 0, 0.8),
            ("summary", "loss", 0, 0.01),
        ]
    )
    assert view.metrics("big")["int_value"].to_pylist() == [2**62 + 1]
    assert (view.summary("loss").best, view.summary("val/acc").best) == (1 / 3, 0.75)
    started = (made / "rows.json").stat().st_mtime
    ended = (made / "printed").stat().st_mtime
    assert all(started < time.timestamp() < ended for time in view.metrics()["time"].to_pylist())


def test_media_are_as_logged(made, imported):
    from PIL import Image

    view = imported(made / "everything")
    pixels = np.arange(4 * 6 * 3, dtype=np.uint8).reshape(4, 6, 3)
    expected = {"one": [pixels], "many": [pixels + 1, pixels + 2]}
    for name, arrays in (expected | {"photo": [Image.open(made / "photo.jpg")]}).items():
        images = [Image.open(io.BytesIO(png)) for png in view.images(name)["value"].to_pylist()]
        assert np.array_equal(images, arrays)
    assert rows(view.arrays("hist"), "step", "dtype", "value") == [
        (13, "histogram", [0, 0.5, 3, 0.5, 1, 4])
    ]
    texts = rows(view.texts("word", "table", "one/caption", "alert"), "name", "value")
    assert dict(texts) == {
        "word": "héllo",
        "table": '{"columns": ["x", "y"], "data": [[1, "a"], [2, "b"]]}',
        "one/caption": "first",
        "alert": "Low: accuracy fell",
    }
    assert "<p>hi</p>" in view.artifact_path("page", in_store=True).read_text()


def test_generated_calls_give_the_points_that_the_drop_in_gives(made, imported):
    with drop_in.init() as run:
        for row, options in generated_calls():
            run.log(row, **options)
    ours, theirs = provtrack.open_store().run(run.id), imported(made / "generated")
    columns = "name", "step", "value", "int_value"
    assert ours.metrics().num_rows > 400
    assert set(rows(theirs.metrics(), *columns)) == set(rows(ours.metrics(), *columns))


@pytest.mark.parametrize("made", ["installed"], indirect=True)
def test_system_stats_have_provtracks_names_and_units(made, imported):
    view = imported(made / "everything")
    assert 10e6 < view.system("memory_rss_bytes")["value"][0].as_py() < 10e9
    assert view.system("wandb.proc.cpu.threads")["value"][0].as_py() >= 1


def test_artifacts_have_the_digests_of_the_bytes_that_were_logged(made, imported):
    view = imported(made / "everything")
    saved = artifacts(view)
    assert saved.keys() == {"net", "edited", "pair", "linked", "page", "notes.txt", "weights.pt"}
    for name in ("net", "linked", "weights.pt"):
        assert saved[name]["sha256"] == sha256(b"weights")
    assert saved["edited"]["sha256"] == sha256(b"before")
    assert (view.artifact_path("pair", in_store=True) / "w/a.pt").read_bytes() == b"weights"
    metadata = json.loads(saved["net"]["metadata"])
    assert (saved["net"]["kind"], metadata["k"], metadata["wandb"]["aliases"]) == (
        "model",
        1,
        ["best"],
    )


def test_bytes_that_cannot_be_vouched_for_get_no_digest(made, imported):
    (folder,) = copy_of(made, "everything")
    Path("weights.pt").write_bytes(b"weights")  # This has the MD5 in the log,
    Path("edited.txt").write_text("after!")  # and this has only the size.
    (folder / "files/weights.pt").unlink()
    (folder / "files/weights.pt").symlink_to(Path("weights.pt").absolute())
    os.utime("weights.pt", (2**32, 2**32))
    next(folder.glob("files/media/images/one_*")).write_bytes(b"\x89PNG, but another")
    shutil.rmtree(folder / "files/media/table")
    staged = (made / ".local").rename(made / "hidden")  # `wandb sync` deletes these copies.
    try:
        view = imported("wandb")
    finally:
        staged.rename(made / ".local")
    digests = {name: row["sha256"] for name, row in artifacts(view).items()}
    assert digests["net"] == sha256(b"weights")
    assert digests["edited"] is digests["pair"] is digests["weights.pt"] is None
    assert "'edited' is recorded without its content" in notices(view)
    assert "media whose files are missing or changed (2)" in notices(view)
    assert view.images("many").num_rows == 2


def test_a_failed_run_keeps_its_code_but_no_secret_and_no_odd_value_costs_another(made, imported):
    view = imported(made / "failed")
    assert (view.status, view.describe()["attempts"][0]["ranks"][0]["exit_code"]) == ("failed", 3)
    assert (view.params["api_key"], view.params["lr"]) == ("[REDACTED]", 0.1)
    assert "my key is [REDACTED]" in view.texts("stdout")["value"].to_pylist()
    assert points(view, "loss") == [(0, 1.0)]
    assert "The param 'a' is left out" in notices(view)


def test_the_folders_of_a_resumed_run_are_its_attempts(made, bring):
    first, second = copy_of(made, "resumed")
    second.rename("aside")
    (before,) = bring(first)
    Path("elsewhere/wandb").mkdir(parents=True)
    Path("aside").rename("elsewhere" / second)
    (after,) = bring("elsewhere", "wandb")
    assert (after["outcome"], after["id"]) == ("updated", before["id"])
    view = provtrack.open_store().run(after["id"])
    assert rows(view.metrics("loss"), "step", "value") == [(0, 0), (1, 1), (2, 2), (3, 3)]
    attempts = view.describe()["attempts"]
    assert [(a["params"]["part"], a["status"]) for a in attempts] == [
        (0, "finished"),
        (1, "finished"),
    ]
    saved = artifacts(view)
    assert saved["part0.txt"]["attempt"] + 1 == saved["part1.txt"]["attempt"]


def test_a_run_is_one_however_it_is_named_or_copied(made, bring):
    folders = copy_of(made, "resumed")
    shutil.copytree(
        "wandb",
        "without-links",
        ignore_dangling_symlinks=True,
        ignore=lambda *_: ["logs", "debug.log", "debug-internal.log"],
    )
    (first,) = bring("wandb/latest-run")
    for paths in (["wandb"], folders, [log_in(folders[0])], ["without-links"], ["."]):
        assert [(run["outcome"], run["id"]) for run in bring(*paths)] == [
            ("unchanged", first["id"])
        ]


def test_a_lone_log_is_found_by_its_content_and_its_folder_adds_to_it(made, bring):
    Path("mail").mkdir()
    shutil.copy(log_in(made / "everything/wandb/latest-run"), "mail/attachment.dat")
    (lone,) = bring("mail")
    assert points(provtrack.open_store().run(lone["id"]), "val/acc") == [(10, 0.5), (11, 0.75)]
    (whole,) = bring(made / "everything")
    assert (whole["outcome"], whole["id"]) == ("updated", lone["id"])


def steps_of(view):
    losses = points(view, "loss")
    assert all(value == step / 2 for step, value in losses)
    return [step for step, _ in losses]


def test_a_killed_run_gives_what_is_whole_and_a_growing_one_is_brought_up_to_date(made, bring):
    (folder,) = copy_of(made, "killed")
    data, counts, results = log_in(folder).read_bytes(), [], []
    for size in (5000, BLOCK, BLOCK + 3, len(data) // 2, len(data)):
        log_in(folder).write_bytes(data[:size])
        results += bring("wandb")
        view = provtrack.open_store().run(results[0]["id"])
        counts.append(len(steps_of(view)))
        assert steps_of(view) == list(range(counts[-1]))
        assert view.status == "interrupted"
        assert "killed, or is still going" in notices(view)
    assert counts == sorted(counts)
    assert 0 < counts[0] < 150 <= counts[-1]
    assert outcomes(results + bring("wandb")) == ["added", *["updated"] * 4, "unchanged"]


def test_a_record_of_several_blocks_is_whole(made, imported):
    assert dict(rows(imported(made / "killed").texts("text"), "step", "value"))[20] == "x" * 70_000


@pytest.mark.parametrize("damage", ["a byte", "a block", "the first block"])
def test_damage_costs_only_the_records_that_it_touches(made, imported, damage, monkeypatch):
    whole = steps_of(imported(made / "killed"))
    monkeypatch.setenv("PROVTRACK_STORE", "other")
    (folder,) = copy_of(made, "killed")
    data = bytearray(log_in(folder).read_bytes())
    start = 0 if damage == "the first block" else 6 * BLOCK
    end = start + BLOCK
    if damage == "a byte":
        start = data.index(b"_step", start + 2000)
        end = start + 1
    data[start:end] = bytes(end - start)
    log_in(folder).write_bytes(data)
    view = imported("wandb")
    lost = sorted(set(whole) - set(steps_of(view)))
    assert len(lost) <= 1 if damage == "a byte" else 0 < len(lost) < BLOCK / 300
    assert whole[-1] not in lost
    assert f"damaged in 1 of its blocks, from byte {start - start % BLOCK:,} on" in notices(view)


CONFIG = """\
_wandb: {value: {cli_version: 0.19.1}}
lr: {value: 1e-05}
model:
  value: !!python/object/apply:os.mkdir [executed]
"""
METADATA = {
    "startedAt": "2024-01-02T03:04:05.000006",
    "program": "-m train",
    "args": ["--token", "hunter2hunter2"],
    "host": "node7",
    "git": {"remote": "https://me:swordfish99@example.org/r.git", "commit": "ab" * 20},
}


@pytest.mark.parametrize(
    ("log", "said"),
    [(None, "file is missing"), ("version https://git-lfs.github.com/spec/v1\n", "Git LFS")],
)
def test_a_folder_without_its_log_gives_config_and_summary(imported, log, said):
    files = Path("repo/wandb/run-20240102_030405-abc/files")
    files.mkdir(parents=True)
    (files / "config.yaml").write_text(CONFIG)
    summary = '{"loss": {"min": 0.5}, "acc": NaN, "_step": 9, "_wandb": {"runtime": 3}}'
    (files / "wandb-summary.json").write_text(summary)
    (files / "wandb-metadata.json").write_text(json.dumps(METADATA))
    (files / "output.log").write_text("one\r\ntwo\n")
    if log:
        files.with_name("run-abc.wandb").write_text(log)
    view = imported("repo")
    assert (view.name, view.experiment) == ("abc", "repo")
    assert view.params == {
        "lr": 1e-5,
        "model": ["executed"],
        "wandb.id": "abc",
        "wandb.commit": "ab" * 20,
        "wandb.remote": "https://me:[REDACTED]@example.org/r.git",
    }
    assert not Path("executed").exists()
    assert rows(view.metrics(), "context", "name") == [("summary", "loss/min"), ("summary", "acc")]
    assert view.texts("stdout")["value"].to_pylist() == ["one\ntwo"]
    assert said in notices(view)
    assert "there is no history" in notices(view)
    (attempt,) = view.describe()["attempts"]
    assert attempt["command"] == ["python", "-m", "train", "--token", "[REDACTED]"]


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (b"", "no values"),
        (b":W&B\xe1\xbe\x00", "no values"),
        (b"\0" * 100, "is damaged"),
        (b":W&B\xe1\xbe\x07", "version 7 of W&B's format"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    ],
)
def test_an_import_of_nothing_fails(bring, data, said):
    Path("run-abc.wandb").write_bytes(data)
    assert said in bring("run-abc.wandb", status=2)


def test_records_that_only_an_online_run_has(imported):
    """wandb's own classes encode these, since its calls for them need W&B's server."""
    messages = pytest.importorskip("wandb.proto.wandb_internal_pb2")
    packed = {"_type": "histogram", "values": [1, 2], "packedBins": {"min": 1, "size": 2}}
    stats = {"gpu.0.powerWatts": "70", "gpu.1.powerWatts": "80", "network": '{"sent": 5}'}
    row = [
        {"key": "typed", "integer": -3},
        {"key": "hist", "value_json": json.dumps(packed)},
        {"key": "stolen", "value_json": '{"_type": "html-file", "path": "../../secret"}'},
    ]
    records = [
        {"run": {"run_id": "abc", "branch_point": {"run": "old", "value": 7}}},
        {"use_artifact": {"name": "mnist:v3", "type": "dataset"}},
        {"stats": {"item": [{"key": key, "value_json": text} for key, text in stats.items()]}},
        {"history": {"item": row, "step": {"num": 8}}},
        {"exit": {"exit_code": 255}},
    ]
    data = b":W&B\xe1\xbe\x00"
    for record in records:
        chunk = b"\1" + messages.Record(**record).SerializeToString()
        data += struct.pack("<IH", zlib.crc32(chunk), len(chunk) - 1) + chunk
    Path("run/files").mkdir(parents=True)
    Path("run/run-abc.wandb").write_bytes(data)
    Path("secret").write_text("not the run's")
    view = imported("run")
    assert (view.status, view.params["wandb.fork_from"]) == ("interrupted", "old?_step=7")
    assert points(view, "typed") == [(8, -3)]
    assert view.arrays("hist")["value"].to_pylist() == [[1, 3, 1, 3, 5, 2]]
    assert set(rows(view.system(), "name", "device", "value")) == {
        ("gpu_power_watts", "gpu0", 70),
        ("gpu_power_watts", "gpu1", 80),
        ("network_send_cumulative_bytes", None, 5),
    }
    (used,) = artifacts(view).values()
    assert (used["name"], used["role"], used["sha256"]) == ("mnist", "input", None)
