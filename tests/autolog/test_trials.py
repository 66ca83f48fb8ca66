"""Each trial of a command is a run of its own."""

import json
import os
import random
import signal
from pathlib import Path

import pytest

import provtrack
from provtrack._autolog.trials import replay
from provtrack._format.events import Trial
from provtrack._format.paths import RunPaths
from provtrack._storage.run import RunRecord
from tests.autolog.tracked import files, printed, tracked
from tests.support import ON_LOOPBACK, TORCHRUN, column, only_run, rows, run_script, write_script

pytestmark = pytest.mark.slow

DROP_IN = "from provtrack.integrations import wandb\n"
HYDRA = """
    import functools, json, random, hydra
    from hydra.core.hydra_config import HydraConfig
    from hydra.utils import to_absolute_path
    from omegaconf import OmegaConf
    OmegaConf.register_new_resolver("draw", random.random)
    random.seed(1)

    @functools.cache
    def vocabulary():
        return open(to_absolute_path("vocabulary.txt")).read()

    @hydra.main(version_base=None, config_path="conf", config_name="config")
    def main(cfg):
        data = vocabulary() + open(to_absolute_path(cfg.data.file)).read()
        print(json.dumps({"job": HydraConfig.get().job.num, "noise": cfg.noise}))
        if cfg.lr == 0:
            raise ZeroDivisionError("no rate")
        open("model.txt", "w").write(f"{data} {cfg.lr}")
        return cfg.lr * 2
    main()
"""
STUDY = """
    import argparse, json, optuna
    parser = argparse.ArgumentParser()
    parser.add_argument("--epochs", type=int, default=3)
    args = parser.parse_args()
    target = float(open("target.txt").read())

    def objective(trial):
        x = trial.suggest_float("x", -5, 5)
        if trial.number == 2:
            raise ValueError("diverged")
        for epoch in range(args.epochs):
            trial.report(loss := (x - target) ** 2 / (epoch + 1), epoch)
            if trial.should_prune():
                raise optuna.TrialPruned
        open(f"model{trial.number}.txt", "w").write(str(x))
        return float("nan") if trial.number == 3 else loss

    study = optuna.create_study(
        storage=STORAGE, study_name="s", load_if_exists=True,
        pruner=optuna.pruners.ThresholdPruner(upper=20, n_warmup_steps=1),
    )
    for x in (1, -5, 2, 3):
        study.enqueue_trial({"x": x})
    study.optimize(objective, n_trials=5, catch=[ValueError])
    open("best.txt", "w").write(str(study.best_params))
    print(json.dumps([
        [t.state.name, t.params, t.value, [*t.intermediate_values.items()]] for t in study.trials
    ]))
"""


def command_and_trials(store=None):
    views = list(provtrack.open_store(store).runs())
    (command,) = [view for view in views if view.parent is None]
    trials = [view for view in views if view is not command]
    assert {view.parent for view in trials} <= {command.id}
    return command, sorted(trials, key=lambda view: view.name)


def inputs(view):
    return sorted(name for role, name in files(view) if role == "input")


def series(view, name):
    return rows(view.metrics(name), "step", "value")


def replaying(view):
    event = RunRecord(RunPaths(Path(view.path))).of(Trial)[-1]
    wanted = json.dumps([event.model_dump(mode="json")])
    return os.environ | {replay.VARIABLE: wanted, "PROVTRACK_STORE": os.path.abspath("again")}


def write_files(**texts):
    for name, text in texts.items():
        Path(f"{name}.txt").write_text(text)


@pytest.fixture
def hydra_project():
    pytest.importorskip("hydra")
    Path("conf/data").mkdir(parents=True)
    Path("conf/config.yaml").write_text(
        "defaults: [{data: a}, _self_]\nlr: 1\noptim: {lr: '${lr}'}\nnoise: ${draw:}\n"
        "hydra: {job: {chdir: true, num: 0}, sweep: {dir: sweep}}\n"
    )
    for name in "ab":
        Path(f"conf/data/{name}.yaml").write_text(f"file: {name}.txt\n")
    write_files(a="A", b="B", vocabulary="V")


def test_each_job_of_a_multirun_has_its_own_config_files_and_status(hydra_project):
    done = tracked(HYDRA, "-m", "data=a,b", "lr=3,0", options=["--tag", "night"], code=1)
    reported = [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
    command, trials = command_and_trials()
    assert command.params == {"seed.python": 1}
    assert [view.name for view in trials] == [f"train-{number}" for number in range(4)]
    assert [view.status for view in trials] == ["finished", "failed"] * 2
    for view, report, name, lr in zip(trials, reported, "aabb", [3, 0] * 2, strict=True):
        config = {"data.file": f"{name}.txt", "lr": lr, "optim.lr": lr, "noise": report["noise"]}
        assert view.params == {"seed.python": 1, **config}
        cached = ["vocabulary.txt"] if lr else []  # a trial that failed has no result to explain
        assert inputs(view) == [f"{name}.txt", f"{name}.yaml", "config.yaml", *cached]
        assert json.loads(printed(view)) == report
        assert (view.group, view.tags, view.gaps) == (command.id, ["night"], [])
    assert reported[0]["noise"] == random.Random(1).random()
    assert series(trials[2], "value") == [(0, 6)]
    assert trials[2].artifact_path("model.txt").read_text() == "VB 3"
    why = str(provtrack.open_store().why("sweep/2/model.txt"))
    assert [name for name in ("a.txt", "b.txt", "vocabulary") if name not in why] == ["a.txt"]

    os.remove("sweep/2/model.txt")
    tracked(HYDRA, "-m", "data=a,b", "lr=3,0", env=replaying(trials[2]))
    assert [view.name for view in command_and_trials("again")[1]] == ["train-2"]
    assert Path("sweep/2/model.txt").read_text() == "VB 3"


def test_a_single_job_is_the_commands_run_with_the_composed_config(hydra_project):
    tracked(HYDRA, "lr=5")
    assert only_run().params.keys() == {"seed.python", "data.file", "lr", "optim.lr", "noise"}
    assert only_run().params["optim.lr"] == 5


@pytest.mark.parametrize(
    "first_line",
    ["provtrack.autolog(); provtrack.start_run(); wandb.init(); wandb.log({'x': cfg.lr})",
     "provtrack.start_run(params=cfg); provtrack.log({'x': cfg.lr}); provtrack.end_run()"],
)  # fmt: skip
def test_jobs_that_change_directory_and_start_runs_are_one_run_each_in_one_store(first_line):
    pytest.importorskip("hydra")
    script = f"""
        import hydra
        @hydra.main(version_base=None)
        def main(cfg):
            import provtrack
            from provtrack.integrations import wandb
            {first_line}
        main()
    """
    environment = {name: value for name, value in os.environ.items() if name != "PROVTRACK_STORE"}
    run_script(script, "-m", "+lr=1,2", "hydra.job.chdir=True", env=environment)
    assert list(Path().rglob("provruns")) == [Path("provruns")]
    views = [view for view in provtrack.open_store("provruns").runs() if view.params]
    found = sorted((view.params["lr"], series(view, "x"), view.status) for view in views)
    assert found == [(1, [(0, 1)], "finished"), (2, [(0, 2)], "finished")]


def test_a_script_that_moves_into_its_output_folders_keeps_one_store():
    script = """
        import os, provtrack
        for name in ("a", "b"):
            os.makedirs(name)
            os.chdir(name)
            provtrack.start_run().end()
        print(len(provtrack.open_store().runs()))
    """
    assert run_script(script, env=os.environ | {"PROVTRACK_STORE": ""}).stdout == "2\n"
    assert list(Path().rglob("provruns")) == [Path("provruns")]


def test_a_study_is_recorded_as_optuna_reports_it_and_one_trial_is_made_again():
    optuna = pytest.importorskip("optuna")
    write_files(target="2")
    script = STUDY.replace("STORAGE", "'sqlite:///study.db'")
    told = json.loads(tracked(script).stdout)
    command, trials = command_and_trials()
    assert [state for state, *_ in told[:4]] == ["COMPLETE", "PRUNED", "FAIL", "FAIL"]
    for view, (state, params, value, reports) in zip(trials, told, strict=True):
        assert view.params == {"epochs": 3, **params}
        assert view.status == ("failed" if state == "FAIL" else "finished")
        assert view.tags == ["pruned"] * (state == "PRUNED")
        points = rows(view.metrics(), "name", "step", "value")
        assert [[s, v] for name, s, v in points if name == "intermediate_value"] == reports
        assert [v for name, _, v in points if name == "value"] == [value] * (state == "COMPLETE")
        assert "target.txt" in inputs(view)
    assert ("output", "model0.txt") in files(trials[0])
    assert ("output", "best.txt") in files(command)
    assert (command.status, command.params) == ("finished", {"epochs": 3})

    tracked(script, env=replaying(trials[1]))
    (again,) = command_and_trials("again")[1]
    assert (again.name, again.params, again.tags) == ("train-1", trials[1].params, ["pruned"])
    assert series(again, "intermediate_value") == series(trials[1], "intermediate_value")
    assert len(optuna.load_study(study_name="s", storage="sqlite:///study.db").trials) == 5


def test_trials_in_threads_and_by_ask_and_tell_keep_their_own_records():
    pytest.importorskip("optuna")
    write_files(common="c", **{f"part{number}": str(number) for number in range(4)})
    run_script("""
        import threading, optuna, provtrack
        provtrack.autolog()
        together = threading.Barrier(2)
        def objective(trial):
            together.wait()
            x = trial.suggest_float("x", 0, 1)
            open("common.txt").read(), open(f"part{trial.number}.txt").read()
            provtrack.log({"seen": x})
            together.wait()
            return x
        optuna.create_study().optimize(objective, n_trials=4, n_jobs=2)

        study = optuna.create_study()
        batch = [study.ask(), study.ask()]
        values = [trial.suggest_float("x", 0, 1) for trial in batch]
        provtrack.log({"whose": 1})
        for trial, value in zip(batch, values):
            study.tell(trial.number, value)
    """)
    command, trials = command_and_trials()
    for number, view in enumerate(trials[:4]):
        assert series(view, "seen") == series(view, "value") == [(0, view.params["x"])]
        assert inputs(view) == ["common.txt", f"part{number}.txt"]
    assert [view.name for view in trials[4:]] == ["train-study2-0", "train-study2-1"]
    for view in trials[4:]:
        assert rows(view.metrics(), "name", "value") == [("value", view.params["x"])]
        assert [gap.kind for gap in view.gaps] == ["overlap"]
    assert column(command.metrics(), "name") == ["whose"]


TRIAL = """
def trial(name):
    text = open(f"{name}.txt").read()
    wandb.init(config={"data": name, name: True})
    wandb.log({"size": len(text)})
    open("out", "w").write(text)
    wandb.finish()
"""


@pytest.mark.parametrize(
    "calls",
    ["for name in 'ab':\n    trial(name)",
     "import multiprocessing as mp\nwith mp.get_context('fork').Pool(1) as p: p.map(trial, 'ab')",
     "trial('a')\ntrial('b')"],
)  # fmt: skip
def test_each_wandb_init_of_several_is_a_run(calls):
    write_files(a="1", b="22")
    tracked(DROP_IN + TRIAL + calls)
    command, trials = command_and_trials()
    assert (command.params, command.metrics().num_rows) == ({}, 0)
    for view, name, text in zip(trials, "ab", ["1", "22"], strict=True):
        assert view.params == {"data": name, name: True}
        assert series(view, "size") == [(0, len(text))]
        assert inputs(view) == [f"{name}.txt"]
        assert view.artifact_path("out").read_text() == text


def test_a_second_trial_that_nothing_foretold_has_nothing_of_the_first():
    write_files(a="1", b="22")
    tracked(DROP_IN + TRIAL + "list(map(trial, 'ab'))")
    command, (second,) = command_and_trials()
    assert (command.params["data"], second.params) == ("a", {"data": "b", "b": True})
    assert series(second, "size") == [(0, 2)]


def test_a_kill_leaves_the_trial_that_it_cut_short_and_those_before():
    script = """
import os
for number in (0, 1):
    wandb.init(config={"number": number})
    if number:
        os.kill(os.getpid(), 15)
    wandb.finish()
"""
    tracked(DROP_IN + script, code=-signal.SIGTERM)
    found = [(view.params, view.status) for view in command_and_trials()[1]]
    assert found == [({"number": 0}, "finished"), ({"number": 1}, "interrupted")]


def test_the_ranks_of_a_trial_are_one_run():
    pytest.importorskip("torch")
    script = """
import os
for lr in (1, 2):
    wandb.init(config={"lr": lr})
    wandb.log({"x": 10 * lr + int(os.environ["RANK"])})
    wandb.finish()
"""
    tracked(DROP_IN + script, launcher=[*TORCHRUN, *ON_LOOPBACK, "--nproc-per-node=2"])
    found = [sorted(rows(view.metrics(), "rank", "value")) for view in command_and_trials()[1]]
    assert found == [[(0, 10), (1, 11)], [(0, 20), (1, 21)]]


def test_the_real_wandb_gives_a_run_for_each_init():
    pytest.importorskip("wandb")
    write_files(a="1", b="22")
    settings = {"WANDB_MODE": "disabled", "WANDB_ERROR_REPORTING": "false"}
    script = f"import wandb\n{TRIAL}for name in 'ab':\n    trial(name)"
    assert "provtrack" not in tracked(script, env=os.environ | settings).stderr
    found = [(view.params["data"], series(view, "size")) for view in command_and_trials()[1]]
    assert found == [("a", [(0, 1)]), ("b", [(0, 2)])]


MODULE = """
    import json, lightning, torch

    class Net(lightning.LightningModule):
        def __init__(self, lr):
            super().__init__()
            self.layer, self.lr, self.losses = torch.nn.Linear(2, 1), lr, []
        def training_step(self, batch, index):
            loss = self.layer(batch).pow(2).mean()
            self.losses.append(loss.item())
            self.log("train_loss", loss)
            return loss
        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=self.lr)

    def fit(data, lr, folder, **options):
        net = Net(lr)
        trainer = lightning.Trainer(
            max_epochs=2, default_root_dir=folder, enable_progress_bar=False,
            enable_model_summary=False, log_every_n_steps=1, accelerator="cpu", **options
        )
        trainer.fit(net, torch.utils.data.DataLoader(torch.tensor(data), batch_size=2))
        if trainer.is_global_zero:
            path = trainer.checkpoint_callback.best_model_path
            print(json.dumps([net.losses, trainer.global_step, path]))
"""
MULTIRUN = """
    import json, hydra, lightning
    from hydra.core.hydra_config import HydraConfig
    from net import fit

    @hydra.main(version_base=None)
    def main(cfg):
        lightning.seed_everything(cfg.seed)
        folder = HydraConfig.get().runtime.output_dir
        logger = lightning.pytorch.loggers.CSVLogger(folder)
        fit(json.load(open(cfg.data)), cfg.lr, folder, devices=cfg.devices, logger=logger)
    main()
"""


@pytest.fixture
def lightning_project():
    pytest.importorskip("lightning")
    write_script(MODULE, "net.py")
    write_files(a=json.dumps([[1.0, 2.0]] * 4), b=json.dumps([[3.0, 1.0]] * 4))


def fits(done):
    return [json.loads(line) for line in done.stdout.splitlines() if line.startswith("[[")]


@pytest.mark.parametrize("devices", [1, pytest.param(2, marks=pytest.mark.long)])
def test_a_multirun_of_lightning_is_recorded_as_it_reports(lightning_project, devices, cli):
    pytest.importorskip("hydra")
    sweep = ["+data=a.txt,b.txt", "+lr=0.01,0.02", "+seed=7", f"+devices={devices}"]
    done = tracked(MULTIRUN, "-m", *sweep, "hydra.sweep.dir=sweep")
    command, trials = command_and_trials()
    settings = [(data, lr) for data in ("a.txt", "b.txt") for lr in (0.01, 0.02)]
    assert command.metrics().num_rows == 0
    for view, (losses, step, path), (data, lr) in zip(trials, fits(done), settings, strict=True):
        expected = {"data": data, "lr": lr, "optimizer.lr": lr, "seed.torch": 7}
        assert expected.items() <= view.params.items()
        points = rows(view.metrics("loss"), "rank", "step", "value")
        assert [(s, v) for rank, s, v in points if rank == 0] == list(enumerate(losses))
        assert {rank for rank, *_ in points} == set(range(devices))
        assert (path, step) in rows(view.artifacts(), "path", "step")
        why = str(provtrack.open_store().why(path))
        assert [name for name in (view.id, "a.txt", "b.txt") if name in why] == [view.id, data]
        assert (view.status, view.gaps) == ("finished", [])
        logged = rows(view.metrics("train_loss", rank=0), "step", "value")
        assert logged == list(enumerate(losses))
    differences = cli("diff", trials[0].id, trials[1].id, "--json").json
    assert "seeds" not in {row["section"] for row in differences}


@pytest.mark.parametrize("launcher", ["provtrack run", "autolog"])
def test_each_fold_of_an_adapter_is_a_run_with_its_own_data(lightning_project, launcher):
    script = f"""
        import json, provtrack
        from net import fit
        from provtrack.integrations.lightning import ProvtrackLogger
        {"provtrack.autolog()" if launcher == "autolog" else ""}
        logger = ProvtrackLogger()
        for name in ("a.txt", "b.txt"):
            data = json.load(open(name))
            logger.log_hyperparams({{"fold": name}})
            fit(data, 0.01, name[0], logger=logger)
    """
    done = (run_script if launcher == "autolog" else tracked)(script)
    trials = command_and_trials()[1]
    for view, name, (losses, *_) in zip(trials, ["a.txt", "b.txt"], fits(done), strict=True):
        assert view.params["fold"] == name
        assert [each for each in inputs(view) if each.endswith(".txt")] == [name]
        assert series(view, "train_loss") == series(view, "loss") == list(enumerate(losses))
