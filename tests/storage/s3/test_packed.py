import pytest

import provtrack
from provtrack._maintenance import packing

pytestmark = pytest.mark.slow


def test_a_packed_run_goes_to_a_bucket_loose_and_comes_back(s3, tmp_path, monkeypatch):
    monkeypatch.setattr(packing, "MIN_FILES", 0)
    monkeypatch.setattr(packing, "_QUIET_S", -1)
    with provtrack.start_run(run_id="a", system_interval=None) as run:
        run.log({"loss": 0.5})
    store = provtrack.open_store()
    digest = store.run("a").verify().digest
    assert store.compact().packed == 2
    assert (store.sync(s3.url).ok, store.sync(s3.url).files) == (True, 0)
    assert not any("packs" in key for key in s3.sizes())

    bucket = provtrack.open_store(s3.url)
    assert (bucket.run("a").summary("loss").last, bucket.run("a").verify().digest) == (0.5, digest)
    assert bucket.sync(store.path).files == 0


def test_a_packed_store_that_another_tool_uploaded_is_refused(s3):
    s3.put("store.json", b'{"format": 2}')
    with pytest.raises(provtrack.StoreError, match=r"has packed runs.*provtrack sync"):
        provtrack.open_store(s3.url)
