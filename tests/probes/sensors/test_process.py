import time

from provtrack._probes.sensors import rates
from provtrack._probes.sensors.process import ProcessProbe


def sample(probe):
    readings = list(probe.sample())
    assert {reading.scope for reading in readings} == {"process"}
    return {reading.name: reading.value for reading in readings}


def test_cpu_use_covers_only_the_time_since_the_last_sample():
    probe = ProcessProbe()
    until = time.process_time() + 0.15
    while time.process_time() < until:
        pass
    busy = sample(probe)
    time.sleep(0.15)
    idle = sample(probe)
    assert busy["process_cpu_time_s"] >= until
    assert 0 <= idle["process_cpu_percent"] < busy["process_cpu_percent"] / 3


def test_resident_memory_grows_with_what_the_process_holds():
    probe = ProcessProbe()
    before = sample(probe)["memory_rss_bytes"]
    held = b"x" * 2**26
    assert sample(probe)["memory_rss_bytes"] - before > len(held) / 2


def test_too_short_an_interval_gives_no_rate(monkeypatch):
    monkeypatch.setattr(rates, "MIN_INTERVAL_S", 60)
    assert sample(ProcessProbe()).keys() == {"process_cpu_time_s", "memory_rss_bytes"}
