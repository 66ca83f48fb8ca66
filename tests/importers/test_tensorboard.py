import io
import math
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import provtrack
from tests.importers.looks import notices, outcomes, points, snapshot
from tests.support import column, rows, run_script

torch = pytest.importorskip("torch")
hparams_pb = pytest.importorskip("tensorboard.plugins.hparams.summary_v2").hparams_pb
SummaryWriter = pytest.importorskip("torch.utils.tensorboard").SummaryWriter
drop_in = pytest.importorskip("provtrack.integrations.tensorboard")

T0 = 1_700_000_000


def write(folder, steps, **options):
    with SummaryWriter(folder, **options) as writer:
        for step in steps:
            writer.add_scalar("loss", step / 4, step, walltime=T0 + step)
    return max(Path(folder).glob("events*"), key=lambda path: path.stat().st_mtime_ns)


def test_every_kind_of_value_arrives_as_it_was_written(imported):
    picture = np.arange(24, dtype=np.uint8).reshape(2, 4, 3)
    with SummaryWriter("logs/first") as writer:
        for step, value in enumerate([0.1, math.nan, -math.inf]):
            writer.add_scalar("single", value, step, walltime=T0 + step + 0.25)
        writer.add_scalar("double", 0.1, 2**40, new_style=True, double_precision=True)
        writer.add_scalars("acc/top", {"train": 0.5, "dev": 0.25}, 3)
        writer.add_text("sample", "naïve\ntext", 4)
        writer.add_histogram("weights", np.array([0.0, 1, 1, 4]), 5, bins=4)
        writer.add_image("digit", picture, 6, dataformats="HWC")
        writer.add_tensor("ids", torch.tensor([[2**60 + 1, 2]]), 7)
        writer.add_audio("sound", np.zeros(8), 8)
        writer.add_hparams({"lr": 0.1, "depth": 3, "net": "mlp"}, {"single": 9})
    view = imported("logs")

    assert (view.name, view.experiment, view.status) == ("first", "logs", "finished")
    single = view.metrics("single").to_pylist()
    assert [repr(each["value"]) for each in single[:3]] == ["0.10000000149011612", "nan", "-inf"]
    assert single[1]["time"].timestamp() == T0 + 1.25
    assert (single[3]["context"], single[3]["value"]) == ("hparams", 9)
    assert points(view, "double") == [(2**40, 0.1)]
    assert points(view, "acc/top/dev") == [(3, 0.25)]
    assert rows(view.texts("sample"), "step", "value") == [(4, "naïve\ntext")]
    histogram = [0, 1, 1, 1, 2, 2, 2, 3, 0, 3, 4, 1]
    assert rows(view.arrays("weights"), "dtype", "value") == [("histogram", histogram)]
    assert rows(view.arrays("ids"), "shape", "int_value") == [([1, 2], [2**60 + 1, 2])]
    assert (np.array(Image.open(io.BytesIO(column(view.images())[0]))) == picture).all()
    assert repr(sorted(view.params.items())) == repr([("depth", 3), ("lr", 0.1), ("net", "mlp")])
    assert "audio clips (1)" in notices(view)


def test_a_bool_among_the_hparams_stays_one_where_the_file_has_it(imported):
    with SummaryWriter("logs") as writer:
        writer.file_writer.add_summary(hparams_pb({"kept": True}))
        writer.add_hparams({"by_torch": True}, {"score": 1})  # which writes the number 1.0
    assert repr(sorted(imported("logs").params.items())) == "[('by_torch', 1), ('kept', True)]"


def test_folders_become_runs_ranks_and_contexts(bring):
    for folder in ("a", "b/rank0", "b/rank_1", "keras/train", "keras/validation"):
        write(f"logs/{folder}", [1])
    with SummaryWriter("logs/sweep") as writer:
        for lr in (1, 2):
            writer.add_hparams({"lr": lr}, {"score": lr}, run_name=f"trial{lr}")
    bring("logs")
    store = provtrack.open_store()
    assert column(store.run("b").metrics(), "rank") == [0, 1]
    assert column(store.run("keras").metrics(), "context") == ["train", "validation"]
    assert store.run("trial2").params == {"lr": 2}
    assert points(store.run("a")) == [(1, 0.25)]


@pytest.mark.parametrize("split", ["val", "Valid", "dev", "eval", "test"])
def test_splits_are_the_contexts_that_the_drop_in_gives_them(imported, split):
    for writer_class in (SummaryWriter, drop_in.SummaryWriter):
        with writer_class("logs/train") as first, writer_class(f"logs/{split}") as second:
            first.add_scalar("loss", 1, 0)
            second.add_scalars("loss", {"top": 2}, 0)
    views = provtrack.open_store().run("latest"), imported("logs")
    for view in views:
        found = {(row["context"], row["name"], row["value"]) for row in view.metrics().to_pylist()}
        assert found == {("train", "loss", 1), (split, "loss/top", 2)}
    assert len(provtrack.open_store().runs()) == 2


@pytest.mark.parametrize(("late", "runs"), [("test", 1), ("baseline", 2)])
def test_splits_stay_one_run_when_a_folder_appears_beside_them(bring, late, runs):
    for folders, step in ((["train", "validation"], 0), (["train", "validation", late], 1)):
        for folder in folders:
            write(f"logs/exp/{folder}", [step])
        bring("logs")
    store = provtrack.open_store()
    assert [view.metrics().num_rows for view in store.runs() if view.name == "exp"] == [6 - runs]
    assert (len(store.runs()), store.sql("select * from metrics").num_rows) == (runs, 5)


def test_one_split_beside_other_runs_is_a_run(bring):
    for folder in ("test", "baseline"):
        write(f"logs/{folder}", [1])
    bring("logs")
    assert sorted(view.name for view in provtrack.open_store().runs()) == ["baseline", "test"]


def test_a_purge_hides_the_steps_that_it_replays(imported):
    write("logs", range(6))
    write("logs", [3], purge_step=3)
    view = imported("logs")
    assert (view.attempts, column(view.metrics(), "step")) == (2, [0, 1, 2, 3])
    assert view.metrics(history="all").num_rows == 7


def test_a_purge_keeps_what_add_scalars_wrote_after_it(imported):
    for steps, purge_step in ((range(4), None), ([2], 2)):
        with SummaryWriter("logs", purge_step=purge_step) as writer:
            for step in steps:
                writer.add_scalars("loss", {"dev": step + (purge_step or 0)}, step)
    assert points(imported("logs"), "loss/dev") == [(0, 0), (1, 1), (2, 4)]


@pytest.mark.parametrize("lost_bytes", [1, 10, 35])
def test_a_file_cut_short_gives_its_intact_part(imported, lost_bytes):
    path = write("logs", range(5))
    path.write_bytes(path.read_bytes()[:-lost_bytes])
    view = imported("logs")
    assert (view.status, column(view.metrics(), "step")) == ("interrupted", [0, 1, 2, 3])
    assert "cut short" in notices(view)


def test_a_flipped_bit_costs_one_record_and_never_gives_a_wrong_value(imported):
    path = write("logs", range(5))
    path.write_bytes(path.read_bytes().replace(np.float32(0.75).tobytes(), b"\1\0\x40\x3f"))
    view = imported("logs")
    assert column(view.metrics()) == [0, 0.25, 0.5, 1]
    assert "damaged" in notices(view)


def test_a_copy_adds_nothing_and_a_later_file_adds_only_its_own(bring, store):
    write("logs", range(3))
    before = snapshot(Path("logs"))
    (first,) = bring("logs")
    stored = snapshot(store)
    shutil.copytree("logs", "elsewhere/renamed")
    assert outcomes(bring("logs", "elsewhere")) == ["unchanged"] * 2
    assert (snapshot(Path("logs")), snapshot(store)) == (before, stored)

    (second,) = bring(write("elsewhere/renamed", [3, 4]))
    assert (second["outcome"], second["id"]) == ("updated", first["id"])
    (older,) = bring("logs")
    assert older["outcome"] == "unchanged"
    assert "less" in older["warnings"][0]
    view = provtrack.open_store().run(first["id"])
    assert column(view.metrics(history="all"), "step") == [0, 1, 2, 3, 4]
    assert (view.describe()["duration_s"], view.attempts) == (4, 1)


@pytest.mark.slow
def test_importing_loads_no_other_tracker():
    write("logs", [1])
    source = """
        import sys
        sys.modules.update(dict.fromkeys(["tensorboard", "tensorflow", "mlflow", "torch"]))
        from provtrack._cli import main
        sys.exit(main(["import", "logs"]))
    """
    done = run_script(source, launcher=[sys.executable])
    assert done.stdout.endswith("1 run: 1 added.\n")
    assert done.stderr == ""


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64", "uint8", "int8", "bool"])
def test_a_tensor_has_its_values_in_every_type(imported, dtype):
    tensor = torch.tensor([[0, 1.5], [100, 3]]).to(getattr(torch, dtype))
    with SummaryWriter("logs") as writer:
        writer.add_tensor("t", tensor)
    expected = tensor.double().flatten().tolist()
    assert rows(imported("logs").arrays(), "dtype", "value") == [(dtype, expected)]


def test_a_tag_that_cannot_be_a_name_costs_no_other(imported):
    with SummaryWriter("logs") as writer:
        for tag in ("", "x" * 5000, "loss"):
            writer.add_scalar(tag, 1, 0)
        writer.add_text("", "hello")
    view = imported("logs")
    assert (points(view), "empty or too long (3)" in notices(view)) == ([(0, 1)], True)


def test_renamed_event_files_are_found_and_each_is_a_run(bring):
    Path("saved").mkdir()
    for step, name in enumerate(["first.bin", "second"]):
        write(name, [step]).rename(f"saved/{name}")
    bring("saved")
    found = {view.name: points(view) for view in provtrack.open_store().runs()}
    assert found == {"first": [(0, 0)], "second": [(1, 0.25)]}


def test_trainings_that_begin_with_equal_hparams_stay_apart(bring):
    write("logs", [0])
    for seed in range(2):
        with SummaryWriter(f"logs/seed{seed}") as writer:
            writer.file_writer.add_summary(hparams_pb({"lr": 1}))
            for step in range(2):
                writer.add_scalar("loss", seed, step)
    assert len(bring("logs")) == 3
