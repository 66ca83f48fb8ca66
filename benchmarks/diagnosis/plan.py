"""The jobs of one seed: each kind of fault in each framework, and as many that are healthy."""

import random
from dataclasses import dataclass

FRAMEWORKS = ("ddp", "fsdp2", "lightning", "trainer")
STEPS = 60
STEP_S = 0.06
# What is planted, and the kind of finding that it should give.
FAULTS = {
    "hang": "hang",
    "hang_in_worker": "hang",
    "exception": "crash",
    "kill": "crash",
    "allocation": "out_of_memory",
    "leak": "memory_growth",
    "nan": "non_finite",
    "bad_batch": "spike",
    "drift": "replica_drift",
    "slow_loader": "slow_rank",
    "slow_compute": "slow_rank",
    "lengths": "uneven_batches",
    "slow_data": "input_bound",
    "garbage": "garbage_collection",
    "slow_save": "checkpoint_stall",
    "heavy_stage": "stage_imbalance",
}


@dataclass(frozen=True)
class Job:
    name: str
    framework: str
    seed: int
    ranks: int
    fault: str | None = None
    rank: int = 0  # where the fault is
    step: int = 0
    size: float = 1.0  # of a slowness, as a multiple of its usual one
    workers: int = 0
    stop_at: int | None = None  # the step at which a healthy job is preempted, and then resumed
    evaluation_s: float = 0.05
    has_scaler: bool = False

    @property
    def ranks_at_fault(self) -> list[int]:
        if self.fault == "lengths":
            return []
        if self.fault == "slow_data" or (self.fault, self.framework) == ("slow_save", "fsdp2"):
            return list(range(self.ranks))
        if self.fault == "slow_save" and self.framework == "lightning":
            return list(range(self.ranks))  # every rank is in its save, which ends in a barrier
        return [0 if self.fault == "slow_save" else self.rank]


def plan(seed: int) -> list[Job]:
    choose = random.Random(seed)
    planted = [(fault, framework) for fault in FAULTS for framework in FRAMEWORKS]
    planted = [each for each in planted if each[0] != "heavy_stage" and each != ("drift", "fsdp2")]
    jobs = []
    for fault, framework in [*choose.sample(planted, 46), *[("heavy_stage", "pipeline")] * 2]:
        ranks = 3 if fault == "drift" else choose.choice([2, 2, 3])
        jobs.append(
            Job(
                f"{len(jobs)}-{framework}-{fault}",
                *(framework, choose.randrange(2**31), ranks, fault),
                rank=choose.randrange(ranks),
                step=choose.randrange(22, 38),
                size=choose.uniform(0.7, 1.5),
                workers=int(fault == "hang_in_worker"),
            )
        )
    for number in range(40):
        framework = FRAMEWORKS[number % len(FRAMEWORKS)]
        jobs.append(
            Job(
                f"{len(jobs)}-{framework}-healthy",
                *(framework, choose.randrange(2**31), choose.choice([2, 2, 3])),
                workers=choose.choice([0, 0, 1]),
                stop_at=choose.randrange(25, 55),
                evaluation_s=12.0 if number < 4 else 0.05,
                has_scaler=framework == "ddp" and choose.random() < 0.5,
            )
        )
    return jobs
