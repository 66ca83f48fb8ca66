import os
import socket

import psutil

from provtrack._format.events import Device
from provtrack._probes.program.hardware import read_host


def test_the_host_is_described_with_its_devices():
    described = read_host((Device(uuid="GPU-1"),))
    assert (described.name, described.cpu_count) == (socket.gethostname(), os.cpu_count())
    assert described.cpu
    assert described.memory_bytes == psutil.virtual_memory().total
    assert described.devices == [Device(uuid="GPU-1")]
