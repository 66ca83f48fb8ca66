import json
import subprocess
import sys

import pytest

from provtrack._errors import BadTypeError
from provtrack._probes.program.model import MAX_ARCHITECTURE_BYTES, describe_model

torch = pytest.importorskip("torch")
nn, TorchDispatchMode = torch.nn, torch.utils._python_dispatch.TorchDispatchMode

SHARDED = """
import json, sys
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from provtrack._probes.program.model import describe_model

def net():
    model = nn.Sequential(nn.Linear(3, 5), nn.Linear(5, 5), nn.Linear(5, 5))
    model[2].weight = model[1].weight
    model[0].requires_grad_(False)
    return model

def fsdp1(**options):
    model, cpu = net(), torch.device("cpu")
    model[0] = FullyShardedDataParallel(model[0], device_id=cpu, **options)
    return FullyShardedDataParallel(model, device_id=cpu, **options)

rank = int(sys.argv[1])
dist.init_process_group("gloo", init_method=sys.argv[2], rank=rank, world_size=2)
mesh = dist.device_mesh.init_device_mesh("cpu", (2,))
models = [
    torch.compile(nn.parallel.DistributedDataParallel(net()), backend="eager"),
    fsdp1(),
    fsdp1(use_orig_params=True),
    fully_shard(net(), mesh=mesh),
]
if rank == 0:  # alone, so a collective would fail
    print(json.dumps([describe_model(model, "m").model_dump(mode="json") for model in models]))
dist.barrier()
dist.destroy_process_group()
"""


class Forbid(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        pytest.fail(f"ran {func}")


def test_sizes_come_from_shapes_with_no_tensor_operation():
    model = nn.Sequential(nn.Linear(3, 4).requires_grad_(False).bfloat16(), nn.BatchNorm1d(4))
    with Forbid():
        described = describe_model(model, "net")
    assert (described.name, described.class_name, described.wrappers) == ("net", "Sequential", [])
    assert described.architecture == repr(model)
    assert (described.parameters, described.trainable_parameters) == (24, 8)
    assert described.parameters_by_dtype == {"bfloat16": 16, "float32": 8}
    assert described.memory_bytes == 16 * 2 + 8 * 4 + 8 * 4 + 8


def test_tied_weights_count_once():
    model = nn.Sequential(nn.Embedding(10, 4), nn.Linear(4, 10, bias=False))
    model[1].weight = model[0].weight
    assert describe_model(model, "m").parameters == 40


def test_meta_parameters_count_and_lazy_ones_do_not_yet():
    model = nn.Sequential(nn.Linear(10**6, 10**5, device="meta"), nn.LazyBatchNorm1d())
    assert describe_model(model, "m").parameters == 10**11 + 10**5


def test_an_engine_is_unwrapped_and_its_partitioned_parameters_count_whole():
    class DeepSpeedEngine(nn.Module):
        def __init__(self, module):
            super().__init__()
            self.module = module

    layer = nn.Linear(3, 4, bias=False)
    layer.weight.ds_numel, layer.weight.data = 12, torch.empty(0)
    described = describe_model(DeepSpeedEngine(nn.DataParallel(layer)), "m")
    assert described.wrappers == ["DeepSpeedEngine", "DataParallel"]
    assert (described.class_name, described.parameters) == ("Linear", 12)


def test_a_model_with_a_child_called_module_is_no_wrapper():
    model = nn.ModuleDict({"module": nn.Linear(1, 1)})
    assert describe_model(model, "m").class_name == "ModuleDict"


@pytest.mark.slow
def test_one_rank_describes_the_whole_of_a_sharded_model(tmp_path):
    commands = [[sys.executable, "-c", SHARDED, rank, f"file://{tmp_path}/group"] for rank in "01"]
    ranks = [subprocess.Popen(command, stdout=subprocess.PIPE) for command in commands]
    try:
        output, _ = [rank.communicate(timeout=180)[0] for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    models = json.loads(output.splitlines()[-1])
    assert [model["wrappers"] for model in models] == [
        ["OptimizedModule", "DistributedDataParallel"],
        ["FullyShardedDataParallel"],
        ["FullyShardedDataParallel"],
        ["FSDPModule"],
    ]
    for model in models:
        sizes = model["parameters"], model["trainable_parameters"], model["memory_bytes"]
        assert (model["class_name"], sizes) == ("Sequential", (55, 35, 220))


def test_a_huge_or_broken_repr_still_gives_an_architecture():
    class Wordy(nn.Module):
        def extra_repr(self):
            return "λ" * self.length

    model = Wordy()
    assert describe_model(model, "m").architecture == "Wordy"
    model.length = MAX_ARCHITECTURE_BYTES
    architecture = describe_model(model, "m").architecture
    assert architecture.endswith("λ\n...")
    assert len(architecture.encode()) <= MAX_ARCHITECTURE_BYTES


def test_anything_else_is_refused_with_the_remedy():
    with pytest.raises(BadTypeError, match=r"'best\.pt'.*torch\.nn\.Module.*log_artifact"):
        describe_model("best.pt", "m")
