"""Keys that another machine changes between the two requests of a read."""

import pytest

from provtrack._remote.address import Address
from provtrack._remote.bucket import Bucket, MissingKeyError

pytestmark = pytest.mark.slow


def read_after(s3, change):
    changes = [change]

    def before(method, key):
        if method == "GET" and changes:
            changes.pop()()

    s3.relay.before = before
    return b"".join(Bucket(Address.parse(s3.url)).read("key"))


@pytest.mark.parametrize("size", [12, 5000])
@pytest.mark.parametrize("now", [None, b"", b"short"])
def test_a_key_that_goes_or_shrinks_is_missing_and_never_padded(s3, size, now):
    def change():
        return s3.files.delete_file(s3.path("key")) if now is None else s3.put("key", now)

    s3.put("key", b"a" * size)
    with pytest.raises(MissingKeyError):
        read_after(s3, change)


def test_a_key_that_grows_is_read_as_far_as_it_had_come(s3):
    s3.put("key", b"zeros\0\0")
    assert read_after(s3, lambda: s3.put("key", b"zeros\0\0more")) == b"zeros\0\0"
