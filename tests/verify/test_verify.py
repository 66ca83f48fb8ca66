import hashlib
import json
import os
import random
import shutil
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import provtrack
from provtrack._api.progress import ProgressListener, reporting_to
from provtrack._api.verify import find_run_to_verify
from provtrack._cli import main
from provtrack._format.paths import StorePaths
from tests.support import ROOT, run_script
from tests.verify.forging import with_new_crc

# The first attempt leaves an exit code; the second is killed and leaves a journal and a fault.
EVERYTHING = """
import ctypes, os, pathlib, resource, sys
import numpy as np
import provtrack

run = provtrack.start_run(run_id="r", resume="allow", params={"lr": 0.1}, flush_interval=0)
run.log({"loss": 0.5, "n": 3, "note": "é", "ids": np.arange(3)}, step=run.attempt)
run.log_samples([4, 5], {"loss": [0.1, float("nan")]}, step=run.attempt)
with run.phase("forward"):
    pass
if run.attempt == 2:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    run.flush()
    ctypes.string_at(0)
os.makedirs("small")
os.makedirs("large")
for number in range(1001):
    pathlib.Path("large", str(number)).write_text(f"large {number % 2}")
pathlib.Path("small/a").write_text("member")
pathlib.Path("model.pt").write_text("weights")
for name in ("small", "large", "model.pt"):
    run.log_artifact(name)
raise SystemExit(0)
"""


@pytest.fixture(scope="module")
def _recorded(tmp_path_factory):
    home = tmp_path_factory.mktemp("everything")
    (home / "train.py").write_text("# committed\n")
    git = ["git", "-c", "user.name=t", "-c", "user.email=t@example.org"]
    for arguments in (["init", "-q"], ["add", "train.py"], ["commit", "-qm", "first"]):
        subprocess.run([*git, *arguments], cwd=home, check=True)
    options = {"cwd": home, "env": os.environ | {"PROVTRACK_STORE": str(home / "store")}}
    for code in (0, -11):
        run_script(EVERYTHING, name=home / "train.py", code=code, **options)
    # The copy gets derived files, as a run that has ended does, and keeps the journal.
    assert main(["--store", str(home / "store"), "sync", str(home / "copy")]) == 0
    return home / "copy"


@pytest.fixture
def everything(_recorded, store):
    shutil.copytree(_recorded, store)
    for path in store.rglob("*"):
        path.chmod(0o755)
    return store / "runs" / "r"


@pytest.fixture
def verify(cli):
    def run(*arguments, status=0):
        result = cli("verify", "--json", *arguments)
        assert result.status == status, result
        return json.loads(result.out)

    return run


def report_of(run):
    view = find_run_to_verify(provtrack.open_store(run.parent.parent), run.name)
    return view.verify(store_only=True).runs[0]


def contents(run):
    paths = [*run.rglob("*"), *(run.parent.parent / "objects").rglob("*")]
    kept = (path for path in paths if path.is_file() and path.parent.name != "heartbeats")
    return {path: data for path in sorted(kept) if (data := path.read_bytes())}


def blamed(run):
    """Damage by the name of the file."""
    return {Path(f.path).name: f.state for f in report_of(run).findings if f.is_damage}


def states(answer):
    return [(each["state"], Path(each["path"]).name) for each in answer["runs"][0]["findings"]]


def replace(path, data):
    path.unlink(missing_ok=True)
    path.write_bytes(data)


def flipped(data, at, bit=0):
    return data[:at] + bytes([data[at] ^ 1 << bit]) + data[at + 1 :]


def check_flips(run, positions_in):
    assert report_of(run).findings == []
    rng = random.Random(0)
    for path, data in contents(run).items():
        for at in positions_in(path, data, rng):
            replace(path, flipped(data, at, rng.randrange(8)))
            assert blamed(run).get(path.name) == "changed", (path, at)
        replace(path, data)


@pytest.mark.slow
def test_the_fixture_has_every_kind_of_file(everything):
    files = contents(everything)
    kinds = {"journal", "metrics", "arrays", "texts", "samples", "phases", "system"}
    assert {path.parent.name for path in files} > kinds
    suffixes = {path.suffix for path in files}
    assert suffixes > {".jsonl", ".fault", ".json", ".parquet"}
    assert (".exit" in suffixes) == (sys.version_info < (3, 12))
    assert any(data.startswith(b"diff --git") for data in files.values())
    assert any(data.count(b"\n") == 1001 for data in files.values())


@pytest.mark.slow
def test_one_flipped_bit_in_any_file_is_found_and_its_file_is_named(everything):
    def positions(path, data, rng):
        edges = {0, *range(max(len(data) - 9, 0), len(data))}
        if b'"crc"' in data:  # each byte of a checksum field and a line break
            at = data.index(b'"crc"')
            edges |= set(range(at - 1, min(at + 20, len(data))))
        return sorted(edges | set(rng.sample(range(len(data)), min(len(data), 12))))

    check_flips(everything, positions)


@pytest.mark.long
@pytest.mark.timeout(1200)
def test_every_byte_of_a_finished_run_is_covered(store):
    run_script("""
        import pathlib, provtrack
        pathlib.Path("model.pt").write_text("weights")
        with provtrack.start_run(run_id="r", system_interval=None) as run:
            run.log({"loss": 0.5})
            run.log_artifact("model.pt")
    """)
    check_flips(store / "runs" / "r", lambda path, data, rng: range(len(data)))


@pytest.mark.long
def test_every_byte_of_a_killed_runs_journal_is_covered(everything):
    def positions(path, data, rng):
        return range(len(data)) if path.parent.name == "journal" else ()

    check_flips(everything, positions)


@pytest.mark.slow
def test_a_file_that_is_deleted_cut_or_added_to_is_found(everything):
    digest = report_of(everything).digest
    for path, data in contents(everything).items():
        path.unlink()
        if path.suffix == ".json":  # derived, and so free to go
            assert report_of(everything).digest == digest
        else:
            assert blamed(everything).get(path.name) == "missing", path
        for changed in (b"", data[: len(data) // 2], data[:-1], data + b"\n"):
            replace(path, changed)
            if path.suffix == ".fault" and len(changed) > len(data):  # free text, which may grow
                assert report_of(everything).digest != digest
            else:
                assert path.name in blamed(everything), (path, len(changed))
        replace(path, data)


def test_any_whole_event_line_that_is_removed_is_found(everything):
    for path in everything.glob("events/*.jsonl"):
        lines = (data := path.read_bytes()).splitlines(keepends=True)
        for index in range(len(lines)):
            replace(path, b"".join(lines[:index] + lines[index + 1 :]))
            assert blamed(everything).get(path.name) == "changed", lines[index]
        replace(path, data)


def test_a_lost_writer_is_found_by_run_json_and_without_that_by_the_digest(everything, verify):
    digest = verify("r")["runs"][0]["digest"]
    for path in everything.glob("*/g2-*"):
        path.unlink()
    assert {state for state, _ in states(verify("r", status=1))} == {"missing"}
    for name in ("run.json", "provenance.json"):
        (everything / name).unlink()
    assert states(verify("r")) == [("unverifiable", "run.json")]
    assert verify("r", "--expect", digest, status=1)["matches"] is False


@pytest.mark.slow
@pytest.mark.skipif(sys.version_info >= (3, 12), reason="only Python 3.11 writes an .exit file")
def test_an_exit_code_that_came_after_run_json_is_held_by_the_digest_alone(store, verify):
    run_script("import provtrack; provtrack.start_run(run_id='r'); raise SystemExit(0)")
    digest = verify("r")["runs"][0]["digest"]
    (path,) = store.glob("runs/r/events/*.exit")
    path.write_bytes(b"\1")
    assert verify("r", "--expect", digest, status=1)["matches"] is False


def test_a_run_that_has_lost_all_its_events_is_still_checked(everything, verify):
    shutil.rmtree(everything / "events")
    assert verify(status=1)["runs"][0]["intact"] is False
    assert verify("r", status=1)["runs"][0]["digest"] is None


def test_the_digest_outlasts_copying_and_upkeep(cli, verify, store):
    script = """
        import os, numpy as np, provtrack
        run = provtrack.start_run(run_id="r", flush_interval=0)
        for step in range(3):
            values = {"b": step, "a": float("nan"), "t": "é", "v": np.eye(2), "w": ["x", ""]}
            run.log(values, step=step, context="train")
            run.log({"a": 1.0})
            run.log_samples(["p", "q"], {"loss": [0.1, 0.2]}, step=step)
            run.log_image("i", np.zeros((2, 2), "uint8"), step=step)
            with run.phase("forward"):
                pass
        os._exit(1)
    """
    run_script(script, code=1)
    run = store / "runs" / "r"
    (report,) = verify("r")["runs"]
    assert (report["status"], bool(list(run.glob("journal/*")))) == ("crashed", True)
    for command in (["sync", "early"], ["tag", "r", "best"], ["compact"], ["sync", "late"]):
        assert cli(*command).status == 0
        assert verify("r", "--expect", report["digest"])["matches"]
    assert list(run.glob("journal/*")) == []
    assert cli("sync", "early").status == 0
    shutil.copytree(store, "copy")
    os.remove("copy/runs/r/run.json")
    os.remove("copy/runs/r/provenance.json")
    for other in ("early", "late", "copy"):
        assert verify("--store", other, "r", "--expect", f"sha256:{report['digest']}")["matches"]


def test_a_change_with_its_checksums_made_anew_changes_the_digest(everything, cli):
    assert cli("tag", "r", "best").status == 0
    (everything / "run.json").unlink()
    seen = {report_of(everything).digest}

    def assert_another_digest():
        report = report_of(everything)
        assert report.is_intact
        assert report.digest not in seen
        seen.add(report.digest)

    (events,) = everything.glob("events/g1-*.jsonl")
    lines = events.read_bytes().replace(b'"lr":0.1', b'"lr":0.2').splitlines()
    replace(events, b"".join(map(with_new_crc, lines)))
    assert_another_digest()

    (edits,) = everything.glob("events/*-e0-*")
    params = next(line for line in lines if b'"type":"params"' in line)
    replace(edits, edits.read_bytes() + with_new_crc(params))
    assert_another_digest()

    (journal,) = everything.glob("journal/*")
    data = journal.read_bytes().replace(struct.pack("<d", 0.5), struct.pack("<d", 0.25), 1)
    frames = []
    while data:
        end = 8 + int.from_bytes(data[4:8], "little")
        frames.append(data[:end] + struct.pack("<I", zlib.crc32(data[:end])))
        data = data[end + 4 :]
    replace(journal, b"".join(frames))
    assert_another_digest()


def test_the_digest_is_what_the_manual_says(verify):
    with provtrack.start_run(system_interval=None) as run:
        run.log({"b": 0.5, "a": 2}, step=1)
        run.log({"v": np.array([1.0, 2.0])})

    def encoded(cells):
        values = [cell for cell in cells if cell is not None]
        data = bytes(cell is not None for cell in cells)
        if values and isinstance(values[0], str | list):
            values = [each.encode() if isinstance(each, str) else each for each in values]
            data += b"".join(struct.pack("<q", len(each)) for each in values)
            is_list = isinstance(values[0], list)
            return data + (encoded([x for v in values for x in v]) if is_list else b"".join(values))
        return data + b"".join(struct.pack("<d" if type(v) is float else "<q", v) for v in values)

    files = {f"events/{path.name}": path.read_bytes() for path in run.path.glob("events/*")}
    for path in run.path.glob("*/*.parquet"):
        table = pq.read_table(path).drop_columns(["writer", "generation"])
        table = table.sort_by([("seq", "ascending"), ("name", "ascending")])
        columns = [c.cast("int64") if "timestamp" in str(c.type) else c for c in table.columns]
        files[f"{path.parent.name}/{path.stem}"] = b"".join(encoded(c.to_pylist()) for c in columns)
    listing = "".join(f"{hashlib.sha256(files[n]).hexdigest()}  {n}\n" for n in sorted(files))
    assert verify(run.id, "--expect", hashlib.sha256(listing.encode()).hexdigest())["matches"]


@pytest.mark.parametrize(
    ("run", "digest"),
    [
        ("killed", "e56cef06f5b185ee9a3180a8b9ba739ef0379e348dd9626cade737966ac4f31e"),
        ("resumed", "6d9e95a3e5406e77ac012d3ad137cf9dbf61ce3ab0cdf4ec1e507a0a9a4d5f5b"),
    ],
)
def test_runs_of_the_first_release_keep_their_digests(verify, run, digest):
    assert verify("--store", ROOT / "tests/stores/format-1", run, "--expect", digest)["intact"]


def test_files_on_the_disk_are_told_apart(verify, cli):
    def write(name, text=None):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text or name)
        return name

    with provtrack.start_run() as run:
        for name in ("same.csv", "edited.csv", "gone.csv", "updated.csv", "pipe.csv"):
            run.use_artifact(write(name))
        run.log_artifact(write("updated.csv", "by the run"))
        run.log_dataset("https://example.org/data.tar")
        run.log_dataset(os.path.dirname(write("images/1.png")))
        for step in (1, 2):
            run.log_artifact(write(f"step-{step}.pt"), copy=False, step=step)
            run.log_artifact(write("last.pt", f"{step}"), copy=False, step=step)
        run.log_artifact(write("kept.pt"))
        run.use_artifact("kept.pt")
    os.remove("step-1.pt")
    os.remove("kept.pt")
    harmless = {("unverifiable", "data.tar")} | {
        ("superseded", name) for name in ("updated.csv", "step-1.pt", "last.pt", "kept.pt")
    }
    before = verify(run.id)
    assert set(states(before)) == harmless

    write("edited.csv", "edited.csw")
    write("images/2.png")
    for name in ("gone.csv", "step-2.pt", "pipe.csv"):
        os.remove(name)
    os.mkfifo("pipe.csv")
    after = verify(run.id, status=1)
    assert set(states(after)) - harmless == {
        *(("changed", name) for name in ("edited.csv", "images", "pipe.csv")),
        *(("missing", name) for name in ("gone.csv", "step-2.pt")),
    }
    assert after["runs"][0]["digest"] == before["runs"][0]["digest"]
    assert "input images, file 2.png: added since" in cli("verify", run.id).out
    assert states(verify(run.id, "--store-only")) == []


@pytest.mark.slow
def test_a_whole_store_is_checked_with_each_object_read_once(store, cli, verify):
    Path("model.pt").write_bytes(os.urandom(3 << 20))
    for name in "abc":
        with provtrack.start_run(run_id=name) as run:
            run.log_artifact("model.pt")
    chunks, paths, listener = [], StorePaths(store), ProgressListener()
    listener.add_bytes = chunks.append
    with reporting_to(listener):
        assert [run.is_intact for run in provtrack.open_store().verify().runs] == [True] * 3
    assert chunks.count(1 << 20) == 3

    result = cli("verify")
    assert (result.rows[-1][-2:], result.err) == (["none", "damaged."], "")
    saved = paths.object(hashlib.sha256(Path("model.pt").read_bytes()).hexdigest())
    replace(saved, flipped(saved.read_bytes(), 2 << 20))
    assert [each["intact"] for each in verify(status=1)["runs"]] == [False] * 3
    shutil.rmtree(store / "runs")
    assert [each["state"] for each in verify(status=1)["other_objects"]] == ["changed"]


def test_a_live_run_is_intact_and_has_no_digest_yet(verify):
    with provtrack.start_run(flush_interval=0) as run:
        run.log({"x": 1})
        (report,) = verify(run.id)["runs"]
        assert (report["status"], report["digest"], report["findings"]) == ("running", None, [])
        assert verify(run.id, "--expect", "0" * 64, status=1)["matches"] is False


@pytest.mark.slow
def test_a_read_only_store_can_be_checked(everything, store):
    subprocess.run(["chmod", "-R", "a-w", store], check=True)
    before = {path: path.stat().st_mtime_ns for path in store.rglob("*")}
    subprocess.run([sys.executable, "-m", "provtrack", "verify"], check=True, capture_output=True)
    assert {path: path.stat().st_mtime_ns for path in store.rglob("*")} == before


def test_bad_use_is_refused(everything, cli):
    assert "64 hex digits" in cli("verify", "r", "--expect", "abc").refusal
    assert "Name it" in cli("verify", "--expect", "0" * 64).refusal
    assert "No run matches 'q'" in cli("verify", "q").refusal


def test_python_gets_the_findings_and_the_digest_with_nothing_printed(capfd):
    Path("data.csv").write_text("1")
    with provtrack.start_run() as run:
        run.use_artifact("data.csv")
    view = provtrack.open_store().run(run.id)
    capfd.readouterr()
    first = view.verify()
    assert (repr(first), first.matches) == ("<VerifyResult ok=True runs=1 findings=0>", None)
    assert view.verify(expect=f"SHA256:{first.digest.upper()}").ok
    other = view.verify(expect="0" * 64)
    assert (other.ok, other.is_intact, other.matches) == (False, True, False)

    Path("data.csv").write_text("22")
    for checked in (view, provtrack.open_store()):
        result = checked.verify()
        assert not result.ok
        assert [(each.state, each.place) for each in result.findings] == [("changed", "disk")]
        assert checked.verify(store_only=True).ok
    assert capfd.readouterr() == ("", "")


def test_python_refuses_a_malformed_digest_and_a_run_that_is_gone(everything):
    view = provtrack.open_store().run("r")
    for digest, error in (("abc", ValueError), ("", ValueError), (5, TypeError)):
        with pytest.raises(error, match="64 hex digits"):
            view.verify(expect=digest)
    shutil.rmtree(everything)
    with pytest.raises(provtrack.NotFoundError, match="no longer at"):
        view.verify()
