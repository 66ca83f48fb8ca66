"""Importing this makes FSDP 1 take the frameworks' settings for a GPU as settings for the CPU."""

import torch
from torch.distributed.fsdp import FullyShardedDataParallel, StateDictConfig

_init = FullyShardedDataParallel.__init__


def _init_on_cpu(self, *args, **kwargs):
    _init(self, *args, **kwargs | {"device_id": torch.device("cpu")})


FullyShardedDataParallel.__init__ = _init_on_cpu
# Offloading weights that are on the CPU already frees them, and the process then crashes.
StateDictConfig.offload_to_cpu = property(lambda self: False, lambda self, value: None)
