"""What the server imports before it forks the ranks."""

import gc
import os

os.environ.update(OMP_NUM_THREADS="1", HF_HUB_OFFLINE="1")

import benchmarks.diagnosis.loops  # noqa: F401

gc.freeze()  # or each rank's collections would copy every page of the server
