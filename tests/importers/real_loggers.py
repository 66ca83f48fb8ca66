"""Has real tools write their logs: `python real_loggers.py TOOL...`, in the current folder.

Each tool makes a run that ends and one that is killed, each in a process of its own. What a run
gave to its tool, or got from its callbacks, is kept in `.logged/`, as rows of name, step and value.
"""

import contextlib
import importlib.metadata
import json
import os
import signal
import sys
import types
from pathlib import Path

PARAMS = {"lr": 1e-05, "net": {"sizes": [8, 4], "act": "relu"}, "note": "café"}
LOGGED = Path(".logged").absolute()


def remember(run, step, values):
    with open(LOGGED / f"{run}.jsonl", "a") as file:
        for name, value in values.items():
            print(json.dumps([name, step, value]), file=file)


def kill():
    os.kill(os.getpid(), signal.SIGKILL)


def dvclive():
    from dvclive import Live

    def run(ending):
        with Live(f"dvclive/{ending}", save_dvc_exp=False, dvcyaml=None) as live:
            live.log_params(PARAMS)
            for step in range(3):
                values = {"train/loss": 1 / (step + 3), "val/loss": step + 0.5, "val/time": step}
                values |= {"epoch": step // 2, "f1.5": 2**60 + step, "stage": "warm"}
                for name, value in values.items():
                    live.log_metric(name, value, timestamp=name == "val/loss")
                remember(f"dvclive-{ending}", step, values)
                live.next_step()
            if ending == "killed":
                kill()
            live.log_metric("test/score", 0.75, plot=False)
            remember(f"dvclive-{ending}", 3, {"test/score": 0.75})

    return run


def sacred():
    import numpy as np
    from sacred import Experiment
    from sacred.observers import FileStorageObserver

    def run(ending):
        experiment = Experiment("toy", save_git_info=False)
        experiment.observers.append(FileStorageObserver("sacred"))
        experiment.add_config(PARAMS | {"seed": 1, "shape": (2, 3)})

        @experiment.main
        def main(_run):
            for step in range(3):
                values = {"train.loss": 1 / (step + 3), "time": step, "mean": np.float64(step / 7)}
                for name, value in values.items():
                    _run.log_scalar(name, value, step * 10)
                remember(f"sacred-{ending}", step * 10, values)
            Path(".weights").write_text("weights")
            _run.add_artifact(".weights", "weights.txt")
            if ending == "killed":
                _run._stop_heartbeat()  # This writes what is waiting, as each heartbeat does.
                kill()
            if ending == "failed":
                raise ArithmeticError
            remember(f"sacred-{ending}", None, {"result": 0.25})
            return 0.25

        with contextlib.suppress(ArithmeticError):
            experiment.run(options={"--id": ending, "--capture": "no"})

    return run


def baselines():
    from stable_baselines3.common.logger import configure

    def run(ending):
        logger = configure(f"baselines/{ending}", ["csv" if ending == "ended" else "json"])
        for step in (100, 200, 300):
            values = {"rollout/ep_rew_mean": step / 7}
            values |= {"train/loss": 1 / step} if step > 100 else {}
            values |= {"eval/mean_reward": 55.0} if step == 300 else {}
            for name, value in {**values, "time/total_timesteps": step}.items():
                logger.record(name, value)
            logger.dump(step)
            remember(f"baselines-{ending}", step, values)
        if ending == "killed":
            kill()
        logger.close()

    return run


def trainer():
    import torch
    from transformers import Trainer, TrainerCallback, TrainingArguments

    class Model(torch.nn.Linear):
        def forward(self, x, labels):
            return {"loss": (super().forward(x) - labels).square().mean()}

    def run(ending):
        class Watcher(TrainerCallback):
            def on_log(self, args, state, control, logs, **_):
                remember(f"trainer-{ending}", state.global_step, logs)
                if ending == "killed" and "eval_loss" in logs:
                    kill()

        torch.manual_seed(0)  # The killed run is the start of the one that ends.
        data = [{"x": torch.randn(2), "labels": torch.randn(1)} for _ in range(8)]
        arguments = TrainingArguments(
            f"trainer/{ending}",
            max_steps=10,
            logging_steps=1,
            save_steps=2,
            eval_strategy="steps",
            eval_steps=5,
            per_device_train_batch_size=2,
            report_to="tensorboard",
            use_cpu=True,
            hub_token="hf_" + "x" * 34,
        )
        made = Trainer(
            Model(2, 1), arguments, train_dataset=data, eval_dataset=data, callbacks=[Watcher()]
        )
        made.train()
        made.save_state()

    return run


def ultralytics():
    # Detection imports torchvision only for a faster NMS, and has one of its own to fall back on.
    version = importlib.metadata.version
    importlib.metadata.version = lambda name: "0.28.0" if name == "torchvision" else version(name)
    os.environ["YOLO_CONFIG_DIR"] = str(LOGGED)
    from PIL import Image
    from ultralytics import YOLO, settings
    from ultralytics.data import utils
    from ultralytics.utils.nms import TorchNMS

    sys.modules["torchvision"] = types.ModuleType("torchvision")
    sys.modules["torchvision"].ops = types.SimpleNamespace(nms=TorchNMS.nms)
    utils.check_font = lambda *_: None  # It would download one.
    others = ("dvc", "mlflow", "raytune", "wandb", "sync")
    settings.update({name: False for name in others if name in settings}, tensorboard=True)
    data = LOGGED / "data"
    for kind in ("images", "labels"):
        (data / kind).mkdir(parents=True)
    for n in range(2):
        Image.effect_noise((64, 64), 50).convert("RGB").save(data / f"images/{n}.png")
        (data / f"labels/{n}.txt").write_text("0 0.5 0.5 0.5 0.5\n")
    (data / "data.yaml").write_text(f"path: {data}\ntrain: images\nval: images\nnames: [a]\n")
    (data / "net.yaml").write_text(
        "nc: 1\nbackbone: [[-1, 1, Conv, [8, 3, 8]]]\nhead: [[[0], 1, Detect, [nc]]]\n"
    )

    def run(ending):
        def watch(trainer):
            if trainer.epoch < trainer.epochs:
                values = trainer.label_loss_items(trainer.tloss) | trainer.metrics | trainer.lr
                values = {name: float(f"{value:.6g}") for name, value in values.items()}
                remember(f"ultralytics-{ending}", trainer.epoch + 1, values)
            if ending == "killed" and trainer.epoch == 1:
                kill()

        model = YOLO(data / "net.yaml", task="detect")
        model.add_callback("on_fit_epoch_end", watch)
        options = {"imgsz": 64, "batch": 2, "workers": 0, "plots": False, "amp": False}
        project = Path("ultralytics").absolute()
        model.train(data=data / "data.yaml", epochs=3, project=project, name=ending, **options)

    return run


if __name__ == "__main__":
    LOGGED.mkdir(exist_ok=True)
    for tool in sys.argv[1:]:
        run = globals()[tool]()
        for ending in ("ended", "killed", "failed")[: 3 if tool == "sacred" else 2]:
            if os.fork() == 0:
                run(ending)
                os._exit(0)
            code = os.waitstatus_to_exitcode(os.wait()[1])
            assert code == (-signal.SIGKILL if ending == "killed" else 0), (tool, ending, code)
