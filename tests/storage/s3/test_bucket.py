import signal
import sys
import threading
from traceback import walk_stack

import pytest

from provtrack._storage.s3.address import Address
from provtrack._storage.s3.bucket import Bucket, MissingKeyError, in_parallel
from tests.support import wait_until


def test_a_ctrl_c_that_another_thread_takes_stops_the_jobs():
    stopped, was_told, main = threading.Event(), [], threading.get_ident()

    def is_awaited():
        names = [frame.f_code.co_name for frame, _ in walk_stack(sys._current_frames()[main])]
        return names[0] == "wait" and "submit" not in names

    def job(_):
        wait_until(is_awaited)
        signal.pthread_kill(threading.get_ident(), signal.SIGINT)
        was_told.append(stopped.wait(30))

    with pytest.raises(KeyboardInterrupt):
        in_parallel(job, [None], stopped.set)
    assert was_told == [True]


def read_after(s3, change):
    """Another machine makes the change between the two requests of a read."""
    changes = [change]

    def before(method, key):
        if method == "GET" and changes:
            changes.pop()()

    s3.relay.before = before
    return b"".join(Bucket(Address.parse(s3.url)).read("key"))


@pytest.mark.slow
@pytest.mark.parametrize("size", [12, 5000])
@pytest.mark.parametrize("now", [None, b"", b"short"])
def test_a_key_that_goes_or_shrinks_is_missing_and_never_padded(s3, size, now):
    def change():
        return s3.files.delete_file(s3.path("key")) if now is None else s3.put("key", now)

    s3.put("key", b"a" * size)
    with pytest.raises(MissingKeyError):
        read_after(s3, change)


@pytest.mark.slow
def test_a_key_that_grows_is_read_as_far_as_it_had_come(s3):
    s3.put("key", b"zeros\0\0")
    assert read_after(s3, lambda: s3.put("key", b"zeros\0\0more")) == b"zeros\0\0"
