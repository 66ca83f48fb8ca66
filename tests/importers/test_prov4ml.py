"""Layouts that the pinned releases of prov4ml do not write. test_prov4ml_real.py has those."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.importers.looks import notices, outcomes, points
from tests.support import column, rows

T0 = 1_700_000_000_000
RELEASED_MARKS = {
    "tmp": {"3d5bc6bae57b", "546e46a695bd"},
    "metrics": {"5defcb00b0ba"},
}


def put(files, root="prov/demo_0"):
    for name, content in files.items():
        path = Path(root, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))


def listed(steps, values):
    return {
        "prov-ml:metric_epoch_list": str(steps),
        "prov-ml:metric_value_list": values,
        "prov-ml:metric_timestamp_list": str([T0 + n for n in range(len(steps))]),
    }


V1 = {
    "entity": {
        "lr": {"prov-ml:parameter_value": {"$": "0.5", "type": "xsd:double"}},
        "train_loss_Context.TRAINING": listed([0, 0, None], "[0.1, nan, -inf]"),
        "Indices_Context.TRAINING": listed([0, 0], str([str([2**60 + 1, 2]), "[3]"])),
        "Flags_Context.EVALUATION": listed([1], "[[True, False]]"),
    }
}


def test_a_first_generation_document_is_enough(imported):
    versions = {f"artifacts/net/net_{k}.pth": f"weights {k}" for k in (2, 10)}
    put({"provgraph_demo.json": V1, **versions})
    view = imported("prov")
    assert (view.experiment, view.name, view.params) == ("demo", "demo_0", {"lr": 0.5})
    assert repr(points(view, "train_loss", context="train")) == "[(0, 0.1), (0, nan), (2, -inf)]"
    assert column(view.arrays("Indices"), "int_value") == [[2**60 + 1, 2], [3]]
    assert rows(view.arrays("Flags"), "context", "dtype") == [("test", "bool")]
    assert view.artifact_path("net").read_text() == "weights 10"


@pytest.mark.parametrize("separator", ["\t", ", "])
def test_a_run_with_no_document_is_completed_once_it_has_one(imported, bring, separator):
    text = f"Indices|Context.TRAINING|None\n0|[{2**60 + 1}, 2]|{T0}\n0|[3]|{T0 + 1}\n"
    path = "tmp/Indices_Context.TRAINING_GR0.csv"
    put({path: text.replace("|", separator)[:-4]})
    view = imported("prov")
    assert (view.status, view.arrays().num_rows) == ("interrupted", 1)
    assert "cut short at line 3" in notices(view)
    put({path: text.replace("|", separator), "provgraph_demo.json": V1})
    assert outcomes(bring("prov")) == ["updated"]
    assert (view.status, view.arrays("Indices").num_rows) == ("finished", 2)


def test_the_second_generation_keeps_its_ranks(imported):
    for rank in (0, 1):
        document = {"activity": {"context:Context.TRAINING": {"yProv4ML:batch_size": 32}}}
        text = f"my_loss;Context.TRAINING;None\n3;{rank}.5;{T0}\n"
        path = f"metrics_GR{rank}/my_loss_Context.TRAINING_GR{rank}.csv"
        put({f"prov_demo_GR{rank}_0.json": document, path: text})
    view = imported("prov")
    assert view.params == {"batch_size": 32}
    assert rows(view.metrics("my_loss", context="train"), "rank", "value") == [(0, 0.5), (1, 1.5)]


def test_the_third_generation_takes_its_names_from_the_document(imported):
    path = "metrics_GR0/top_1_fine_tuning_None_GR0.csv"
    metric = {"prov:label": "top_1", "yprov:context": "fine_tuning", "dcterms:identifier": path}
    param = {"prov:type": "provml:HyperParameter", "prov:label": "lr", "prov:value": "0.1"}
    entities = {"top_1//fine_tuning": {"prov:type": "provml:Metric", **metric}, "lr//x": param}
    text = f"epoch,value,timestep\n\n0,0.5,{T0}\n\n1,tensor([1., 2.,\n   3.]),{T0 + 1500}\n"
    put({"prov_demo_GR0_0.json": {"entity": entities}, path: text})
    view = imported("prov/demo_0/prov_demo_GR0_0.json")
    assert (view.params, view.describe()["duration_s"]) == ({"lr": 0.1}, 1.5)
    assert points(view, "top_1", context="fine_tuning") == [(0, 0.5)]
    assert column(view.arrays("top_1")) == [[1, 2, 3]]


def test_series_that_differ_only_in_their_source_are_all_kept(imported):
    for source, value in (("None", 1), ("gpu", 2)):
        text = f"epoch,value,timestep\n0,{value},{T0}\n"
        put({f"metrics_GR0/load_train_{source}_GR0.csv": text})
    assert rows(imported("prov").metrics(), "name", "value") == [("load", 1), ("gpu/load", 2)]


def test_steps_may_be_floats_and_times_may_be_seconds(imported):
    text = f"A title,,\n1.0,0.5,{T0 // 1000}\n2.5,0.25,{T0 + 2000}\n"
    document = {"entity": {"b_Context.TRAINING": listed([7.5], "[1]")}}
    put({"provgraph_demo.json": document, "tmp/a_Context.TRAINING_GR0.csv": text})
    view = imported("prov")
    assert (points(view, "a"), points(view, "b")) == ([(1, 0.5), (2, 0.25)], [(7, 1)])
    assert view.describe()["duration_s"] == 2
    assert "Fractional steps" in notices(view)


def test_documents_of_two_runs_in_one_folder_are_not_taken_for_one(bring):
    put({"provgraph_a.json": V1, "provgraph_b.json": V1})
    assert "provgraph_a.json and provgraph_b.json" in bring("prov", status=2)


def test_lists_are_never_evaluated(imported):
    code = "[__import__('pathlib').Path('evaluated').touch()]"
    text = f"b\tContext.TRAINING\tNone\n0\t{code}\t{T0}\n"
    document = {"entity": {"a_Context.TRAINING": listed([0], code)}}
    put({"provgraph_demo.json": document, "tmp/b_Context.TRAINING_GR0.csv": text})
    view = imported("prov")
    assert not Path("evaluated").exists()
    assert column(view.texts("b")) == [code]
    assert "'a_Context.TRAINING' is left out" in notices(view)


def test_old_logs_are_found_in_a_folder_that_is_also_the_store(bring, store):
    put({"provgraph_demo.json": V1}, store / "demo_0")
    assert outcomes(bring(store) + bring(store)) == ["added", "unchanged"]


@pytest.mark.parametrize(("package", "suffix"), [("zarr", "zarr"), ("netCDF4", "nc")])
def test_array_files_need_their_library_and_say_so(imported, bring, monkeypatch, package, suffix):
    library = pytest.importorskip(package)
    arrays = {
        "epochs": np.array([0, 1], "i4"),
        "values": np.array([0.1, 2], "f4"),
        "timestamps": np.array([T0, T0 + 1], "i8"),
    }
    path = Path(f"prov/demo_0/metrics_GR0/loss_Context.TRAINING_GR0.{suffix}")
    path.parent.mkdir(parents=True)
    if package == "zarr":
        library.save_group(str(path), **arrays)
    else:
        with library.Dataset(path, "w") as dataset:
            dataset.createDimension("time", None)
            for name, array in arrays.items():
                dataset.createVariable(name, array.dtype, ["time"])[:] = array
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, package, None)
        assert f"pip install {package}" in bring("prov", status=2)
    assert points(imported("prov"), "loss") == [(0, float(np.float32(0.1))), (1, 2)]


def test_a_whole_last_row_needs_no_newline(imported):
    text = f"loss,Context.TRAINING,None\n0,1.5,{T0}"
    put({"prov_demo_GR0_0.json": {}, "metrics/loss_Context.TRAINING_GR0.csv": text})
    view = imported("prov")
    assert (view.status, points(view)) == ("finished", [(0, 1.5)])


def test_a_label_may_hold_the_source_and_context_and_times_their_type(imported):
    path = "metrics_GR0/cpu_usage_fit_sensor_GR0.csv"
    metric = {"prov:type": "provml:Metric", "prov:label": "sensor/cpu_usage/fit"}
    metric |= {"yprov:context": "fit", "yprov:source": "sensor", "dcterms:identifier": f"p/{path}"}
    times = {
        "prov:startedAtTime": "2026-05-06T17:30:00.0^^xsd:dateTime",
        "prov:endedAtTime": "2026-05-06T18:30:00.0^^xsd:dateTime",
    }
    document = {"activity": {"demo_GR0_0": times}, "entity": {"sensor/cpu_usage/fit": metric}}
    put({"prov_demo_GR0_0.json": document, path: f"epoch,value,timestep\n0,1.5,{T0}\n"})
    view = imported("prov")
    assert rows(view.metrics(), "name", "context") == [("cpu_usage", "fit")]
    assert view.describe()["duration_s"] == 3600


def test_the_first_releases_of_version_2_keep_params_as_text_with_no_prefix(imported):
    fields = {"yProv4ML:level": 0, "lr": "0.5", "execution_start_time": "1700000000.5"}
    fields["execution_end_time"] = "1700000002.5"
    put({"prov_demo_GR0_0.json": {"activity": {"context:demo_GR0_0": fields}}})
    view = imported("prov")
    assert (view.params, view.describe()["duration_s"]) == ({"lr": 0.5}, 2)


@pytest.mark.parametrize("folder", ["tmp", "metrics"])
def test_a_run_has_the_marks_by_which_the_first_release_knew_it(imported, folder):
    text = f"loss\ttraining\tNone\n0\t3\t{T0}\n"
    lists = {"entity": {"loss_Context.TRAINING": listed([0], "[3.0]")}} if folder == "tmp" else {}
    put({"provgraph_demo.json": lists, f"{folder}/loss_training_GR0.csv": text})
    view = imported("prov")
    state = json.loads(column(view.artifacts(), "metadata")[0])["import"]
    assert set(state["marks"]) >= RELEASED_MARKS[folder]
    assert points(view) == [(0, 3)]


def test_a_git_lfs_pointer_is_not_taken_for_the_file(imported):
    pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"
    put({"provgraph_demo.json": V1, "artifacts/model.pt": pointer})
    view = imported("prov")
    assert ("model.pt", None) in rows(view.artifacts(), "name", "sha256")
    assert "model.pt is recorded without its bytes. It is a Git LFS pointer" in notices(view)
