"""A language model's script whose settings are globals: trained, killed, resumed, on two ranks."""

import json

import numpy as np
import pytest

import provtrack
from tests.autolog.tracked import tracked
from tests.support import ON_LOOPBACK, TORCHRUN, column, rows

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.slow

OVERRIDES = """
import ast, sys
for word in sys.argv[1:]:
    if word.startswith("--"):
        name, text = word[2:].split("=")
        globals()[name] = text if isinstance(globals()[name], str) else ast.literal_eval(text)
    else:
        exec(open(word).read())
"""
TRAIN = """
import json, os, signal, time
import numpy as np, torch, torch.distributed as dist

folder = "out"
init_from = "scratch"
n_updates = 1000
save_every = 500
n_passes = 2 * 4
width = 64
peak_rate = 3e-4
weight_decay = 0.1
n_warm_up = 100
precision = "bfloat16" if torch.cuda.is_available() else "float16"
die_at = -1
names = [name for name, v in globals().items() if name[0] != "_" and type(v) in (int, float, str)]
exec(open("overrides.py").read())
settings = {name: globals()[name] for name in names}

rank = int(os.environ.get("RANK", 0))
if "RANK" in os.environ:
    dist.init_process_group("gloo")
    n_passes //= dist.get_world_size()
torch.manual_seed(7 + rank)

def report(**values):
    os.write(1, json.dumps({"rank": rank, **values}).encode() + b"\\n")

def batch():
    tokens = np.memmap("data/train.bin", np.uint16, "r")
    at = torch.randint(len(tokens) - 1, (8,)).numpy()
    return (torch.from_numpy(tokens[at + shift].astype(np.int64)) for shift in (0, 1))

layers = torch.nn.Embedding(16, width), torch.nn.LayerNorm(width), torch.nn.Linear(width, 16)
model = bare = torch.nn.Sequential(*layers)
matrices, rest = ([p for p in model.parameters() if p.ndim == ndim] for ndim in (2, 1))
groups = [{"params": matrices, "weight_decay": weight_decay}, {"params": rest, "weight_decay": 0.0}]
optimiser = torch.optim.AdamW(groups, peak_rate, (0.9, 0.95))
scaler = torch.amp.GradScaler("cpu", enabled=precision == "float16")
update = 0
if init_from == "resume":
    saved = torch.load(f"{folder}/ckpt.pt")
    model.load_state_dict(saved["model"]), optimiser.load_state_dict(saved["optimiser"])
    update = saved["update"]
if dist.is_initialized():
    model = torch.nn.parallel.DistributedDataParallel(model)
os.makedirs(folder, exist_ok=True)
report(settings=settings)

while True:
    rate = peak_rate * min(1, (update + 1) / n_warm_up)
    for group in optimiser.param_groups:
        group["lr"] = rate
    if update and update % save_every == 0 and rank == 0:
        saved = {"model": bare.state_dict(), "optimiser": optimiser.state_dict(), "update": update}
        torch.save(saved, f"{folder}/ckpt.pt")
        report(saved=update)
    if update == die_at:
        time.sleep(2.5)  # for the last points to reach the disk
        os.kill(os.getpid(), signal.SIGKILL)
    if update == n_updates:
        break
    total = 0
    for _ in range(n_passes):
        x, y = batch()
        loss = torch.nn.functional.cross_entropy(model(x), y) / n_passes
        scaler.scale(loss).backward()
        total += loss.item()
    if update == 1:
        matrices[0].grad[0, 0] = torch.inf  # so Adam's own count is one behind from here on
    scaler.unscale_(optimiser)
    scaler.step(optimiser), scaler.update(), optimiser.zero_grad()
    report(update=update, loss=total, rate=rate)
    update += 1
if dist.is_initialized():
    dist.destroy_process_group()
"""


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    """Return the store, and what each of three commands reported."""
    folder = tmp_path_factory.mktemp("language_model")
    (folder / "data").mkdir()
    (np.arange(500, dtype=np.uint16) % 16).tofile(folder / "data/train.bin")
    (folder / "overrides.py").write_text(OVERRIDES)
    (folder / "tiny.py").write_text("width = 8\nsave_every = 3\nn_passes = 4\nn_warm_up = 10\n")

    def run(run_id, *words, **options):
        flags = ["--store", folder / "store", "--run-id", run_id]
        words = "tiny.py", "--peak_rate=0.01", *words
        options |= {"name": folder / "train.py", "cwd": folder}
        lines = tracked(TRAIN, *words, options=flags, **options).stdout.splitlines()
        return [json.loads(line) for line in lines]

    two_ranks = [*TORCHRUN, *ON_LOOPBACK, "--nproc-per-node=2"]
    reports = {
        "killed": run("job", "--die_at=8", code=None),
        "resumed": run("job", "--init_from=resume", "--n_updates=7", "--save_every=7"),
    }
    reports["newest"] = (folder / "out/ckpt.pt").read_bytes()
    reports["ranks"] = run("ranks", "--init_from=resume", "--n_updates=9", launcher=two_ranks)
    return provtrack.open_store(folder / "store"), reports


def reported(lines, *names):
    return [tuple(line[name] for name in names) for line in lines if names[-1] in line]


def saves(view):
    outputs = rows(view.artifacts(), "role", "name", "step")
    return [(step,) for *file, step in outputs if file == ["output", "ckpt.pt"]]


def test_the_params_are_the_scripts_settings(jobs):
    store, reports = jobs
    recorded = [
        *store.run("job").describe()["attempts"],
        *store.run("ranks").describe()["attempts"],
    ]
    for attempt, name in zip(recorded, ("killed", "resumed", "ranks"), strict=True):
        params = attempt["params"]
        settings = {k: v for k, v in params.items() if not k.startswith(("optimizer.", "seed."))}
        assert settings == reported(reports[name], "settings")[0][0]
        assert params["optimizer.lr"] == 0.01
        assert [params[f"optimizer.group{n}.weight_decay"] for n in (0, 1)] == [0.1, 0.0]
        assert "optimizer.weight_decay" not in params


def test_losses_and_rates_are_the_scripts_without_the_steps_that_were_lost(jobs):
    store, reports = jobs
    view = store.run("job")
    for series, name in (("loss", "loss"), ("lr", "rate")):
        first, second = (reported(reports[job], "update", name) for job in ("killed", "resumed"))
        assert (len(first), len(second)) == (8, 1)
        assert rows(view.metrics(series), "step", "value") == first[:6] + second
        assert rows(view.metrics(series, history="all"), "step", "value") == first + second


def test_what_a_killed_attempt_printed_is_not_hidden(jobs):
    store, reports = jobs
    lines = "\n".join(column(store.run("job").texts("stdout"))).splitlines()
    assert [json.loads(line) for line in lines] == reports["killed"] + reports["resumed"]


def test_saves_have_the_scripts_steps_and_the_newest_is_given(jobs):
    store, reports = jobs
    view = store.run("job")
    assert saves(view) == reported(reports["killed"] + reports["resumed"], "saved")
    assert view.artifact_path("ckpt.pt").read_bytes() == reports["newest"]
    for step in (3, 6, 7):
        assert torch.load(view.artifact_path("ckpt.pt", step=step))["update"] == step


def test_two_ranks_go_on_in_a_new_run(jobs):
    store, reports = jobs
    view = store.run("ranks")
    expected = sorted(reported(reports["ranks"], "rank", "update", "loss"))
    assert [point[:2] for point in expected] == [(0, 7), (0, 8), (1, 7), (1, 8)]
    assert rows(view.metrics("loss"), "rank", "step", "value") == expected
    assert saves(view) == reported(reports["ranks"], "saved") == [(9,)]
    assert not [gap for gap in view.gaps if "metrics" in gap.affects]


def test_the_last_checkpoint_leads_back_to_the_data_through_both_runs(jobs):
    store, _ = jobs
    folder = store.path.parent
    told = str(store.why(folder / "out/ckpt.pt"))
    for part in ("(ranks), step 9", "(job), step 7", "(job), step 6", "train.bin", "tiny.py"):
        assert part in told
    impact = str(store.impact(folder / "data/train.bin"))
    assert "job" in impact
    assert "ranks" in impact
