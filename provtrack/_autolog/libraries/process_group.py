"""Learns a process's rank from the process group that it joins."""

import contextlib
import functools
import os
from typing import TYPE_CHECKING, Any

from provtrack._autolog.patching import Capture, watch
from provtrack._probes.launcher.variables import GROUP_MEMBER, RankInfo, is_helper_of_a_rank

if TYPE_CHECKING:
    from provtrack._recorder.writer import Writer


def follow(c10d: Any, capture: Capture) -> None:
    def before_init(backend: object = None, init_method: object = None, *_: Any, **__: Any) -> None:
        if isinstance(init_method, str) and init_method.startswith("file://"):
            capture.leave_out(init_method.removeprefix("file://").partition("?")[0])

    def after_init(*_: object, **__: object) -> None:
        # A group that a rank's child joins is its own, as for the process of `async_save`. And a
        # group of one says nothing of a job.
        if c10d.get_world_size() == 1 or is_helper_of_a_rank():
            return
        os.environ[GROUP_MEMBER] = str(os.getpid())
        capture.correct_rank(RankInfo(c10d.get_rank(), c10d.get_world_size()))
        current = capture.current_as_rank()
        if current is not None and current.writer.start.started_by:
            check = functools.partial(_record_if_alone, current.writer, c10d.get_world_size())
            current.writer.before_end.append(check)

    def after_destroy(*_: object, **__: object) -> None:
        if not c10d.is_initialized() and not is_helper_of_a_rank():
            os.environ.pop(GROUP_MEMBER, None)

    watch(c10d, "init_process_group", before=before_init, after=after_init)
    watch(c10d, "destroy_process_group", after=after_destroy)


def _record_if_alone(writer: "Writer", world_size: int) -> None:
    """A rank 0 that began as a world of one does not show, by its start, that it has peers."""
    channel = writer.channel
    if writer.start.world_size != 1 or channel.id.rank != 0:
        return
    with contextlib.suppress(OSError):
        if all(other.rank == 0 for other in channel.paths.writers()):
            channel.gap(
                "ranks_apart",
                f"This process is rank 0 of a job of {world_size:,}, and its run has no other "
                "rank. Put `provtrack run` before the launcher, or give all tasks one --run-id.",
                affects=["inputs", "outputs", "params", "metrics"],
            )
