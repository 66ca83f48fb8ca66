import signal
import sys
import threading
from traceback import walk_stack

import pytest

from provtrack._remote.bucket import in_parallel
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
