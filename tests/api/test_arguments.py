from pathlib import Path

import pytest

import provtrack
from tests.support import latest


@pytest.fixture
def view():
    provtrack.start_run(system_interval=None).end()
    return latest()


@pytest.mark.parametrize(
    "call",
    [
        lambda store, view: view.reproduce(execute="no"),
        lambda store, view: view.verify(store_only="no"),
        lambda store, view: view.export("run.json", lineage="no"),
        lambda store, view: store.gc(now="no"),
        lambda store, view: store.remove(view, force="no"),
    ],
)
def test_a_flag_that_only_sounds_false_is_refused(view, call):
    with pytest.raises(provtrack.BadTypeError, match="must be True or False, not 'no'"):
        call(provtrack.open_store(), view)
    assert provtrack.open_store().runs() == [view]


def test_a_list_is_refused_where_each_item_is_an_argument(view):
    store = provtrack.open_store()
    for call in (view.tag, store.import_logs, store.compact):
        with pytest.raises(provtrack.BadTypeError, match="as its own argument"):
            call(["a"])


def test_a_pattern_is_checked_although_nothing_is_run(view):
    with pytest.raises(provtrack.BadTypeError, match="ignore must be a list of strings"):
        view.reproduce(ignore=3)


@pytest.mark.parametrize("dest", ["train.py", "train.py/backup"])
def test_a_file_is_no_destination(view, dest):
    Path("train.py").write_text("kept")
    with pytest.raises(provtrack.StoreError, match="Give a directory"):
        provtrack.open_store().sync(dest)
    assert Path("train.py").read_text() == "kept"


def test_a_result_is_true_only_if_it_is_ok(view):
    assert view.verify()
    assert not view.verify(expect="0" * 64)
    view.export("run.json")
    assert provtrack.validate("run.json")
    Path("loop.provn").write_text(
        "document prefix e <urn:e:> entity(e:a) wasDerivedFrom(e:a, e:a) endDocument"
    )
    assert not provtrack.validate("loop.provn")


def test_a_log_that_equals_another_of_the_same_import_is_named():
    for folder in map(Path, ("logs/a", "logs/b")):
        folder.mkdir(parents=True)
        (folder / "metrics.csv").write_text("step,time,loss\n0,1700000000,0.5\n")
    with pytest.warns(provtrack.ProvtrackWarning, match=r"b/metrics.csv holds the same log as"):
        provtrack.open_store(create=True).import_logs("logs")
