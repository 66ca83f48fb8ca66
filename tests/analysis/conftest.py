import time

import pytest

from provtrack._recorder.calls import phases


class Clock:
    def __init__(self):
        self.now_ns = time.time_ns()

    def wait(self, seconds):
        self.now_ns += round(seconds * 1e9)

    def __call__(self):
        self.wait(1e-6)
        return self.now_ns


@pytest.fixture
def clock(monkeypatch):
    """Phases take as long as the test says, however busy the machine is."""
    fake = Clock()
    monkeypatch.setattr(phases, "time_ns", fake)
    monkeypatch.setattr(phases, "perf_counter_ns", fake)
    return fake
