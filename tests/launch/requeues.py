"""Random jobs that restart on nodes with stores and clocks of their own, and what is true of them.

The writer and `sync` are real. Only what a process learns of its machine is replaced.
"""

import contextlib
import datetime
import os
import random
import shutil
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import provtrack

BEGAN = datetime.datetime(2026, 1, 1, tzinfo=datetime.UTC)


@dataclass
class Launch:
    nodes: str  # one letter for each rank
    first_step: int
    steps: range
    saves: list[int]  # the steps after which rank 0 saves


@dataclass
class Job:
    seed: int
    launches: list[Launch]
    launcher: str | None
    stores: str  # "shared", "kept" on each node, or "fresh" for each launch
    skews_s: dict[str, int]
    rewinding_ranks: range
    logs_what_it_loads: bool

    def losses(self):
        """The model: for each step, the number of the launch whose value a reader should see."""
        shown = {}
        for number, launch in enumerate(self.launches, 1):
            if self.rewinding_ranks:
                shown = {step: n for step, n in shown.items() if step < launch.first_step}
            shown |= dict.fromkeys(launch.steps, number)
        return shown

    def newest_weights(self):
        number = len(self.launches)
        return weights(number, self.launches[-1].saves[-1])


def weights(number, step):
    return f"weights of launch {number} at step {step}"


def random_job(seed):
    rng = random.Random(seed)
    size, launches, saved = rng.choice([1, 2, 2, 3]), [], []
    for _ in range(rng.randint(2, 4)):
        if rng.random() < 0.15:
            size = rng.randint(1, 3)
        # It usually resumes from the newest save, and sometimes from an older one.
        first = 1 + (saved[-1] if rng.random() < 0.8 else rng.choice(saved)) if saved else 0
        steps = range(first, first + rng.randint(2, 6))
        saves = [rng.choice(steps)] if not launches or rng.random() < 0.8 else []
        saved = [step for step in saved if step < first] + saves
        launches.append(Launch("".join(rng.sample("ABCD", size)), first, steps, saves))
    launches[-1].saves = [launches[-1].steps[-1]]
    most_s = rng.choice([0, 5, 700, 50_000])
    return Job(
        seed,
        launches,
        launcher=rng.choice([None, None, "slurm"]),
        stores=rng.choice(["shared", "kept", "kept", "fresh", "fresh"]),
        skews_s={node: rng.randint(-most_s, most_s) for node in "ABCD"},
        rewinding_ranks=range(rng.choice([0, 1, 3, 3])),
        logs_what_it_loads=rng.random() < 0.5,
    )


@contextlib.contextmanager
def on_node(job, node, elapsed_s, variables):
    class Clock(datetime.datetime):
        @classmethod
        def now(cls, tz=None):
            return BEGAN + datetime.timedelta(seconds=elapsed_s + job.skews_s[node])

    with (
        mock.patch("provtrack._format.events.datetime", Clock),
        mock.patch("provtrack._storage.liveness._pid_space", return_value=f"boot-{node}/1"),
        mock.patch("socket.gethostname", return_value=node),
        mock.patch.dict(os.environ, variables),
    ):
        yield


# Capturing the code, and deriving files from each part of the run, would take most of the time.
@mock.patch("provtrack._maintenance.destination.write_derived", mock.Mock())
@mock.patch("provtrack._recorder.writer.Writer.capture_code", mock.Mock())
@mock.patch("provtrack._recorder.disk.compactor.Compactor.finish", mock.Mock())
def play(job, folder):
    """Run each launch, ten minutes after the last. Then sync the stores, and return the result."""
    stores, checkpoints = set(), {}
    for number, launch in enumerate(job.launches, 1):
        runs, size = [], len(launch.nodes)
        for rank, node in enumerate(launch.nodes):
            name = {"shared": "shared", "kept": node, "fresh": f"{node}{number}"}[job.stores]
            stores.add(folder / name)
            with on_node(job, node, 600 * number + rank, _variables(job, number, rank, size)):
                arguments = {} if job.launcher else {"rank": rank, "world_size": size}
                run = provtrack.start_run(
                    run_id="job",
                    store=folder / name,
                    params={f"launch_of_rank_{rank}": number},
                    system_interval=None,
                    activate=False,
                    hooks=False,
                    **arguments,
                )
                _train(job, number, run, folder, checkpoints)
                runs.append(run)
        for run, node in zip(runs, launch.nodes, strict=True):
            with on_node(job, node, 600 * number + 500, {}):
                run.end("finished" if number == len(job.launches) else "interrupted")

    for store in random.Random(job.seed).sample(sorted(stores), len(stores)):
        provtrack.open_store(store).sync(folder / "home")
        shutil.rmtree(store)
    return folder / "home"


def _variables(job, number, rank, size):
    if job.launcher is None:
        return {}
    counts = {"JOB_ID": job.seed, "STEP_ID": 0, "PROCID": rank, "STEP_NUM_TASKS": size}
    counts |= {"RESTART_COUNT": number - 1} if number > 1 else {}
    return {f"SLURM_{name}": str(value) for name, value in counts.items()}


def _train(job, number, run, folder, checkpoints):
    launch, path = job.launches[number - 1], Path(folder, "last.pt")
    if launch.first_step and run.rank in job.rewinding_ranks:
        run.rewind(launch.first_step)
    if launch.first_step and run.rank == 0 and job.logs_what_it_loads:
        loaded = Path(folder, f"loaded-by-{number}.pt")
        loaded.write_text(checkpoints[launch.first_step - 1])
        run.use_artifact(loaded)
    for step in launch.steps:
        run.log({"loss": number}, step=step)
        if step in launch.saves and run.rank == 0:
            checkpoints[step] = weights(number, step)
            path.write_text(checkpoints[step])
            run.log_artifact(path, kind="checkpoint", step=step, copy=True)
