"""Fits a line with Accelerate, and records each rank's loss in one run.

accelerate launch --multi_gpu --num_processes=2 accelerate_loop.py
"""

import torch
from accelerate import Accelerator

from provtrack.integrations.accelerate import ProvtrackTracker

config = {"lr": 0.1, "batch_size": 8, "epochs": 5}
accelerator = Accelerator(cpu=not torch.cuda.is_available(), log_with=ProvtrackTracker())
accelerator.init_trackers("line", config)

torch.manual_seed(0)
inputs = torch.randn(64, 3)
data = torch.utils.data.TensorDataset(inputs, inputs.sum(dim=1, keepdim=True))
model = torch.nn.Linear(3, 1)
model, optimizer, loader = accelerator.prepare(
    model,
    torch.optim.SGD(model.parameters(), config["lr"]),
    torch.utils.data.DataLoader(data, config["batch_size"]),
)

step = 0
for _ in range(config["epochs"]):
    for x, y in loader:
        loss = torch.nn.functional.mse_loss(model(x), y)
        accelerator.backward(loss)
        optimizer.step()
        optimizer.zero_grad()
        accelerator.log({"train_loss": loss}, step=step)
        step += 1

if accelerator.is_main_process:
    torch.save(accelerator.unwrap_model(model).state_dict(), "linear.pt")
    run = accelerator.get_tracker("provtrack", unwrap=True)
    run.log_artifact("linear.pt", kind="model", step=step)
accelerator.end_training()
