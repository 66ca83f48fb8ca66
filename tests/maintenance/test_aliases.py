import getpass
import json
import math
import shutil
from pathlib import Path

import pytest

import provtrack
from provtrack.integrations import wandb
from tests.support import column, latest, rows, run_script


def train(run_id, losses=(0.9, 0.4, 0.5), *, name="model.pt", step_of=lambda i: 10 * i):
    with provtrack.start_run(run_id=run_id) as run:
        run.define_metric("loss", best="min")
        for index, loss in enumerate(losses):
            run.log({"loss": loss}, step=10 * index)
            path = Path(name.format(index))
            path.write_text(f"{run_id} {index}")
            run.log_artifact(path, kind="checkpoint", step=step_of(index))
    return provtrack.open_store().run(run_id)


def test_an_alias_works_wherever_a_file_or_a_run_is_meant(cli):
    digest = train("a").verify().digest
    assert "at step 10 of run a" in cli("alias", "production", "a", "model.pt", "--step", "10").out
    cli("get", "@production", "-o", "out.pt")
    assert Path("out.pt").read_text() == "a 1"
    with provtrack.start_run(run_id="serve") as run:
        assert Path(run.use_artifact("@production")).read_text() == "a 1"
    store = provtrack.open_store()
    save = store.alias("@production").save
    assert rows(latest().artifacts(), "name", "role", "sha256", "metadata") == [
        ("model.pt", "input", save.sha256, '{"alias": "production"}')
    ]
    assert store.why("@production").runs == store.why("serve").runs[1:] == ["a"]
    assert store.impact("@production").runs == ["serve"]
    assert cli("show", "@production", "--json").json["aliases"]["production"]["step"] == 10
    assert store.run("a").verify(expect=digest).ok
    assert latest().verify().findings == []


def test_an_alias_of_a_sharded_save_gives_its_folder(monkeypatch):
    Path("ckpt").mkdir()
    with provtrack.start_run(run_id="a") as run:
        for name in "xy":
            Path("ckpt", name).write_text(name)
            run.log_artifact(f"ckpt/{name}", name="ckpt", step=1, shard=True)
    store = provtrack.open_store()
    store.set_alias("p", store.run("a").find_save("ckpt"))
    shutil.rmtree("ckpt")
    with provtrack.start_run(run_id="b") as run:
        assert sorted(path.name for path in Path(run.use_artifact("@p")).iterdir()) == ["x", "y"]
    assert store.why("b").runs == ["b", "a"]
    monkeypatch.setenv("PROVTRACK_DISABLED", "1")
    assert Path(provtrack.use_artifact("@p"), "x").read_text() == "x"


@pytest.mark.slow
def test_a_reproduction_gets_what_the_alias_named_at_the_time():
    view, store = train("a"), provtrack.open_store()
    store.set_alias("p", view.find_save("model.pt", step=10))
    run_script("""
        import provtrack
        with provtrack.start_run() as run:
            run.log({"version": int(open(run.use_artifact("@p")).read()[-1])})
    """)
    store.set_alias("p", view.find_save("model.pt", step=20))
    assert latest().reproduce(execute=True).ok
    assert (latest().tags, column(latest().metrics("version"))) == (["reproduction"], [1])


def test_a_file_whose_name_starts_with_the_sign_is_still_that_file():
    Path("@data").write_text("bytes")
    with provtrack.start_run() as run:
        assert run.use_artifact("@data") == "@data"


def test_an_alias_keeps_its_history_and_has_it_in_the_graph(cli):
    a, b = train("a"), train("b")
    store = provtrack.open_store()
    store.set_alias("p", a.find_save("model.pt", step=0))
    store.set_alias("p", a.find_save("model.pt", step=0))
    store.set_alias("staging", b.best_save())
    cli("alias", "p", "@staging")
    history = store.alias("p").history
    assert [(str(m.previous), str(m.save), m.user) for m in history] == [
        ("None", "model.pt at step 0 of run a", getpass.getuser()),
        ("model.pt at step 0 of run a", "model.pt at step 10 of run b", getpass.getuser()),
    ]
    query = """SELECT ?now ?before { [a pt:Alias; rdfs:label "p"; pt:current true;
        prov:wasDerivedFrom/pt:step ?now;
        prov:wasRevisionOf/prov:wasDerivedFrom/pt:step ?before] }"""
    assert rows(store.sparql(query), "now", "before") == [(10, 0)]
    for name in ("b.json", "b.ttl", "b.provn", "b.svg"):
        b.export(name)
        assert name == "b.svg" or provtrack.validate(name).ok
    assert "pt:Alias" in Path("b.json").read_text()
    cli("alias", "p", "--remove")
    assert [alias["name"] for alias in cli("alias", "--json").json] == ["staging"]
    assert [move["save"] is None for move in cli("alias", "p", "--json").json["history"]] == [
        False,
        False,
        True,
    ]
    assert "has been removed" in cli("get", "@p").refusal


def test_moves_in_two_stores_merge_and_say_that_they_compete(cli, store):
    view = train("a")
    here = provtrack.open_store()
    here.set_alias("p", view.find_save("model.pt", step=0))
    here.sync("other")
    there = provtrack.open_store("other")
    here.set_alias("p", view.find_save("model.pt", step=10))
    there.set_alias("p", there.run("a").find_save("model.pt", step=20))
    there.sync(store)
    here.sync("other")
    for merged in (here, there):
        alias = merged.alias("p")
        assert [move.save.step for move in alias.history] == [0, 10, 20]
        assert [move.save.step for move in alias.rivals] == [10]
    assert "moved in two places" in cli("get", "@p", "-o", "x").err
    assert here.prune(keep_last=0, dry_run=True).kept[0].step == 10
    assert here.set_alias("p", view.find_save("model.pt", step=20)).rivals == []


def test_sync_of_one_run_takes_only_its_aliases(cli):
    a, b, store = train("a"), train("b"), provtrack.open_store()
    store.set_alias("old", a.best_save())
    store.set_alias("old", b.best_save())
    store.set_alias("new", b.best_save())
    store.sync("other", "a")
    assert [alias.name for alias in provtrack.open_store("other").aliases()] == ["old"]
    assert "run b, which is not in" in cli("get", "@old", "--store", "other").refusal


def test_a_damaged_move_is_never_taken_for_the_one_before(cli, store):
    view, opened = train("a"), provtrack.open_store()
    opened.set_alias("p", view.find_save("model.pt", step=0))
    opened.set_alias("p", view.find_save("model.pt", step=10))
    (newest,) = (f for f in store.glob("aliases/*/*") if json.loads(f.read_text())["replaces"])
    newest.write_text(newest.read_text().replace("model", "mudel"))
    for words in (["get", "@p"], ["gc"], ["prune", "--keep-last", "0", "--yes"]):
        assert "is damaged" in cli(*words).refusal
    assert not opened.verify().ok
    opened.set_alias("p", view.find_save("model.pt", step=20))
    assert opened.alias("p").save.path().read_text() == "a 2"
    assert opened.verify().ok


def test_a_run_with_an_alias_is_removed_only_by_force(cli):
    view, store = train("a"), provtrack.open_store()
    store.set_alias("p", view.best_save())
    assert "@p names a save of run a" in cli("rm", "a").refusal
    assert "@p was removed" in cli("rm", "a", "--force").err
    assert store.aliases() == []


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["get", "@prodution"], "Closest: @production"),
        (["why", "@nothing"], "no alias '@nothing'"),
        (["alias", "x", "a", "model.pt"], "--step (in Python, step=), as one of 20, 10, 0"),
        (["alias", "x", "a", "model.pt", "--step", "5"], "Use one of [20, 10, 0]"),
        (["alias", "x", "a", "modl.pt"], "Use one of ['model.pt']"),
        (["alias", "x", "a"], "has 3 saves of 'model.pt'"),
        (["alias", " x", "a", "--best"], "cannot be an alias"),
        (["alias", "x", "a", "--best", "--metric", "acc"], "as one of ['loss']"),
        (["alias", "x", "--remove"], "no alias '@x'"),
    ],
)
def test_a_wrong_alias_or_save_is_refused_and_nothing_changes(cli, store, words, said):
    view = train("a")
    provtrack.open_store().set_alias("production", view.best_save())
    files = sorted(store.rglob("*"))
    assert said in cli(*words).refusal
    assert sorted(store.rglob("*")) == files


@pytest.mark.parametrize(
    ("step_of", "is_inferred"),
    [
        (lambda i: 10 * i, False),
        (lambda i: 10 * i + 1, True),  # as Lightning counts
        (lambda i: 1000 * i + 1000, True),
        (lambda i: None, True),
    ],
)
def test_the_best_save_is_found_however_steps_are_counted(cli, step_of, is_inferred):
    best = train("a", (math.nan, 0.9, 0.4, 0.4, 0.5), name="e{}.pt", step_of=step_of).best_save()
    assert (best.name, best.score.value, best.score.inferred) == ("e2.pt", 0.4, is_inferred)
    assert "loss 0.4" in cli("get", "a", "--best", "-o", "best.pt").err
    assert Path("best.pt").read_text() == "a 2"
    assert latest().best_save(direction="max").name == "e1.pt"


def test_the_best_save_is_by_held_out_data_and_not_one_that_was_rewound():
    for attempt, losses in enumerate([{1: 0.5, 2: 0.1}, {2: 0.6, 3: 0.3}]):
        with provtrack.start_run(run_id="a", resume="allow") as run:
            run.define_metric("loss", best="min")
            run.rewind(2)
            for step, loss in losses.items():
                run.log({"loss": step}, step=step, context="train")
                Path("m.pt").write_text(f"{attempt} {step}")
                run.log_artifact("m.pt", step=step)
                run.log({"loss": loss}, step=step, context="validation")
    assert latest().best_save().path().read_text() == "1 3"


def log_version(name, text, project="p", **options):
    with wandb.init(project=project) as run:
        Path("m.pt").write_text(text)
        artifact = wandb.Artifact(name, type="model")
        artifact.add_file("m.pt")
        run.log_artifact(artifact, **options)
    return latest()


def fetch(reference, project="p"):
    with wandb.init(project=project) as run:
        return Path(run.use_artifact(reference).download(), "m.pt").read_text()


def test_the_aliases_of_the_wandb_drop_in_are_the_stores():
    first = log_version("model", "0", aliases=["best"])
    log_version("model", "1", aliases=["best", "latest"])
    log_version("other", "2", aliases=["best"])
    store = provtrack.open_store()
    assert {alias.name: alias.save.path().read_text() for alias in store.aliases()} == {
        "best": "1",
        "p/other/best": "2",
    }
    assert (fetch("model:best"), fetch("other:best")) == ("1", "2")
    store.set_alias("best", first.find_save("model"))
    assert fetch("model:best") == "0"
    with wandb.init(project="p") as run:
        artifact = run.use_artifact("model:best")
        artifact.aliases = ["production"]
        artifact.save()
    assert [alias.name for alias in store.aliases()] == ["p/other/best", "production"]
    assert (fetch("model:production"), fetch("model:latest")) == ("0", "1")
    assert column(store.run("@production").artifacts(), "name") == ["model"]


def test_a_wandb_version_keeps_its_number_when_an_earlier_run_is_removed():
    first, *_ = (log_version("model", text, aliases=[f"n{text}"]) for text in "012")
    assert (fetch("model:v1"), fetch("@n2")) == ("1", "2")
    with pytest.warns(match="@n0 was removed"):
        provtrack.open_store().remove(first)
    assert (fetch("model:v1"), fetch("model:v2")) == ("1", "2")
    with pytest.warns(match="no version"), pytest.raises(OSError, match=r"are \['v1', 'v2'\]"):
        fetch("model:v0")
