"""Splits a run's wall time into what it went on, and gives the rates of its training."""

from dataclasses import dataclass

from provtrack._analysis.diagnosis.facts import Facts
from provtrack._analysis.goodput.rates import Given, rates_of
from provtrack._analysis.goodput.split import PARTS, split_run


@dataclass(frozen=True)
class Goodput:
    """Where the wall time of all of a run's attempts went. The eight parts add up to `wall_s`.

    Attributes:
        wall_s: From the start of the first attempt to the end of the last.
        useful_s: In training steps that were kept, without their waits for data.
        startup_s: From the start of each attempt to its first step.
        data_wait_s: Waiting for the data of those steps.
        evaluation_s: Evaluating.
        checkpoint_s: Saving.
        lost_s: In steps that a later attempt did again.
        down_s: Between attempts.
        other_s: The rest, such as a hang, or work between steps that no phase names.
        steps: How many steps were kept. With 0, none were recorded, and the time is in `other_s`.
        imbalance_slowdown: How many times as long the steps took as they would with their work
            spread evenly over the ranks. None if no ranks could be compared.
        samples_per_s: Over all ranks, while in steps. None unless the samples are on record.
        tokens_per_s: Likewise, for tokens.
        mfu: The model's FLOPs a second as a part of the devices' peak. None unless both are known.
    """

    wall_s: float
    useful_s: float
    startup_s: float
    data_wait_s: float
    evaluation_s: float
    checkpoint_s: float
    lost_s: float
    down_s: float
    other_s: float
    steps: int
    imbalance_slowdown: float | None
    samples_per_s: float | None
    tokens_per_s: float | None
    mfu: float | None

    @property
    def parts(self) -> dict[str, float]:
        """The seconds of each part, by its name without `_s`."""
        return {name: getattr(self, f"{name}_s") for name in PARTS}

    @property
    def fraction(self) -> float:
        """The part of the wall time that was useful."""
        return self.useful_s / self.wall_s if self.wall_s else 0.0


def goodput(facts: Facts, given: Given) -> Goodput:
    split = split_run(facts)
    training_s = sum(workload.training_s for workload in facts.workloads)
    even_s = training_s - sum(workload.lost_s for workload in facts.workloads)
    in_steps_s = sum(split.parts_s[name] for name in ("useful", "data_wait", "lost"))
    samples_per_s, tokens_per_s, mfu = rates_of(facts, given, split.all_steps, in_steps_s)
    return Goodput(
        wall_s=sum(split.parts_s.values()),
        **{f"{name}_s": seconds for name, seconds in split.parts_s.items()},
        steps=split.kept_steps,
        imbalance_slowdown=training_s / even_s if even_s > 0 else None,
        samples_per_s=samples_per_s,
        tokens_per_s=tokens_per_s,
        mfu=mfu,
    )
