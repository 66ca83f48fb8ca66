"""One trial of a sweep is made again, and compared with that trial alone."""

import json
import os
import shutil
from pathlib import Path

import pytest

import provtrack
from tests.autolog.tracked import tracked
from tests.reproduce.test_reproduce import snapshot, states, write
from tests.support import run_script

pytestmark = pytest.mark.slow


def children(run_id):
    runs = (view for view in provtrack.open_store().runs() if view.describe()["parent"] == run_id)
    return sorted(runs, key=lambda view: view.describe()["started"])


def trials_of(name):
    return children(provtrack.open_store().run(name).id)


def parent_of(run_id):
    return provtrack.open_store().run(run_id).describe()["parent"]


def test_a_hydra_job_is_made_again_alone_from_configs_that_have_changed(
    project, tmp_path, reproduce, monkeypatch
):
    pytest.importorskip("hydra")
    write(
        "conf/config.yaml", "defaults: [_self_, model: small]\nlr: 0\ndb_password: none\nout: .\n"
    )
    write("conf/model/small.yaml", "width: 1\n")
    write("conf/model/large.yaml", "width: 9\n")
    (tmp_path / "results").mkdir()
    script = """
        import hydra

        @hydra.main("conf", "config", version_base=None)
        def main(config):
            with open(f"{config.out}/{config.model.width}.txt", "w") as file:
                file.write(str(config.lr * config.model.width * len(config.db_password)))
            return config.lr * config.model.width

        main()
    """
    sweep = ("-m", "model=small,large", "lr=2", f"out={tmp_path}/results", "db_password=hunter2xyz")
    tracked(script, *sweep, options=["--name=sweep"])
    _, large = trials_of("sweep")
    write("conf/model/large.yaml", "width: 1000\n")
    os.remove("conf/config.yaml")
    monkeypatch.setenv("PASSWORD", "hunter2xyz")
    before = snapshot(project, tmp_path / "results")

    verdict = reproduce("--secret=PASSWORD", run=large.id)
    assert states(verdict)[f"{tmp_path}/results/9.txt"] == "identical"
    assert f"{tmp_path}/results/1.txt" not in states(verdict)
    assert [view.id for view in children(parent_of(verdict["run"]))] == [verdict["run"]]
    assert snapshot(project, tmp_path / "results") == before
    assert verdict["run"] not in str(provtrack.open_store().why(tmp_path / "results/9.txt"))


STUDY = """
    import os, random, optuna

    def objective(trial):
        x = trial.suggest_float("x", 0, 1)
        trial.report(x, 0)
        if trial.should_prune():
            raise optuna.TrialPruned
        noise = random.random() if os.environ.get("NOISY") else 0
        open(f"trial{trial.number}.txt", "w").write(str(x * scale + noise))
        return x

    random.seed(0)
    scale = int(open("scale.txt").read())
    optuna.create_study(storage="sqlite:///study.db").optimize(objective, n_trials=3)
"""


def test_an_optuna_trial_is_made_again_with_its_values_and_leaves_the_study_alone(
    project, reproduce, monkeypatch, store, cli
):
    pytest.importorskip("optuna")
    write("scale.txt", "3")
    tracked(STUDY, options=["--name=study"])
    last = trials_of("study")[-1]
    write("scale.txt", "4")
    before = snapshot(project)

    assert last.reproduce().plan.trial == "optuna trial 2"
    verdict = reproduce(run=last.id)
    assert states(verdict) == {"trial2.txt": "identical"}
    assert provtrack.open_store().run(verdict["run"]).params["x"] == last.params["x"]
    assert snapshot(project) == before

    monkeypatch.setenv("NOISY", "1")
    causes = reproduce(run=last.id, result="different")["causes"]
    assert any("without those before it" in cause for cause in causes)

    shutil.rmtree(next(store.rglob(parent_of(last.id))))
    assert "which has its command and is not in" in cli("reproduce", last.id).err


LOOP = """
    import os, provtrack
    from provtrack.integrations import wandb

    provtrack.autolog()
    for fold in range(int(os.environ.get("FOLDS", 2))):
        wandb.init(config={"fold": fold})
        drift = int(os.environ.get("DRIFT", 0)) if fold == 0 else 0
        wandb.log({"score": int(open(f"fold{fold}.txt").read()) + drift})
        wandb.finish()
"""


def test_a_trial_that_cannot_run_alone_is_still_compared_alone(reproduce, monkeypatch, cli):
    for fold in range(2):
        write(f"fold{fold}.txt", str(fold))
    run_script(LOOP)
    command = parent_of("latest")
    _, second = children(command)
    Path("fold0.txt").unlink()  # Only the other trial reads it.
    plan = json.loads(cli("reproduce", second.id, "--json").out)["plan"]
    assert any("cannot skip to wandb trial 1" in caveat for caveat in plan["caveats"])

    monkeypatch.setenv("DRIFT", "5")
    assert reproduce(run=second.id)["series"] == 1
    (divergence,) = reproduce(run=command, result="different")["divergences"]
    assert (divergence["trial"], divergence["then"], divergence["now"]) == ("wandb trial 0", 0, 5)

    monkeypatch.setenv("FOLDS", "1")
    causes = reproduce(run=second.id, result="different")["causes"]
    assert causes[0] == "The command never began wandb trial 1."
