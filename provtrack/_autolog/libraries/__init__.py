"""The libraries whose calls are recorded. To follow another, add a module here and a row below.

Every Python process of a tracked command imports these modules, so they must stay light. None
imports its library: it is handed the library's module once the program has imported that.
"""

from collections.abc import Callable
from typing import Any

from provtrack._autolog.libraries import (
    arguments,
    datasets,
    hydra,
    lightning,
    mlflow,
    optuna,
    peft,
    process_group,
    prov4ml,
    seeds,
    sharded_saves,
    tensorboard,
    torch,
    tracker_steps,
    transformers,
    wandb,
)
from provtrack._autolog.patching import Capture

# A library's module, and the function that patches it.
FOLLOWERS: dict[str, Callable[[Any, Capture], None]] = {
    "argparse": arguments.follow_argparse,
    "click.core": arguments.follow_click,
    "random": seeds.follow_random,
    "numpy.random": seeds.follow_numpy,
    "torch.random": seeds.follow_torch,
    "torch": torch.follow_training,
    "torch.distributed.distributed_c10d": process_group.follow,
    "torch.distributed": sharded_saves.follow,
    "torch.utils.tensorboard.writer": tensorboard.follow,
    "tensorboardX.writer": tensorboard.follow,
    "datasets.load": datasets.follow,
    "peft": peft.follow,
    "transformers.trainer_callback": transformers.follow,
    "lightning.pytorch.trainer.connectors.logger_connector.logger_connector": lightning.follow,
    "pytorch_lightning.trainer.connectors.logger_connector.logger_connector": lightning.follow,
    "wandb": wandb.follow,
    "mlflow": mlflow.follow,
    "hydra.core.utils": hydra.follow,
    "optuna": optuna.follow,
    "prov4ml": prov4ml.follow,
    "yprov4ml": prov4ml.follow,
    "provtrack.integrations.wandb._run": tracker_steps.follow_wandb_adapter,
    "provtrack.integrations.mlflow._record": tracker_steps.follow_mlflow_adapter,
}
