"""Tries three learning rates as nested runs of MLflow's. Only the import differs from MLflow."""

import torch

from provtrack.integrations import mlflow

torch.manual_seed(0)
inputs = torch.randn(64, 3)
targets = inputs.sum(dim=1, keepdim=True)


def train(lr):
    model = torch.nn.Linear(3, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr)
    for step in range(20):
        loss = torch.nn.functional.mse_loss(model(inputs), targets)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        mlflow.log_metric("loss", loss, step=step)
    mlflow.pytorch.log_model(model, name="line")
    return loss.item()


mlflow.set_experiment("line")
with mlflow.start_run(run_name="sweep", tags={"data": "synthetic"}):
    losses = {}
    for lr in (0.001, 0.01, 0.1):
        with mlflow.start_run(run_name=f"lr {lr}", nested=True):
            mlflow.log_param("lr", lr)
            losses[lr] = train(lr)
    mlflow.log_param("best_lr", min(losses, key=losses.get))
    mlflow.log_dict(losses, "losses.json")
