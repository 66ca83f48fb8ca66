"""A step's loss and an optimiser's settings, in each way that loops are written."""

import json

import pytest

import provtrack
from tests.autolog.scenarios import PRELUDE, run_scenarios
from tests.support import ON_LOOPBACK, TORCHRUN, column, rows, run_script

pytest.importorskip("torch")
pytestmark = pytest.mark.slow

LOOPS = """
@scenario
def accumulation():
    optimiser = torch.optim.SGD([weight], 0.5)
    for step in range(2):
        for part in (1, 2, 4):
            loss_of(part + step).backward()
        torch.autograd.backward([loss_of(8), loss_of(16)])
        optimiser.step()
    loss_of(1).backward()  # the loop ends in the middle of a step

@scenario
def many_passes():
    optimiser = torch.optim.SGD([weight], 0.5)
    for _ in range(1500):
        loss_of(2).backward()
    optimiser.step()

@scenario
def tensors_that_are_not_plain():
    class Subclass(torch.Tensor):
        pass
    optimiser = torch.optim.SGD([weight], 0.5)
    for part in (256, 1, 1, 1):  # bfloat16 cannot hold 257
        loss_of(part).bfloat16().as_subclass(Subclass).backward()
    optimiser.step()

@scenario
def skipped_steps():
    optimiser, scaler = torch.optim.Adam([weight]), torch.amp.GradScaler("cpu")
    for step in range(3):
        for _ in range(2):
            (scaler.scale(loss_of(step + 1)) / 2).backward()
        if step == 1:
            weight.grad.fill_(torch.inf)
        scaler.step(optimiser), scaler.update(), optimiser.zero_grad()
    torch.save(weight, "skipped.pt")

@scenario
def thrown_away():
    optimiser = torch.optim.SGD([weight], 0.5)
    loss_of(100).backward()
    optimiser.zero_grad()
    loss_of(1).backward()
    optimiser.step()

@scenario
def closure():
    x = torch.tensor([3.0, -1.0], requires_grad=True)
    optimiser = torch.optim.LBFGS([x], max_iter=3)
    def evaluate():
        optimiser.zero_grad()
        halves = [x[0] ** 4, x[1] ** 4]
        for half in halves:
            half.backward()
        return sum(halves).detach()
    return [optimiser.step(evaluate).item() for _ in range(2)]

@scenario
def checkpointed_block():
    from torch.utils.checkpoint import checkpoint
    optimiser = torch.optim.SGD([weight], 0.5)
    checkpoint(lambda w: 0 * w.sum() + 3, weight, use_reentrant=True).backward()
    optimiser.step()

def one_step(optimiser):
    loss_of(1).backward()
    optimiser.step()

@scenario
def groups():
    other = torch.ones(1, requires_grad=True)
    groups = [{"params": [weight], "weight_decay": 0.1}, {"params": [other], "weight_decay": 0.0}]
    optimiser = torch.optim.AdamW(groups, 0.5, (0.8, 0.9))
    for group in optimiser.param_groups:
        group["lr"] = 0.001  # a warm-up by hand
    one_step(optimiser)

@scenario
def warm_up():
    optimiser = torch.optim.SGD([weight], torch.tensor(0.5))
    torch.optim.lr_scheduler.LinearLR(optimiser, 0.125)
    one_step(optimiser)

@scenario
def one_cycle():
    optimiser = torch.optim.SGD([weight])
    torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.5, 10)
    one_step(optimiser)

@scenario
def stages():
    one_step(torch.optim.SGD([weight], 0.125, momentum=0.75))
    torch.save(1, "stage1.pt")
    optimiser = torch.optim.Adam([weight], 0.25)
    one_step(optimiser)
    torch.save(2, "stage2.pt")
    optimiser.param_groups[0]["weight_decay"] = 0.375
    one_step(optimiser)
    torch.save(3, "stage3.pt")

@scenario
def wandb_without_steps():
    from provtrack.integrations import wandb
    model = torch.nn.Linear(1, 1)
    optimiser = torch.optim.SGD(model.parameters(), 0.5)
    wandb.init()
    for step in range(6):
        model(torch.ones(1)).sum().backward()
        optimiser.step()
        if step % 2 == 0:
            wandb.log({"of_step": step})
        if step % 3 == 2:
            with torch.no_grad():
                model(torch.ones(1))
            wandb.log({"score": step + 1})
            torch.save(model.state_dict(), "scored.pt")
    wandb.finish()
"""
FRAMEWORKS = """
def model_and_optimiser():
    model = torch.nn.Linear(1, 1)
    groups = [{"params": [model.weight], "weight_decay": 0.5}, {"params": [model.bias]}]
    return model, torch.optim.SGD(groups, 0.25)

def constant(model, value):
    return 0 * model(torch.ones(1, dtype=model.weight.dtype)).sum().float() + value

@scenario
def accelerate():
    from accelerate import Accelerator
    accelerator = Accelerator(gradient_accumulation_steps=2)
    model, optimiser = accelerator.prepare(*model_and_optimiser())
    for value in (1, 3, 5, 7):
        with accelerator.accumulate(model):
            accelerator.backward(constant(model, value))
            optimiser.step(), optimiser.zero_grad()

@scenario
def lightning():
    import lightning as L
    class Module(L.LightningModule):
        def __init__(self):
            super().__init__()
            self.model, self.optimiser = model_and_optimiser()
        def training_step(self, value):
            return constant(self.model, value[0])
        def configure_optimizers(self):
            return self.optimiser
    options = dict(logger=False, enable_checkpointing=False, enable_progress_bar=False)
    trainer = L.Trainer(max_epochs=1, accumulate_grad_batches=2, **options)
    trainer.fit(Module(), torch.utils.data.DataLoader([1, 3, 5, 7]))
"""
DEEPSPEED = """
import deepspeed

def engine_of(stage):
    model = torch.nn.Linear(4, 4)
    groups = [{"params": [model.weight], "weight_decay": 0.5}, {"params": [model.bias]}]
    config = {
        "train_micro_batch_size_per_gpu": 1,
        "gradient_accumulation_steps": 2,
        "zero_optimization": {"stage": stage},
        "fp16": {"enabled": True, "initial_scale_power": 4},
        "scheduler": {"type": "WarmupLR", "params": {"warmup_max_lr": 0.25}},
    }
    optimiser = torch.optim.AdamW(groups, 0.25)
    return deepspeed.initialize(model=model, optimizer=optimiser, config=config)[0]

def train(engine, values):
    for value in values:
        output = engine(torch.ones(1, 4, dtype=torch.half)).sum().float()
        slope = 1e6 if value == 5 else 0  # which overflows, so that the step is skipped
        engine.backward(slope * (output - output.detach()) + value)
        engine.step()

for stage in (0, 2, 3):
    with provtrack.start_run(run_id=f"zero{stage}"):
        engine = engine_of(stage)
        train(engine, (1, 3, 5, 7, 9, 11))
        assert engine.skipped_steps == 1
        engine.save_checkpoint(f"saved{stage}")
    with provtrack.start_run(run_id=f"resumed{stage}"):
        engine = engine_of(stage)
        engine.load_checkpoint(f"saved{stage}")
        train(engine, (13, 15))
"""


@pytest.fixture(scope="module")
def loops(tmp_path_factory):
    return run_scenarios(tmp_path_factory.mktemp("loops"), LOOPS)


def points(view, name="loss"):
    return rows(view.metrics(name), "step", "value")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("accumulation", [(0, 31), (1, 34)]),
        ("many_passes", [(0, 3000)]),
        ("tensors_that_are_not_plain", [(0, 259)]),
        ("skipped_steps", [(0, 1), (1, 2), (2, 3)]),
        ("thrown_away", [(0, 1)]),
        ("checkpointed_block", [(0, 3)]),
    ],
)
def test_a_steps_loss_is_the_sum_of_its_passes(loops, name, expected):
    view = loops.run(name)
    assert points(view) == expected
    assert not view.gaps


def test_passes_that_belong_to_no_step_are_kept_apart(loops):
    assert points(loops.run("thrown_away"), "discarded_loss") == [(0, 100)]
    assert points(loops.run("accumulation"), "discarded_loss") == [(2, 1)]


def test_a_save_counts_the_steps_that_a_scaler_skipped(loops):
    assert column(loops.run("skipped_steps").artifacts(), "step") == [3]


def test_a_closure_that_is_called_again_counts_once(loops):
    reported = json.loads((loops.path.parent / "closure.json").read_text())
    assert column(loops.run("closure").metrics("loss")) == pytest.approx(reported)


def test_settings_are_those_of_the_groups(loops):
    params = loops.run("groups").params
    assert {name: value for name, value in params.items() if "weight_decay" in name} == {
        "optimizer.group0.weight_decay": 0.1,
        "optimizer.group1.weight_decay": 0.0,
        "optimizer.decoupled_weight_decay": True,
    }
    assert params["optimizer.betas"] == [0.8, 0.9]


@pytest.mark.parametrize(
    ("name", "first_rate"), [("groups", 0.001), ("warm_up", 0.0625), ("one_cycle", 0.02)]
)
def test_a_warm_up_rate_does_not_pass_for_the_rate_that_was_set(loops, name, first_rate):
    view = loops.run(name)
    assert view.params["optimizer.lr"] == 0.5
    assert column(view.metrics("lr")) == pytest.approx([first_rate])


def test_each_file_has_the_settings_of_its_save(loops):
    told = [str(loops.why(loops.path.parent / f"stage{number}.pt")) for number in (1, 2, 3)]
    shown = [[value for value in ("0.125", "0.75", "0.25", "0.375") if value in t] for t in told]
    assert shown == [["0.125", "0.75"], ["0.25"], ["0.25", "0.375"]]


def test_wandbs_values_take_the_steps_of_losses_and_saves(loops):
    view = loops.run("wandb_without_steps")
    assert points(view, "of_step") == [(0, 0), (2, 2), (4, 4)]
    assert points(view, "score") == [(3, 3), (6, 6)]
    assert column(view.artifacts(), "step") == [3, 6]


def test_accelerate_and_lightning_give_the_mean_of_a_steps_batches(tmp_path):
    pytest.importorskip("accelerate"), pytest.importorskip("lightning")
    store = run_scenarios(tmp_path, FRAMEWORKS)
    for name in ("accelerate", "lightning"):
        view = store.run(name)
        assert points(view) == [(0, 2), (1, 6)]
        assert view.params["optimizer.group0.weight_decay"] == 0.5
        assert not [gap for gap in view.gaps if gap.kind == "unknown_step"]


@pytest.mark.long
def test_deepspeed_gives_one_unscaled_loss_a_step_and_resumes():
    pytest.importorskip("deepspeed")
    launcher = [*TORCHRUN, *ON_LOOPBACK, "--nproc-per-node=1"]
    run_script(PRELUDE + DEEPSPEED, launcher=launcher)
    store = provtrack.open_store()
    for stage in (0, 2, 3):
        view = store.run(f"zero{stage}")
        assert points(view) == [(0, 2), (1, 6), (2, 10)]
        assert view.params["optimizer.lr"] == 0.25
        assert view.params["optimizer.group0.weight_decay"] == 0.5
        assert points(store.run(f"resumed{stage}")) == [(3, 14)]
