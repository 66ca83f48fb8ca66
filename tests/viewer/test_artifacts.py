"""A run's files, the page of one save, and downloads."""

import zipfile
from pathlib import Path

import pytest
from playwright.sync_api import expect

import provtrack
from tests.viewer import stores

pytestmark = pytest.mark.slow


def test_a_failure_has_its_traceback_and_artifacts_download(viewer):
    page = viewer.open("overview", run="media")
    expect(viewer.card("Failure").locator("h2")).to_have_text("RuntimeError: out of memory")
    expect(viewer.card("Failure").locator("pre")).to_contain_text("raise RuntimeError")

    page.get_by_role("link", name="Artifacts").click()
    with page.expect_download() as saved:
        page.get_by_label("Download notes.txt").first.click()
    assert saved.value.suggested_filename == "notes.txt"
    assert Path(saved.value.path()).read_text() == "second"
    reference = page.locator("tr", has_text="outside.bin")
    expect(reference).to_contain_text("not copied")
    assert reference.get_by_role("button").count() == 0
    expect(page.locator("tr", has_text="shards").locator(".tag")).to_have_text("directory")

    viewer.open("artifacts", run="reader")
    with page.expect_download() as saved:
        viewer.card("Inputs").get_by_label("Download notes.txt").click()
    assert Path(saved.value.path()).read_text() == "second"
    reference = viewer.card("Inputs").locator("tr", has_text="outside.bin")
    expect(reference).to_contain_text("inputs are not copied")


def test_a_directory_that_another_run_stored_is_downloaded_as_an_input(served):
    page = served.open("artifacts", run="reader")
    with page.expect_download() as saved:
        served.card("Inputs").get_by_label("Download shards").click()
    assert zipfile.ZipFile(saved.value.path()).read("0.bin") == b"zero"


def test_a_save_has_its_files_what_made_it_and_what_used_it(viewer):
    page = viewer.open("artifacts", run="train")
    page.get_by_label("Search Outputs").fill("150")
    page.get_by_role("link", name="step-150.pt").click()
    assert viewer.rows(viewer.card("What made it")) == [
        ["train", "saved it", ""],
        ["raw.csv", "dataset", ""],
    ]
    assert viewer.rows(viewer.card("What used it")) == [
        ["evaluate", "used it", ""],
        ["scores.json of evaluate", "file", ""],
    ]
    page.get_by_role("link", name="scores.json").click()
    expect(viewer.card("What used it").locator(".verdict.clear")).to_have_text(
        "No run here has used it."
    )

    viewer.open("artifacts", run="media").get_by_role("link", name="shards").click()
    assert [row[:2] for row in viewer.rows(viewer.card("Files"))] == [["0.bin", "4 B"]]


def test_a_download_of_a_missing_or_damaged_object_says_why(store, tmp_path, serve):
    with stores.start(store, "train") as run:
        for name in ("gone.pt", "corrupt.pt"):
            stores.save(run, tmp_path, name, name)
    view = provtrack.open_store().run("train")
    gone, corrupt = (view.artifact_path(name, in_store=True) for name in ("gone.pt", "corrupt.pt"))
    gone.unlink()
    corrupt.unlink()
    corrupt.write_text("other bytes")
    viewer = serve(store)
    page = viewer.open("artifacts", run="train")
    for name, path in (("gone.pt", gone), ("corrupt.pt", corrupt)):
        page.get_by_label(f"Download {name}").click()
        expect(page.get_by_role("alert")).to_contain_text("The download failed.")
        expect(page.get_by_role("alert")).to_contain_text(path.name[:12])
