"""Trains with the Trainer under FSDP on the CPU. Each rank writes down what the Trainer told it.

Usage: trainer_fsdp.py adapter|plain 1|2 FULL_STATE_DICT|SHARDED_STATE_DICT
"""

import json
import os
import sys
from pathlib import Path

import fsdp_on_cpu  # noqa: F401
import torch
import transformers
from accelerate import DistributedType
from accelerate.state import AcceleratorState, PartialState
from torch.distributed.fsdp import FSDPModule, FullyShardedDataParallel

recorder, version, layout = sys.argv[1:]


def init_with_fsdp(self, *args, _init=AcceleratorState.__init__, **kwargs):
    """Accelerate takes its FSDP plugin only on a GPU or the like, and otherwise uses DDP."""
    _init(self, *args, **kwargs)
    if kwargs.get("fsdp_plugin") is not None:
        self.distributed_type, self.fsdp_plugin = DistributedType.FSDP, kwargs["fsdp_plugin"]
        PartialState._shared_state["distributed_type"] = DistributedType.FSDP


AcceleratorState.__init__ = init_with_fsdp
torch.manual_seed(0)
sizes = {"vocab_size": 9, "n_positions": 4, "n_embd": 6, "n_layer": 2, "n_head": 1}
model = transformers.GPT2LMHeadModel(
    transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0)
)
n_parameters = model.num_parameters()
data = [{"input_ids": torch.tensor([1, 2, n]), "labels": torch.tensor([1, 2, n])} for n in range(8)]
callbacks = []
if recorder == "adapter":
    from provtrack.integrations.transformers import ProvtrackCallback

    callbacks.append(ProvtrackCallback("fsdp"))
args = transformers.TrainingArguments(
    "out",
    use_cpu=True,
    disable_tqdm=True,
    max_steps=4,
    logging_steps=1,
    save_steps=2,
    eval_strategy="steps",
    eval_steps=2,
    per_device_train_batch_size=2,
    fsdp=True,
    fsdp_config={"version": int(version), "state_dict_type": layout, "sync_module_states": False},
)
trainer = transformers.Trainer(
    model, args, train_dataset=data, eval_dataset=data, callbacks=callbacks
)
trainer.train()
assert isinstance(trainer.model_wrapped, FullyShardedDataParallel if version == "1" else FSDPModule)
trainer.save_model("final")
logged = [
    (name, row["step"], value)
    for row in trainer.state.log_history
    for name, value in row.items()
    if name != "step"
]
told = {"logged": logged, "n_parameters": n_parameters}
Path(f"told-{os.environ['RANK']}.json").write_text(json.dumps(told))
