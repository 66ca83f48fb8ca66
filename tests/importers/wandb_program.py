"""Logs with the real wandb, into the current folder. The tests compare imports with these calls."""

import json
import os
import signal
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import wandb
from PIL import Image

PIXELS = np.arange(4 * 6 * 3, dtype=np.uint8).reshape(4, 6, 3)


def start(folder, **options):
    Path(folder).mkdir(exist_ok=True)
    return wandb.init(dir=folder, project="digits", **options)


def everything():
    sampling = "x_stats_sampling_interval"
    often = {sampling: 0.1} if sampling in dir(wandb.Settings()) else {}
    run = start(
        "everything",
        id="all1",
        name="red-fox",
        group="foxes",
        tags=["a", "b"],
        notes="A first try.",
        job_type="train",
        config={"lr": 0.1, "model": {"width": 8, "act": "relu"}, "layers": [1, 2], "seed": None},
        settings=wandb.Settings(console="wrap", **often),
    )
    run.config.update({"lr": 0.2, "model": {"width": 16}, "late": True}, allow_val_change=True)
    run.define_metric("loss", summary="min")
    run.define_metric("val/*", step_metric="epoch", summary="max")
    for step in range(3):
        run.log({"loss": 1 / (step + 1), "deep": {"er": {"n": step}}, "a.b": step, "epoch": step})
    run.log({"val/acc": 0.5}, step=10)
    run.log({"val/acc": 0.75, "word": "héllo", "flag": True, "none": None}, step=11)
    run.log({"nan": float("nan"), "inf": float("-inf"), "big": 2**62 + 1, "list": [1, 2]}, step=12)
    Image.fromarray(PIXELS).save("photo.jpg")
    media = {
        "hist": wandb.Histogram(np_histogram=([3, 4], [0.0, 0.5, 1.0])),
        "one": wandb.Image(Image.fromarray(PIXELS), caption="first"),
        "many": [wandb.Image(Image.fromarray(PIXELS + n), caption=str(n)) for n in (1, 2)],
        "photo": wandb.Image("photo.jpg"),
        "table": wandb.Table(columns=["x", "y"], data=[[1, "a"], [2, "b"]]),
        "page": wandb.Html("<p>hi</p>"),
    }
    run.log(media, step=13, commit=True)
    run.summary["best"] = 0.9
    run.summary["final"] = {"f1": 0.8}
    run.summary["loss"] = 0.01
    run.summary["gone"] = 1
    del run.summary["gone"]
    print("hello")
    print("10%\r100%", file=sys.stderr)
    run.alert("Low", "accuracy fell", level="WARN")
    Path("weights.pt").write_bytes(b"weights")
    Path("edited.txt").write_text("before")
    for name, file in (("net", "weights.pt"), ("edited", "edited.txt")):
        artifact = wandb.Artifact(name, "model", metadata={"k": 1})
        artifact.add_file(file)
        run.log_artifact(artifact, aliases=["best"])
    Path("edited.txt").write_text("after!")
    pair = wandb.Artifact("pair", "dataset")
    pair.add_file("weights.pt", "w/a.pt")
    pair.add_file("photo.jpg")
    run.log_artifact(pair)
    linked = wandb.Artifact("linked", "dataset")
    linked.add_reference(Path("weights.pt").absolute().as_uri())
    run.log_artifact(linked)
    Path(run.dir, "notes.txt").write_text("kept")
    run.save("weights.pt")
    run.name = "red-fox-2"
    run.tags += ("c",)
    time.sleep(0.3)  # This leaves time for a sample of the system.
    run.finish()


def generated():
    """Replay the calls of `log` in rows.json."""
    run = start("generated")
    for row, options in json.loads(Path("rows.json").read_text()):
        run.log(row, **options)
    run.finish()


def failed():
    run = start("failed", id="bad1", settings=wandb.Settings(console="wrap"))
    run.config.update({"api_key": "hunter2hunter2", "a.b": 1, "a": {"b": 2}, "lr": 0.1})
    run.log({"loss": 1.0, "": 2})
    print("my key is hunter2hunter2")
    run.finish(exit_code=3)


def resumed():
    for part in range(2):
        run = start("resumed", id="again1", resume="allow", config={"part": part, f"p{part}": 1})
        for step in range(2):
            run.log({"loss": 2 * part + step}, step=2 * part + step)
        Path(run.dir, f"part{part}.txt").write_text(str(part))
        run.finish()
        time.sleep(1 - part)  # A folder is named by the second.


def killed():
    """Log until several blocks are on disk, and die with wandb's own process."""
    run = start("killed", id="dead1")
    (log,) = Path(run.dir).parent.glob("*.wandb")
    step = 0
    while log.stat().st_size < 350_000:
        run.log({"loss": step / 2, "text": "x" * (70_000 if step == 20 else 300)})
        step += 1
        time.sleep(0.001)
    for child in psutil.Process().children(recursive=True):
        child.kill()
    os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        globals()[name]()
