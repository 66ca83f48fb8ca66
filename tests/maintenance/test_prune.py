import os
import random
import shutil
import subprocess
import sys
import time
import warnings
from contextlib import nullcontext
from pathlib import Path

import pytest

import provtrack
from provtrack._recorder.disk import rotation
from tests.support import column, latest, run_script, wait_until, write_script

SIZE = 10_000


def weights(*key):
    return random.Random(repr(key)).randbytes(SIZE)


def train(run_id, losses, *, name="ckpt-{}.pt", first=0, on_save=lambda step: None, **options):
    with provtrack.start_run(run_id=run_id, resume="allow") as run:
        run.define_metric("loss", best="min")
        for step, loss in enumerate(losses, first):
            run.log({"loss": loss}, step=step)
            path = Path(name.format(step))
            path.write_bytes(weights(run_id, step))
            run.log_artifact(path, kind="checkpoint", step=step, **options)
            on_save(step)
    return provtrack.open_store().run(run_id)


def held(store, run_id="a", steps=range(100)):
    """The steps whose bytes are anywhere in the store."""
    files = {path.read_bytes() for path in store.rglob("*") if path.is_file()}
    return [step for step in steps if weights(run_id, step) in files]


def test_prune_frees_the_rest_and_keeps_digests_and_lineage(cli, store):
    view = train("a", [5, 1, 4, 3, 6, 7, 8, 9])
    digest, opened = view.verify().digest, provtrack.open_store()
    opened.set_alias("p", view.find_save("ckpt-2.pt"))
    with provtrack.start_run(run_id="b") as run:
        run.use_artifact("ckpt-4.pt")
    rule = ["prune", "--keep-last", "2", "--keep-best", "1"]
    assert "pass --yes" in cli(*rule).refusal
    plan = cli(*rule, "--dry-run", "--json").json
    assert {save["step"]: save["kept_as"] for save in plan["kept"]} == {
        1: "best",
        2: "@p",
        4: "used by b",
        6: "last",
        7: "last",
    }
    assert not any(column(view.artifacts(), "pruned"))
    assert cli(*rule, "--yes", "--json").json == plan
    assert opened.du().unneeded_bytes == plan["freed_bytes"] == 3 * SIZE
    assert opened.gc(now=True).purged_bytes == 3 * SIZE
    assert held(store) == [1, 2, 4, 6, 7]
    assert opened.why("ckpt-3.pt").runs == ["a"]
    assert view.artifact_path("ckpt-3.pt") == Path("ckpt-3.pt").absolute()
    os.remove("ckpt-3.pt")
    assert "was pruned on" in cli("get", "a", "ckpt-3.pt").refusal
    assert "its bytes are gone" in cli("alias", "q", "a", "ckpt-3.pt").refusal
    result = view.verify(expect=digest)
    assert result.ok
    assert [finding.state for finding in result.findings] == ["pruned"] * 3
    assert column(opened.sparql("SELECT ?s { [pt:prunedAt []; pt:step ?s] } ORDER BY ?s"), "s") == [
        0,
        3,
        5,
    ]
    assert "Pruned: ckpt-5.pt, ckpt-3.pt, ckpt-0.pt." in cli("show", "a").out
    view.export("a.json")
    assert provtrack.validate("a.json").ok
    view.export("crate", format="ro-crate")
    view.artifact_path("ckpt-7.pt").unlink()
    assert [f.state for f in view.verify().findings if f.is_damage] == ["missing"]


def test_du_adds_up_to_the_size_of_the_store(cli, store):
    train("a", [1, 2, 3])
    with provtrack.start_run(run_id="b") as run:
        run.log_artifact("ckpt-0.pt")
    usage = provtrack.open_store().du()
    files = [path for path in store.glob("*/**/*") if path.is_file()]
    assert usage.total_bytes == sum(path.stat().st_size for path in files)
    a, b = usage.runs
    assert (a.files_bytes - a.shared_bytes, b.files_bytes - b.shared_bytes) == (2 * SIZE, 0)
    assert ["ckpt-#.pt", "3", "29.3", "KiB"] in cli("du", "a").rows
    assert "3 saves of ckpt-#.pt" in cli("du").out


def test_saves_are_counted_in_series_and_by_step():
    with provtrack.start_run() as run:
        for step in (1, 2):
            names = [f"{folder}/m.pt" for folder in (f"s{step}", *["best"] * (step == 1))]
            names += [f"fold{k}.pt" for k in (0, 1)] + [f"model-{step}-of-2.bin"]
            for name in names:
                Path(name).parent.mkdir(exist_ok=True)
                Path(name).write_bytes(weights(name, step))
                run.log_artifact(name, step=step)
    store = provtrack.open_store()
    result = store.prune(keep_last=1, dry_run=True)
    assert [(s.name, s.step) for s in result.released] == [
        ("m.pt", 1),
        ("fold0.pt", 1),
        ("fold1.pt", 1),
    ]
    assert len(store.prune(keep_last=1, only="fold*", dry_run=True).released) == 2
    assert store.prune(keep_last=0, older_than="1h", dry_run=True).released == []
    assert len(store.prune(keep_last=0, older_than="0s").released) == 9


@pytest.mark.parametrize(
    ("names", "released"),
    [
        ("epoch=1-val_loss=0.52.ckpt epoch=2-val_loss=0.4.ckpt", 1),
        ("ckpt1.pt ckpt2.pt model_1.pth model_2.pth 1/w.pt 2/w.pt", 3),
        ("fold0/best.pt fold1/best.pt model_fold0.pt model_fold1.pt seed-1.pt seed-2.pt", 0),
        ("resnet18.pt resnet50.pt net2.pt net3.pt", 0),
        ("sample_1.png sample_2.png shard0.csv shard1.csv train_1.bin train_2.bin", 0),
    ],
)
def test_only_checkpoints_that_count_progress_replace_one_another(names, released):
    with provtrack.start_run() as run:
        for name in names.split():
            Path(name).parent.mkdir(exist_ok=True)
            Path(name).write_text(name)
            run.log_artifact(name)
    assert len(provtrack.open_store().prune(keep_last=1).released) == released


@pytest.mark.parametrize("saved", [(1, 3), (1, 3, 5)])
def test_a_save_that_counts_finished_steps_never_loses_the_best(saved):
    with provtrack.start_run(run_id="a") as run:
        run.define_metric("loss", best="min")
        for step, loss in enumerate([9, 4, 0, 1, 8, 7]):
            run.log({"loss": loss}, step=step)
            if step in saved:
                Path("m.pt").write_text(str(step))
                run.log_artifact("m.pt", step=step + 1)
    is_in_doubt = 5 not in saved  # a save at step 6 shows that it is one ahead
    with pytest.warns(match="the best is 'm.pt' at step 2") if is_in_doubt else nullcontext():
        assert latest().best_save().path().read_text() == "3"
    kept = provtrack.open_store().prune(keep_best=1).kept
    assert [save.step for save in kept] == ([2, 4] if is_in_doubt else [4])


@pytest.mark.slow
def test_a_large_folder_is_pruned_but_for_what_others_share_and_its_manifest(store):
    Path("ckpt").mkdir()
    for number in range(1001):
        Path("ckpt", str(number)).write_text(f"shared {number}")
    with provtrack.start_run(run_id="a") as run:
        for step in range(3):
            Path("ckpt/weights").write_bytes(weights("a", step))
            run.log_artifact("ckpt", step=step)
            shutil.copy("ckpt/weights", f"w{step}")
    with provtrack.start_run(run_id="b") as run:
        run.use_artifact("ckpt/7")  # which every save has
        run.use_artifact("w1")
    opened = provtrack.open_store()
    assert [save.step for save in opened.prune(keep_last=1).released] == [0]
    opened.run("a").artifact_path("ckpt", step=2)
    opened.gc(now=True)
    assert held(store) == [1, 2]
    assert opened.why("w0").runs == ["a"]
    opened.remove("a")
    opened.gc(now=True)
    assert held(store) == [1]
    assert opened.verify(store_only=True).ok


def test_without_a_metric_the_best_is_not_guessed(cli):
    train("a", [2, 1, 3])
    with provtrack.start_run(run_id="b") as run:
        for step in range(3):
            run.log({"acc": step % 2}, step=step)
            run.log_artifact(f"ckpt-{step}.pt", step=step)
    store = provtrack.open_store()
    result = store.prune(keep_best=1, dry_run=True)
    assert ({save.run_id for save in result.released}, list(result.skipped)) == ({"a"}, ["b"])
    assert "--metric" in cli("prune", "b", "--keep-best", "1").refusal
    assert "Say what to keep" in cli("prune", "--older-than", "1d").refusal
    assert "not an age" in cli("prune", "--keep-last", "1", "--older-than", "30").refusal
    kept = store.prune("b", keep_best=1, metric="acc", direction="max").kept
    assert [save.step for save in kept] == [1]


def test_pruning_travels_with_sync_and_an_alias_set_meanwhile_keeps_its_save(store):
    train("a", [1, 2, 3])
    here = provtrack.open_store()
    here.sync("other")
    there = provtrack.open_store("other")
    there.set_alias("p", there.run("a").find_save("ckpt-0.pt"))
    here.prune(keep_last=1)
    assert here.sync("new").references == 0
    assert held(Path("new")) == [2]
    here.sync("other")
    there.gc(now=True)
    assert held(Path("other")) == [0, 2]
    here.gc(now=True)
    there.sync(store)
    os.remove("ckpt-0.pt")
    assert here.alias("p").save.path().read_bytes() == weights("a", 0)
    assert here.verify().ok


def test_keep_frees_the_space_while_the_run_goes_on_and_over_attempts(store):
    def on_save(step):
        if step == 1:
            opened = provtrack.open_store()
            opened.set_alias("p", opened.run("a").find_save("ckpt-1.pt"))
        if step == 5:
            wait_until(lambda: _held_while_live(store) == [1, 4, 5])

    train("a", range(6), keep=2, on_save=on_save)
    view = train("a", range(1), first=6, keep=2)
    assert held(store) == [1, 5, 6]
    assert view.verify().ok
    assert provtrack.open_store().du().unneeded_bytes == 0


def _held_while_live(store):
    try:
        return held(store)
    except FileNotFoundError:
        return None


def test_keep_can_follow_the_scripts_own_rotation(store):
    def rotate(step):
        if step >= 2 and step != 3:
            os.remove(f"ckpt-{step - 2}.pt")

    train("a", range(6), keep="on-disk", on_save=rotate)
    train("b", range(3), keep="on-disk", name="last.pt")
    assert (held(store), held(store, "b")) == ([1, 4, 5], [2])


@pytest.mark.parametrize("keep", [0, -1, 1.5, True, "all"])
def test_a_bad_keep_is_refused_at_the_call(keep):
    Path("m.pt").touch()
    with provtrack.start_run() as run, pytest.raises(provtrack.ProvtrackError, match="keep"):
        run.log_artifact("m.pt", keep=keep)
    assert latest().artifacts().num_rows == 0


def test_rotated_saves_past_the_limit_warn_once_and_are_all_kept(store, monkeypatch):
    monkeypatch.setattr(rotation, "MAX_ROTATED_BYTES", 3.5 * SIZE)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        train("kept", range(8))
        train("a", range(8), name="last.pt")
        train("a", range(8), name="last.pt", first=8)
    (message,) = (str(warning.message) for warning in caught)
    assert "provtrack prune a --keep-last N" in message
    assert held(store) == list(range(16))


SAVER = """
import os, random, sys, time
import provtrack

run_id = sys.argv[1]
with provtrack.start_run(run_id=run_id) as run:
    step = 0
    while not os.path.exists("stop"):
        # Both writers save the same bytes, so one often finds an object that is being released.
        with open(f"{run_id}.pt", "wb") as file:
            file.write(random.Random(step % 7).randbytes(50_000))
        run.log_artifact(f"{run_id}.pt", step=step, keep=int(sys.argv[2]) or None)
        store = provtrack.open_store()
        if step % 10 == 0:
            store.set_alias(run_id, store.run(run_id).find_save(f"{run_id}.pt", step=step))
        store.run(run_id).artifact_path(f"{run_id}.pt", in_store=True)
        store.alias(run_id).save.path()
        step += 1
        time.sleep(0.02)
"""
PRUNER = """
import provtrack

store = provtrack.open_store()
print(flush=True)
while True:
    store.prune(keep_last=1)
    store.gc(now=True)
"""


@pytest.mark.slow
@pytest.mark.parametrize("kills", [6, pytest.param(150, marks=pytest.mark.long)])
def test_killing_prune_and_gc_beside_writers_loses_nothing_that_is_kept(kills):
    train("old", range(20))
    saver, pruner = write_script(SAVER), write_script(PRUNER, "prune.py")
    writers = [subprocess.Popen([sys.executable, saver, *words]) for words in ("a0", "b1")]
    generator = random.Random(0)
    try:
        for _ in range(kills):
            with subprocess.Popen([sys.executable, pruner], stdout=subprocess.PIPE) as process:
                process.stdout.readline()
                time.sleep(generator.uniform(0.2, 1.2))
                assert process.poll() is None
                process.kill()
    finally:
        Path("stop").touch()
        assert [writer.wait() for writer in writers] == [0, 0]
    store = provtrack.open_store()
    store.prune(keep_last=1)
    store.gc(now=True)
    assert store.verify(store_only=True).ok
    for view in store.runs():
        saves = view.artifacts().to_pylist()
        kept = [save for save in saves if not save["pruned"]]
        assert saves[-1] in kept
        assert len(kept) <= 2 < len(saves)
        for save in kept:
            assert view.artifact_path(save["name"], step=save["step"], in_store=True).is_file()


@pytest.mark.slow
@pytest.mark.parametrize(("keep", "steps"), [("1", [4]), ("on-disk", [3, 4])])
def test_provtrack_run_keeps_as_it_is_told(store, keep, steps):
    source = f"""
        import os, random
        for step in range(5):
            with open(f"ckpt-{{step}}.pt", "wb") as file:
                file.write(random.Random(repr(("a", step))).randbytes({SIZE}))
            if step >= 2:
                os.remove(f"ckpt-{{step - 2}}.pt")
    """
    launcher = (sys.executable, "-m", "provtrack", "run", "--keep", keep, "--", sys.executable)
    run_script(source, launcher=launcher)
    assert held(store) == steps
    assert latest().verify().ok
