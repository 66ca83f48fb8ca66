"""The registry of tables is the only list of them."""

import pytest

import provtrack
from provtrack._format.tables import TABLES
from provtrack._storage.tables.schemas import SCHEMAS, points_schema
from tests.support import run_script


@pytest.mark.parametrize("table", TABLES)
def test_a_table_has_its_declared_types_a_method_and_a_view(table):
    assert [str(field.type) for field in SCHEMAS[table]] == [c.type for c in TABLES[table].columns]
    with provtrack.start_run(system_interval=None) as run:
        pass
    store = provtrack.open_store()
    columns = points_schema(table).names
    assert getattr(store.run(run.id), table)().column_names == columns
    assert store.sql(f"FROM {table}").column_names == ["run_id", *columns]


@pytest.mark.slow
def test_one_entry_gives_a_table_its_compaction_sql_verification_sync_and_schema():
    script = """
        import json, os, provtrack
        from provtrack._format.tables import TABLES
        TABLES["notes"] = TABLES["texts"]

        from provtrack._format import layouts, publish
        encode = layouts.encode_layout
        layouts.encode_layout = lambda table, *rest, **labels: encode("notes", *rest, **labels)
        with provtrack.start_run(run_id="r", system_interval=None) as run:
            run.log({"remark": "hello"})

        provtrack.open_store().sync("copy")
        copy = provtrack.open_store("copy")
        (file,) = copy.path.glob("runs/r/notes/*.parquet")
        assert copy.sql("SELECT value FROM notes").to_pylist() == [{"value": "hello"}]
        assert "notes" in json.loads(publish.documents()["tables.json"])["tables"]
        assert copy.run("r").verify().ok
        file.write_bytes(b"rubbish")
        assert not copy.run("r").verify().ok
    """
    run_script(script)
