import contextlib
import time

import pytest

import provtrack
from provtrack._probes.sensors import cgroup, rates
from tests.probes.sensors.sysfs import write_tree
from tests.support import column, latest, rows, wait_until

GIB = 2**30


@pytest.fixture
def tree(tmp_path, monkeypatch):
    monkeypatch.setattr(cgroup, "PROC", tmp_path / "proc")
    monkeypatch.setattr(rates, "MIN_INTERVAL_S", 0)
    return tmp_path / "c groups"


def enter(tree, membership, *mounts):
    point = str(tree).replace(" ", r"\040")
    lines = [f"30 2 0:9 {root} {point}/{at} rw shared:4 - {kind}" for root, at, kind in mounts]
    write_tree(cgroup.PROC, {"cgroup": membership, "mountinfo": "\n".join(lines)})


def v2(tree, path, groups):
    enter(tree, f"0::{path}", ("/", "", "cgroup2 cgroup2 rw"))
    for name, files in groups.items():
        write_tree(tree / name, {"cgroup.type": "domain", "memory.max": "max"} | files)


def sample(sensors=None):
    readings = [r for sensor in (sensors or cgroup.find_sensors()).values() for r in sensor()]
    assert {reading.scope for reading in readings} <= {"container"}
    return {r.name.removeprefix("container_"): (r.value, r.device) for r in readings}


def test_a_small_container_is_not_reported_with_the_hosts_memory(tree):
    files = {
        "memory.max": 4 * GIB,
        "memory.current": 3 * GIB,
        "memory.stat": f"anon 5\ninactive_file {GIB}",
        "cpu.max": "150000 100000",
        "cpuset.cpus.effective": "0-3,8",
    }
    v2(tree, "/", {"": files})
    assert sample() == {
        "memory_limit_bytes": (4 * GIB, "/"),
        "memory_used_bytes": (2 * GIB, "/"),
        "cpu_limit_cores": (1.5, "/"),
        "cpuset_cores": (5, "/"),
    }


def test_the_tightest_of_nested_limits_is_given_with_the_use_that_counts_against_it(tree):
    job = {"memory.max": 4 * GIB, "memory.current": 3 * GIB, "cpu.max": "800000 100000"}
    task = {"memory.max": 8 * GIB, "memory.current": GIB, "cpu.max": "200000 100000"}
    v2(tree, "/job/task/leaf", {"job": job, "job/task": task, "job/task/leaf": {}})
    assert sample() == {
        "memory_limit_bytes": (4 * GIB, "/job"),
        "memory_used_bytes": (3 * GIB, "/job"),
        "cpu_limit_cores": (2, "/job/task"),
    }


def test_no_limit_is_missing_and_the_host_is_no_container(tree):
    v2(tree, "/user", {"user": {"memory.current": GIB, "cpu.max": "max 100000"}})
    assert sample() == {"memory_used_bytes": (GIB, "/user")}
    write_tree(tree, {"cpu.stat": "usage_usec 5", "cpuset.cpus.effective": "0-63"})
    v2(tree, "/", {})
    assert cgroup.find_sensors() == {}


def test_version_1_is_read_where_only_the_containers_own_group_is_mounted(tree):
    enter(
        tree,
        "4:memory:/docker/a\n2:cpu,cpuacct:/docker/a\n0::/",
        ("/docker/a", "memory", "cgroup cgroup rw,memory"),
        ("/docker/a", "cpu", "cgroup cgroup rw,cpu,cpuacct"),
    )
    files = {
        "memory/memory.limit_in_bytes": 2**63 - 4096,
        "memory/memory.usage_in_bytes": 3 * GIB,
        "memory/memory.stat": f"hierarchical_memory_limit {4 * GIB}\ntotal_inactive_file {GIB}",
        "cpu/cpu.cfs_quota_us": 50000,
        "cpu/cpu.cfs_period_us": 100000,
        "cpu/cpu.stat": "nr_periods 10\nnr_throttled 0",
        "cpu/cpuacct.usage": 0,
    }
    write_tree(tree, files)
    sensors = cgroup.find_sensors()
    started_s = time.monotonic()
    assert sample(sensors) == {
        "memory_limit_bytes": (4 * GIB, "/docker/a"),
        "memory_used_bytes": (2 * GIB, "/docker/a"),
        "cpu_limit_cores": (0.5, "/docker/a"),
    }
    write_tree(tree, {"cpu/cpu.stat": "nr_periods 18\nnr_throttled 2", "cpu/cpuacct.usage": 10**9})
    write_tree(tree, {"memory/memory.stat": "", "cpu/cpu.cfs_quota_us": -1})
    later = sample(sensors)
    assert later.keys() == {"memory_used_bytes", "cpu_percent", "cpu_throttled_percent"}
    assert later["cpu_throttled_percent"][0] == pytest.approx(25)
    assert later["cpu_percent"][0] >= 100 / (time.monotonic() - started_s)


def test_each_group_on_a_host_is_sampled_by_one_of_its_ranks(tree):
    groups = {name: {"memory.max": size * GIB} for name, size in (("a", 1), ("b", 2))}
    with contextlib.ExitStack() as ranks:
        for rank, name in enumerate("aab"):
            v2(tree, f"/{name}", groups)
            run = provtrack.start_run(run_id="job", rank=rank, world_size=3, activate=False)
            ranks.enter_context(run)
            wait_until(lambda r=rank: r in column(latest().system(), "rank"))
            wait_until(lambda n=name: f"/{n}" in column(latest().system(), "device"))
    limits = latest().system("container_memory_limit_bytes")
    assert set(rows(limits, "rank", "device", "value")) == {(0, "/a", GIB), (2, "/b", 2 * GIB)}
