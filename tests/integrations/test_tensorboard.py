import io
import os
import pickle
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import provtrack
from provtrack._importers.formats import tensorboard_folders
from provtrack.integrations.tensorboard import SummaryWriter, _runs
from tests.integrations.trackers import EXAMPLES, parameters, sources_of, warned
from tests.support import ON_LOOPBACK, TORCHRUN, column, only_run, rows, run_script


@pytest.fixture
def real():
    return pytest.importorskip("torch.utils.tensorboard", exc_type=ImportError)


def runs_by_name():
    return {view.name: view for view in provtrack.open_store().runs()}


def test_every_method_has_the_parameters_of_the_real_one(real):
    names = [name for name in vars(real.SummaryWriter) if not name.startswith("_")]
    assert len(names) > 20
    for name in ["__init__", *names]:
        ours, theirs = (parameters(vars(cls)[name]) for cls in (SummaryWriter, real.SummaryWriter))
        assert ours[: len(theirs)] == theirs, name


def test_the_adapters_load_no_tracker_and_no_torch():
    done = run_script("""
        import sys
        from provtrack.integrations import prov4ml, tensorboard, wandb
        print({"torch", "tensorboard", "wandb", "prov4ml", "pandas"} & sys.modules.keys())
    """)
    assert done.stdout == "set()\n"


def test_scalars_keep_their_steps_and_times_whatever_their_types(torch):
    with warned() as messages, SummaryWriter("logs") as writer:
        writer.add_scalar("loss", torch.tensor([0.5], requires_grad=True), np.int64(1), 1e9)
        writer.add_scalar("loss", np.float32(0.25), torch.tensor(2))
        writer.add_scalar("loss", 2**53 + 1, 3.0)
        writer.add_scalars("lr", {"head": 0.1, "body": 0.2}, 4.5)
        writer.add_text("note", "hello", 5)
    view = only_run()
    assert (view.name, view.status, Path("logs").is_dir()) == ("logs", "finished", True)
    assert rows(view.metrics(), "name", "step", "value", "int_value") == [
        ("loss", 1, 0.5, None),
        ("loss", 2, 0.25, None),
        ("loss", 3, 2**53, 2**53 + 1),
        ("lr/head", 4, 0.1, None),
        ("lr/body", 4, 0.2, None),
    ]
    assert column(view.metrics(), "time")[0].timestamp() == 1e9
    assert rows(view.texts(), "step", "value") == [(5, "hello")]
    assert ["4.5 was recorded as 4" in each for each in messages] == [True]


@pytest.mark.parametrize(("library", "function"), [("torch", "tensor"), ("numpy", "array")])
def test_an_image_has_the_same_pixels_in_every_layout(library, function):
    convert = getattr(pytest.importorskip(library), function)
    pixels = np.arange(36, dtype=np.uint8).reshape(3, 4, 3)  # every axis could be the channels
    with SummaryWriter() as writer:
        writer.add_image("a", convert(pixels), dataformats="HWC")
        writer.add_image("b", convert(pixels.transpose(2, 0, 1)))
        writer.add_image("c", convert(pixels[..., 0]), dataformats="HW")
        writer.add_images("d", convert(np.stack([pixels] * 9)), dataformats="NHWC")
    a, b, c, d = (np.array(Image.open(io.BytesIO(png))) for png in column(only_run().images()))
    assert a.tolist() == b.tolist() == d[3:, :4].tolist() == pixels.tolist()
    assert (c.tolist(), d.shape) == (pixels[..., 0].tolist(), (6, 32, 3))


def test_a_curve_has_the_numbers_that_tensorboard_computes(real, torch):
    random = np.random.default_rng(0)
    labels, scores = random.integers(0, 2, 200), random.random(200)
    with SummaryWriter() as writer:
        writer.add_pr_curve("pr", torch.tensor(labels), torch.tensor(scores), 1, 11)
    expected = real.summary.compute_curve(labels, scores, 11)
    np.testing.assert_allclose(column(only_run().arrays()), expected)


def test_the_other_kinds_of_data_are_kept(torch):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    figure, points = pyplot.figure(figsize=(1, 1)), torch.ones(1, 2, 3)
    with warned() as messages, SummaryWriter() as writer:
        writer.add_figure("figure", figure, 1)
        writer.add_histogram("weights", torch.arange(10.0), 1)
        writer.add_histogram_raw("raw", 0, 2, 3, 4, 6, [1, 2], [1, 2], 1)
        writer.add_tensor("tensor", points, 1)
        writer.add_audio("audio", torch.zeros(1, 8), 1)
        writer.add_embedding(points[0], ["a", "b"], torch.zeros(2, 1, 2, 2), 1, "words")
        writer.add_mesh("mesh", points, global_step=1)
        writer.add_image_with_boxes("seen", torch.zeros(3, 5, 5), torch.ones(1, 4), 1)
        writer.add_graph(torch.nn.Linear(3, 2), points)
    view = only_run()
    arrays = dict(rows(view.arrays(), "name", "value"))
    assert arrays.keys() == {
        *("weights", "raw", "tensor", "audio", "words", "words/metadata"),
        *("mesh/vertices", "seen/boxes"),
    }
    assert (arrays["raw"], sum(arrays["weights"][2::3])) == ([0, 1, 1, 1, 2, 2], 10)
    assert column(view.images(), "name") == ["figure", "words/label_img", "seen"]
    assert [model["forward_flops"] for model in view.describe()["models"]] == [24]
    assert (messages, pyplot.fignum_exists(figure.number)) == ([], False)


def test_what_cannot_be_honoured_warns_once_and_the_rest_is_kept(torch):
    with warned() as messages, SummaryWriter() as writer:
        for step in range(2):
            writer.add_video("clip", torch.zeros(1, 1, 3, 2, 2))
            writer.add_scalars("m", {"bad": object(), "good": 1}, step)
            writer.add_scalar("x", 1, step, display_name="X")
            writer.add_image("flat", torch.zeros(5))
            writer.add_hologram("later")
    named = ["add_video", "m/bad", "display_name", "add_image", "add_hologram"]
    assert all(name in message for name, message in zip(named, messages, strict=True))
    assert column(only_run().metrics(), "name") == ["m/good", "x"] * 2


def test_the_splits_of_one_folder_share_a_run_that_the_last_writer_ends():
    train, validation = SummaryWriter("exp/train"), SummaryWriter("exp/val")
    train.add_scalar("loss", 1, 0)
    train.close()
    train.close()
    validation.add_scalar("loss", 2, 0)
    assert only_run().status == "running"
    validation.close()
    view = only_run()
    assert (view.name, view.status, view.attempts) == ("exp", "finished", 1)
    assert rows(view.metrics(), "context", "value") == [("train", 1), ("val", 2)]


def losses_by_name():
    return {n: rows(v.metrics("loss"), "context", "value") for n, v in runs_by_name().items()}


@pytest.mark.slow
@pytest.mark.parametrize("run_id", ["", "together"])
def test_trials_that_are_open_together_are_separate_runs(run_id, monkeypatch):
    monkeypatch.setenv("PROVTRACK_RUN_ID", run_id)
    unclosed = SummaryWriter("runs/earlier")
    unclosed.add_scalar("loss", 0, 0)
    writers = {lr: SummaryWriter(f"runs/lr{lr}") for lr in (1, 2)}
    for lr, writer in writers.items():
        writer.add_scalar("loss", lr, 0)
        writer.add_hparams({"lr": lr}, {})
    writers[1].close()
    assert {n: (v.params, v.status) for n, v in runs_by_name().items()} == {
        "runs/earlier": ({}, "running"),
        "runs/lr1": ({"lr": 1}, "finished"),
        "runs/lr2": ({"lr": 2}, "running"),
    }
    writers[2].close()
    assert [losses_by_name()[f"runs/lr{lr}"] for lr in (1, 2)] == [[(None, 1)], [(None, 2)]]


@pytest.mark.slow
def test_trials_on_threads_are_separate_runs_each_active_on_its_own():
    together = threading.Barrier(3, timeout=60)

    def trial(lr):
        with SummaryWriter(f"lr{lr}/train") as train, SummaryWriter(f"lr{lr}/val") as validation:
            together.wait()
            provtrack.log_param("lr", lr)
            train.add_scalar("loss", lr, 0)
            validation.add_scalar("loss", -lr, 0)

    with warned() as messages, ThreadPoolExecutor(3) as pool:
        list(pool.map(trial, (1, 2, 3)))
    assert losses_by_name() == {f"lr{n}": [("train", n), ("val", -n)] for n in (1, 2, 3)}
    assert (messages, runs_by_name()["lr2"].params) == ([], {"lr": 2})


@pytest.mark.slow
def test_a_folder_inside_another_is_part_of_its_run_and_one_beside_it_is_not():
    with SummaryWriter("a") as a, SummaryWriter("a/ema") as ema, SummaryWriter("ab") as other:
        for value, writer in enumerate((a, ema, other)):
            writer.add_scalar("loss", value, 0)
    assert losses_by_name() == {"a": [(None, 0), ("ema", 1)], "ab": [(None, 2)]}


def test_writing_after_close_continues_the_run_and_so_does_a_writer_for_its_folder():
    writer = SummaryWriter("exp")
    for step in range(2):
        writer.add_scalar("loss", step, step)
        writer.close()
    with SummaryWriter("exp") as writer:
        writer.add_scalar("loss", 2, 2)
    view = only_run()
    assert (view.status, rows(view.metrics(), "context", "value")) == (
        "finished",
        [(None, 0), (None, 1), (None, 2)],
    )


@pytest.mark.slow
@pytest.mark.parametrize("closes", [True, False])
def test_trials_in_a_row_are_separate_runs_whether_or_not_they_close_their_writers(closes):
    for trial in range(3):
        train = SummaryWriter(f"trial{trial}/train")
        test = SummaryWriter(f"trial{trial}/test")
        train.add_scalar("loss", trial, 0)
        test.add_scalar("loss", -trial, 0)
        assert provtrack.active_run().id == runs_by_name()[f"trial{trial}"].id
        if closes:
            train.close()
            test.close()
    provtrack.end_run()
    assert {n: rows(v.metrics(), "context", "value") for n, v in runs_by_name().items()} == {
        f"trial{trial}": [("train", trial), ("test", -trial)] for trial in range(3)
    }


def test_quick_trials_with_the_default_folder_are_separate_runs():
    for trial in range(2):
        SummaryWriter().add_scalar("loss", trial, 0)
    provtrack.flush()
    assert [column(view.metrics()) for view in provtrack.open_store().runs()] == [[1], [0]]


def test_inside_an_active_run_a_writer_logs_to_it_and_leaves_it_open():
    with provtrack.start_run("mine") as run:
        with SummaryWriter("a") as a, SummaryWriter("b") as b:
            a.add_scalar("x", 1)
            b.add_scalar("x", 1)
        with SummaryWriter("c") as later:
            later.add_scalar("x", 1)
        run.log({"y": 2})
    assert column(only_run().metrics(), "context") == [None, "b", "c", None]


def test_hparams_are_params_and_further_trials_of_one_writer_are_child_runs():
    with SummaryWriter("sweep") as writer:
        for lr in (1, 2):
            writer.add_hparams({"lr": lr}, {"score": lr * 10}, run_name=f"lr{lr}")
        writer.add_scalar("after", 1)
    runs = runs_by_name()
    assert {n: (v.params, v.summary("score").last, v.status) for n, v in runs.items()} == {
        "sweep": ({"lr": 1}, 10, "finished"),
        "sweep/lr2": ({"lr": 2}, 20, "finished"),
    }
    assert runs["sweep/lr2"].parent == runs["sweep"].id


@pytest.mark.slow
@pytest.mark.usefixtures("torch")
def test_purge_step_resumes_the_run_of_that_folder_with_every_rank():
    script = """
        import os, sys
        from provtrack.integrations.tensorboard import SummaryWriter
        start, stop = map(int, sys.argv[1:])
        writer = SummaryWriter(f"exp/rank{os.environ['RANK']}", purge_step=start)
        for step in range(start, stop):
            writer.add_scalar("loss", start, step)
    """
    launcher = [*TORCHRUN, *ON_LOOPBACK, "--nproc-per-node=2"]
    run_script(script, 0, 5, launcher=launcher)
    run_script(script, 2, 3, launcher=launcher)
    view = only_run()
    assert (view.name, view.attempts) == ("exp", 2)
    merged = view.metrics(reduce="mean")
    assert rows(merged, "step", "value", "n_ranks") == [(0, 0, 2), (1, 0, 2), (2, 2, 2)]


def test_when_provtrack_is_disabled_nothing_is_recorded_or_said(monkeypatch, store):
    monkeypatch.setenv("PROVTRACK_DISABLED", "1")
    with warned() as messages, SummaryWriter("exp") as writer:
        writer.add_scalar("x", 1)
        writer.add_hparams({"lr": 1}, {})
        writer.add_hparams({"lr": 2}, {})
    assert (messages, store.exists()) == ([], False)


@pytest.mark.slow
@pytest.mark.usefixtures("torch")
def test_after_ctrl_c_the_example_ties_its_test_score_to_the_best_checkpoint():
    command = [sys.executable, EXAMPLES / "tensorboard_spawn.py", "--epochs=10000"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, process_group=0) as job:
        try:
            next(line for line in job.stdout if "dev accuracy 0.9" in line)
            os.killpg(job.pid, signal.SIGINT)  # as a terminal does
            assert "stopped early" in job.communicate(timeout=120)[0]
        finally:
            if job.poll() is None:
                os.killpg(job.pid, signal.SIGKILL)
    view = only_run()
    assert (job.returncode, view.status, view.params["accumulate"]) == (0, "finished", 2)
    assert set(column(view.metrics("train/loss", reduce="mean"), "n_ranks")) == {2}
    assert view.summary("test/accuracy").last > 0.8

    *saves, used = view.artifacts().to_pylist()
    best = max(view.metrics("dev/accuracy", rank=0).to_pylist(), key=lambda row: row["value"])
    assert (used["role"], used["sha256"]) == ("input", saves[-1]["sha256"])
    assert saves[-1]["step"] == best["step"]
    assert sources_of(view, "test/accuracy") == {"best.pt"}
    assert sources_of(view, "train/loss") == set()


def test_the_drop_in_and_the_importer_know_the_same_splits():
    assert _runs._SPLIT == tensorboard_folders._SPLIT


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("thresholds", [11, 500])
def test_a_curve_agrees_at_thresholds_and_outside_0_to_1(real, dtype, thresholds):
    scores, labels = np.arange(-2, 13, dtype=dtype) / 10, np.arange(15) % 2
    with SummaryWriter() as writer:
        writer.add_pr_curve("pr", labels, scores, 1, thresholds)
    expected = real.summary.pr_curve("pr", labels, scores, thresholds).value[0].tensor.float_val
    np.testing.assert_allclose(np.ravel(column(only_run().arrays())), expected, rtol=1e-6)


def test_one_odd_part_of_a_call_costs_no_other(torch):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    figures = [pyplot.figure(figsize=(size, 1), dpi=10) for size in (1, 2, 1)]
    points = torch.ones(1, 2, 3)
    with warned() as messages, SummaryWriter() as writer:
        writer.add_scalar("late", 1, 0, walltime=1.7e12)
        writer.add_hparams({"": 1, 2: 3, "lr": torch.tensor([0.5])}, {"bad": {1}, "score": 2})
        writer.add_figure("figures", [*figures, "no figure"])
        writer.add_mesh("mesh", points, colors=object())
        writer.add_image_with_boxes("seen", torch.zeros(5), torch.ones(1, 4), labels="cat")
        writer.add_embedding(points[0], [Path("a"), 1], tag="words")
    view = only_run()
    assert (view.params, column(view.metrics(), "name")) == ({"2": 3, "lr": 0.5}, ["late", "score"])
    assert column(view.images(), "width") == [20, 20]
    assert set(column(view.arrays(), "name")) == {
        *("mesh/vertices", "seen/boxes", "seen/labels", "words", "words/metadata")
    }
    assert len(messages) == 6


def test_where_the_drop_in_differs_on_purpose(real):
    with warned() as messages, SummaryWriter() as writer:
        for value in (0.1, 0.2):
            writer.add_scalar("my loss (%)", value)
        writer.add_histogram("h", np.arange(3), 0, bins=2, walltime=1e9, max_bins=2)
        writer.add_image("bright", np.array([[1.5]]), 0, 1e9, "HW")
        boxes = np.array([[0, 0, 2, 2]])
        writer.add_image_with_boxes("seen", np.zeros((3, 3)), boxes, 0, None, "HW", ["cat"])
        writer.file_writer.add_summary(real.summary.text("note", "ready-made"))
    view = only_run()
    assert rows(view.metrics("my loss (%)"), "step", "value") == [(0, 0.1), (1, 0.2)]
    assert column(view.arrays("h"), "shape") == [[64, 3]]
    assert [np.array(Image.open(io.BytesIO(png))).max() for png in column(view.images())] == [
        255,
        0,
    ]
    assert column(view.arrays("seen/labels"), "text_value") == [["cat"]]
    named = ["bins", "max_bins", "walltime", "image's walltime", "ready-made"]
    assert all(name in message for name, message in zip(named, messages, strict=True))


def test_a_step_that_is_logged_again_after_close_replaces_the_earlier_point():
    for value in (1, 2):
        with SummaryWriter("logs") as writer:
            writer.add_scalar("loss", value, 0)
    assert (column(only_run().metrics()), column(only_run().metrics(history="all"))) == (
        [2],
        [1, 2],
    )


def test_a_purge_also_hides_what_add_scalars_wrote():
    SummaryWriter("logs").add_scalars("loss", {"a": 1}, 5)
    SummaryWriter("logs", purge_step=5).close()
    assert (only_run().metrics().num_rows, only_run().metrics(history="all").num_rows) == (0, 1)


def test_the_real_librarys_hparams_and_scalars_are_taken_from_ready_made_summaries(real):
    with warned() as messages, SummaryWriter() as writer:
        for summary in real.summary.hparams({"depth": 3, "lr": 0.1, "net": "mlp"}, {"score": 0}):
            writer._get_file_writer().add_summary(summary)
        writer.file_writer.add_summary(real.summary.scalar("score", 0.5), 7)
    view = only_run()
    assert repr(sorted(view.params.items())) == "[('depth', 3), ('lr', 0.1), ('net', 'mlp')]"
    assert (messages, rows(view.metrics(), "step", "value")) == ([], [(7, 0.5)])


def test_tensorboardx_takes_a_list_of_images_and_can_be_told_to_write_nothing(torch):
    with SummaryWriter(logdir="off", write_to_disk=False) as writer:
        writer.add_scalars("x", {"a": 1})
        for lr in (1, 2):
            writer.add_hparams({"lr": lr}, {})
    with SummaryWriter(logdir="on", comet_config={"disabled": True}) as writer:
        writer.add_images("row", [torch.ones(3, 2, 2, requires_grad=True)] * 3, dataformats="CHW")
    assert (rows(only_run().images(), "height", "width"), os.path.exists("off")) == (
        [(2, 6)],
        False,
    )


def test_an_image_on_a_device_is_not_waited_for(torch, monkeypatch):
    from tests.recorder.simulated_gpu import Gpu

    gpu = Gpu(monkeypatch)
    with warned() as messages, SummaryWriter() as writer:
        writer.add_image("grey", gpu.tensor([[0.4, 1.5]]), dataformats="HW")
        gpu.catch_up()
    (png,) = column(only_run().images())
    assert (messages, np.array(Image.open(io.BytesIO(png))).tolist()) == ([], [[102, 255]])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:::lightning")
def test_a_module_written_for_lightnings_default_logger_is_recorded(torch):
    lightning = pytest.importorskip("lightning")
    from provtrack.integrations.lightning import ProvtrackLogger

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(2, 1)

        def training_step(self, batch):
            writer = self.logger.experiment
            writer.add_histogram("weights", self.layer.weight, self.global_step)
            writer.add_scalars("loss", {"a": 1}, global_step=self.global_step)
            writer.close()
            writer.log({"as_a_run": 1})
            Path(writer.log_dir, "note").write_text("kept")
            return self.layer(batch).sum()

        def validation_step(self, batch):
            self.logger.experiment.add_image("sample", torch.ones(3, 2, 2), 0)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    logger, data = ProvtrackLogger(), torch.utils.data.DataLoader(torch.ones(1, 2))
    options = {"accelerator": "cpu", "max_epochs": 1, "num_sanity_val_steps": 0}
    with warned() as messages:
        lightning.Trainer(logger=logger, **options).fit(Model(), data, data)
    run = logger.experiment
    assert run is provtrack.active_run() is pickle.loads(pickle.dumps(run))
    assert (type(run), Path(logger.log_dir, "note").read_text()) == (provtrack.Run, "kept")
    provtrack.end_run()
    view = only_run()
    assert rows(view.arrays(), "name", "context") == [("weights", "train")]
    assert rows(view.images(), "name", "context") == [("sample", "validation")]
    assert (messages, column(view.metrics(), "name")) == ([], ["loss/a", "as_a_run"])
