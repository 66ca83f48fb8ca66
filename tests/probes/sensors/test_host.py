import time

import psutil

from provtrack._probes.sensors import rates
from provtrack._probes.sensors.host import HostProbe


def burn_cpu(seconds):
    until = time.process_time() + seconds
    while time.process_time() < until:
        pass


def test_the_first_sample_already_has_the_hosts_load():
    probe = HostProbe()
    burn_cpu(0.15)
    readings = list(probe.sample())
    values = {reading.name: reading.value for reading in readings}
    assert {reading.scope for reading in readings} == {"host"}
    assert 0 < values["cpu_percent"] <= 100
    assert 0 < values["memory_used_bytes"] < values["memory_total_bytes"]


def test_too_short_an_interval_gives_no_rate(monkeypatch):
    monkeypatch.setattr(rates, "MIN_INTERVAL_S", 60)
    names = [reading.name for reading in HostProbe().sample()]
    assert names == ["memory_used_bytes", "memory_total_bytes"]


def test_sampling_leaves_the_programs_psutil_baseline_alone():
    probe = HostProbe()
    psutil.cpu_percent()
    burn_cpu(0.15)
    list(probe.sample())
    assert psutil.cpu_percent() > 0
