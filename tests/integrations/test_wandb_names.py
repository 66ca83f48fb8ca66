"""Holds the drop-in to its lists of wandb's names: each works, or warns once and does no harm."""

import operator
import os
import time
from pathlib import Path

import numpy as np
import pytest

import provtrack
from provtrack.integrations import wandb
from tests.integrations.trackers import warned
from tests.integrations.wandb_programs import SUPPORT, put
from tests.support import column, only_run, run_script

WARNS = [name for names in SUPPORT["warns"].values() for name in names]


class Spy:
    """Passes on an object's attributes, and keeps the names of those that were asked for."""

    def __init__(self, target, prefix, used):
        self._target, self._prefix, self._used = target, prefix, used

    def __getattr__(self, name):
        self._used.add(self._prefix + name)
        return getattr(self._target, name)


def use_module(w):
    assert w.login()
    assert all(call() for call in (w.require, w.setup, w.teardown))
    for call in (w.termlog, w.termwarn, w.termerror):
        call(w.__version__)
    run = w.init(id=w.util.generate_id(), settings=w.Settings(project="p"), config={"lr": 1})
    assert isinstance(w.run, w.sdk.wandb_run.Run)
    assert (run.project, len(run.id), type(run), type(w.config)) == ("p", 8, w.Run, w.Config)
    assert w.Error is w.CommError is w.UsageError
    w.log(
        {"i": w.Image(np.ones((2, 2))), "h": w.Histogram([1]), "t": w.Table(), "p": w.Html("<p>")}
    )
    assert w.summary["p"] == "<p>"
    w.join()
    assert wandb.run is None


def use_calls(calls, torch):
    """Use what both the module and a run have."""
    model = torch.nn.Linear(1, 1)
    optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
    for call in (lambda: calls.watch(model, log_freq=1), calls.unwatch):
        call()
        optimiser.step()
    calls.define_metric("x", summary="max")
    calls.log({"x": 1})
    calls.alert("Title", "Text", wandb.AlertLevel.WARN)
    calls.save(put("a.txt", "a"))
    with calls.restore("a.txt") as file:
        assert file.read() == "a"
    calls.log_artifact("a.txt", "file")
    calls.log_model("a.txt", "net")
    calls.link_model("a.txt", "registered")
    assert Path(calls.use_model("registered")).read_text() == "a"
    assert calls.use_artifact("net:v0").type == "model"
    view = provtrack.open_store().run(wandb.run.id)
    calls.finish()
    assert (column(view.metrics("weight_norm"), "step"), view.summary("x").best) == ([0], 1)


def use_run(run, spy):
    labels = run.entity, run.project, run.id, run.name, run.group, run.job_type, run.notes, run.tags
    assert labels == ("e", "p", "i", "n", "g", "j", "note", ("t",))
    assert (run.path, run.step, run.resumed, run.disabled) == ("e/p/i", 0, False, False)
    assert {run.url, run.project_url, run.sweep_id, run.sweep_url} == {None}
    assert run.offline
    assert run.start_time <= time.time()
    assert run.settings.files_dir == run.dir == os.path.join(run.sync_dir, "files")
    config, summary = spy(run.config, "config."), spy(wandb.summary, "summary.")
    config.setdefaults({"a": [1]})
    config.get("a").append(2)
    config.persist()
    assert config.as_dict() == dict(run.config_static) == {"a": [1, 2]}
    for each in (config, summary):
        each.update({"a": 3})
        assert (each.get("a"), [*each.keys()], [*each.items()]) == (3, ["a"], [("a", 3)])


def use_table(table):
    table.add_data(1)
    table.add_row(2)
    table.add_column("y", [3, 4])
    table.add_computed_columns(lambda n, row: {"z": row["x"] + row["y"]})
    assert table.get_column("z") == list(table.get_dataframe()["z"]) == [4, 6]
    assert [table.index_ref(n) for n, _ in table.iterrows()] == table.get_index() == [0, 1]
    assert table.MAX_ROWS < table.MAX_ARTIFACT_ROWS


def use_artifact(art):
    assert art.add_file(put("a.txt", "a")).path == "a.txt"
    art.add_dir(os.path.dirname(put("d/b.txt", "b")), "d")
    assert [entry.path for entry in art.add_reference(Path(put("r", "r")).absolute().as_uri())] == [
        "r"
    ]
    with art.new_file("new.txt") as file:
        file.write("new")
    art.remove("d")
    assert (art.is_draft(), art.incremental, art.size, art.file_count) == (True, False, 5, 3)
    art.add(wandb.Table(["x"], [[wandb.Image(np.full((2, 2), 7), caption="c")]]), "table")
    art.tags.append("t")
    art.save()
    assert (art.wait().version, art.name, art.aliases) == ("v0", "set:v0", ["latest"])
    assert (art.type, art.description, art.metadata, art.version) == ("data", "d", {"k": 1}, "v0")
    assert (art.state, art.project, art.id, art.qualified_name) == (
        "COMMITTED",
        "p",
        *["p/set:v0"] * 2,
    )
    assert art.digest == only_run().find_save("set").sha256
    assert art.get("table").data[0][0].image.getpixel((0, 0)) == 7
    assert [entry.name for entry in art.files()] == list(art.manifest.entries)
    assert Path(art.get_entry("a.txt").download()).read_text() == "a"
    with pytest.raises(ValueError, match="more than one"):
        art.file()
    assert art.get_path("new.txt").size == 3
    put(Path(art.download("copy"), "stray"), "")
    with pytest.raises(ValueError, match="stray"):
        art.verify("copy")
    art.verify(art.checkout("copy"))
    draft = art.new_draft()
    for name in ("media", "table.table.json", "r", "new.txt"):
        draft.remove(name)
    assert Path(wandb.log_artifact(draft).wait().file()).read_text() == "a"
    assert draft.version == "v1"
    with pytest.raises(ValueError, match="not as in"):
        draft.verify("copy")


@pytest.mark.slow
def test_every_name_that_is_listed_as_working_is_used_with_no_warning(torch):
    used = set()

    def spy(target, prefix=""):
        return Spy(target, prefix, used)

    w = spy(wandb)
    with warned() as messages:
        run = wandb.init(
            "e", "p", id="i", name="n", group="g", job_type="j", notes="note", tags="t"
        )
        use_run(spy(run, "Run."), spy)
        use_table(spy(wandb.Table(["x"]), "Table."))
        use_artifact(spy(w.Artifact("set", "data", "d", {"k": 1}), "Artifact."))
        use_calls(spy(run, "Run."), torch)
        use_module(w)
        wandb.init(project="q")
        use_calls(w, torch)
        assert w.AlertLevel("WARN") is wandb.AlertLevel.WARN
        for name in SUPPORT["works"]:
            owner, _, member = name.partition(".")
            if owner in ("data_types", "errors") and member:
                found = getattr(spy(getattr(w, owner), f"{owner}."), member)
                assert found is getattr(wandb, member)
    assert (messages, used) == ([], set(SUPPORT["works"]))


def use_as_scripts_do(result):
    with result as inside:
        inside.attribute = inside["key"] = result.member(1)[0]
    for _ in result:
        raise AssertionError
    assert not any([result, len(result), "x" in result, result > 1, isinstance(1, result)])
    assert os.path.join(result, f"{result} {result.size / 2:.1f}" + str("a" + result))
    wandb.log({"result": result, "beside": 1})


def test_every_name_that_is_listed_as_warning_does_so_once_and_the_script_goes_on():
    with wandb.init() as run:
        owners = {"Run": run, "Artifact": wandb.Artifact("a", "b"), "Table": wandb.Table()}
        for name in WARNS:
            first, _, rest = name.partition(".")
            owner, path = (owners[first], rest) if first in owners else (wandb, name)
            with warned() as messages:
                for _ in range(2):
                    use_as_scripts_do(operator.attrgetter(path)(owner)("argument", option=1))
            assert [name.rpartition(".")[2] in each for each in messages] == [True], name
    assert column(only_run().metrics(), "name") == ["beside"] * 2 * len(WARNS)


def test_a_name_that_is_only_read_warns_when_it_is_used():
    with warned() as messages:
        artifact = wandb.Artifact("a", "b")
        assert f"{artifact.url}, {artifact.url}"
        artifact.ttl = 30
    assert [each.split()[0] for each in messages] == ["wandb.Artifact.url", "wandb.Artifact.ttl"]


@pytest.mark.slow
@pytest.mark.parametrize("package", ["provtrack.integrations.wandb", "wandb"])
def test_submodules_can_be_imported(package):
    done = run_script(f"""
        import sys
        from provtrack.integrations import wandb
        sys.modules["wandb"] = wandb  # as `provtrack run` does where wandb is not installed
        import {package}.sdk.lib.runid
        from {package}.errors import CommError
        from {package}.integration.keras import WandbCallback
        from {package}.sdk.data_types.image import Image
        from {package}.sdk.wandb_run import Run
        from {package}.util import generate_id
        assert (Run, Image, CommError) == (wandb.Run, wandb.Image, wandb.Error)
        assert len(generate_id()) == len(wandb.sdk.lib.runid.generate_id()) == 8
        class Callback(WandbCallback):
            pass
        Callback(monitor="loss")
    """)
    assert done.stderr.count("WandbCallback is not recorded") == 1
