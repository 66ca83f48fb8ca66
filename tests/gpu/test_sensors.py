"""The sensors against the driver's own figures."""

import subprocess
import time

import pynvml
import pytest

import provtrack
from tests.support import column, latest, rows, run_script

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.gpu


@pytest.fixture
def uuid():
    properties = torch.cuda.get_device_properties(0)
    if not hasattr(properties, "uuid"):
        pytest.skip("This torch does not give a device's UUID.")
    return f"GPU-{properties.uuid}"


def test_a_run_makes_no_context():
    source = """
        import provtrack, torch
        with provtrack.start_run(system_interval=0.05) as run, run.phase("data"):
            run.log({"x": torch.ones(())})
        print(torch.cuda.is_initialized(), torch._C._cuda_hasPrimaryContext(0))
    """
    assert run_script(source).stdout == "False False\n"


def test_the_programs_peak_is_reported_and_kept():
    with provtrack.start_run():
        torch.zeros(2**24, device="cuda")
        peak = torch.cuda.max_memory_allocated()
    assert column(latest().system("torch_memory_peak_allocated_bytes"))[-1] == peak >= 2**26
    assert torch.cuda.max_memory_allocated() == peak


def test_memory_and_temperature_are_those_of_nvidia_smi(uuid):
    held = torch.zeros(2**28, device="cuda")
    with provtrack.start_run():
        torch.cuda.synchronize()
    query = ["--query-gpu=memory.used,temperature.gpu", "--format=csv,noheader,nounits"]
    answer = subprocess.check_output(["nvidia-smi", f"--id={uuid}", *query], text=True)
    used_mib, celsius = map(float, answer.split(","))
    readings = rows(latest().system(), "name", "device", "value")
    last = {name: value for name, device, value in readings if device == uuid}
    assert last["gpu_memory_used_bytes"] >= held.nbytes
    assert last["gpu_memory_used_bytes"] / 2**20 == pytest.approx(used_mib, abs=8)
    assert last["gpu_temperature_celsius"] == pytest.approx(celsius, abs=5)


def test_energy_is_within_2_percent_of_the_drivers_counter(uuid):
    pynvml.nvmlInit()
    handle = pynvml.nvmlDeviceGetHandleByUUID(uuid)
    x = torch.rand(4096, 4096, device="cuda")
    (x @ x).sum().item()
    before_mj, until_s = pynvml.nvmlDeviceGetTotalEnergyConsumption(handle), time.monotonic() + 30
    with provtrack.start_run():
        while time.monotonic() < until_s:
            (x @ x).sum().item()
    joules = (pynvml.nvmlDeviceGetTotalEnergyConsumption(handle) - before_mj) / 1000
    pynvml.nvmlShutdown()
    (gpu,) = [each for each in latest().describe()["energy"]["devices"] if each["kind"] == "gpu"]
    assert (gpu["source"], gpu["joules"]) == ("measured", pytest.approx(joules, rel=0.02))


def test_the_demo_trains_on_the_gpu(cli, uuid):
    pytest.importorskip("sklearn")
    assert cli("demo", "--epochs", "2").status == 0
    memory = latest().system("torch_memory_peak_allocated_bytes")
    assert set(column(memory, "rank")) == {0, 1}
    assert uuid in column(memory, "device")
