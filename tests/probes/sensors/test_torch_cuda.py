import sys
from types import SimpleNamespace

import pytest

import provtrack
from provtrack._probes.sensors.torch_cuda import allocator_memory
from tests.support import column, latest, run_script


def pretend_torch(monkeypatch, **cuda):
    """Any call that is not listed, such as one that resets or waits, is an error."""
    native = SimpleNamespace(_cuda_hasPrimaryContext=lambda ordinal: ordinal == 1)
    monkeypatch.setitem(
        sys.modules, "torch", SimpleNamespace(cuda=SimpleNamespace(**cuda), _C=native)
    )


def test_cuda_is_left_alone_until_the_program_has_initialised_it(monkeypatch):
    pretend_torch(monkeypatch, is_initialized=lambda: False, device_count=pytest.fail)
    assert list(allocator_memory(pytest.fail)) == []


def test_memory_is_read_only_on_devices_that_have_a_context(monkeypatch):
    stats = {
        "allocated_bytes": {"all": {"current": 1, "peak": 2}},
        "reserved_bytes": {"all": {"current": 3, "peak": 4}},
    }
    pretend_torch(
        monkeypatch,
        is_initialized=lambda: True,
        device_count=lambda: 2,
        get_device_properties=lambda ordinal: SimpleNamespace(uuid=f"a{ordinal}"),
        memory_stats_as_nested_dict={1: stats}.__getitem__,
    )
    assert list(allocator_memory(lambda context: None)) == [
        (f"torch_memory_{name}_bytes", value, "GPU-a1", "process")
        for value, name in enumerate(
            ["allocated", "peak_allocated", "reserved", "peak_reserved"], 1
        )
    ]


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    return torch


@pytest.mark.gpu
def test_on_a_real_gpu_sampling_creates_no_context(torch):
    script = (
        "import provtrack, torch; provtrack.start_run().end(); print(torch.cuda.is_initialized())"
    )
    assert run_script(script).stdout == "False\n"


@pytest.mark.gpu
def test_on_a_real_gpu_the_programs_peak_is_reported_and_kept(torch):
    with provtrack.start_run():
        torch.zeros(2**24, device="cuda")
        peak = torch.cuda.max_memory_allocated()
    assert column(latest().system("torch_memory_peak_allocated_bytes"))[-1] == peak >= 2**26
    assert torch.cuda.max_memory_allocated() == peak


@pytest.mark.gpu
def test_on_a_real_gpu_energy_agrees_with_power(torch):
    x = torch.rand(4096, 4096, device="cuda")
    with provtrack.start_run(system_interval=0.1):
        while latest().system("gpu_power_watts").num_rows < 50:
            for _ in range(100):
                x @ x
            torch.cuda.synchronize()
    (gpu,) = [each for each in latest().describe()["energy"]["devices"] if each["kind"] == "gpu"]
    watts = column(latest().system("gpu_power_watts"))
    assert gpu["joules"] / gpu["covered_s"] == pytest.approx(sum(watts) / len(watts), rel=0.3)
