import multiprocessing
import os

import psutil
import pytest

from provtrack._probes.sensors import rates
from provtrack._probes.sensors.process import WorkersProbe


def sample(probe):
    return {reading.name: reading.value for reading in probe.sample()}


@pytest.mark.slow
def test_a_loaders_workers_count_without_a_scan_of_the_machine(monkeypatch):
    data = pytest.importorskip("torch.utils.data")
    monkeypatch.setattr(rates, "MIN_INTERVAL_S", 0)
    for scan in ("pids", "process_iter", "_ppid_map"):
        monkeypatch.setattr(psutil, scan, pytest.fail)
    probe = WorkersProbe()
    others = sample(probe)["workers_count"]
    loader = data.DataLoader(range(8), num_workers=2, collate_fn=lambda _: sum(range(3_000_000)))
    batches = iter(loader)
    next(batches)
    during = sample(probe)
    assert during["workers_count"] == others + 2
    assert during["workers_cpu_percent"] > 0
    assert during["memory_rss_with_workers_bytes"] > psutil.Process().memory_info().rss + 2**24
    list(batches)
    assert sample(probe)["workers_count"] == others


def test_a_workers_writes_count_once_before_and_after_it_is_reaped(tmp_path):
    size = 8 << 20

    def write(pipe):
        with open(tmp_path / "data", "wb") as file:
            file.write(bytes(size))
            os.fsync(file.fileno())
        pipe.send(psutil.Process().io_counters().write_bytes)
        pipe.recv()

    probe, (ours, theirs) = WorkersProbe(), multiprocessing.Pipe()
    if "io_write_cumulative_bytes" not in sample(probe):
        pytest.skip("this kernel does not account I/O")
    worker = multiprocessing.get_context("fork").Process(target=write, args=(theirs,))
    worker.start()
    accounted = ours.recv()
    alive = sample(probe)["io_write_cumulative_bytes"]
    ours.send(None)
    worker.join()
    worker.close()
    assert accounted <= alive <= sample(probe)["io_write_cumulative_bytes"] < accounted + size / 2
