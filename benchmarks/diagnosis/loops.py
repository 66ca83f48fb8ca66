"""One training loop for each framework. Each evaluates, saves, and resumes if there is a save."""

import time
from pathlib import Path

import lightning
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
import transformers
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.utils.data import DataLoader, DistributedSampler

from benchmarks.diagnosis.parts import BATCH, EVERY, WIDTH, Data, Model, SlowToSave, is_faulty
from benchmarks.diagnosis.plan import STEP_S, STEPS, Job

Trainer = transformers.Trainer  # it is loaded on first use, which should be before the forks
RATE = 0.01


def data_of(job: Job) -> tuple[Data, Data]:
    size = BATCH * job.ranks
    return Data(job, size * STEPS, is_training=True), Data(job, size, is_training=False)


def loaders_of(job: Job) -> list[DataLoader]:
    return [
        DataLoader(
            data,
            BATCH,
            sampler=DistributedSampler(data),
            num_workers=job.workers * data.is_training,
            multiprocessing_context="fork" if job.workers * data.is_training else None,
        )
        for data in data_of(job)
    ]


def by_hand(job: Job) -> None:
    model, is_sharded = Model(job), job.framework == "fsdp2"
    if is_sharded:
        mesh = init_device_mesh("cpu", (job.ranks,))
        for part in (*model.blocks, model):
            fully_shard(part, mesh=mesh)
    else:
        model = torch.nn.parallel.DistributedDataParallel(model)
    optimiser = torch.optim.Adam(model.parameters(), RATE)
    scaler = torch.amp.GradScaler("cpu", 2.0**127, growth_interval=9, enabled=job.has_scaler)
    training, validation = loaders_of(job)

    def state(step: int) -> dict:
        if is_sharded:
            weights, moments = get_state_dict(model, optimiser)
        else:
            weights, moments = model.state_dict(), optimiser.state_dict()
        return {"weights": weights, "moments": moments, "step": step}

    first = 0
    if saves := sorted(Path().glob("step-*.done")):
        path = saves[-1].with_suffix(".pt")
        saved = state(0) if is_sharded else torch.load(path, weights_only=False)
        if is_sharded:
            dcp.load(saved, checkpoint_id=path)
            weights, moments = saved["weights"], saved["moments"]
            set_state_dict(model, optimiser, model_state_dict=weights, optim_state_dict=moments)
        else:
            model.load_state_dict(saved["weights"])
            optimiser.load_state_dict(saved["moments"])
        first = saved["step"]
    for step, batch in zip(range(first + 1, STEPS + 1), training, strict=False):
        scaler.scale(model(**batch)["loss"]).backward()
        scaler.step(optimiser)
        scaler.update()
        optimiser.zero_grad()
        if step % EVERY == 0:
            model.eval()
            with torch.no_grad():
                for batch in validation:
                    model(**batch)
            model.train()
            if is_sharded:
                dcp.save(state(step) | {"slow": SlowToSave(job)}, checkpoint_id=f"step-{step}.pt")
            elif dist.get_rank() == 0:
                torch.save(state(step) | {"slow": SlowToSave(job)}, f"step-{step}.pt")
            if dist.get_rank() == 0:
                Path(f"step-{step}.done").touch()


class Module(lightning.LightningModule):
    def __init__(self, job: Job) -> None:
        super().__init__()
        self.model = Model(job)

    def training_step(self, batch: dict) -> torch.Tensor:
        return self.model(**batch)["loss"]

    def validation_step(self, batch: dict) -> None:
        self.log("val_loss", self.model(**batch)["loss"], sync_dist=True)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), RATE)

    def on_save_checkpoint(self, checkpoint: dict) -> None:
        checkpoint["slow"] = SlowToSave(self.model.job)


def with_lightning(job: Job) -> None:
    saver = lightning.pytorch.callbacks.ModelCheckpoint(".", every_n_train_steps=EVERY)
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=job.ranks,
        strategy="ddp",
        max_steps=STEPS,
        val_check_interval=EVERY,
        num_sanity_val_steps=0,
        callbacks=[saver],
        logger=False,
        enable_progress_bar=False,
    )
    last = max(Path().glob("*.ckpt"), default=None)
    trainer.fit(Module(job), *loaders_of(job), ckpt_path=last, weights_only=False)


def with_trainer(job: Job) -> None:
    arguments = transformers.TrainingArguments(
        "out",
        use_cpu=True,
        ddp_backend="gloo",
        max_steps=STEPS,
        learning_rate=RATE,
        per_device_train_batch_size=BATCH,
        eval_strategy="steps",
        eval_steps=EVERY,
        save_steps=EVERY,
        logging_steps=10,
        dataloader_num_workers=job.workers,
        disable_tqdm=True,
        report_to=[],
    )
    model = Model(job)
    if dist.get_rank() == 0:
        model.register_state_dict_pre_hook(lambda *_: time.sleep(SlowToSave(job).seconds))
    training, validation = data_of(job)
    trainer = Trainer(model, arguments, train_dataset=training, eval_dataset=validation)
    whole = [path.parent for path in sorted(Path("out").glob("*/trainer_state.json"))]
    trainer.train(resume_from_checkpoint=str(whole[-1]) if whole else None)


def pipeline(job: Job) -> None:
    """Each rank is a stage. Only a script can tell its waits from its work, so it times them."""
    import provtrack

    rank, activations = dist.get_rank(), torch.ones(BATCH, WIDTH)
    seconds = STEP_S / 4 * (1 + job.size / 2 if is_faulty(job, "heavy_stage") else 1)
    for step in range(STEPS):
        for _ in range(4):
            if rank > 0:
                with provtrack.phase("recv", step=step):
                    dist.recv(activations, rank - 1)
            with provtrack.phase("forward", step=step):
                time.sleep(seconds)
            if rank < job.ranks - 1:
                with provtrack.phase("send", step=step):
                    dist.send(activations, rank + 1)
        with provtrack.phase("barrier", step=step):
            dist.barrier()


LOOPS = {
    "ddp": by_hand,
    "fsdp2": by_hand,
    "lightning": with_lightning,
    "trainer": with_trainer,
    "pipeline": pipeline,
}
