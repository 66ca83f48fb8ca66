import functools
import time

import pytest

from provtrack._format import layouts
from provtrack._format.events import Meter
from provtrack._recorder.run import writer_of
from tests.analysis.diagnosis.replay import found, start
from tests.support import latest

GIB = 2**30


def record(readings, status="finished", device=None):
    """A hundred steps of a second each, with the readings that a sensor would give every fifth."""
    run, began_s = start(), time.time()
    writer = writer_of(run)
    flusher, pack = writer.channel.flusher, layouts.scalar_record("d").pack
    layout = functools.partial(layouts.encode_layout, "system", host=writer.start.host)
    if device:
        flusher.add_event(Meter(kind="gpu", device=device))
    for step in range(100):
        run.log({"loss": 1.0}, step, time=began_s + step)
        for name, value in readings(step).items() if step % 5 == 0 else ():
            at_ns = int((began_s + step) * 1e9)
            values = pack(next(flusher.seq), at_ns, layouts.NO_STEP, value)
            flusher.buffer.put(layout([name], "d", device=device), values)
    run.end(status)
    return latest()


def host_memory(own_bytes):
    used = {"memory_rss_with_workers_bytes": own_bytes, "memory_used_bytes": own_bytes + GIB}
    return used | {"memory_total_bytes": 12 * GIB}


def test_a_leak_is_found_with_the_step_at_which_memory_runs_out():
    view = record(lambda step: host_memory(GIB + step * GIB / 100))
    assert found(view) == [("warning", "memory_growth", [0])]
    assert view.diagnose()[0].evidence["runs_out_at_step"] == pytest.approx(1000, abs=5)


@pytest.mark.parametrize(
    "gib", [lambda step: 1 + min(step, 30) / 10, lambda step: 1 + step % 20, lambda s: 1 + (s > 50)]
)
def test_a_cache_that_fills_a_sawtooth_and_a_jump_are_no_leak(gib):
    assert found(record(lambda step: host_memory(gib(step) * GIB))) == []


@pytest.mark.parametrize(
    ("cause", "clock_mhz", "is_found"),
    [("heat", 1900, True), ("power", 1800, False), ("power", 900, True)],
)
def test_heat_is_reported_and_a_power_limit_only_if_it_costs_much(cause, clock_mhz, is_found):
    def readings(step):
        names = "gpu_throttled_percent", f"gpu_throttled_by_{cause}_percent"
        return dict.fromkeys(names, 100 * (step > 10)) | {
            "gpu_clock_mhz": clock_mhz if step > 10 else 1980
        }

    assert found(record(readings, device="GPU-1")) == [("warning", "throttled", [0])] * is_found


@pytest.mark.parametrize(("later", "is_found"), [(3, False), (4, True)])
def test_only_errors_of_memory_that_came_during_the_run_count(later, is_found):
    def readings(step):
        return {"gpu_ecc_uncorrected_errors_count": later if step > 50 else 3}

    view = record(readings, "interrupted", "GPU-1")
    assert found(view) == [("error", "gpu_error", [0])] * is_found


def test_a_container_at_its_cpu_limit_is_throttled():
    view = record(lambda step: {"container_cpu_throttled_percent": 60})
    assert found(view) == [("warning", "throttled", [0])]
