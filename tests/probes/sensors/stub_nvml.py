"""Builds a stand-in for NVIDIA's driver library, so that tests drive the real `pynvml`."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

GPUS = [f"GPU-a{index}000000-1111-2222-3333-444444444444" for index in range(4)]
MIG_INSTANCES = [f"MIG-a{index}000000-1111-2222-3333-444444444444" for index in (4, 5)]


def build_stub(directory: Path) -> dict[str, str]:
    """Compile the stub into `directory`; a process started with these variables loads it.

    `stub_nvml.c` describes its devices, and the variables that change them.
    """
    if shutil.which("gcc") is None:
        pytest.skip("the NVML stub needs gcc")
    source = Path(__file__).with_suffix(".c")
    library = directory / "libnvidia-ml.so.1"
    subprocess.run(["gcc", "-shared", "-fPIC", "-Wall", "-o", library, source], check=True)
    search_path = filter(None, [str(directory), os.environ.get("LD_LIBRARY_PATH")])
    return {"LD_LIBRARY_PATH": os.pathsep.join(search_path)}
