"""Every kind of graph that provtrack writes is valid PROV."""

import signal
from pathlib import Path

import pytest
from prov.model import ProvDocument

import provtrack
from provtrack._prov.loading.documents import load_document
from tests.support import run_script

FORMATS = [{"format": each} for each in ("json", "jsonld", "xml", "provn", "rdf")]
FORMATS.append({"format": "rdf", "rdf_format": "turtle"})


def write(name, text):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text)
    return name


def start(run_id, **options):
    return provtrack.start_run(run_id=run_id, system_interval=None, params={"lr": 1}, **options)


def train(run, steps):
    run.log_dataset(write("data.csv", "data"))
    for step in steps:
        run.log({"loss": 1 / (step + 1)}, step)
        run.log_artifact(write("last.pt", f"weights {step}"), step=step)


def finished():
    with provtrack.start_run(run_id="finished") as run:
        train(run, range(2))


def resumed():
    with start("resumed") as run:
        train(run, range(3))
    with start("resumed", resume="allow") as run:
        run.use_artifact(write("last.pt", "weights 1"))
        run.rewind(2)
        train(run, range(2, 4))


def crashed():
    script = """
        import os, signal, provtrack
        run = provtrack.start_run(run_id="crashed", system_interval=None)
        run.use_artifact(__file__)
        run.log({"loss": 1.0})
        run.log_artifact(__file__)
        run.flush()
        os.kill(os.getpid(), signal.SIGKILL)
    """
    run_script(script, code=-signal.SIGKILL)
    assert provtrack.open_store().run("crashed").status == "crashed"


def sharded():
    for rank in (1, 0):
        with start("sharded", rank=rank, world_size=2) as run:
            run.log_dataset(write("data.csv", "data"))
            for step in range(2):
                path = write(f"shards/{rank}.pt", f"{rank} {step}")
                run.log_artifact(path, name="model", step=step, shard=True)


def directory():
    for name in ("a", "b"):
        write(f"model/{name}", "equal bytes")
    with start("directory") as run:
        run.use_artifact("model/a")
        run.log_artifact("model")
        run.use_artifact("model")


def reloading():
    with start("reloading") as run:
        for step in range(3):
            run.log_artifact(write("best.pt", "unchanged"), step=step)
            run.use_artifact("best.pt")


def empty():
    Path("nothing").mkdir()
    with start("empty") as run:
        for path in (write("blank", ""), "nothing"):
            run.use_artifact(path)
            run.log_artifact(path)


def child():
    with start("parent") as run:
        train(run, range(1))
    with start("child", parent="parent") as run:
        run.use_artifact("last.pt")
        train(run, range(2))


KINDS = [finished, resumed, crashed, sharded, directory, reloading, empty, child]


def assert_valid(document):
    for options in FORMATS:
        path = Path(write("document", document.serialize(**options)))
        report = provtrack.validate(path)
        assert report.violations == [], options
        assert report.records >= len(load_document(path).get_records()) > 10, options


@pytest.mark.parametrize("kind", KINDS)
def test_a_runs_graph_is_valid_in_every_serialisation(kind):
    kind()
    assert_valid(provtrack.open_store().run(kind.__name__).prov())


@pytest.mark.slow
def test_the_graphs_of_many_runs_are_valid_as_one_document():
    for kind in KINDS:
        kind()
    merged = ProvDocument()
    for view in provtrack.open_store().runs():
        merged.update(view.prov())
    assert_valid(merged)
