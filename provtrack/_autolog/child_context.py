"""What a tracked process tells the processes that it starts, through their environment."""

import json
import os
import sys
from collections.abc import Mapping, MutableMapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from provtrack._probes.launcher import variables as launchers
from provtrack._recorder.switch import KEEP_VARIABLE

if TYPE_CHECKING:
    from provtrack._recorder.writer import Writer

_VARIABLE = "PROVTRACK_TRACKED_BY"
_BOOT = os.path.join(os.path.dirname(os.path.abspath(__file__)), "boot")


class ChildContext(NamedTuple):
    """The settings of a capture, and the run and the process that sent them."""

    run_path: str
    copy: bool  # whether outputs are copied into the store
    writer: str = ""
    pid: int = 0
    experiment: str = ""
    rank: int = 0
    world_size: int | None = None
    is_supervised: bool = False
    is_from_supervisor: bool = False
    fixed_labels: Sequence[str] = ()  # the command line gave these, so a script cannot change them
    variables: Mapping[str, int | None] = {}  # the launchers', as the sender saw them
    script: str = ""  # the sender's
    outer: Sequence[Any] | None = None  # if the run is a trial's, the context of the run around it
    keep: str | None = None  # which checkpoints the store keeps

    def sent_by(self, writer: "Writer") -> "ChildContext":
        """Return the same settings with this process, which owns `writer`, as the sender."""
        return self._replace(
            run_path=str(writer.channel.paths.root),
            writer=str(writer.channel.id),
            pid=os.getpid(),
            experiment=writer.start.experiment,
            rank=writer.channel.id.rank,
            world_size=writer.start.world_size,
            is_from_supervisor=writer.channel.id.role == "s",
            variables=launchers.launcher_variables(),
            script=main_script(),
        )

    def send(self, environment: MutableMapping[str, str]) -> None:
        from provtrack._probes.redaction import Redactor  # too slow an import for every helper

        Redactor().share_with_children(environment)
        environment[_VARIABLE] = json.dumps(self)
        if self.keep:
            environment[KEEP_VARIABLE] = self.keep
        if self.is_from_supervisor:  # a command of its own, even if a rank started it
            environment.pop(launchers.GROUP_MEMBER, None)
        others = environment.get("PYTHONPATH", "")
        if _BOOT not in others.split(os.pathsep):
            environment["PYTHONPATH"] = _BOOT + os.pathsep + others if others else _BOOT

    def new_rank_info(self) -> launchers.RankInfo | None:
        """Return the rank that a launcher between the sender and this process gave, if one did."""
        if launchers.is_helper_of_a_rank():
            return None
        for launcher in launchers.LAUNCHERS:
            info = launcher.rank_info()
            inherited = self.variables.get(launcher.rank), self.variables.get(launcher.world_size)
            if info not in (None, inherited):
                return info
        return None

    @property
    def restarts(self) -> tuple[int, ...]:
        """How often launchers between the sender and this process have started its ranks again."""
        return launchers.restarts_since(self.variables)

    @property
    def is_command(self) -> bool:
        """Whether the supervisor itself started this process."""
        return self.is_from_supervisor and os.getppid() == self.pid

    @property
    def is_rerun(self) -> bool:
        """Whether this process runs the sender's script again as a rank, as Lightning's do."""
        multiprocessing = sys.modules.get("multiprocessing")
        if multiprocessing is not None and multiprocessing.parent_process() is not None:
            return False
        has_rank = launchers.read_count(launchers.TORCHRUN.local_rank) is not None
        return has_rank and not self.is_from_supervisor and self.script == main_script()

    @property
    def run_id(self) -> str:
        return os.path.basename(self.run_path)

    @property
    def spool(self) -> str:
        return os.path.join(self.run_path, "spool", self.writer)

    @property
    def store(self) -> str:
        return os.path.dirname(os.path.dirname(self.run_path))


def main_script() -> str:
    """Return the name of this process's script. Its folder may be given in several ways."""
    return os.path.basename(sys.argv[0]) if sys.argv else ""


def received() -> ChildContext | None:
    try:
        return ChildContext(*json.loads(os.environ[_VARIABLE]))
    except (KeyError, ValueError, TypeError):
        return None


def withdraw() -> None:
    os.environ.pop(_VARIABLE, None)
