import importlib.util
import json
from pathlib import Path

import duckdb
import jsonschema
import pandas as pd
import pyarrow.parquet as pq
import pytest

import provtrack
from provtrack._format import frames
from provtrack._format.publish import documents
from tests.support import ROOT


def published(name):
    return json.loads((ROOT / "schemas" / name).read_text(encoding="utf-8"))


@pytest.fixture
def run():
    with pytest.raises(KeyError), provtrack.start_run(params={"lr": float("inf")}) as run:  # noqa: PT012
        run.define_metric("loss", best="min", goal=0.1)
        run.log({"loss": float("nan"), "n": 2**53 + 1, "t": "a", "a": [1]}, 3, context="train")
        with run.phase("forward"):
            run.log_samples([1], {"loss": [0.5]})
            run.log_image("picture", [[0]])
        if importlib.util.find_spec("torch"):  # the other records are checked without it too
            run.log_model(importlib.import_module("torch").nn.Linear(1, 1))
        run.log_dataset(Path(__file__).parent)
        run.log_artifact(__file__, metadata={"k": 1})
        run.flush()
        run.journal = next(run.path.glob("journal/*")).read_bytes()
        raise KeyError
    return run


@pytest.mark.parametrize("name", documents())
def test_the_published_schemas_are_those_of_the_models(name):
    if name in ("event.schema.json", "run.schema.json"):
        pytest.importorskip("pydantic", "2.11")  # older ones spell the same schema otherwise
    assert published(name) == json.loads(documents()[name]), "run `make schemas`"


@pytest.mark.slow
def test_a_real_run_is_valid_against_the_published_schemas(run, store):
    def validate(text, name):
        jsonschema.validate(json.loads(text, parse_constant=pytest.fail), published(name))

    validate((store / "store.json").read_bytes(), "store.schema.json")
    validate((run.path / "run.json").read_bytes(), "run.schema.json")
    (events,) = run.path.glob("events/*")
    for line in events.read_bytes().splitlines():
        validate(line, "event.schema.json")
    for layout in frames.scan(run.journal, source="").bodies:
        validate(layout, "journal-layout.schema.json")
    with pytest.raises(jsonschema.ValidationError):
        validate(line.replace(b'"type":"', b'"type":"x'), "event.schema.json")
    for table, columns in published("tables.json")["tables"].items():
        (path,) = run.path.glob(f"{table}/*.parquet")
        assert [
            (each.name, str(each.type).replace("element", "item"), each.nullable)
            for each in pq.read_schema(path)
        ] == [(each["name"], each["type"], each["nullable"]) for each in columns]
        assert pq.read_metadata(path).metadata[b"provtrack.format"] == b"1"


def test_the_parquet_opens_in_pandas_and_duckdb(run):
    frame = pd.read_parquet(run.path / "metrics")
    assert frame[["name", "context", "step", "rank"]].values.tolist() == [
        ["loss", "train", 3, 0],
        ["n", "train", 3, 0],
    ]
    assert str(frame["time"].dt.tz) == "UTC"
    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    with duckdb.connect(config=offline) as database:

        def query(columns, table):
            files = f"{run.path}/{table}/*.parquet"
            return database.execute(f"select {columns} from read_parquet(?)", [files]).fetchall()

        assert query("isnan(value), int_value", "metrics") == [(True, None), (False, 2**53 + 1)]
        assert query("value, int_value, shape", "arrays") == [([1.0], [1], [1])]
        assert query("value", "texts") == [("a",)]
        assert query("count(*) > 0", "system") == [(True,)]
