"""`log_dataset` leads from a Hugging Face dataset to its raw files."""

import hashlib
import json
import os
import sys
from pathlib import Path

import pytest

import provtrack
from provtrack._probes.program.dataset_sources import sources_at
from tests.support import rows, run_script

datasets = pytest.importorskip("datasets")
torch = pytest.importorskip("torch")

pytestmark = pytest.mark.filterwarnings("error::provtrack.ProvtrackWarning")


@pytest.fixture(autouse=True)
def _raw_files_and_own_cache(tmp_path, monkeypatch, _own_store_and_directory):
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "DOWNLOADED_DATASETS_PATH", tmp_path / "downloads")
    for name in ("train", "test", "extra"):
        write(f"{name}.jsonl", name)


def write(path, word):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("".join(json.dumps({"text": f"{word} {n}"}) + "\n" for n in range(4)))


def load(name="train", **options):
    return datasets.load_dataset("json", data_files=f"{name}.jsonl", split="train", **options)


def splits(**options):
    files = {"train": "train.jsonl", "test": "test.jsonl"}
    return datasets.load_dataset("json", data_files=files, **options)


def logged(dataset):
    with provtrack.start_run() as run:
        run.log_dataset(dataset, context="train")
    return provtrack.open_store().run(run.id)


def hashed(view):
    inputs = rows(view.artifacts(), "path", "sha256")
    return {os.path.relpath(path): sha256 for path, sha256 in inputs if sha256}


def digests(*names):
    return {name: hashlib.sha256(Path(name).read_bytes()).hexdigest() for name in names}


def with_length(row):
    return {"length": len(row["text"])}


class Wrapper(torch.utils.data.Dataset):
    def __init__(self, rows):
        self.rows = rows

    def __len__(self):
        return len(self.rows)


def wrapped():
    subset = torch.utils.data.Subset(Wrapper(load()), [0])
    return torch.utils.data.DataLoader(subset + Wrapper(load("extra")["text"]))


TRAIN, BOTH, WITH_EXTRA = ["train"], ["train", "test"], ["train", "extra"]
WAYS = {
    "plain": (load, TRAIN),
    "from_json": (lambda: datasets.Dataset.from_json("train.jsonl"), TRAIN),
    "map and filter": (lambda: load().map(with_length).filter(lambda row: row["length"]), TRAIN),
    "own fingerprint": (lambda: load().map(with_length, new_fingerprint="mine"), TRAIN),
    "in memory": (lambda: load(keep_in_memory=True).map(with_length), TRAIN),
    "select and shuffle": (lambda: load().select([2, 0]).shuffle().with_format("torch"), TRAIN),
    "train_test_split": (lambda: load().train_test_split(0.5)["test"], TRAIN),
    "concatenate": (
        lambda: datasets.concatenate_datasets([load(), load("extra")]).map(with_length),
        WITH_EXTRA,
    ),
    "interleave": (lambda: datasets.interleave_datasets([load(), load("extra")]), WITH_EXTRA),
    "all splits": (lambda: splits().map(with_length), BOTH),
    "one split": (lambda: splits().map(with_length)["test"], ["test"]),
    "slice": (lambda: splits(split="train[:50%]"), TRAIN),
    "sum of splits": (lambda: splits(split="train[:2]+test"), BOTH),
    "glob": (lambda: load("t*"), BOTH),
    "stream": (lambda: splits(streaming=True)["train"].map(with_length).shuffle().take(2), TRAIN),
    "all streams": (lambda: splits(streaming=True), BOTH),
    "mixed streams": (
        lambda: datasets.interleave_datasets(
            [load(streaming=True), load("extra").to_iterable_dataset(num_shards=2)]
        ),
        WITH_EXTRA,
    ),
    "torch wrappers": (wrapped, WITH_EXTRA),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_dataset_leads_to_its_raw_files_with_a_cold_or_warm_cache(way):
    make, names = WAYS[way]
    for view in (logged(make()), logged(make())):
        assert hashed(view) == digests(*(f"{name}.jsonl" for name in names))
        assert view.gaps == []


def test_many_files_are_their_folder_only_if_it_holds_nothing_else():
    for number in range(32):
        write(f"data/train/{number}.jsonl", number)
    write("data/test/0.jsonl", "test")
    by_folder = datasets.load_dataset("json", data_dir="data")
    assert hashed(logged(by_folder["train"])).keys() == {"data/train"}
    write("data/train/unused.txt", "unused")
    files = [f"data/train/{number}.jsonl" for number in range(32)]
    assert hashed(logged(by_folder["train"])) == digests(*files)


@pytest.mark.parametrize(
    ("change", "reason"), [(lambda path: write(path, "other"), "changed"), (os.remove, "gone")]
)
def test_a_file_that_is_not_as_it_was_loaded_is_a_gap_and_no_input(change, reason):
    dataset = splits()
    change("train.jsonl")
    with pytest.warns(provtrack.ProvtrackWarning, match=f"train.jsonl, which has {reason} since"):
        view = logged(dataset)
    assert hashed(view) == digests("test.jsonl")
    assert [(gap.kind, gap.path) for gap in view.gaps] == [
        ("described_only", os.path.abspath("train.jsonl"))
    ]


def test_a_stale_cache_does_not_claim_the_new_bytes():
    load()
    before = os.stat("train.jsonl")
    write("train.jsonl", "TRAIN")
    os.utime("train.jsonl", ns=(before.st_atime_ns, before.st_mtime_ns))  # as `cp -p` does
    stale = load()
    assert stale[0]["text"] == "train 0"
    with pytest.warns(provtrack.ProvtrackWarning, match="may have changed since its cache"):
        assert hashed(logged(stale)) == {}
    assert hashed(logged(load(download_mode="force_redownload"))) == digests("train.jsonl")


def test_a_saved_dataset_is_its_folder_and_outlives_its_raw_files():
    splits().map(with_length).save_to_disk("prepared")
    loaded = datasets.load_from_disk("prepared")["train"].filter(lambda row: row["length"])
    assert hashed(logged(loaded)).keys() == {"prepared/train", "train.jsonl"}
    write("train.jsonl", "other")
    view = logged(loaded)
    assert (hashed(view).keys(), view.gaps) == ({"prepared/train"}, [])


def test_rows_that_came_from_no_file_are_a_gap():
    typed = datasets.Dataset.from_dict({"text": ["typed"]})
    assert [gap.kind for gap in logged(typed).gaps] == ["described_only"]
    for mixed in (datasets.concatenate_datasets([load(), typed]), Wrapper(load()) + Wrapper([1])):
        view = logged(mixed)
        assert hashed(view) == digests("train.jsonl")
        assert [gap.message[:20] for gap in view.gaps] == ["Part of the data set"]


def test_a_file_of_the_hub_is_its_download_or_else_its_revision(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    revision = f"hf://datasets/lab/reviews@{'a' * 40}"
    urls = [f"{revision}/data/{number}.jsonl" for number in range(2)]
    assert [file.path for file in sources_at(urls, 0).files] == [revision]
    snapshot = tmp_path / "datasets--lab--reviews" / "snapshots" / ("a" * 40)
    for number in range(2):
        write(snapshot / "data" / f"{number}.jsonl", number)
    assert [file.path for file in sources_at(urls, 0).files] == [str(snapshot)]


def test_a_projects_own_datasets_package_is_left_alone():
    Path("datasets").mkdir()
    Path("datasets/__init__.py").touch()
    Path("datasets/load.py").write_text("ROWS = 3")
    script = "import provtrack, datasets.load; print(datasets.load.ROWS)"
    done = run_script(script, launcher=[sys.executable, "-Werror"])
    assert (done.stdout, done.stderr) == ("3\n", "")
