import argparse
import json
import math
import operator
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import provtrack
from provtrack.integrations import wandb
from tests.integrations.trackers import EXAMPLES, parameters, sources_of, warned
from tests.support import ON_LOOPBACK, TORCHRUN, column, latest, only_run, rows, run_script


@pytest.fixture(autouse=True)
def _finished(monkeypatch):
    monkeypatch.delenv("WANDB_MODE", raising=False)
    yield
    wandb.finish()


@pytest.fixture
def real(monkeypatch, tmp_path):
    """Its classes and signatures only: no run of its own is started."""
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.setenv("WANDB_DATA_DIR", str(tmp_path / "wandb-data"))
    monkeypatch.setenv("WANDB_CACHE_DIR", str(tmp_path / "wandb-cache"))
    return pytest.importorskip("wandb")


def test_the_calls_have_the_parameters_of_the_real_ones(real):
    assert parameters(wandb.init)[:-1] == parameters(real.init)[:-1]  # the last is a sentinel
    methods = [n for n in vars(wandb.Run) if callable(getattr(wandb.Run, n)) and n[0] != "_"]
    assert len(methods) > 10
    for name in methods:
        theirs = parameters(getattr(real.Run, name))
        assert parameters(getattr(wandb.Run, name))[: len(theirs)] == theirs, name
    for path in (
        "Image",
        "Table",
        "Histogram",
        "Artifact",
        "Artifact.add_file",
        "Artifact.add_dir",
        "Artifact.download",
    ):
        ours, theirs = (parameters(operator.attrgetter(path)(each)) for each in (wandb, real))
        assert ours == theirs[: len(ours)], path


def test_init_gives_the_run_its_labels_and_config():
    config = argparse.Namespace(lr=0.1, skipped=1)
    with wandb.init(
        "me",
        "digits",
        name="a",
        tags=["t"],
        group="g",
        config=config,
        config_exclude_keys=["skipped"],
    ) as run:
        wandb.config.epochs = 3
        wandb.config.update({"lr": 0.2, "optim": {"beta": 0.9}}, allow_val_change=True)
        wandb.config.setdefaults({"lr": 9})
        assert (wandb.run, run.config.lr, wandb.config["epochs"]) == (run, 0.2, 3)
        assert pickle.loads(pickle.dumps(run)).config == run.config
    view = only_run()
    assert (view.id, view.experiment, view.name, view.tags, view.group) == (
        run.id,
        "digits",
        "a",
        ["t"],
        "g",
    )
    assert view.params == {"wandb.entity": "me", "lr": 0.2, "epochs": 3, "optim.beta": 0.9}
    assert (view.status, wandb.run) == ("finished", None)


def test_a_config_file_is_read_as_people_save_it():
    Path("config.yaml").write_bytes("lr:\r\n  value: 0.5\r\nname: é\r\n".encode("utf-8-sig"))
    wandb.init(config="config.yaml").finish()
    assert only_run().params == {"lr": 0.5, "name": "é"}


def test_steps_count_as_in_wandb_but_an_earlier_one_is_kept(torch):
    wandb.init()
    wandb.log({"a": 0})
    wandb.log({"b": 1}, commit=False)
    wandb.log({"c": 1})
    wandb.log({"d": 5}, step=torch.tensor(5))
    wandb.log({"e": 5})
    wandb.log({"f": 2}, step=2)
    wandb.log({"g": 6}, step=np.float64(6), commit=True)
    wandb.log({"h": 7})
    wandb.finish()
    points = only_run().metrics()
    assert column(points, "step") == column(points) == [0, 1, 1, 5, 5, 2, 6, 7]


def test_defined_metrics_have_an_x_axis_and_a_best_and_the_summary_is_the_last_value(torch):
    run = wandb.init()
    wandb.define_metric("val/*", step_metric="epoch", summary="min")
    loss = torch.tensor(1.0)
    for epoch in (0.5, 1.0):
        wandb.log({"epoch": epoch})
        wandb.log({"val/loss": loss})
        loss += 1
    assert run.summary["val/loss"] == 2.0
    assert (run.summary["_step"], run.summary["_runtime"] > 0) == (run.step - 1, True)
    wandb.summary.best = 0.9
    wandb.finish()
    view = only_run()
    epochs = dict(rows(view.metrics("epoch"), "seq", "value"))
    assert [epochs[seq] for seq in column(view.metrics("val/loss"), "seq")] == [0.5, 1.0]
    assert (view.summary("val/loss").best, view.summary("best", context="summary").last) == (1, 0.9)


@pytest.mark.parametrize("whose", ["ours", "real"])
def test_media_and_artifacts_are_kept_whichever_library_made_them(whose, request):
    maker = wandb if whose == "ours" else request.getfixturevalue("real")
    Path("model.pt").write_bytes(b"weights")
    artifact = maker.Artifact("net", "model", metadata={"epoch": 1})
    artifact.add_file("model.pt")
    image = maker.Image(np.zeros((2, 5, 3), np.uint8), caption="dark")
    table = maker.Table(columns=["text", "seen"])
    table.add_data("hello", image)
    with warned() as messages, wandb.init():
        counts = maker.Histogram(np_histogram=np.histogram([0, 0, 2], 2))
        wandb.log({"images": [image, image], "table": table, "counts": counts, "x": 1})
        wandb.log({"spread": maker.Histogram(np.arange(10.0))})
        wandb.log_artifact(artifact)
        assert Path(wandb.use_model("net:latest")).name == "model.pt"
    view = only_run()
    assert rows(view.images(), "name", "height", "width") == [
        (name, 2, 5) for name in ("images", "images", "table/seen")
    ]
    texts, arrays = (dict(rows(t, "name", "value")) for t in (view.texts(), view.arrays()))
    assert json.loads(texts["table"]) == {
        "columns": ["text", "seen"],
        "data": [["hello", "<image>"]],
    }
    assert (texts["images/caption"], arrays["counts"]) == ("dark", [0, 1, 2, 1, 2, 1])
    assert sum(arrays["spread"][2::3]) == 10
    assert (view.artifact_path("net").read_bytes(), messages) == (b"weights", [])


def test_what_cannot_be_honoured_warns_once_and_the_rest_is_kept():
    with warned() as messages:
        assert wandb.login(key="none")
        run = wandb.init(novelty=1, settings=wandb.Settings(start_method="fork"))
        for _ in range(2):
            chart = wandb.plot.line(wandb.Table(columns=["x"]), "x", "y")
            wandb.log({"clip": wandb.Video("a.mp4"), "chart": chart, "bad": object(), "good": 1})
            wandb.log("not a dict")
            wandb.alert("Done", "It is.", level=wandb.AlertLevel.INFO)
            run.log_code(".")
            wandb.log_artifact("missing.pt").wait()
        wandb.finish()
    named = ["novelty", "plot.line", "Video", "'bad'", "wandb.log ", "log_code", "missing"]
    assert all(name in message for name, message in zip(named, messages, strict=True)), messages
    assert column(only_run().metrics(), "name") == ["good", "good"]


def test_a_later_run_fetches_an_artifact_by_its_alias_and_descends_from_its_maker():
    with wandb.init(project="p") as maker:
        for text, aliases in (("first", ["best"]), ("second", None)):
            Path("weights").write_text(text)
            artifact = wandb.Artifact("net", "model")
            artifact.add_file("weights", "sub/weights")
            with artifact.new_file("notes.txt") as file:
                file.write("notes")
            wandb.log_artifact(artifact, aliases=aliases)
    with warned() as messages, wandb.init(project="p") as user:
        for alias, text in (("best", "first"), ("latest", "second"), ("v0", "first")):
            folder = Path(wandb.use_artifact(f"me/p/net:{alias}").download())
            assert (folder / "sub/weights").read_text() == text
            assert (folder / "notes.txt").read_text() == "notes"
        unknown = wandb.use_artifact("elsewhere:v3")
    assert ["elsewhere:v3" in each for each in messages] == [True]
    with pytest.raises(FileNotFoundError, match="real wandb"):
        unknown.download()
    assert maker.id in provtrack.open_store().why(user.id).runs


def test_an_artifact_of_several_files_is_logged_where_links_are_not_allowed(monkeypatch):
    def refuse(source, target):
        raise OSError("A required privilege is not held by the client")

    monkeypatch.setattr("os.symlink", refuse)
    artifact = wandb.Artifact("net", "model")
    for name in "ab":
        Path(name).write_text(name)
        artifact.add_file(name)
    with wandb.init():
        wandb.log_artifact(artifact)
    assert sorted(path.read_text() for path in only_run().artifact_path("net").iterdir()) == [
        "a",
        "b",
    ]


def test_a_version_is_its_own_bytes_where_saves_share_a_step():
    with provtrack.start_run("p") as run:
        for text in ("first", "second"):
            Path("net").write_text(text)
            run.log_artifact("net")
    with wandb.init(project="p"):
        assert Path(wandb.use_model("net:v0")).read_text() == "first"


def test_saved_files_and_the_runs_folder_are_recorded_even_without_finish():
    done = run_script("""
        from pathlib import Path
        from provtrack.integrations import wandb
        wandb.init()
        Path("a.pt").write_text("first")
        Path("same.txt").write_text("same")
        wandb.save("*.pt")
        wandb.save("same.txt")
        Path("a.pt").write_text("changed")
        Path(wandb.run.dir, "b.txt").write_text("inside")
    """)
    assert rows(only_run().artifacts(), "name", "kind", "size_bytes") == [
        ("a.pt", "checkpoint", 5),
        ("same.txt", "file", 4),
        ("a.pt", "checkpoint", 7),
        ("b.txt", "file", 6),
    ]
    assert (only_run().status, done.stderr) == ("finished", "")


@pytest.mark.slow
@pytest.mark.parametrize(("ending", "sizes"), [("wandb.finish()", [5, 7]), ("", [5])])
def test_with_hooks_off_a_changed_file_is_recorded_by_finish_and_not_at_exit(
    ending, sizes, monkeypatch
):
    monkeypatch.setenv("PROVTRACK_HOOKS", "0")
    run_script(f"""
        import atexit
        from pathlib import Path
        import provtrack
        from provtrack.integrations import wandb
        run = wandb.init()
        atexit.register(provtrack.end_run)  # runs after any exit hook that is registered below
        Path("a.pt").write_text("first")
        wandb.save("a.pt")
        assert Path(run.dir).is_dir()
        Path("a.pt").write_text("changed")
        {ending}
    """)
    assert column(only_run().artifacts(), "size_bytes") == sizes


@pytest.mark.slow
def test_a_resumed_run_goes_on_with_its_step_config_and_summary():
    with wandb.init(id="my id", resume="allow", config={"optim": {"lr": 1}}) as first:
        wandb.log({"x": 0})
        wandb.log({"x": 1})
    with wandb.init(id="my id", resume="must") as run:
        assert (first.resumed, run.resumed, run.step) == (False, True, 2)
        assert (run.config.optim, run.summary["x"]) == ({"lr": 1}, 1)
        wandb.log({"x": 2})
    assert (first.starting_step, run.starting_step) == (0, 2)
    assert rows(only_run().metrics(), "step", "value") == [(0, 0), (1, 1), (2, 2)]
    with wandb.init(resume_from=f"{run.id}?_step=0"):
        wandb.log({"x": 9})
    assert rows(only_run().metrics(), "step", "value") == [(0, 0), (1, 9)]
    wandb.init(fork_from=f"{run.id}?_step=0").finish()
    assert latest().parent == run.id


def test_dots_in_an_id_or_in_config_keys_do_not_spoil_a_resume():
    config = {"model": "gpt", "model.size": 3}
    with wandb.init(id="v1.", config=config):
        wandb.log({"x": 0})
    with wandb.init(id="v1.", resume="must") as run:
        assert (run.step, dict(run.config)) == (1, config)


def test_a_second_init_does_as_reinit_says():
    first = wandb.init(name="first")
    with warned() as messages:
        assert wandb.init(name="ignored") is first
    second = wandb.init(name="second", reinit=True)
    with wandb.init(name="beside", reinit="create_new") as beside:
        beside.log({"x": 1})
        wandb.log({"x": 2})
    second.finish(exit_code=1)
    assert {v.name: (v.status, column(v.metrics())) for v in provtrack.open_store().runs()} == {
        "first": ("finished", []),
        "second": ("failed", [2]),
        "beside": ("finished", [1]),
    }
    assert len(messages) == 1


@pytest.mark.parametrize("run_id", ["", "given"])
def test_a_call_outside_a_run_warns_once_and_the_next_init_is_honoured(run_id, monkeypatch):
    monkeypatch.setenv("WANDB_RUN_ID", run_id)
    with warned() as messages:
        wandb.config.early = 1
        wandb.log({"x": 0})
        wandb.init(project="p", name="mine", config={"opt": {"b": 0.9}})
        assert dict(wandb.config) == {"early": 1, "opt": {"b": 0.9}}
        wandb.log({"x": 1})
        wandb.finish()
        wandb.log({"x": 2})
        wandb.finish()
    views = provtrack.open_store().runs()[::-1]
    assert [column(view.metrics()) for view in views] == [[0], [1], [2]]
    assert (views[1].experiment, views[1].name, views[1].attempts) == ("p", "mine", 1)
    assert ["after wandb.finish" in each for each in messages] == [True]


def test_inside_an_active_run_an_init_after_log_gives_its_config_and_counts_on():
    with warned() as messages, provtrack.start_run():
        wandb.log({"x": 0})
        wandb.init(config={"lr": 1})
        wandb.log({"x": 1})
    view = only_run()
    assert (messages, view.params, column(view.metrics(), "step")) == ([], {"lr": 1}, [0, 1])


def test_an_open_row_is_on_disk_at_once_so_a_key_that_is_logged_again_gives_two_points():
    with wandb.init() as run:
        wandb.log({"loss": 1}, commit=False)
        provtrack.flush()
        assert column(only_run().metrics()) == [1]
        wandb.log({"loss": 2})
    assert rows(only_run().metrics(), "step", "value") == [(0, 1), (0, 2)]
    assert run.summary["loss"] == only_run().summary("loss").last == 2


def test_labels_that_are_set_later_are_the_runs_own_and_a_resumed_run_has_them():
    with wandb.init(id="a", name="first", tags=["a", "b"], notes="early", job_type="fit") as run:
        assert [note.text for note in only_run().notes] == ["early"]
        run.name, run.tags, run.notes = "second", (*run.tags[1:], "c"), "late"
    with wandb.init(id="a", resume="must") as run:
        assert (run.name, run.tags, run.notes, run.job_type) == (
            "second",
            ("b", "c"),
            "late",
            "fit",
        )
    view = only_run()
    assert (view.name, view.tags, [n.text for n in view.notes]) == ("second", ["b", "c"], ["late"])
    assert view.params == {"wandb.job_type": "fit"}


def test_an_exception_in_the_block_fails_the_run():
    with pytest.raises(ZeroDivisionError), wandb.init():
        raise ZeroDivisionError
    assert only_run().status == "failed"


def test_a_disabled_run_keeps_its_config_and_records_nothing(store):
    with warned() as messages, wandb.init(mode="disabled", config={"lr": 1}):
        wandb.log({"x": 1})
        wandb.log_artifact("missing.pt")
        assert wandb.config.lr == 1
    assert (messages, store.exists()) == ([], False)


def test_inside_active_runs_it_logs_to_each_and_ends_none():
    for name in ("a", "b"):
        with provtrack.start_run(name) as run:
            wandb.log({name: 1})
            run.log({"own": 2})
        assert rows(latest().metrics(), "name", "step") == [(name, 0), ("own", 0)]


def test_watch_logs_norms_at_every_so_many_steps(torch):
    model = torch.nn.Linear(2, 1)
    optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
    with wandb.init():
        wandb.watch(model, log="all", log_freq=2)
        for _ in range(2):
            model(torch.ones(2)).backward()
            optimiser.step()
    assert column(only_run().metrics("grad_norm")) == [pytest.approx(math.sqrt(3))]


@pytest.mark.slow
@pytest.mark.usefixtures("torch")
def test_ranks_share_a_run_and_a_disabled_rank_stays_out():
    script = """
        import os
        from provtrack.integrations import wandb
        rank = int(os.environ["RANK"])
        wandb.init(project="p", name=f"rank{rank}", mode="disabled" if rank == 2 else "online")
        wandb.log({"x": rank})
        wandb.finish()
    """
    run_script(script, launcher=[*TORCHRUN, *ON_LOOPBACK, "--nproc-per-node=3"])
    assert rows(only_run().metrics(), "rank", "value") == [(0, 0), (1, 1)]


@pytest.mark.slow
@pytest.mark.usefixtures("torch")
def test_the_example_fine_tunes_distilgpt2_and_its_checkpoint_leads_back_to_the_text():
    small = ["--epochs=1", "--train-blocks=16", "--validation-blocks=8", "--block-size=32"]
    command = [sys.executable, EXAMPLES / "wandb_gpt2.py", *small, "--new-tokens=5"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, "ProvtrackWarning" in done.stderr) == (0, False), done.stderr
    view = only_run()
    before, after = column(view.metrics("validation/perplexity"))
    assert view.summary("validation/perplexity").best == after < before
    epochs = dict(rows(view.metrics("epoch"), "seq", "value"))
    assert [epochs[seq] for seq in column(view.metrics("train/loss"), "seq")] == [
        0.25,
        0.5,
        0.75,
        1,
    ]
    assert column(view.metrics("time/train_step_s"), "step") == [1, 2, 3, 4]
    (samples,) = column(view.texts("samples"))
    generated = [text.removeprefix(prompt) for prompt, text in json.loads(samples)["data"]]
    assert [bool(text.strip()) for text in generated] == [True, True]
    assert (view.status, view.params["block_size"]) == ("finished", 32)
    assert sources_of(view, "fine-tuned") == {"reference"}
    assert view.id in provtrack.open_store().why("checkpoints/epoch-1").runs
