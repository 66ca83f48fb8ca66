import json
import os
import subprocess
import sys
import textwrap

import pytest

from tests.probes.sensors.stub_nvml import GPUS, MIG_INSTANCES, build_stub

PRELUDE = """
import json, os, sys, types
from provtrack._probes.sensors.nvml import NvmlProbe

def sampled(probe):
    return list(dict.fromkeys(reading.device for reading in probe.sample()))

def pretend_cuda(uuids, contexts):
    cuda = types.SimpleNamespace(
        is_initialized=lambda: True,
        device_count=lambda: len(uuids),
        get_device_properties=lambda i: types.SimpleNamespace(uuid=uuids[i]),
    )
    native = types.SimpleNamespace(_cuda_hasPrimaryContext=contexts.__contains__)
    sys.modules["torch"] = types.SimpleNamespace(cuda=cuda, _C=native)
"""


@pytest.fixture(scope="module")
def with_driver(tmp_path_factory):
    """Run code in a process that has the stub driver, and return its `result`."""
    stub = build_stub(tmp_path_factory.mktemp("nvml"))

    def run(code, **variables):
        inherited = {k: v for k, v in os.environ.items() if k != "CUDA_VISIBLE_DEVICES"}
        program = f"{PRELUDE}\n{textwrap.dedent(code)}\nprint(json.dumps(result))"
        done = subprocess.run(
            [sys.executable, "-c", program], env=inherited | stub | variables, capture_output=True
        )
        assert (done.returncode, done.stderr.decode()) == (0, "")
        return json.loads(done.stdout)

    return run


def test_without_a_driver_there_is_no_probe_and_no_noise(with_driver):
    assert with_driver("result = NvmlProbe.open(0)", STUB_NVML_NO_DRIVER="1") is None


def test_visible_devices_follow_cuda_visible_devices(with_driver):
    expected = {
        "2,0": [GPUS[2], GPUS[0]],
        " 1, 2": [GPUS[1], GPUS[2]],
        f"{GPUS[1]},{GPUS[0]}": [GPUS[1], GPUS[0]],
        "GPU-a2": [GPUS[2]],
        "GPU-a": [],
        MIG_INSTANCES[1]: [MIG_INSTANCES[1]],
        f"MIG-{GPUS[3]}/2/0": [MIG_INSTANCES[1]],
        "3": [MIG_INSTANCES[0]],
        "": [],
        "-1": [],
        "NoDevFiles": [],
        "0,9,1": [GPUS[0]],
        "1,1": [],
    }
    seen = with_driver(f"""
        result = {{}}
        for setting in {list(expected)}:
            os.environ["CUDA_VISIBLE_DEVICES"] = setting
            result[setting] = [device.uuid for device in NvmlProbe.open(None).devices]
    """)
    assert seen == expected


def test_a_board_that_the_scheduler_forbids_takes_no_index(with_driver):
    code = "result = [device.model_dump() for device in NvmlProbe.open(None).devices]"
    assert with_driver(code, STUB_NVML_FORBIDDEN="0", CUDA_VISIBLE_DEVICES="0") == [
        {"uuid": GPUS[1], "name": "Stub GPU", "memory_bytes": 80 * 2**30, "driver": "555.42"}
    ]


def test_readings_carry_units_and_a_missing_sensor_costs_no_other(with_driver):
    readings = with_driver("result = list(NvmlProbe.open(None).sample())")
    by_device = {}
    for name, value, device, scope in readings:
        assert scope == "device"
        by_device.setdefault(device, {})[name] = value
    assert by_device[GPUS[0]].pop("gpu_energy_joules") > 0
    assert by_device[GPUS[0]] == {
        "gpu_utilization_percent": 0,
        "gpu_memory_used_bytes": 2**30,
        "gpu_memory_total_bytes": 80 * 2**30,
        "gpu_power_watts": 100.5,
        "gpu_temperature_celsius": 40,
        "gpu_clock_mhz": 1400,
        "gpu_memory_clock_mhz": 2400,
        "gpu_throttle_reasons_bitmask": 1,
        "gpu_throttled_percent": 0,
        "gpu_throttled_by_power_percent": 0,
        "gpu_throttled_by_heat_percent": 0,
    }
    throttled = {name for name, value in by_device[GPUS[1]].items() if value == 100}
    assert throttled == {"gpu_throttled_percent", "gpu_throttled_by_power_percent"}
    assert by_device[GPUS[3]]["gpu_power_watts"] == 103.5  # the board of the MIG instance
    assert by_device[GPUS[2]].keys() == by_device[GPUS[0]].keys() - {"gpu_power_watts"}
    assert by_device[MIG_INSTANCES[0]] == {
        "gpu_memory_used_bytes": 5 * 2**30,
        "gpu_memory_total_bytes": 10 * 2**30,
    }


def test_a_new_driver_is_asked_by_its_new_queries(with_driver):
    import pynvml

    if not hasattr(pynvml, "nvmlDeviceGetTemperatureV"):
        pytest.skip("This nvidia-ml-py is older than those queries.")
    readings = with_driver("result = list(NvmlProbe.open(None).sample())", STUB_NVML_NEW_DRIVER="1")
    for number, uuid in enumerate(GPUS[:2]):
        values = {name: value for name, value, device, _ in readings if device == uuid}
        expected = {
            "gpu_memory_used_bytes": (number + 0.5) * 2**30,
            "gpu_temperature_celsius": 40 + number,
            "gpu_throttled_percent": 100,
            "gpu_throttled_by_power_percent": 0,
            "gpu_ecc_corrected_errors_count": 7,
            "gpu_ecc_uncorrected_errors_count": 1,
        }
        assert {name: values[name] for name in expected} == expected


def test_a_rank_samples_its_own_gpu_among_the_visible_ones(with_driver):
    code = "result = [sampled(NvmlProbe.open(rank)) for rank in (0, 1, 5, None)]"
    both = [GPUS[2], GPUS[1]]
    assert with_driver(code, CUDA_VISIBLE_DEVICES="2,1") == [[GPUS[2]], [GPUS[1]], both, both]


def test_the_gpu_that_torch_uses_wins_over_the_local_rank(with_driver):
    reversed_by_cuda = [uuid.removeprefix("GPU-") for uuid in GPUS[2::-1]]
    seen = with_driver(f"""
        probe = NvmlProbe.open(1)
        result = []
        for contexts in [], [0], [0, 1], [1, 2]:
            pretend_cuda({reversed_by_cuda}, contexts)
            result.append(sampled(probe))
        pretend_cuda([None] * 3, [2])
        result.append(sampled(probe))
    """)
    assert seen == [[GPUS[1]], [GPUS[2]], [GPUS[1]], [GPUS[1], GPUS[0]], [GPUS[2]]]


def test_closing_twice_leaves_the_programs_own_nvml_working(with_driver):
    seen = with_driver("""
        import pynvml
        pynvml.nvmlInit()
        probe = NvmlProbe.open(0)
        probe.close()
        probe.close()
        result = [sampled(probe), pynvml.nvmlDeviceGetCount(), "torch" in sys.modules]
    """)
    assert seen == [[], 4, False]
