import errno
import itertools
import math
import os
import sys
import threading
import warnings

import psutil
import pytest

import provtrack
from provtrack import Reading
from provtrack._format.events import Host
from provtrack._format.paths import RunPaths
from provtrack._recorder.disk.channel import Channel
from provtrack._recorder.sampling import sampler
from provtrack._storage.run import RunRecord
from tests.probes.sensors.stub_nvml import build_stub
from tests.support import column, latest, rows, run_script, wait_until


def own_threads():
    return {each for each in threading.enumerate() if each.name.startswith("provtrack-s")}


def count(name):
    return latest().system(name).num_rows


@pytest.fixture
def patient(monkeypatch):
    """A busy machine must not pass for a slow sensor."""
    monkeypatch.setattr(sampler, "_LAST_SAMPLE_S", 60)


def test_an_added_probe_is_sampled_at_once_and_at_the_end(patient):
    torch = pytest.importorskip("torch")

    class Fan:
        speeds = itertools.count(1)

        def sample(self):
            yield Reading("fan_rpm", next(self.speeds), device="fan0", scope="host")

    with provtrack.start_run(system_interval=3600) as run:
        run.add_probe(fan := Fan())
        run.add_probe(fan)
        provtrack.add_probe(lambda: [Reading("queue_count", torch.tensor(7))])
    found = rows(latest().system("fan_rpm"), "value", "device", "scope", "rank")
    assert found == [(1, "fan0", "host", 0), (2, "fan0", "host", 0)]
    assert column(latest().system("queue_count")) == [7, 7]


def test_with_sampling_off_a_probe_is_never_called():
    calls = []
    with provtrack.start_run(system_interval=None) as run:
        run.add_probe(lambda: calls.append(None) or [Reading("x_count", 1)])
    assert calls == []
    assert (latest().system().num_rows, latest().describe()["energy"]) == (0, None)


@pytest.mark.parametrize("bad", [None, 3, [Reading("x", 1)], Reading])
def test_what_is_no_probe_is_refused_at_the_call(bad):
    with provtrack.start_run(system_interval=None) as run, pytest.raises(TypeError, match="sample"):
        run.add_probe(bad)


def test_bad_probes_warn_once_each_and_keep_their_good_readings(patient, monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(sampler, "MAX_READINGS", 50)
    bad = [
        ("x", 1),
        Reading("", 1),
        Reading("x", "1"),
        Reading("x", None),
        Reading("x", math.nan),
        Reading("x", 10**400),
        Reading("x", torch.ones(2)),
        Reading("x", torch.ones((), device="meta")),
        Reading("x", 1, device=0),
        Reading("x", 1, scope="rack"),
    ]

    def exits():
        yield Reading("good", 1)
        sys.exit(3)

    probes = [lambda each=each: [each, Reading("good", 1)] for each in bad]
    probes += [exits, lambda: itertools.repeat(Reading("good", 1))]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with provtrack.start_run(system_interval=3600) as run:
            for probe in [*probes, lambda: None]:
                run.add_probe(probe)
    assert len(caught) == len(latest().describe()["notices"]) == len(probes) + 1
    assert (count("good"), count("x")) == (2 * len(probes), 0)


@pytest.mark.slow
def test_a_hung_probe_costs_no_other_and_its_thread_leaves_when_it_returns(monkeypatch):
    before, release, calls = own_threads(), threading.Event(), []

    def hangs():
        calls.append(None)
        release.wait()
        yield Reading("late_count", 1)

    with warnings.catch_warnings(record=True), provtrack.start_run(system_interval=0.02) as run:
        run.add_probe(hangs)
        run.add_probe(lambda: [Reading("quick_count", 1)])
        wait_until(lambda: min(count("quick_count"), count("memory_rss_bytes")) > 5)
        monkeypatch.setattr(sampler, "_HUNG_S", 0.1)
        notice = "Probe 1 (hangs) is not answering, so it has gaps."
        wait_until(lambda: notice in latest().describe()["notices"])
    release.set()
    wait_until(lambda: own_threads() <= before)
    assert (latest().status, len(calls), count("late_count")) == ("finished", 1, 0)


def test_sampling_leaves_no_thread_or_descriptor(patient):
    provtrack.start_run().end()
    before = own_threads(), psutil.Process().num_fds()
    provtrack.start_run(system_interval=0.001).end()
    assert (own_threads(), psutil.Process().num_fds()) == before


@pytest.mark.slow
@pytest.mark.parametrize(
    ("call", "awaited"), [("POWER", "gpu_temperature_celsius"), ("INIT", "memory_total_bytes")]
)
def test_a_hung_driver_call_holds_up_neither_other_sensors_nor_the_end(tmp_path, call, awaited):
    (hung := tmp_path / "hung").touch()
    script = f"""
        import time, provtrack
        with provtrack.start_run(system_interval=0.02):
            while provtrack.open_store().run("latest").system({awaited!r}).num_rows < 5:
                time.sleep(0.02)
    """
    variables = {f"STUB_NVML_HUNG_{call}": str(hung), "CUDA_VISIBLE_DEVICES": "0"}
    run_script(script, env=os.environ | build_stub(tmp_path) | variables)
    assert (latest().status, count("gpu_power_watts")) == ("finished", 0)
    assert (latest().path / "provenance.json").exists()


def test_a_claim_that_cannot_be_written_blames_the_store_and_is_made_later(monkeypatch):
    claim, is_back, refused = Channel.claim, threading.Event(), set()

    def claim_once_back(channel, task):
        if not (is_back.is_set() or task.startswith("code")):
            refused.add(task.partition("-")[0])
            raise FileNotFoundError(errno.ENOENT, "No such file or directory")
        return claim(channel, task)

    monkeypatch.setattr(Channel, "claim", claim_once_back)
    with warnings.catch_warnings(record=True), provtrack.start_run(system_interval=0.02) as run:
        wait_until(lambda: {"host", "stats"} <= refused)
        is_back.set()
        wait_until(lambda: count("memory_total_bytes"))
        wait_until(lambda: RunRecord(RunPaths(run.path)).attempts[0].of(Host))
    (notice,) = latest().describe()["notices"]
    assert notice.startswith("Cannot write to the store")
