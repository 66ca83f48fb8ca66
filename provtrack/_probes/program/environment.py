"""Describes the software around the program: Python, packages, environment variables and seeds."""

import contextlib
import os
import platform
import re
import sys
from collections.abc import Iterator

from provtrack._format.events import Environment
from provtrack._probes.launcher.variables import LAUNCHERS

_ALLOWED_VARIABLE = re.compile(
    r"(?:CUDA|CUBLAS|CUDNN|NCCL|GLOO|OMP|KMP|MKL|OPENBLAS|TORCH[A-Z]*|PYTORCH|TRITON)_\w+"
    r"|(?:NVIDIA|HIP|ROCR)_VISIBLE_DEVICES|NVIDIA_TF32_OVERRIDE|TOKENIZERS_PARALLELISM"
    r"|PYTHONHASHSEED|PYTHONOPTIMIZE|PL_GLOBAL_SEED|CONDA_DEFAULT_ENV|VIRTUAL_ENV|PBS_JOBID|LSB_JOBID|"
    + "|".join(launcher.recorded for launcher in LAUNCHERS if launcher.recorded)
)
# This is stricter than redaction, since leaving out a harmless variable costs nothing.
_SECRET_VARIABLE = re.compile(
    r"TOKEN(?!IZ)|SECRET|PASSW|CREDENTIAL|AUTH|(?:KEY|_PASS|_PWD)S?(?:_|$)"
)
_METADATA_SUFFIXES = (".dist-info", ".egg-info")


def read_environment() -> Environment:
    """Describe Python, the installed packages and the allow-listed environment variables."""
    # `platform.platform()` would start a subprocess.
    system = (platform.system(), platform.release(), platform.machine())
    return Environment(
        python=platform.python_version(),
        platform="-".join(system),
        packages=_packages(),
        variables={
            name: value
            for name, value in sorted(os.environ.copy().items())
            if _ALLOWED_VARIABLE.fullmatch(name) and not _SECRET_VARIABLE.search(name.upper())
        },
    )


def read_seeds() -> dict[str, int]:
    """Return the seeds that can be read back, leaving every generator as it was."""
    seeds = {
        "torch": torch_seed(),
        "numpy": _numpy_seed(),
        "PYTHONHASHSEED": _integer_variable("PYTHONHASHSEED"),
        "PL_GLOBAL_SEED": _integer_variable("PL_GLOBAL_SEED"),
    }
    return {name: seed for name, seed in seeds.items() if seed is not None}


def _packages() -> dict[str, str]:
    versions: dict[str, str] = {}
    for directory in list(sys.path):
        for name, version in _distributions(directory):
            # The first on the path is the one that an import finds.
            versions.setdefault(re.sub(r"[-_.]+", "-", name).lower(), version)
    return dict(sorted(versions.items()))


def _distributions(directory: str) -> Iterator[tuple[str, str]]:
    """Read names and versions from folder names, where `importlib.metadata` would open files."""
    try:
        entries = os.listdir(directory or ".")
    except OSError:
        return
    for entry in entries:
        if entry.endswith(_METADATA_SUFFIXES):
            name, _, rest = entry.rpartition(".")[0].partition("-")
            version = rest.partition("-")[0] or _egg_version(os.path.join(directory, entry))
            if version:
                yield name, version


def _egg_version(egg_info: str) -> str | None:
    """Read the version that `setup.py develop` leaves out of the folder's name."""
    with contextlib.suppress(OSError), open(os.path.join(egg_info, "PKG-INFO"), "rb") as lines:
        for line in lines:
            if line.startswith(b"Version:"):
                return line.removeprefix(b"Version:").strip().decode(errors="replace")
    return None


def torch_seed() -> int | None:
    initial_seed = getattr(sys.modules.get("torch"), "initial_seed", None)
    return int(initial_seed()) if initial_seed else None


def _numpy_seed() -> int | None:
    """Recover the argument of `numpy.random.seed`, if nothing has been drawn since.

    Seeding makes the integer the Mersenne Twister's first word and derives each further word from
    the one before. The first draw scrambles them all.
    """
    get_state = getattr(sys.modules.get("numpy.random"), "get_state", None)
    state = get_state(legacy=False) if get_state else None
    if state is None or state["bit_generator"] != "MT19937":
        return None
    words: list[int] = state["state"]["key"][:4].tolist()
    derived = [(1812433253 * (w ^ (w >> 30)) + i) % 2**32 for i, w in enumerate(words[:-1], 1)]
    return words[0] if words[1:] == derived else None


def _integer_variable(name: str) -> int | None:
    try:
        return int(os.environ[name])
    except (KeyError, ValueError):
        return None
