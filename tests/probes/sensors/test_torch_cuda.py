import sys
from types import SimpleNamespace

import pytest

from provtrack._probes.sensors.torch_cuda import allocator_memory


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
        "num_ooms": 5,
        "num_alloc_retries": 6,
    }
    pretend_torch(
        monkeypatch,
        is_initialized=lambda: True,
        device_count=lambda: 2,
        get_device_properties=lambda ordinal: SimpleNamespace(uuid=f"a{ordinal}"),
        memory_stats_as_nested_dict={1: stats}.__getitem__,
    )
    kinds = ["allocated", "peak_allocated", "reserved", "peak_reserved"]
    names = [f"memory_{kind}_bytes" for kind in kinds]
    names += ["out_of_memory_count", "allocation_retries_count"]
    assert list(allocator_memory(lambda context: None)) == [
        (f"torch_{name}", value, "GPU-a1", "process") for value, name in enumerate(names, 1)
    ]
