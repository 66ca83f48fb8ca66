from types import SimpleNamespace

import psutil

from provtrack._probes.sensors import host, rates
from tests.probes.sensors.sysfs import write_tree


def values(readings):
    return {reading.name: reading.value for reading in readings}


def moved(probe, monkeypatch, query, names, fields):
    """What the probe reports when 100 bytes pass through each device."""
    for count in (5, 105):
        counters = {name: SimpleNamespace(**dict.fromkeys(fields, count)) for name in names}
        monkeypatch.setattr(psutil, query, lambda found=counters, **_: found)
        found = values(probe.sample())
    return {name: value for name, value in found.items() if "cumulative" in name}


def test_bytes_through_a_partition_and_a_volume_count_once(tmp_path, monkeypatch):
    monkeypatch.setattr(host, "BLOCK_DEVICES", tmp_path)
    write_tree(tmp_path, {"sda/device": "", "dm-0/size": 1})
    names, fields = ["sda", "sda1", "dm-0"], ["read_bytes", "write_bytes"]
    assert moved(host.DiskProbe(), monkeypatch, "disk_io_counters", names, fields) == {
        "disk_read_cumulative_bytes": 100,
        "disk_write_cumulative_bytes": 100,
    }
    assert moved(host.DiskProbe(), monkeypatch, "disk_io_counters", [], fields) == {}


def test_bytes_through_a_bond_count_once_and_the_loopback_never(tmp_path, monkeypatch):
    monkeypatch.setattr(host, "INTERFACES", tmp_path)
    write_tree(tmp_path, {"eth0/device": ""})

    def received(*names):
        fields = ["bytes_recv", "bytes_sent"]
        found = moved(host.NetworkProbe(), monkeypatch, "net_io_counters", names, fields)
        return found.get("network_receive_cumulative_bytes")

    assert [received("lo", "eth0", "bond0"), received("lo", "veth"), received("lo")] == [
        100,
        100,
        None,
    ]


def test_a_counter_that_steps_back_gives_no_rate_and_keeps_its_total(monkeypatch):
    monkeypatch.setattr(rates, "time", SimpleNamespace(monotonic=iter([0, 2, 4, 4.01]).__next__))
    traffic = rates.Traffic("host")
    assert [values(traffic.readings(x=count)) for count in (50, 150, 10, 20)] == [
        {"x_cumulative_bytes": 0},
        {"x_cumulative_bytes": 100, "x_bytes_per_s": 50},
        {"x_cumulative_bytes": 100},
        {"x_cumulative_bytes": 110},
    ]


def test_the_stores_disk_is_measured_unless_it_has_gone(tmp_path):
    space = values(host.store_space(tmp_path))
    assert 0 < space["store_disk_free_bytes"] <= psutil.disk_usage(str(tmp_path)).total
    assert values(host.store_space(tmp_path / "gone")) == {}
