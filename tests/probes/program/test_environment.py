import importlib.metadata
import pickle
import platform
import random
import subprocess
import sys

import numpy as np
import pytest

from provtrack._probes.program.environment import read_environment, read_seeds


@pytest.fixture(autouse=True)
def restore_generators():
    state = np.random.get_state()
    yield
    np.random.set_state(state)


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    with torch.random.fork_rng(devices=[]):
        yield torch


def test_versions_agree_with_the_packages_own_metadata():
    environment = read_environment()
    assert environment.python == platform.python_version()
    for name in ("numpy", "nvidia-ml-py", "pydantic-core"):
        assert environment.packages[name] == importlib.metadata.version(name)


def test_the_first_distribution_on_the_path_wins_and_eggs_count(tmp_path, monkeypatch):
    for name in ("numpy-0.1.dist-info", "Old_Style-2.0-py3.11.egg-info", "mine.egg-info"):
        (tmp_path / name).mkdir()
    (tmp_path / "mine.egg-info/PKG-INFO").write_text("Metadata-Version: 2.1\nVersion: 3.0\n")
    monkeypatch.syspath_prepend(tmp_path)
    expected = {"numpy": "0.1", "old-style": "2.0", "mine": "3.0"}
    assert expected.items() <= read_environment().packages.items()


def test_only_allow_listed_variables_without_a_secret_name_are_kept(monkeypatch):
    kept = {"NCCL_DEBUG", "TORCHINDUCTOR_CACHE_DIR", "SLURM_JOB_ID", "TOKENIZERS_PARALLELISM"}
    dropped = {"MY_SETTING", "HF_TOKEN", "SLURM_JWT", "TORCH_HUB_TOKEN", "CUDA_LICENSE_KEY"}
    for name in kept | dropped:
        monkeypatch.setenv(name, "1")
    assert read_environment().variables.keys() & (kept | dropped) == kept


def test_seeds_are_read_and_no_generator_moves(monkeypatch, torch):
    def states():
        return (
            random.getstate(),
            pickle.dumps(np.random.get_state()),
            torch.get_rng_state().tolist(),
        )

    monkeypatch.setenv("PYTHONHASHSEED", "random")
    monkeypatch.setenv("PL_GLOBAL_SEED", "3")
    torch.manual_seed(1)
    np.random.seed(0)
    before = states()
    assert read_seeds() == {"torch": 1, "numpy": 0, "PL_GLOBAL_SEED": 3}
    assert states() == before


def test_a_numpy_seed_that_cannot_be_known_is_left_out():
    np.random.seed(7)
    np.random.random()
    assert "numpy" not in read_seeds()
    np.random.seed()
    assert "numpy" not in read_seeds()


def test_the_probes_load_no_heavy_library():
    code = """
import sys
from provtrack._probes.program import dataset, environment, git, hardware, model
from provtrack._probes.sensors import host, nvml, process
from provtrack._probes import redaction
environment.read_environment(), environment.read_seeds()
print(sorted({"torch", "numpy", "pyarrow"} & sys.modules.keys()))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
