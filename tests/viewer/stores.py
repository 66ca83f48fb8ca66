"""Runs that fill every view, made by the real writer."""

import contextlib
import math
import time
from pathlib import Path

import numpy as np

import provtrack

MARKUP = '</script><img src=x onerror="window.hit=1"><a href="http://127.0.0.1:9/">$&{x}</a>'
SPIKE_STEP, NAN_STEP, LONG_STEPS = 12_345, 15_000, 20_000
BAD_SAMPLE, BAD_STEP = 2**60 + 1, 37  # an id that a JavaScript number cannot hold


def start(store, run_id, experiment="tests", **options):
    options = {"name": run_id, "system_interval": None} | options
    return provtrack.start_run(experiment, run_id=run_id, store=store, **options)


def save(run, folder, file, content, **options):
    (path := Path(folder, file)).write_text(content)
    run.log_artifact(path, **options)
    return path


def sweep(store):
    """Run `a0` has lr 0.1 and seed 0; its loss at a step is 10 - step + seed."""
    for letter, lr in (("a", 0.1), ("b", 0.01)):
        for seed in (0, 1):
            with start(store, f"{letter}{seed}", "sweep", params={"lr": lr, "seed": seed}) as run:
                run.define_metric("accuracy", best="max")
                for step in range(5):
                    values = {"loss": 100 * lr - step + seed, "tokens": 1000 * step}
                    run.log(values, step=step, context="train")
                for step, accuracy in ((1, 0.9 - lr + seed / 100), (3, 0.5)):
                    run.log({"accuracy": accuracy}, step=step, context="validation")


def awkward(store):
    """Params that JavaScript reads differently, or that have the name of a field."""
    for at in (0, 1):
        params = {"big": 2**60 + 1 - at, "aug": bool(at), "name": f"net{at}", "decay": at or None}
        with start(store, f"odd{at}", "awkward", params=params) as run:
            run.log({"score": at + 1})


def long(store):
    with start(store, "long") as run:
        for step in range(LONG_STEPS):
            value = {SPIKE_STEP: 99.0, NAN_STEP: math.nan}.get(step, 2 + math.sin(step))
            run.log({"loss": value}, step=step)


def resumed(store, folder):
    for steps in (range(6), range(4, 10)):
        with start(store, "resumed", resume="allow") as run:
            for step in steps:
                run.log({"loss": run.attempt}, step=step)
            save(run, folder, "last.pt", str(steps), kind="checkpoint", step=steps[-3])


def ranks(store, run_id="ranks", size=2):
    """Each rank logs its own number."""
    for rank in range(size):
        with start(store, run_id, rank=rank, world_size=size, system_interval=60) as run:
            run.add_probe(lambda rank=rank: [provtrack.Reading("gpu_power_watts", 100 + rank)])
            for step in range(3):
                with run.phase("step", step=step), run.phase("data"):
                    time.sleep(0.001)
                run.log({"loss": rank + step}, step=step)


def samples(store):
    random = np.random.default_rng(0)
    with start(store, "samples") as run:
        for step in range(60):
            ids = [*range(step % 10 * 4, step % 10 * 4 + 4), *[BAD_SAMPLE] * (step == BAD_STEP)]
            losses = [50.0 if each == BAD_SAMPLE else random.uniform(1, 1.1) for each in ids]
            run.log({"loss": np.mean(losses)}, step=step, context="train")
            run.log_samples(ids, {"loss": losses}, step=step, context="train")


def chain(store, folder):
    """raw.csv, `train` with 300 checkpoints, and `evaluate` of one of them."""
    (raw := Path(folder, "raw.csv")).write_text("1,2")
    with start(store, "train") as run:
        run.log_dataset(raw)
        for step in range(300):
            save(run, folder, f"step-{step}.pt", f"weights {step}", kind="checkpoint", step=step)
    with start(store, "evaluate") as run:
        run.use_artifact(Path(folder, "step-150.pt"))
        save(run, folder, "scores.json", "{}")


def media(store, folder):
    with contextlib.suppress(RuntimeError), start(store, "media") as run:
        for step in range(3):
            run.log_image("picture", np.ones((4, 5 + step)), step=step)
            run.log_histogram("weights", np.arange(64 * (step + 1)), step=step)
            run.log({"completion": f"text of step {step}"}, step=step)
        run.log({"stdout": "one\n\nthree"}, context="console")
        run.log({"stderr": "careful"}, context="console")
        save(run, folder, "notes.txt", "first")
        save(run, folder, "notes.txt", "second")
        save(run, folder, "outside.bin", "not for the browser", copy=False)
        (shards := Path(folder, "shards")).mkdir()
        (shards / "0.bin").write_text("zero")
        run.log_artifact(shards)
        raise RuntimeError("out of memory")


def reader(store, folder):
    """Uses what `media` saved, and saves at each step beside `resumed`."""
    with start(store, "reader") as run:
        for name in ("notes.txt", "shards", "outside.bin"):
            run.use_artifact(Path(folder, name))
        for step in range(100):
            run.log({"loss": step - 1}, step=step)
            run.log_artifact(Path(folder, "last.pt"), kind="checkpoint", step=step)


def markup(store, folder):
    """Markup wherever a user can put text."""
    options = {"name": MARKUP, "group": MARKUP, "tags": [MARKUP], "params": {MARKUP: MARKUP}}
    with contextlib.suppress(ValueError), start(store, "markup", MARKUP, **options) as run:
        for step in range(3):
            with run.phase(MARKUP, step=step):
                run.log({MARKUP: step, "loss": step}, step=step, context=MARKUP)
            run.log_samples([MARKUP], {"loss": [1.0]}, step=step, context=MARKUP)
        run.log({f"{MARKUP}text": MARKUP})
        run.log({"stdout": MARKUP}, context="console")
        save(run, folder, "page.html", MARKUP, name=MARKUP, kind=MARKUP, metadata={MARKUP: MARKUP})
        raise ValueError(MARKUP)


def everything(store, folder):
    for make in (markup, media, chain, resumed, reader):
        make(store, folder)
    for make in (awkward, long, ranks, samples, sweep):
        make(store)
    ranks(store, "many", 18)
