"""What a worker process needs in order to log to its parent's run."""

import multiprocessing
import os
import socket
from pathlib import Path
from typing import Any, NamedTuple

from provtrack._errors import warn
from provtrack._format.events import Process, Start
from provtrack._format.paths import RunPaths, WriterId
from provtrack._probes.redaction import Redactor
from provtrack._recorder.writer import Writer
from provtrack._storage.liveness import is_alive, this_process
from provtrack._version import __version__


class Handle(NamedTuple):
    """Names a rank of a run.

    It holds plain values only, because it is pickled into checkpoints, and into processes that
    have yet to import provtrack.
    """

    path: str
    writer: str
    attempt: int
    experiment: str
    owner: str  # the rank's process, as JSON

    @property
    def launch(self) -> tuple[str, str]:
        return self.path, self._rank.launch

    @property
    def _rank(self) -> WriterId:
        rank = WriterId.of(self.writer)
        assert rank is not None
        return rank

    def open_worker(self, redactor: Redactor | None) -> Writer | None:
        """Open a writer that writes through, since a worker may be killed without notice.

        Return None unless the rank is still in the run, and this process descends from it.
        """
        paths, rank = RunPaths(Path(self.path)), self._rank
        owner = Process.model_validate_json(self.owner)
        if not (is_alive(owner) and _is_ancestor(owner.pid) and paths.heartbeat(rank).exists()):
            return None
        start = Start(
            run_id=paths.id,
            experiment=self.experiment,
            world_size=None,
            host=socket.gethostname(),
            process=this_process(),
            provtrack_version=__version__,
        )
        worker = WriterId.new(rank.generation, rank.launch, "w", rank.rank)
        try:
            return Writer(paths, worker, start, redactor or Redactor(), flush_interval_s=0)
        except OSError as error:
            warn(f"This worker cannot write to {paths.root}, so what it logs is lost: {error}")
            return None


def _is_ancestor(pid: int) -> bool:
    if pid == os.getppid():
        return True
    import psutil

    return any(parent.pid == pid for parent in psutil.Process().parents())


def _multiprocessing_config() -> dict[str, Any]:
    """Return the dict that multiprocessing copies to each child, however that is started."""
    return multiprocessing.current_process()._config  # type: ignore[attr-defined, no-any-return]


def pass_to_children(handle: Handle | None) -> None:
    """Choose the run that processes started through multiprocessing will log to."""
    if handle is None:
        _multiprocessing_config().pop("provtrack", None)
    else:
        _multiprocessing_config()["provtrack"] = tuple(handle)


def inherited_handle() -> Handle | None:
    """Return the handle that the process which started this one passed to its children."""
    if multiprocessing.parent_process() is None:
        return None
    fields = _multiprocessing_config().get("provtrack")
    return Handle(*fields) if fields else None


def is_reimport() -> bool:
    """Return whether a spawned child is running the top level of its parent's script again."""
    return bool(getattr(multiprocessing.current_process(), "_inheriting", False))
