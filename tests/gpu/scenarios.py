"""Ways to train that know nothing of provtrack: `python scenarios.py NAME DEVICE`.

Each prints its losses and a digest of its weights. On a GPU, the plain loops forbid any call that
waits for the device.
"""

import contextlib
import hashlib
import json
import os
import sys

import torch

N_STEPS = 12
N_WARM_UP = 3


def build(device):
    torch.manual_seed(0)
    layers = torch.nn.Linear(8, 32), torch.nn.Tanh(), torch.nn.Linear(32, 1)
    return torch.nn.Sequential(*layers).to(device), torch.randn(16, 8, device=device)


def train(step, device):
    losses = [step().detach().clone() for _ in range(N_WARM_UP)]
    if device == "cuda":
        torch.cuda.set_sync_debug_mode("error")
    losses += [step().detach().clone() for _ in range(N_STEPS - N_WARM_UP)]
    if device == "cuda":
        torch.cuda.set_sync_debug_mode("default")
    return losses


def stepper(model, optimiser, x):
    def step():
        optimiser.zero_grad()
        loss = model(x).square().mean()
        loss.backward()
        optimiser.step()
        return loss

    return step


def amp(device):
    model, x = build(device)
    optimiser = torch.optim.AdamW(model.parameters(), fused=True)
    scaler = torch.amp.GradScaler(device, init_scale=2.0**18)  # the first steps overflow

    def step():
        optimiser.zero_grad()
        with torch.autocast(device, torch.float16):
            loss = model(x).float().square().mean()
        scaler.scale(loss).backward()
        scaler.step(optimiser)
        scaler.update()
        return loss

    return model, train(step, device)


def tensor_rate(device):
    model, x = build(device)
    rate = torch.tensor(0.01, device=device)
    optimiser = torch.optim.AdamW(model.parameters(), rate, fused=True, capturable=device == "cuda")
    one_step = stepper(model, optimiser, x)
    return model, train(lambda: (one_step(), rate.mul_(0.5))[0], device)


def compiled(device, mode="default"):
    model, x = build(device)
    step = stepper(torch.compile(model, mode=mode), torch.optim.SGD(model.parameters(), 0.1), x)
    return model, [step().detach().clone() for _ in range(N_STEPS)]


def reduce_overhead(device):
    return compiled(device, "reduce-overhead")


@contextlib.contextmanager
def side_stream(device):
    if device != "cuda":
        yield
        return
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        yield
    torch.cuda.current_stream().wait_stream(side)


def streams(device):
    model, x = build(device)
    one_step = stepper(model, torch.optim.SGD(model.parameters(), 0.1), x)

    def step():
        with side_stream(device):
            return one_step()

    return model, train(step, device)


def captured(work, device):
    """Capture the work, and return a function that replays it and gives its result."""
    if device != "cuda":
        from tests.recorder.simulated_gpu import simulate_graphs

        simulate_graphs()
    graph = torch.cuda.CUDAGraph()
    with side_stream(device):
        graph.capture_begin()
        result = work()
        graph.capture_end()
    return lambda: (graph.replay(), result)[1]


def graph(device):
    model, x = build(device)
    if device == "cuda":
        rate = torch.tensor(0.01, device=device)
        optimiser = torch.optim.AdamW(model.parameters(), rate, capturable=True)
    else:
        optimiser = torch.optim.SGD(model.parameters(), 0.1)
    step = stepper(model, optimiser, x)
    with side_stream(device):
        losses = [step().detach().clone() for _ in range(N_WARM_UP)]
    replay = captured(step, device)
    return model, losses + [replay().detach().clone() for _ in range(N_STEPS - N_WARM_UP)]


def graph_of_a_pass(device):
    """Each step is two replays, on other data, and an optimiser that is not in the graph."""
    model, x = build(device)
    optimiser = torch.optim.SGD(model.parameters(), 0.1)

    def one_pass():
        loss = model(x).square().mean()
        loss.backward()
        return loss.detach()

    def step(one_pass):
        optimiser.zero_grad(set_to_none=False)
        loss = one_pass().clone()
        x.neg_()
        loss += one_pass()
        optimiser.step()
        return loss

    with side_stream(device):
        losses = [step(one_pass) for _ in range(N_WARM_UP)]
    replay = captured(one_pass, device)
    return model, losses + [step(replay) for _ in range(N_STEPS - N_WARM_UP)]


def fsdp(device):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    backend, store = "nccl" if device == "cuda" else "gloo", torch.distributed.HashStore()
    torch.distributed.init_process_group(backend, store=store, rank=0, world_size=1)
    model, x = build(device)
    fully_shard(model, mesh=init_device_mesh(device, (1,)))
    step = stepper(model, torch.optim.AdamW(model.parameters()), x)
    return model, [step().detach().clone() for _ in range(N_STEPS)]


def lightning(device):
    import lightning

    model, x = build("cpu")
    losses = []

    class Module(lightning.LightningModule):
        def training_step(self, batch):
            loss = self.model(batch).square().mean()
            losses.append(loss.detach().clone())
            return loss

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    module = Module()
    module.model = model
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = lightning.Trainer(accelerator=device, devices=1, max_steps=N_STEPS, **quiet)
    trainer.fit(module, torch.utils.data.DataLoader(x, batch_size=4))
    return model, losses


def trainer(device):
    import transformers

    model, x = build("cpu")
    losses = []

    class Trainer(transformers.Trainer):
        def compute_loss(self, model, inputs, **_):
            loss = model(inputs["x"]).square().mean()
            losses.append(loss.detach().clone())
            return loss

    options = {"save_strategy": "no", "remove_unused_columns": False, "report_to": []}
    arguments = transformers.TrainingArguments(
        "out", max_steps=N_STEPS, use_cpu=device == "cpu", disable_tqdm=True, **options
    )
    Trainer(model, arguments, train_dataset=[{"x": row} for row in x]).train()
    return model, losses


def main(name, device):
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    model, losses = globals()[name](device)
    weights = [weight.detach() for weight in model.parameters()]
    local = (weight.to_local() if hasattr(weight, "to_local") else weight for weight in weights)
    digest = hashlib.sha256(b"".join(weight.cpu().numpy().tobytes() for weight in local))
    print(json.dumps({"weights": digest.hexdigest(), "losses": torch.stack(losses).tolist()}))
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
