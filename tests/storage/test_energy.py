"""Energy from start_run to the totals, with a powercap tree in a folder and the stub driver."""

import json
import math
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

import provtrack
from provtrack._cli import main
from provtrack._probes.sensors import rapl
from provtrack._recorder import writer
from provtrack._recorder.sampling import sampler
from provtrack._storage.tables import parquet
from tests.probes.sensors.stub_nvml import GPUS, MIG_INSTANCES, build_stub
from tests.probes.sensors.sysfs import write_tree, zone
from tests.support import column, latest, run_script, wait_until


@pytest.fixture(autouse=True)
def powercap(tmp_path, monkeypatch):
    monkeypatch.setattr(rapl, "POWERCAP", tmp_path / "powercap")
    monkeypatch.setattr(sampler, "open_gpus", lambda rank: None)
    monkeypatch.setattr(sampler, "_LAST_SAMPLE_S", 60)


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    return build_stub(tmp_path_factory.mktemp("nvml"))


def package_at(joules, **options):
    write_tree(rapl.POWERCAP, zone("intel-rapl:0", "package-0", joules, **options))


def start(**options):
    """A run, on a thread of its own, once it has sampled the counter."""
    with ThreadPoolExecutor(1) as thread:
        run = thread.submit(provtrack.start_run, system_interval=3600, **options).result()

    def has_sampled():
        samples = latest().system("cpu_energy_joules", rank=run.rank)
        return run.attempt in column(samples, "attempt")

    wait_until(has_sampled)
    return run


def spend(first, last, **options):
    package_at(first)
    with start(**options):
        package_at(last)
    return latest().describe()["energy"]


def test_packages_and_dram_count_but_nothing_that_overlaps_them():
    def machine_at(joules):
        zones = {
            "intel-rapl:0": "package-0",
            "intel-rapl:0:0": "core",
            "intel-rapl:0:1": "uncore",
            "intel-rapl:0:2": "dram",
            "intel-rapl:1": "package-1",
            "intel-rapl:1:0": "dram",
            "intel-rapl:2": "psys",
            "intel-rapl-mmio:0": "package-0",
        }
        for folder, name in zones.items():
            write_tree(rapl.POWERCAP, zone(folder, name, joules))

    machine_at(990)
    with start():
        machine_at(20)
    energy = latest().describe()["energy"]
    assert [(d["device"], d["joules"], d["whole_device"]) for d in energy["devices"]] == [
        (name, 30, True) for name in ("package-0", "package-1", "package-0/dram", "package-1/dram")
    ]
    assert (energy["joules"], energy["source"], energy["complete"]) == (120, "measured", True)
    assert energy["estimated_joules"] is energy["co2e_g"] is None


def test_ranks_that_come_and_go_at_different_times_count_a_package_once():
    job = {"run_id": "job", "world_size": 3}
    package_at(900)
    first = start(rank=0, **job)
    package_at(950)
    second = start(rank=1, **job)
    package_at(960)
    third = start(rank=2, **job)
    for run, joules in ((third, 970), (first, 10), (second, 300)):
        package_at(joules)
        run.end()
    (package,) = latest().describe()["energy"]["devices"]
    assert (package["joules"], package["ranks"], package["gap_s"]) == (400, [0, 1, 2], 0)


def test_attempts_add_up_at_their_own_intensities_without_the_time_between():
    spend(0, 360, run_id="job", carbon_intensity_g_per_kwh=100)
    energy = spend(500, 860, run_id="job", resume="allow", carbon_intensity_g_per_kwh=300)
    assert energy["joules"] == 720
    assert (energy["co2e_g"], energy["carbon_intensity_g_per_kwh"]) == pytest.approx((0.04, 200))


def test_a_reset_counter_leaves_a_gap(capsys):
    package_at(5000, range_joules=10**9)
    with provtrack.start_run(system_interval=0.01):
        for joules in (5000, 5100, 7, 27):
            package_at(joules, range_joules=10**9)
            wait_until(lambda j=joules: j in column(latest().system("cpu_energy_joules")))
    energy = latest().describe()["energy"]
    assert (energy["joules"], energy["complete"]) == (120, False)
    assert energy["devices"][0]["gap_s"] > 0
    main(["show"])
    assert "at least 120.0 J" in capsys.readouterr().out


@pytest.mark.parametrize("joules", [None, 0], ids=["unreadable", "never moves"])
def test_a_useless_counter_is_missing_and_not_zero(joules, capsys):
    package_at(joules)
    provtrack.start_run(carbon_intensity_g_per_kwh=400).end()
    energy = latest().describe()["energy"]
    assert (energy["source"], energy["joules"], energy["co2e_g"]) == ("missing", None, None)
    assert [(each["kind"], each["source"]) for each in energy["devices"]] == [("cpu", "missing")]
    main(["show"])
    assert "Energy\n  missing" in capsys.readouterr().out


def test_the_intensity_is_the_arguments_and_else_the_variables(monkeypatch):
    monkeypatch.setenv("PROVTRACK_CARBON_INTENSITY_G_PER_KWH", "500")
    assert spend(0, 720)["co2e_g"] == pytest.approx(0.1)
    assert spend(0, 720, carbon_intensity_g_per_kwh=0)["co2e_g"] == 0


@pytest.mark.parametrize("bad", [-1, math.nan, "high"])
def test_a_bad_intensity_is_refused_by_name(bad, monkeypatch):
    with pytest.raises(provtrack.ProvtrackError, match="carbon_intensity_g_per_kwh"):
        provtrack.start_run(carbon_intensity_g_per_kwh=bad)
    monkeypatch.setenv("PROVTRACK_CARBON_INTENSITY_G_PER_KWH", str(bad))
    with pytest.raises(ValueError, match=f"PROVTRACK_CARBON_INTENSITY_G_PER_KWH='{bad}'"):
        provtrack.start_run()


def test_totals_are_the_same_in_run_json_show_and_the_graph(capsys, monkeypatch):
    energy = spend(0, 720, carbon_intensity_g_per_kwh=500)
    view = latest()
    assert json.loads((view.path / "run.json").read_text())["energy"] == energy
    main(["show", "--json"])
    assert json.loads(capsys.readouterr().out)["energy"] == energy
    main(["show"])
    shown = capsys.readouterr().out
    for text in ("720.0 J = 0.0002 kWh (measured)", "0.1 g at 500 g/kWh", "whole device"):
        assert text in shown
    (node,) = [record for record in view.prov().get_records() if record.label == "energy"]
    assert node.get_attribute("pt:joules") == {720}
    assert node.get_attribute("pt:co2eGrams") == {energy["co2e_g"]}
    assert "pt:co2eGrams" in (view.path / "provenance.json").read_text()
    monkeypatch.setattr(parquet, "read_table", pytest.fail)
    assert main(["runs"]) == 0


def test_a_long_run_leaves_its_energy_to_readers_and_compact(monkeypatch):
    monkeypatch.setattr(writer, "_MAX_ROWS_AT_END", 10)
    assert spend(0, 50)["joules"] == 50
    summary = latest().path / "run.json"
    assert json.loads(summary.read_text())["energy"] is None
    main(["compact"])
    assert json.loads(summary.read_text())["energy"]["joules"] == 50


ON_GPU = """
    import os, pathlib, sys, time, types, provtrack
    from provtrack._recorder.sampling import sampler
    sampler._LAST_SAMPLE_S = 60

    def counter_at(joules):
        pathlib.Path("draft").write_text(str(joules * 1000))
        os.replace("draft", os.environ["STUB_NVML_ENERGY"])

    def await_sample(name, value=None):
        while True:
            values = provtrack.open_store().run("latest").system(name)["value"].to_pylist()
            if value in values or (values and value is None):
                return
            time.sleep(0.01)

    counter_at(1000)
"""


def on_gpu(driver, script, visible, code=0, **variables):
    variables |= {"STUB_NVML_ENERGY": "counter", "CUDA_VISIBLE_DEVICES": visible}
    run_script(ON_GPU + script, env=os.environ | driver | variables, code=code)
    devices = latest().describe()["energy"]["devices"]
    return {each["device"]: each for each in devices if each["kind"] == "gpu"}


def test_a_killed_run_keeps_its_gpus_energy_up_to_the_last_sample(driver):
    script = """
    provtrack.start_run(system_interval=0.01)
    for joules in (1000, 1250):
        counter_at(joules)
        await_sample("gpu_energy_joules", joules)
    os.kill(os.getpid(), 9)
    """
    found = on_gpu(driver, script, "1,2", code=-signal.SIGKILL)
    assert [(d["source"], d["joules"]) for d in found.values()] == [
        ("measured", 250),
        ("missing", None),
    ]


def test_without_a_counter_power_is_integrated_and_called_an_estimate(driver):
    script = """
    with provtrack.start_run():
        await_sample("gpu_power_watts")
    """
    gpu = on_gpu(driver, script, "0", STUB_NVML_NO_COUNTER="1")[GPUS[0]]
    assert gpu["joules"] == pytest.approx(100.5 * gpu["covered_s"])
    energy = latest().describe()["energy"]
    assert gpu["source"] == energy["source"] == "estimated"
    assert energy["estimated_joules"] == gpu["joules"]


@pytest.mark.parametrize(
    ("visible", "used", "board", "whole_device"),
    [("0,1", GPUS[1], GPUS[1], False), (",".join(MIG_INSTANCES), MIG_INSTANCES[1], GPUS[3], True)],
    ids=["board", "MIG"],
)
def test_only_the_gpu_that_torch_took_counts(driver, visible, used, board, whole_device):
    script = f"""
    from provtrack._probes.sensors import gpus, torch_cuda
    with provtrack.start_run(system_interval=3600):
        await_sample("gpu_energy_joules")
        while provtrack.open_store().run("latest").system("gpu_memory_used_bytes").num_rows < 2:
            time.sleep(0.01)
        gpus.contexts = lambda: [torch_cuda.CudaContext(1, {used[4:]!r}, None)]
        counter_at(1040)
    """
    found = on_gpu(driver, script, visible)
    assert {uuid: (d["joules"], d["whole_device"]) for uuid, d in found.items()} == {
        board: (40, whole_device)
    }


def test_adding_up_energy_imports_no_pandas_into_the_training_process(driver):
    script = """
        import json, sys, time, provtrack
        with provtrack.start_run(system_interval=0.01) as run:
            while not any(b"gpu_energy" in f.read_bytes() for f in run.path.glob("journal/*")):
                time.sleep(0.01)
        energy = json.loads((run.path / "run.json").read_text())["energy"]
        print(energy["joules"] > 0, "pandas" in sys.modules)
    """
    environment = os.environ | driver | {"CUDA_VISIBLE_DEVICES": "0"}
    assert run_script(script, env=environment).stdout == "True False\n"
