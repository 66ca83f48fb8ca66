"""Why a reproduction may have come out differently, likeliest first."""

import json
import os
import re
from collections.abc import Iterator

from provtrack._analysis.diff import facts
from provtrack._autolog.files.places import is_within
from provtrack._format.events import Environment, Host, Model
from provtrack._reproduce.execute import Replay
from provtrack._reproduce.machine import changes_between
from provtrack._reproduce.original import sources_of
from provtrack._reproduce.plan import Plan
from provtrack._reproduce.timings import is_timing
from provtrack._storage.run import Attempt, RunRecord
from provtrack._verify.files import files_of, parts_of

# The name of its seed's param, how code shows that it draws from it, and how to seed it.
_GENERATORS = {
    "torch": (
        "torch",
        rb"\btorch\.(nn|rand|normal|bernoulli|multinomial|utils)|from torch\b",
        "torch.manual_seed",
    ),
    "NumPy": (
        "numpy",
        rb"\b(np|numpy)\.random\.(?!default_rng|Generator|RandomState|seed)",
        "numpy.random.seed",
    ),
    "Python": (
        "python",
        rb"(?<![\w.])random\.(?!seed|Random)[a-z]+\(|from random import",
        "random.seed",
    ),
}
_UNSEEDED_OBJECT = re.compile(rb"\b(default_rng|RandomState|Random)\(\)")
_THREADS = re.compile(r"\w+_NUM_THREADS|\w+_VISIBLE_DEVICES")


def likely_causes(plan: Plan, replay: Replay) -> list[str]:
    old, new = plan.original.first, replay.record.attempts[0]
    causes = [
        *_failure(plan, replay),
        *_files(plan, replay),
        *_seeds(plan, replay),
        *_params(plan.original.record, replay),
        *_surroundings(old, new),
    ]
    if len(plan.original.replayed) < len(plan.original.record.attempts):
        causes.append(
            "The run was resumed, and its checkpoint may lack some state: the optimiser's, the "
            "generators', or the place in the data."
        )
    return causes or [_unrecorded(new)]


def _failure(plan: Plan, replay: Replay) -> Iterator[str]:
    record = replay.record
    if replay.stopped_at is not None:
        yield (
            f"The script was stopped before it could change {replay.stopped_at}. Have it take that "
            "path as an argument, or make it relative."
        )
    elif record.status not in ("finished", plan.original.record.status):
        failures = (rank.summary.failure for rank in record.attempts[-1].ranks)
        said = next((f": {each.type}: {each.message}" for each in failures if each), "")
        said = said or f", with exit code {record.attempts[-1].exit_code}."
        yield f"The command ended as {record.status}{said.replace(replay.scratch.root, '')}"
        if "FileNotFoundError" in said or "ModuleNotFoundError" in said:
            yield "If that is a file which is not on record, add it with --with PATH."


def _files(plan: Plan, replay: Replay) -> Iterator[str]:
    original, unmirror = plan.original, replay.scratch.original
    then = sources_of(original.record.attempts)
    for part in original.inputs():
        then |= files_of(original.store, part) or {}
    now = sources_of(replay.record.attempts)
    for part in reversed(list(parts_of(replay.record))):
        now |= (files_of(original.store, part) or {}) if part.event.role == "input" else {}
    if other := [
        path for path, digest in now.items() if then.get(unmirror(path), digest) != digest
    ]:
        path = other[0]
        how = "" if is_within(path, replay.scratch.root) else " by a fixed path"
        yield f"It read {original.shown(unmirror(path))}{how}, and that is not as it was."
    for part in original.parts:
        if part.event.metadata.get("appended_to_bytes"):
            name = original.shown(part.event.path or "")
            yield f"The run added to {name}, which now began empty."
    for each in plan.inputs.inputs:
        if each.origin == "unchecked":
            yield f"{original.shown(each.path or '')} has no digest, and may have changed."


def _seeds(plan: Plan, replay: Replay) -> Iterator[str]:
    code = b"\n".join(plan.code.files.values())
    old, new = plan.original.start.seeds, replay.record.params
    for name, (key, use, remedy) in _GENERATORS.items():
        is_used = re.search(use, code) or (key == "torch" and replay.record.of(Model))
        if (seed := new.get(f"seed.{key}")) is None and is_used:
            yield f"{name}'s generator is never seeded. Call {remedy}."
        elif seed is not None and key in old and old[key] != seed and is_used:
            yield f"{name}'s seed was {old[key]} at start_run, and is {seed} now."
    if found := _UNSEEDED_OBJECT.search(code):
        yield f"{os.fsdecode(found[0])} is given no seed."


def _params(original: RunRecord, replay: Replay) -> Iterator[str]:
    now = replay.record.params
    for name, value in original.params.items():
        was, is_now = json.dumps(value), json.dumps(now.get(name, value))
        if was != is_now.replace(replay.scratch.root, "") and not is_timing(name):
            yield f"The param {name} was {was[:80]}, and is {is_now[:80]} now."


def _surroundings(old: Attempt, new: Attempt) -> Iterator[str]:
    sizes = [facts.launch(each).get(("world size", None)) for each in (old, new)]
    if all(sizes) and sizes[0] != sizes[1]:
        yield f"The world size was {sizes[0]}, and is {sizes[1]} now."
    then, now = (facts.variables(each) or {} for each in (old, new))
    for key in then | now:
        if _THREADS.fullmatch(key[0]) and then.get(key) != now.get(key):
            yield f"{key[0]} was {then.get(key, 'unset')}, and is {now.get(key, 'unset')} now."
    changes = [each for each in changes_between(old, new) if each.then is not None]
    for each in sorted(changes, key=lambda each: each.name not in ("torch", "numpy", "Python"))[:8]:
        is_threads = each.name == "CPU count" and ("OMP_NUM_THREADS", None) not in now
        effect = ", so there is another number of threads" if is_threads else ""
        if each.name not in ("memory GiB", "hosts"):
            yield f"{each.name} was {each.then}, and is {each.now or 'gone'} now{effect}."


def _unrecorded(attempt: Attempt) -> str:
    guesses = ["the clock", "a library's own generator", "a file or variable that is not on record"]
    if not any("PYTHONHASHSEED" in each.variables for each in attempt.of(Environment)):
        guesses.insert(0, "the order of a set of strings (set PYTHONHASHSEED)")
    if any(host.devices for host in attempt.of(Host)):
        guesses.insert(0, "GPU kernels (call torch.use_deterministic_algorithms)")
    return f"Nothing on record differs. That leaves {', '.join(guesses[:-1])}, or {guesses[-1]}."
