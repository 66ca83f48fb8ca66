"""Every module and name of each real yprov4ml works in the drop-in, or warns once."""

# ruff: noqa: E501
import ast
import importlib
import re
import tomllib
from pathlib import Path

import pytest

import provtrack
from provtrack.integrations import prov4ml
from tests.autolog.tracked import RUN, tracked
from tests.integrations.real_prov4ml import VERSIONS, raised, run_ours, run_real, start
from tests.integrations.trackers import warned
from tests.oracles import python_of, run_offline
from tests.oracles.yprov4ml_server import run_program
from tests.support import ROOT, column, only_run, write_script

SUPPORT = tomllib.loads(Path(__file__).with_name("support").joinpath("prov4ml.toml").read_text())
WARNS = {name for names in SUPPORT["warns"].values() for name in names}
# Ordinary uses of what warns but still has something to give. The others are placeholders.
USES = {
    "log_carbon_metrics": "it('train', 1) is None",
    "carbon_tracked_function": "(found := it(abs, -2))[0] == 2 and found[1].emissions is not None",
    "ProvenanceTrackedModel": "it('net', model)(data[0][0]).shape == (2,) and not model.close()",
}

# Each statement must return the same in both. The numbers are the versions that can run it.
TOUR = """
123 C = p.Context.TRAINING if V < 3 else "Training"
123 [p.log_metric("Loss", n / 2, C, step=n) for n in range(4)], p.log_param("lr", 0.5)
12  p.Context.get_context_from_string("training") is p.Context.TRAINING
1   module("provenance.context").Context.get_context_from_string("Context.EVALUATION").name
2   p.create_context("WARMUP", C), p.log_param("warm", 1, p.Context.WARMUP)
2   module("datamodel.context").Context is p.Context
3   p.log_context("Warmup", C)
23  module("datamodel.metric_type").MetricsType.ZARR.name
23  [(each.name, each.value) for each in p.CompressorType]
123 [(each.name, each.value) for each in module("datamodel.attribute_type").LoggingItemKind]
123 p.log_system_metrics(C, step=1)
123 p.log_flops_per_batch("f", model, data[:2], C, 1), p.log_flops_per_epoch("e", model, data, C, 1)
12  p.log_current_execution_time("now", C, 1), p.log_execution_start_time()
12  p.log_execution_end_time()
23  p.log_execution_command("python", "train.py")
123 Path("train.py").write_text("pass")
2   p.log_source_code("train.py")
3   p.log_source_code(use_git=True)
1   p.log_model(model, "m"), p.log_model_memory_footprint(model), p.log_dataset(data, "d")
1   _ = p.log_artifact("train.py", C), p.save_model_version(model, "s", C)
23  p.log_model("m", model), p.log_dataset("d", loader)
23  module("wrappers.indexed_dataset").IndexedDatasetWrapper(data)[4]
23  next(iter(torch.utils.data.DataLoader(module("wrappers.indexed_dataset").IndexedDatasetWrapper(data), 2)))
3   module("wrappers.tracked_function").ProvenanceTrackedFunction(abs, C)(-2)
3   tracked = p.WeightDistributionTrackedModel("net", model, C)
3   tracked(data[0][0]).shape, tracked.log_epoch(0)
3   Path(module("functs").get_run_dir()).is_dir(), Path(module("functs").get_artifacts_dir()).is_dir()
123 D = module("constants").PROV4ML_DATA
123 D.is_collecting, D.global_rank, Path(D.PROV_SAVE_PATH).name, Path(D.ARTIFACTS_DIR).parent == Path(D.EXPERIMENT_DIR)
1   type(module("configs").SILENT)
23  module("constants").VERBOSE
12  T = module("utils.time_utils")
12  abs(T.get_time() - time.time()) < 9, T.timestamp_to_seconds(500), T.timestamp_to_minutes(3e4)
123 F = module("utils.funcs")
123 type(F.get_current_time_millis()), F.get_global_rank(), F.get_runtime_type()
12  S = module("utils.system_utils")
12  [0 <= get() <= 100 for get in (S.get_cpu_usage, S.get_memory_usage, S.get_disk_usage)]
12  _ = S.get_gpu_usage(), S.get_gpu_memory_usage(), S.get_gpu_temperature(), S.get_gpu_power_usage()
2   p.ProvMLLogger().log_hyperparams({"depth": 2})
1   doc = json.loads(Path(p.log_provenance_documents()[0]).read_text())
2   doc = json.loads(Path(p.end_run()[0]).read_text())
13  _ = p.end_run()
12  G, name = module("utils.prov_getters"), "Loss_Context.TRAINING"
1   list(G.get_metrics(doc, "Loss")), G.get_param(doc, "lr")
1   module("utils.prov_getters").np = np
1   G.get_metric(doc, name)[["epoch", "value"]].drop_duplicates().values.tolist()
1   float(G.get_avg_metric(doc, name)), bool(G.get_sum_metric(doc, name) >= 3), bool(G.get_metric_time(doc, name) >= 0)
2   G.get_params(doc, "absent"), G.get_param(doc, "absent"), G.get_inputs(doc), G.get_outputs(doc)
2   _ = G.get_source_code(doc), G.get_execution_command(doc), G.get_experiemnt_id(doc)
3   G = module("utils.getters")
3   G.get_metric is p.getters.get_metric is p.utils.getters.get_metric
3   len(G.list_runs_in_proj("prov")), len(G.list_provjson_in_proj("prov"))
3   doc = G.list_provjson_in_proj("prov")[0]
3   G.get_metric(doc, "Loss", C)[["epoch", "value"]].values.tolist(), list(G.get_metric(doc, "Loss", C))
3   list(G.list_metrics(doc, C))[:3], "Loss" in list(G.list_metrics(doc, C)["label"])
3   len(G.list_metric_paths(doc, C)) > 1, len(G.list_entities(doc, "provml:Metric")) > 1
3   G.get_parameter(doc, G.list_activities(doc)[0], "absent"), type(G.list_parameters(doc))
1   with p.start_run_ctx("www.example.org", "other", "more"): p.log_param("a", 1)
12  L = p.ProvMLItwinAILogger(provenance_save_dir="it", create_graph=False, create_svg=False, log_freq=2)
12  with L.start_logging(rank=0): L.save_hyperparameters({"a": 1}); [L.log(n, "x", step=n, batch_idx=n, context=C) for n in range(4)]
12  L.should_log(), L.should_log(1), L.supported_kinds
"""


def real_names(version):
    """List each module of the real library with its functions, classes and constants."""
    ((_, file),) = run_real(version, ["p.__file__"])
    root = Path(ast.literal_eval(file)).parent
    for path in sorted(root.rglob("*.py")):
        module = ".".join(path.relative_to(root).with_suffix("").parts).removesuffix("__init__")
        names = re.findall(r"(?m)^(?:def |class |(?=[A-Z][A-Z0-9_]+ *=))(\w+)", path.read_text())
        yield module.rstrip("."), [name for name in names if not name.startswith("_")]


@pytest.mark.slow
@pytest.mark.parametrize("version", VERSIONS)
def test_every_name_is_listed_and_one_that_warns_does_so_once(version):
    provtrack.start_run()
    for module, names in real_names(version):
        ours = importlib.import_module(f"{prov4ml.__name__}.{module}".rstrip("."))
        for name in names:
            is_placeholder = type(getattr(ours, name)).__name__ == "UnsupportedName"
            if module not in WARNS and name not in WARNS:
                assert (name in SUPPORT["works"], is_placeholder) == (True, False), (module, name)
                continue
            use = USES.get(name, "bool(repr(it(1, key=2).member.method()))")
            with warned() as messages:
                outcomes = run_program(prov4ml, [f"it = module({module!r}).{name}", use, use])
            assert outcomes[1:] == [["returned", "True"]] * 2, (module, name)
            assert len(messages) == 1, (module, name, messages)


def test_the_tour_uses_every_name_that_works():
    used = set(re.findall(r"\w+", TOUR + start(1)))
    assert set(SUPPORT["works"]) - used == set()


@pytest.mark.slow
@pytest.mark.parametrize("version", VERSIONS)
def test_a_tour_of_the_names_that_work_returns_the_same(version):
    lines = [line for line in TOUR.splitlines() if str(version) in line[:3]]
    program = [f"V = {version}", start(version), *(line[4:] for line in lines)]
    real = run_real(version, program)
    with warned() as messages:
        ours = run_ours(program)
    assert (raised(program, real), raised(program, ours), messages) == ([], [], [])
    for statement, theirs, mine in zip(program, real, ours, strict=True):
        assert mine == theirs, statement
    if version < 3:
        assert column(only_run("ours/it").metrics("x")) == [0, 2]


@pytest.mark.slow
@pytest.mark.parametrize("version", VERSIONS)
def test_the_system_keys_are_the_real_ones_but_for_those_with_no_sensor(version):
    context = "'Training'" if version == 3 else "p.Context.TRAINING"
    program = [start(version), f"p.log_system_metrics({context}, 1)", "p.end_run()"]
    run_real(version, program)
    run_ours(program)
    files = Path("real/prov").rglob("*.csv")
    keys = {re.split("_Context|_Training", path.name)[0] for path in files}
    view = only_run("ours/prov")
    missing = keys - set(column(view.metrics(), "name"))
    assert len(keys) == (16 if version == 3 else 7)
    assert all(re.search("power|energy|temperature", key) for key in missing)
    for key in missing if version == 3 else ():
        assert prov4ml.getters.get_metric(view, key, "Training")["value"].isna().tolist() == [True]


@pytest.mark.slow
def test_the_deliberate_differences():
    program = [
        start(3),
        "Path('f').touch()",
        "p.log_artifact('f', 'f').add_attributes({'yprov:a': 1}) and None",
        "p.log_metric('m', 1, source='tool')",
        "p.ProvenanceTrackedFunction(lambda: 1)()",
        "p.log_flops_per_batch('flops', model, data[:1])",
        "p.end_run() and None",
        "type(module('utils.time_utils').get_time()).__name__",
    ]
    real = run_real(3, program)
    with warned() as messages:
        ours = run_ours(program)
    assert raised(program, real) == raised(program, ours) == []
    assert (real[-1][1], ours[-1][1]) == ("'str'", "'float'")
    assert ["add_attributes" in messages[0], "source" in messages[1], len(messages)] == [1, 1, 2]
    assert len(list(Path("real/prov").rglob("function_*.csv"))) == 1
    view = only_run("ours/prov")
    assert (column(view.metrics("<lambda>")), column(view.metrics("flops"))) == ([1], [2 * 3 * 2])


@pytest.mark.slow
def test_under_provtrack_run_the_submodules_of_a_missing_yprov4ml_can_be_imported():
    script = """
        import yprov4ml
        from yprov4ml.datamodel.compressor_type import CompressorType
        from yprov4ml.datamodel.context import *
        from yprov4ml.utils.getters import get_metric
        from yprov4ml.wrappers.indexed_dataset import IndexedDatasetWrapper
        yprov4ml.start_run("exp", use_compressor=CompressorType.ZIP)
        yprov4ml.log_metric("x", IndexedDatasetWrapper([7])[0][1], Context.TRAINING)
        yprov4ml.end_run()
    """
    tracked(script)
    assert column(only_run().metrics("x", context="train")) == [7]


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.parametrize("version", VERSIONS)
def test_provtrack_run_copies_the_calls_to_the_real_one(version):
    script = f"""
        import sys
        sys.path.append({str(ROOT / "tests" / "oracles")!r})
        from yprov4ml_server import import_real
        p = import_real()
        {start(version)}
        p.log_param("lr", 0.5)
        p.log_metric("x", 7, "training" if {version} == 3 else p.Context.TRAINING, step=2)
        p.end_run(create_graph={version} == 1)
    """
    run_offline(*RUN, "--", python_of(f"yprov4ml{version}"), write_script(script))
    view = only_run()
    assert (column(view.metrics("x", context="train")), view.params["lr"]) == ([7], 0.5)
    assert len(list(Path("prov").glob("my_exp_0/prov*.json"))) == 1
    assert not (view.path.parents[1] / "files").exists()
