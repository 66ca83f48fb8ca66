import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import provtrack
from provtrack._recorder.disk import flusher
from provtrack._storage.s3 import mirror
from provtrack._storage.s3.paths import open_bucket
from provtrack._storage.s3.placeholders import is_placeholder, status_of
from provtrack._storage.s3.size_limit import SETTING, limit_bytes, unpin
from tests.storage.s3.runs import save

pytestmark = pytest.mark.slow


@pytest.fixture
def upload(cli, s3, monkeypatch, tmp_path):
    """Records a run of several files and uploads it. Readers then get a cache of their own."""
    monkeypatch.setattr(flusher, "SEGMENT_BYTES", 200_000)

    def record(run_id, steps=6000):
        rows = np.random.default_rng(0).random((steps, 10)).tolist()
        with provtrack.start_run(run_id=run_id, system_interval=None) as run:
            run.log({"rare": 1.0}, step=0)
            for step, row in enumerate(rows):
                run.log(dict(zip("abcdefghij", row, strict=True)), step=step)
                if step % 500 == 0:
                    run.flush()
        with monkeypatch.context() as patch:
            patch.setenv("XDG_CACHE_HOME", str(tmp_path / "uploader"))
            assert cli("sync", s3.url).status == 0
        s3.asked("GET")
        return provtrack.open_store().run(run_id).metrics()

    return record


def content(folder):
    paths = (Path(top, name) for top, _, names in os.walk(folder) for name in names)
    found = {path: status_of(path) for path in paths}
    return {path: each.st_size for path, each in found.items() if each and not is_placeholder(each)}


def test_a_query_larger_than_the_limit_answers_and_stays_within_it(s3, upload, monkeypatch):
    expected = upload("run", steps=12_000)
    tables = [size for key, size in s3.sizes().items() if "/metrics/" in key]
    limit = sum(tables) // 2
    monkeypatch.setenv(SETTING, str(limit))
    sizes = []
    s3.relay.before = lambda method, key: sizes.append(sum(content("cache").values()))
    store = provtrack.open_store(s3.url)
    assert store.run("run").metrics().equals(expected)
    assert store.verify().ok
    assert max(tables) < max(sizes) <= limit


def test_what_was_used_longest_ago_goes_first_even_if_it_is_derived(s3, upload, monkeypatch):
    for run_id in ("first", "second", "third"):
        upload(run_id)
    store = provtrack.open_store(s3.url)
    (rollup := store.path / "cache" / "rollups" / "first" / "file").parent.mkdir(parents=True)
    rollup.write_bytes(bytes(100_000))
    for run_id in ("first", "second", "first"):
        store.run(run_id).metrics()
    monkeypatch.setenv(SETTING, str(int(sum(content("cache").values()) * 1.15)))
    store = provtrack.open_store(s3.url)
    store.run("third").metrics()
    s3.asked("GET")
    store.run("first").metrics()
    assert (s3.asked("GET"), rollup.exists()) == ([], False)
    store.run("second").metrics()
    assert any("/second/metrics/" in key for key in s3.asked("GET"))


def test_readers_beside_one_another_stay_right_with_no_room_at_all(s3, upload, monkeypatch):
    expected = upload("run")
    monkeypatch.setenv(SETTING, "0")
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3.direct)  # the relay would need this process's GIL
    source = """if True:
        import sys, provtrack
        expected = provtrack.open_store().run("run").metrics()
        view = provtrack.open_store(sys.argv[1]).run("run")
        print(flush=True)
        assert all(view.metrics().equals(expected) for _ in range(8))
    """

    def read(_):
        return provtrack.open_store(s3.url).run("run").metrics().equals(expected)

    with subprocess.Popen([sys.executable, "-c", source, s3.url], stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        with ThreadPoolExecutor(3) as pool:
            assert all(pool.map(read, range(12)))
    assert other.returncode == 0


def test_a_fetched_file_stays_until_its_reader_moves_on(s3, upload, monkeypatch):
    upload("run")
    monkeypatch.setenv(SETTING, "0")
    paths = open_bucket(s3.url).run("run")
    paths.refresh()
    first, second, third, *_ = sorted(paths.root.glob("metrics/*"))
    paths.fetch(first)
    with ThreadPoolExecutor(1) as other:
        other.submit(paths.fetch, second).result()
        assert first.read_bytes().startswith(b"PAR1")
        unpin()
        other.submit(paths.fetch, third).result()
    assert [is_placeholder(path.stat()) for path in (first, second, third)] == [True, True, False]


def test_an_artifact_whose_path_was_given_out_stays_for_an_hour(cli, s3, upload, monkeypatch):
    save("saved")
    os.mkdir("shards")
    Path("shards", ".hidden").write_text("shard")
    with provtrack.start_run(run_id="sharded", system_interval=None) as run:
        run.log_artifact("shards")
    upload("run")
    monkeypatch.setenv(SETTING, "0")
    store = provtrack.open_store(s3.url)
    file = store.run("saved").artifact_path("model.pt")
    Path("shards", ".hidden").unlink()
    folder = store.run("sharded").artifact_path("shards")
    store.run("run").metrics()
    assert (file.read_bytes(), (folder / ".hidden").read_text()) == (b"weights", "shard")
    for path in (file, folder, folder / ".hidden"):
        os.utime(path, (0, 0 if path == folder else path.stat().st_mtime))
    store.run("run").metrics()
    assert (is_placeholder(file.stat()), folder.exists()) == (True, False)
    assert store.run("saved").artifact_path("model.pt").read_bytes() == b"weights"


def test_a_narrow_query_fetches_footers_and_only_the_files_with_its_rows(s3, upload, monkeypatch):
    monkeypatch.setattr(mirror, "_MIN_BYTES_FOR_FOOTER", 0)
    upload("other", steps=10)
    upload("run")
    store = provtrack.open_store(s3.url)

    def fetched():
        return [path for path in content("cache") if path.suffix == ".parquet"]

    assert store.sql("FROM metrics WHERE run_id = 'run' AND name = 'rare'").num_rows == 1
    assert len(fetched()) == 1
    reads = store.split("metrics", "c", run_ids=["run"], min_step=5990, max_rows=1000)
    assert sum(read().num_rows for read in reads) == 10
    assert len(fetched()) == 2 < sum("/run/metrics/" in key for key in s3.sizes())
    assert not any("/other/" in key for key in s3.asked("GET"))


def test_the_limit_takes_units_and_a_bad_one_is_named(cli, s3, upload, monkeypatch):
    upload("run", steps=1)
    for given, size in {"": 10 << 30, "5": 5, "1.5 gb": 1_500_000_000, "2MiB": 2 << 20}.items():
        monkeypatch.setenv(SETTING, given)
        assert limit_bytes() == size
    monkeypatch.setenv(SETTING, "-1")
    assert f"{SETTING}='-1' is not a size" in cli("runs", "--store", s3.url).refusal
