"""Against a fake of the `amdsmi` module, with the names and units of its release 7.0."""

import sys
from types import SimpleNamespace

import pytest

import provtrack
from provtrack._probes.sensors import amd, gpus
from provtrack._probes.sensors.amd import AmdProbe
from provtrack._probes.sensors.nvml import NvmlProbe
from provtrack._probes.sensors.torch_cuda import CudaContext
from tests.support import latest, wait_until


class SmiError(Exception):
    pass


@pytest.fixture
def smi(tmp_path, monkeypatch):
    def handles():
        if not fake.is_up:
            raise SmiError
        return [0, 1, 2]

    def temperature(handle, place, metric):
        if place == "hotspot" and handle == 1:
            raise SmiError
        return {"hotspot": 70, "edge": 60}[place]

    fake = SimpleNamespace(
        is_up=False,
        ticks=2_000_000,
        AmdSmiException=SmiError,
        AmdSmiTemperatureType=SimpleNamespace(HOTSPOT="hotspot", EDGE="edge"),
        AmdSmiTemperatureMetric=SimpleNamespace(CURRENT=0),
        AmdSmiClkType=SimpleNamespace(GFX=2100, MEM=1300),
        amdsmi_init=lambda: setattr(fake, "is_up", True),
        amdsmi_shut_down=lambda: setattr(fake, "is_up", False),
        amdsmi_get_processor_handles=handles,
        amdsmi_get_gpu_device_uuid=lambda n: f"amd-{n}",
        amdsmi_get_gpu_device_bdf=lambda n: f"0000:{n:02x}:00.0",
        amdsmi_get_gpu_enumeration_info=lambda n: {"hip_id": 2 - n, "hip_uuid": f"GPU-f{n}"},
        amdsmi_get_gpu_asic_info=lambda n: {"market_name": "Fake"},
        amdsmi_get_gpu_activity=lambda n: {"gfx_activity": "N/A" if n == 1 else 0},
        amdsmi_get_gpu_vram_usage=lambda n: {"vram_used": 3, "vram_total": 65535},
        amdsmi_get_energy_count=lambda n: {
            "energy_accumulator": fake.ticks,
            "counter_resolution": 15.5,
        },
        amdsmi_get_power_info=lambda n: {
            "current_socket_power": 0xFFFF,
            "average_socket_power": "N/A" if n == 1 else 300,
        },
        amdsmi_get_temp_metric=temperature,
        amdsmi_get_clock_info=lambda n, clock: {"clk": clock},
        amdsmi_get_gpu_metrics_info=lambda n: {"throttle_status": True},
    )
    monkeypatch.setitem(sys.modules, "amdsmi", fake)
    monkeypatch.setattr(amd, "DRIVER", tmp_path)
    monkeypatch.setattr(gpus, "contexts", list)
    for runtime in ("ROCR", "HIP", "CUDA"):
        monkeypatch.delenv(f"{runtime}_VISIBLE_DEVICES", raising=False)
    return fake


def test_readings_have_the_usual_names_and_what_is_unknown_is_left_out(smi):
    readings = list(AmdProbe.open(None).sample())
    whole, patchy = ({r.name: r.value for r in readings if r.device == f"amd-{n}"} for n in (0, 1))
    assert whole == {
        "gpu_utilization_percent": 0,
        "gpu_memory_used_bytes": 3 << 20,
        "gpu_memory_total_bytes": 65535 << 20,
        "gpu_energy_joules": 31,
        "gpu_power_watts": 300,
        "gpu_temperature_celsius": 70,
        "gpu_clock_mhz": 2100,
        "gpu_memory_clock_mhz": 1300,
        "gpu_throttled_percent": 100,
    }
    assert whole.keys() - patchy.keys() == {"gpu_utilization_percent", "gpu_power_watts"}
    assert patchy["gpu_temperature_celsius"] == 60


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, [2, 1, 0]),
        ({"CUDA": "2,0"}, [0, 2]),
        ({"HIP": "1", "CUDA": "0"}, [1]),
        ({"ROCR": "GPU-f0,1", "HIP": "1"}, [1]),
        ({"HIP": ""}, []),
    ],
)
def test_devices_are_those_that_hip_sees_in_its_order(smi, monkeypatch, variables, expected):
    for runtime, setting in variables.items():
        monkeypatch.setenv(f"{runtime}_VISIBLE_DEVICES", setting)
    assert [each.uuid for each in AmdProbe.open(0).devices] == [f"amd-{n}" for n in expected]


def test_the_device_in_use_is_found_by_its_pci_address(smi, monkeypatch):
    monkeypatch.setattr(gpus, "contexts", lambda: [CudaContext(0, None, "0000:01:00")])
    assert {reading.device for reading in AmdProbe.open(0).sample()} == {"amd-1"}


def test_the_partitions_of_a_board_have_one_energy_counter(smi):
    smi.amdsmi_get_gpu_device_bdf = lambda n: f"0000:05:00.{n}"
    counters = [r.device for r in AmdProbe.open(None).sample() if r.name == "gpu_energy_joules"]
    assert counters == ["amd-0"]


@pytest.mark.parametrize("was_up", [False, True])
def test_the_library_is_left_as_it_was_found(smi, was_up):
    smi.is_up = was_up
    AmdProbe.open(0).close()
    assert smi.is_up == was_up


def test_without_the_package_there_is_no_probe(smi, monkeypatch):
    monkeypatch.setitem(sys.modules, "amdsmi", None)
    assert AmdProbe.open(0) is None


def test_a_run_counts_an_amd_gpus_energy(smi, monkeypatch):
    monkeypatch.setattr(NvmlProbe, "open", lambda rank: None)
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "0")
    with provtrack.start_run():
        wait_until(lambda: latest().system("gpu_energy_joules").num_rows)
        smi.ticks *= 3
    (gpu,) = [each for each in latest().describe()["energy"]["devices"] if each["kind"] == "gpu"]
    assert (gpu["device"], gpu["source"], gpu["joules"]) == ("amd-2", "measured", 62)
