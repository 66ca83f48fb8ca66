"""Suggests why a reproduction came out differently, the likeliest cause first."""

import json
import os
import re
from collections.abc import Iterator

from provtrack._analysis.diff.facts import hardware_of
from provtrack._autolog.files.paths import is_within
from provtrack._format.events import Environment, Host, Meter, Model
from provtrack._probes.redaction import REDACTED
from provtrack._reproduce.execute import Replay
from provtrack._reproduce.original import source_digests
from provtrack._reproduce.plan import Plan, package_changes
from provtrack._reproduce.timings import is_timing
from provtrack._reproduce.trials import runs_alone
from provtrack._storage.run import Attempt, RunRecord
from provtrack._verify.files import files_of, parts_of

# For each library: its key among the recorded seeds, and the call that seeds its generator.
_GENERATORS = {
    "torch": ("torch", "torch.manual_seed"),
    "NumPy": ("numpy", "numpy.random.seed"),
    "Python": ("python", "random.seed"),
}
# These patterns match code that draws from each generator.
_USAGE = {
    "torch": rb"\btorch\.(nn|rand|normal|bernoulli|multinomial|utils)|from torch\b",
    "numpy": rb"\b(np|numpy)\.random\.(?!default_rng|Generator|RandomState|seed)",
    "python": rb"(?<![\w.])random\.(?!seed|Random)[a-z]+\(|from random import",
}
_MAX_CHANGES = 8
_ONLY_FILES = (
    "No value or tensor differs. The files may have a count, a time or a path in their names or "
    "beside their tensors. Set them aside with --ignore."
)
_UNSEEDED_OBJECT = re.compile(rb"\b(default_rng|RandomState|Random)\(\)")
_THREADS = re.compile(r"\w+_NUM_THREADS|\w+_VISIBLE_DEVICES")


def likely_causes(plan: Plan, replay: Replay, *, numbers_differ: bool) -> list[str]:
    """List the causes. Generators are among them only if a value or a file's content differs."""
    old, new = plan.original.record.attempts[0], replay.record.attempts[0]
    causes = [
        *_failure(plan, replay),
        *_files(plan, replay),
        *(_seeds(plan, replay) if numbers_differ else ()),
        *(_earlier_trials(plan) if numbers_differ else ()),
        *_params(plan.original.record, replay),
        *_launch(old, new),
        *_software_and_hardware(old, new)[:_MAX_CHANGES],
        *(_gpu_kernels(plan, replay) if numbers_differ else ()),
    ]
    if plan.original.was_resumed:
        causes.append(
            "The run was resumed, and its checkpoint may lack some state: the optimiser's, the "
            "generators', or the place in the data."
        )
    causes += [f"The record has a gap: {gap.message}" for gap in plan.summary.gaps]
    return causes or [_unrecorded(new) if numbers_differ else _ONLY_FILES]


def _failure(plan: Plan, replay: Replay) -> Iterator[str]:
    record = replay.record
    if replay.is_trial_missing:
        yield f"The command never began {plan.summary.trial}."
    if replay.stopped_at is not None:
        yield (
            f"The script was stopped before it could change {replay.stopped_at}. Have it take that "
            "path as an argument, or make it relative."
        )
    elif record.status not in ("finished", plan.original.record.status):
        failures = (rank.summary.failure for rank in record.attempts[-1].ranks)
        reason = next((f": {error.type}: {error.message}" for error in failures if error), "")
        reason = reason or f", with exit code {record.attempts[-1].exit_code}."
        yield f"The command ended as {record.status}{reason.replace(replay.scratch.root, '')}"
        if "FileNotFoundError" in reason or "ModuleNotFoundError" in reason:
            yield "If that is a file which is not on record, add it with --with PATH."


def _files(plan: Plan, replay: Replay) -> Iterator[str]:
    original, unmirror = plan.original, replay.scratch.unmirror
    then = source_digests(original.attempts)
    for part in original.inputs():
        then |= files_of(original.store, part) or {}
    now = source_digests(replay.record.attempts)
    for part in reversed(parts_of(replay.record)):
        if part.event.role == "input":
            now |= files_of(original.store, part) or {}
    for path, digest in now.items():
        if then.get(unmirror(path), digest) != digest:
            name = original.display_path(unmirror(path))
            how = "" if is_within(path, replay.scratch.root) else " by a fixed path"
            yield f"It read {name}{how}, and that is not as it was."
            break
    for part in parts_of(original.record):
        if part.event.metadata.get("appended_to_bytes"):
            name = original.display_path(part.event.path or "")
            yield f"The run added to {name}, which now began empty."
    for item in plan.inputs.inputs:
        if item.origin == "unchecked":
            yield f"{original.display_path(item.path or '')} has no digest, and may have changed."
        elif item.origin == "redacted":
            yield f"{item.label} had {REDACTED} in place of its secrets."


def _seeds(plan: Plan, replay: Replay) -> Iterator[str]:
    code = b"\n".join(plan.code.files.values())
    for library, (key, seed_call) in _GENERATORS.items():
        is_used = re.search(_USAGE[key], code) or (key == "torch" and replay.record.of(Model))
        then = plan.original.record.params.get(f"seed.{key}", plan.original.start.seeds.get(key))
        now = replay.record.params.get(f"seed.{key}")
        if is_used and now is None:
            yield f"{library}'s generator is never seeded. Call {seed_call}."
        elif is_used and then not in (None, now):
            yield f"{library}'s seed was {then} at start_run, and is {now} now."
    unseeded = _UNSEEDED_OBJECT.search(code)
    if unseeded:
        yield f"{os.fsdecode(unseeded[0])} is given no seed."


def _gpu_kernels(plan: Plan, replay: Replay) -> Iterator[str]:
    meters = [*plan.original.record.of(Meter), *replay.record.of(Meter)]
    if not any(meter.in_use for meter in meters):
        return
    if replay.record.params.get("torch.deterministic") is not True:
        yield (
            "It ran on a GPU, where some kernels are not deterministic, such as scatter_add and "
            "the backward pass of attention. Call torch.use_deterministic_algorithms(True), and "
            "set CUBLAS_WORKSPACE_CONFIG=:4096:8."
        )
    if re.search(rb"cudnn\.benchmark\s*=\s*True", b"\n".join(plan.code.files.values())):
        yield "With cudnn.benchmark, each run may choose other kernels. Turn it off."


def _earlier_trials(plan: Plan) -> Iterator[str]:
    if any(runs_alone(trial) and (trial.number or trial.sweep) for trial in plan.trials):
        yield (
            "The trial now ran without those before it. They may have drawn from a generator, or "
            "left other state behind. Seed at the start of each trial."
        )


def _params(original: RunRecord, replay: Replay) -> Iterator[str]:
    now = replay.record.params
    for name, value in original.params.items():
        was, is_now = json.dumps(value), json.dumps(now.get(name, value))
        if was != is_now.replace(replay.scratch.root, "") and not is_timing(name):
            yield f"The param {name} was {was[:80]}, and is {is_now[:80]} now."


def _launch(old: Attempt, new: Attempt) -> Iterator[str]:
    sizes = [attempt.start.world_size if attempt.start else None for attempt in (old, new)]
    if all(sizes) and sizes[0] != sizes[1]:
        yield f"The world size was {sizes[0]}, and is {sizes[1]} now."
    then, now = _variables(old), _variables(new)
    for name in then | now:
        if _THREADS.fullmatch(name) and then.get(name) != now.get(name):
            yield f"{name} was {then.get(name, 'unset')}, and is {now.get(name, 'unset')} now."


def _software_and_hardware(old: Attempt, new: Attempt) -> list[str]:
    changes: list[tuple[str, object, object, str]] = []  # The name, both values, and the effect.
    if old.of(Environment) and new.of(Environment):
        packages = package_changes(old.of(Environment)[0], new.of(Environment)[0])
        packages.sort(key=lambda package: package.name not in ("torch", "numpy", "Python"))
        changes += [(package.name, package.then, package.now, "") for package in packages]
    then, now = hardware_of(old), hardware_of(new)
    if then is not None and now is not None:
        has_fixed_threads = "OMP_NUM_THREADS" in _variables(new)
        threads = "" if has_fixed_threads else ", so there is another number of threads"
        changes += [
            ("GPUs", then.gpus, now.gpus, ""),
            ("GPU driver", then.gpu_driver, now.gpu_driver, ""),
            ("CPU", then.cpu, now.cpu, ""),
            ("CPU count", then.cpu_count, now.cpu_count, threads),
            ("platform", then.platform, now.platform, ""),
        ]
    return [
        f"{name} was {before}, and is {after or 'gone'} now{effect}."
        for name, before, after, effect in changes
        if before not in (None, after)
    ]


def _variables(attempt: Attempt) -> dict[str, str]:
    return next((environment.variables for environment in attempt.of(Environment)), {})


def _unrecorded(attempt: Attempt) -> str:
    guesses = ["the clock", "a library's own generator", "a file or variable that is not on record"]
    if not any("PYTHONHASHSEED" in event.variables for event in attempt.of(Environment)):
        guesses.insert(0, "the order of a set of strings (set PYTHONHASHSEED)")
    if any(host.devices for host in attempt.of(Host)):
        guesses.insert(0, "GPU kernels (call torch.use_deterministic_algorithms)")
    return f"Nothing on record differs. That leaves {', '.join(guesses[:-1])}, or {guesses[-1]}."
