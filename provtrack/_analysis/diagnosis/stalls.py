"""Reads a rank's stall: whether it still holds, whether the rank only waits, and at which line."""

import os
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from provtrack._format.events import Frame, Stack, Stall, StallEnd
from provtrack._storage.writers import WriterLog, has_lost_a_peer

_UNWINDING = timedelta(seconds=2)
_IN_A_COLLECTIVE = ("/torch/distributed/", "/torch/nn/parallel/", "/deepspeed/comm/", "/mpi4py/")
_IN_BACKWARD = "/torch/autograd/"
_IN_A_LOADER = "/torch/utils/data/dataloader.py"
_FETCHING = "/torch/utils/data/_utils/fetch.py"


def open_stall(rank: WriterLog) -> Stall | None:
    """Return the stall that the rank is in, or that it was in when it was stopped."""
    stalls, ends, summary = rank.of(Stall), rank.of(StallEnd), rank.summary
    if not stalls or summary.status == "finished":
        return None
    later = [end for end in ends if end.seq > stalls[-1].seq]
    if not later:
        return stalls[-1]
    # An exception closes the open phases on its way out, which looks like progress.
    is_ctrl_c = summary.failure is not None and summary.failure.type == "KeyboardInterrupt"
    is_unwinding = rank.end is not None and rank.end.time - later[0].time < _UNWINDING
    return stalls[-1] if is_unwinding and (is_ctrl_c or has_lost_a_peer(summary)) else None


def training_frames(stall: Stall) -> list[Frame]:
    return next((stack.frames for stack in stall.stacks if stack.owner == "training"), [])


def is_waiting_for_peers(stall: Stall) -> bool:
    frames = training_frames(stall)
    if any(_is_in(frame, _IN_A_LOADER) for frame in frames) or not frames:
        return False
    if any(counts.enqueued > counts.completed for counts in stall.collectives):
        return True
    may_be_in_all_reduce = not stall.collectives and _is_in(frames[-1], _IN_BACKWARD)
    return may_be_in_all_reduce or _is_in(frames[-1], *_IN_A_COLLECTIVE)


def is_computing(stall: Stall) -> bool:
    """A rank that waits for its GPU's collective may keep the CPU busy too."""
    return stall.is_computing and not is_waiting_for_peers(stall)


def stuck_worker(stall: Stall) -> Stack | None:
    """Return a worker that is fetching a batch, if the rank is waiting for its loader."""
    if not any(_is_in(frame, _IN_A_LOADER) for frame in training_frames(stall)):
        return None
    workers = (stack for stack in stall.stacks if stack.owner == "loader_worker")
    return next((w for w in workers if any(_is_in(frame, _FETCHING) for frame in w.frames)), None)


def own_line(frames: list[Frame]) -> Frame | None:
    """Return the innermost frame of the user's code, or else the innermost of all."""
    own = [frame for frame in frames if frame.code is not None]
    return (own or frames)[-1] if frames else None


def describe(frame: Frame, *, in_full: bool = True) -> str:
    file = frame.file if in_full else os.path.basename(frame.file)
    place = f"{file}:{frame.line} in {frame.function}"
    return f"{place}: {frame.code}" if frame.code and in_full else place


def group_stacks(stalls: Mapping[int, Stall]) -> list[dict[str, Any]]:
    """Group the ranks whose training threads have equal stacks, smallest group first."""
    ranks_at: dict[object, list[int]] = {}
    for rank, stall in sorted(stalls.items()):
        key = tuple((os.path.basename(f.file), f.line) for f in training_frames(stall))
        ranks_at.setdefault(key, []).append(rank)
    groups = []
    for ranks in sorted(ranks_at.values(), key=len):
        stall = stalls[ranks[0]]
        line = own_line(training_frames(stall))
        others = [stack for stack in stall.stacks if stack.owner != "training"]
        groups.append(
            {
                "ranks": ranks,
                "is_waiting": is_waiting_for_peers(stall),
                "phase": stall.phase,
                "line": describe(line) if line else None,
                "stack": list(map(describe, training_frames(stall))),
                "others": [
                    {"owner": s.owner, "name": s.name, "stack": list(map(describe, s.frames))}
                    for s in others
                ],
            }
        )
    return groups


def _is_in(frame: Frame, *parts: str) -> bool:
    file = frame.file.replace("\\", "/")
    return any(part in file for part in parts)
