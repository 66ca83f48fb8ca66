"""What is recorded of a training loop that has never heard of provtrack."""

import json
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import provtrack
from tests.autolog.tracked import RUN, files, printed, tracked
from tests.support import ON_LOOPBACK, TORCHRUN, column, only_run, rows, run_script, write_script

pytest.importorskip("torch")

LOOP = """
import argparse, json, random, time
import numpy as np
import torch

parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=0.5)
args = parser.parse_args()
random.seed(1), np.random.seed(2), torch.manual_seed(3)

class Data(torch.utils.data.Dataset):
    x = torch.from_numpy(np.load("data.npy"))
    def __len__(self):
        return 8
    def __getitem__(self, n):
        time.sleep(0.01)
        return self.x[n]

model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Dropout(), torch.nn.Linear(8, 1))
optimiser = torch.optim.SGD(model.parameters(), args.lr, momentum=0.9)
schedule = torch.optim.lr_scheduler.StepLR(optimiser, 2, 0.5)
scaler = torch.amp.GradScaler("cpu")
losses = []
for epoch in range(2):
    for x in torch.utils.data.DataLoader(Data(), batch_size=4, shuffle=True):
        loss = model(x).pow(2).mean()
        scaler.scale(loss).backward()
        scaler.step(optimiser), scaler.update(), optimiser.zero_grad(), schedule.step()
        losses.append(loss.item())
    with torch.no_grad():
        for x in torch.utils.data.DataLoader(Data(), batch_size=4):
            model(x)
    torch.save(model, "model.pt")
torch.load("model.pt", weights_only=False)
print(json.dumps([losses, random.random(), np.random.rand(), torch.rand(1).item()]))
"""
DDP = """
import os, sys, torch, torch.distributed as dist

def train(rank=None, data=None):
    if rank is None:
        dist.init_process_group("gloo")
        data = open("data.txt").read()
    else:
        dist.init_process_group("gloo", f"file://{os.getcwd()}/meet", rank=rank, world_size=2)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(len(data), 1))
    optimiser = torch.optim.Adam(model.parameters())
    for step in range(3):
        model(torch.ones(len(data))).sum().backward()
        optimiser.step()
    if dist.get_rank() == 0:
        torch.save(model.state_dict(), "model.pt")
    dist.destroy_process_group()
"""


def save_data():
    import numpy as np

    np.save("data.npy", np.linspace(0, 1, 32, dtype=np.float32).reshape(8, 4))


@pytest.mark.slow
@pytest.mark.parametrize("how", ["provtrack run", "autolog"])
def test_a_plain_loop_is_recorded_whole_and_is_not_changed(how):
    save_data()
    plain = run_script(LOOP, "--lr", 0.1)
    weights = Path("model.pt").read_bytes()
    if how == "autolog":
        done = run_script("import provtrack; provtrack.autolog()" + LOOP, "--lr", 0.1)
    else:
        done = tracked(LOOP, "--lr", 0.1)
    assert (done.stdout, done.stderr) == (plain.stdout, plain.stderr)
    assert Path("model.pt").read_bytes() == weights

    view = only_run()
    assert (view.status, view.name, printed(view)) == ("finished", "train", plain.stdout.strip())
    expected = {"lr": 0.1, "seed.python": 1, "seed.numpy": 2, "seed.torch": 3}
    expected |= {"optimizer.name": "SGD", "optimizer.lr": 0.1, "optimizer.momentum": 0.9}
    assert expected.items() <= view.params.items()
    losses = json.loads(plain.stdout)[0]
    assert rows(view.metrics("loss"), "step", "value") == list(enumerate(losses))
    assert column(view.metrics("lr")) == [0.1, 0.1, 0.05, 0.05]
    names = ("data", "forward", "backward", "optimiser")
    in_steps = [(step, name) for step in range(4) for name in names]
    assert rows(view.phases(context="train"), "step", "name") == in_steps
    assert column(view.phases("checkpoint"), "step")[:1] == [2]
    assert min(column(view.phases("data"), "duration_s")) >= 0.04
    assert [(m["class_name"], m["parameters"]) for m in view.describe()["models"]] == [
        ("Sequential", 49)
    ]
    assert rows(view.artifacts(), "role", "name", "kind", "step") == [
        ("input", "data.npy", "file", None),
        ("output", "model.pt", "checkpoint", 2),
        ("output", "model.pt", "checkpoint", 4),
        ("input", "model.pt", "file", None),
    ]
    assert view.artifact_path("model.pt").read_bytes() == weights
    assert view.artifact_path("model.pt", step=2).read_bytes() != weights


@pytest.mark.slow
@pytest.mark.parametrize("how", ["torchrun", "spawn"])
def test_ranks_are_one_run(how):
    Path("data.txt").write_text("data")
    if how == "torchrun":
        tracked(DDP + "train()", launcher=[*TORCHRUN, *ON_LOOPBACK, "--nproc-per-node=2"])
    else:
        spawn = "torch.multiprocessing.spawn(train, (open('data.txt').read(),), 2)"
        tracked(f"{DDP}if __name__ == '__main__':\n    {spawn}")
    view = only_run()
    (attempt,) = view.describe()["attempts"]
    assert (view.status, attempt["world_size"]) == ("finished", 2)
    assert [rank["rank"] for rank in attempt["ranks"]] == [0, 1]
    assert ("torch.distributed.run" in attempt["command"]) == (how == "torchrun")
    assert rows(view.metrics("loss"), "rank", "step") == [(r, s) for r in (0, 1) for s in range(3)]
    assert not any("nproc" in name for name in view.params)
    assert set(files()) == {("input", "data.txt"), ("output", "model.pt")}
    assert "data.txt" in str(provtrack.open_store().why("model.pt"))


@pytest.mark.slow
def test_a_restart_by_torchrun_is_a_new_attempt():
    source = "import os; exit(os.environ['TORCHELASTIC_RESTART_COUNT'] == '0')"
    tracked(source, launcher=[*TORCHRUN, *ON_LOOPBACK, "--nproc-per-node=2", "--max-restarts=1"])
    attempts = only_run().describe()["attempts"]
    assert [(a["status"], a["exit_code"]) for a in attempts] == [("failed", None), ("finished", 0)]


@pytest.mark.slow
def test_processes_that_a_shell_starts_take_the_ranks_of_their_group():
    Path("ddp.py").write_text(DDP + "train(int(sys.argv[1]), 'data')")
    shell = f"{sys.executable} ddp.py 1 & {sys.executable} ddp.py 0; wait"
    tracked(shell, launcher=["sh"], name="both.sh")
    assert [rank["rank"] for rank in only_run().describe()["attempts"][0]["ranks"]] == [0, 1]


IMAGES = """
import glob, sys, torch

class Images(torch.utils.data.Dataset):
    paths = sorted(glob.glob("photos/train/*/*"))
    def __len__(self):
        return len(self.paths)
    def __getitem__(self, n):
        with open(self.paths[n], "rb") as file:
            return float(len(file.read()))

if __name__ == "__main__":
    workers = dict(num_workers=2, multiprocessing_context=sys.argv[1]) if sys.argv[1:] else {}
    total = sum(x.sum() for x in torch.utils.data.DataLoader(Images(), 500, True, **workers))
    torch.save(total, "total.pt")
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("count", "workers"),
    [
        (400, []),
        (400, ["fork"]),
        (400, ["spawn"]),
        pytest.param(100_000, ["fork"], marks=pytest.mark.long),
    ],
)
def test_a_folder_that_a_loader_reads_is_one_dataset(count, workers):
    for label in range(100):
        (folder := Path(f"photos/train/{label}")).mkdir(parents=True)
        for n in range(count // 100):
            (folder / f"{n}.jpg").write_text(f"{label} {n}")
    for other in ("test", "raw"):
        Path("photos", other).mkdir()
    assert tracked(IMAGES, *workers).stderr == ""
    view = only_run()
    assert rows(view.artifacts(), "name", "kind", "identity", "n_files") == [
        ("train", "dataset", "content", count),
        ("total.pt", "file", "content", None),
    ]
    assert len(view.describe()["attempts"][0]["ranks"]) == 1


@pytest.mark.slow
def test_native_formats_are_seen():
    pytest.importorskip("safetensors")
    source = """
        import numpy as np, torch
        from safetensors import safe_open
        from safetensors.torch import load_file, save_file
        save_file({"w": torch.ones(2)}, "a.safetensors")
        load_file("a.safetensors")
        assert isinstance(safe_open("a.safetensors", "pt"), safe_open)
        np.savez_compressed("b", x=np.ones(2))
        np.load("b.npz")["x"]
        np.arange(3).tofile("c.raw")
        np.memmap("c.raw", mode="r")
        torch.jit.trace(torch.nn.Linear(1, 1), torch.ones(1)).save("d.pt")
        torch.jit.load("d.pt")
    """
    tracked(source)
    names = ("a.safetensors", "b.npz", "c.raw", "d.pt")
    assert files() == [(role, name) for name in names for role in ("output", "input")]


@pytest.mark.slow
def test_pretrained_models_are_whole_folders_with_lineage():
    pytest.importorskip("transformers")
    source = """
        import sys
        from transformers import AutoModel, AutoTokenizer
        model = AutoModel.from_pretrained(sys.argv[1])
        tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
        model.h = model.h[:0]
        model.config.n_layer = 0
        model.resize_token_embeddings(int(sys.argv[3]))
        model.save_pretrained(sys.argv[2]), tokenizer.save_pretrained(sys.argv[2])
    """
    tracked(source, "distilbert/distilgpt2", "small", 100)
    assert rows(only_run().artifacts(), "role", "name", "kind") == [
        ("input", "distilbert/distilgpt2", "model"),
        ("output", "small", "model"),
    ]
    tracked(source, "small", "smaller", 10)
    assert "distilbert/distilgpt2" in str(provtrack.open_store().why("smaller"))


@pytest.mark.slow
def test_closures_rotation_and_a_resume_keep_their_steps():
    source = """
        import os, sys, torch
        model = torch.nn.Linear(1, 1)
        optimiser, first = torch.optim.Adam(model.parameters()), int(sys.argv[1])
        if first:
            optimiser.load_state_dict(torch.load(f"{first}.pt"))
        for step in range(first + 1, first + 4):
            optimiser.step(lambda: model(torch.ones(1)).sum().backward())
            torch.save(optimiser.state_dict(), f"{step}.pt")
            if step > 1:
                os.remove(f"{step - 1}.pt")
        exit(first == 0)
    """
    for first in (0, 3):
        tracked(source, first, options=["--run-id", "job"], code=int(first == 0))
    view = only_run()
    assert column(view.metrics("loss"), "step") == [*range(6)]
    saves = [row for row in rows(view.artifacts(), "role", "name", "step") if row[0] == "output"]
    assert saves == [("output", f"{step}.pt", step) for step in range(1, 7)]


@pytest.mark.slow
def test_optimisers_that_take_turns_share_a_step_and_a_later_one_goes_on():
    source = """
        import torch
        def train(optimisers):
            for step in range(2):
                for number, optimiser in enumerate(optimisers):
                    (0 * weight + number).sum().backward()
                    optimiser.step()
        weight = torch.ones(1, requires_grad=True)
        train([torch.optim.SGD([weight], 0.5), torch.optim.Adam([weight], 0.25)])
        train([torch.optim.SGD([weight], 0.125)])
        torch.save(weight, "w.pt")
        (weight * torch.nan).sum().backward()
        raise ValueError
    """
    tracked(source, code=1)
    view = only_run()
    assert rows(view.metrics("lr"), "step", "value") == [(0, 0.5), (1, 0.5), (2, 0.125), (3, 0.125)]
    assert rows(view.metrics("loss2"), "step", "value") == [(0, 1), (1, 1)]
    assert str(column(view.metrics("loss"))) == "[0.0, 0.0, 0.0, 0.0, nan]"
    assert (view.params["optimizer2.name"], column(view.artifacts(), "step")) == ("Adam", [4])


@pytest.mark.slow
def test_a_compiled_model_is_compiled_once_and_nothing_is_warned():
    source = """
        import torch
        graphs = []
        model = torch.nn.Linear(1, 1)
        optimiser = torch.optim.SGD(model.parameters(), 0.1)
        compiled = torch.compile(model, backend=lambda g, _: graphs.append(g) or g, fullgraph=True)

        @torch.compile(backend=lambda g, _: graphs.append(g) or g)
        def whole_step(x):
            model(x).sum().backward()
            optimiser.step()

        for step in range(12):
            compiled(torch.ones(1)).sum().backward()
            optimiser.step()
        for step in range(12):
            whole_step(torch.ones(1))
        print(len(graphs))
    """
    plain, done = run_script(source), tracked(source)
    assert (done.stdout, done.stderr.count("\n")) == (plain.stdout, plain.stderr.count("\n"))
    assert column(only_run().metrics("loss"), "step")[:12] == [*range(12)]


@pytest.mark.slow
def test_autolog_follows_the_scripts_own_runs_and_leaves_its_series_alone():
    run_script(
        textwrap.dedent("""
        import provtrack, torch
        provtrack.autolog()
        for name in "ab":
            with provtrack.start_run(name) as run:
                weight = torch.ones(1, requires_grad=True)
                optimiser = torch.optim.SGD([weight], 0.5)
                with run.phase("mine"):
                    (2 * weight).sum().backward()
                optimiser.step()
                run.log({"loss": 9}, context="train")
                torch.save(weight, f"{name}.pt")
        open("after", "w").close()
    """)
    )
    views = provtrack.open_store().runs()
    assert [(view.name, view.status) for view in views] == [("b", "finished"), ("a", "finished")]
    for view in views:
        assert rows(view.metrics("loss"), "context", "value") == [("autolog", 2), ("train", 9)]
        assert column(view.phases(), "name") == ["mine"]
        assert files(view) == [("output", f"{view.name}.pt")]


@pytest.mark.slow
def test_clicks_options_are_params():
    pytest.importorskip("click")
    source = """
        import click
        @click.command()
        @click.option("--depth", default=2)
        def main(depth):
            pass
        main()
    """
    tracked(source, "--depth", 5)
    assert (only_run().params, only_run().status) == ({"depth": 5}, "finished")


@pytest.mark.slow
def test_ranks_that_each_have_a_supervisor_to_themselves_say_that_they_are_apart():
    script = write_script(DDP + "train(int(sys.argv[1]), 'data')")
    command = [*RUN, "--", sys.executable, script]
    tasks = [subprocess.Popen([*command, rank], stderr=subprocess.PIPE, text=True) for rank in "01"]
    said = [task.communicate(timeout=180)[1] for task in tasks]
    assert [task.returncode for task in tasks] == [0, 0]
    assert ["`provtrack run -- srun ...`" in text for text in said] == [False, True]
