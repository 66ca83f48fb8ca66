import pytest

from tests.storage.runs import copy_store, record


@pytest.fixture(scope="session")
def template(tmp_path_factory):
    """A store with the same calls as the runs `journal`, `parquet` and `other`."""
    store = tmp_path_factory.mktemp("template") / "store"
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(store.parent)
        for run_id in ("journal", "parquet", "other"):
            record(store, run_id, journal=run_id == "journal")
    return store


@pytest.fixture
def runs(template, store):
    return copy_store(template, store)
