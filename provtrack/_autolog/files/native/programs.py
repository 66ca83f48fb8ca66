"""Follows the programs that a process has started, and that provtrack is not inside of."""

import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from provtrack._autolog.files.access import FileAccess
from provtrack._autolog.files.native import processes, pythons
from provtrack._autolog.files.native.claims import Claims
from provtrack._autolog.files.native.mentions import Mentions

# These run beside a job all the time, and open none of its files.
_PASSIVE = re.compile(
    r"srun|mpi(run|exec)[.\w]*|orted|prte(d|run)|hydra_pmi_proxy|wandb-(core|xpu)|gpu_stats"
    r"|torch_shm_manager|nvidia-smi|sleep|git"
)
_REMEMBERED_S = 2.0  # how long a program that has ended is kept, for its last events
_SPAWN_S = 2.0  # within this time a program that was started has ended or been found in /proc
_BOOT_NS = 5 * 10**9  # no Python uses this much processor time before it runs sitecustomize


@dataclass
class Program:
    pid: int
    is_descendant: bool  # if not, it is an orphan that appeared while programs were being started
    command: Sequence[str] = ()
    mentions: list[Mentions] = field(default_factory=list)  # of each command that it has been
    is_passive: bool = False
    is_our_copy: bool = False  # a fork of this process, as far as is known: it may become git
    is_own_python: bool = False  # an interpreter of its own, and no fork of a followed one
    cpu_time_ns: int | None = None
    active_at_s: float = 0.0  # the time of the last look before which it had run
    ended_at_s: float | None = None


class Programs:
    """Knows when any such program ran, and which paths it named.

    A process that has used no processor time has opened nothing. So while every program is idle,
    as a shell is that waits for Python, no event can be theirs.
    """

    def __init__(self, claims: Claims, on_gap: Callable[[FileAccess], None]) -> None:
        self.living = processes.all_pids()  # as of the last look at which it mattered
        self._claims, self._on_gap = claims, on_gap
        self._programs: dict[int, Program] = {}
        self._spawned: list[tuple[float, Mentions]] = []
        self._newest_pid = b""
        self._is_list_stale = False
        self._children_usage = _children_usage()
        self._counts_unseen_children = True
        self._unseen_at_s = self._active_at_s = 0.0

    @property
    def are_any(self) -> bool:
        return bool(self._programs or self._spawned)

    def spawned(self, mentions: Mentions) -> None:
        """Note a command that is about to start, since it may end before it is ever seen."""
        self._spawned.append((time.monotonic(), mentions))

    def follow_only(self, pid: int, mentions: Mentions) -> None:
        """Say that this child is the one program that this process starts."""
        program = self._programs.setdefault(pid, Program(pid, is_descendant=True))
        program.mentions.append(mentions)
        self._counts_unseen_children = False
        self._unseen_at_s = 0.0
        self.living |= {pid}

    def look(self) -> list[Program]:
        """Find out what has run since the last look. Return the descendants that did, and live."""
        now, has_children = time.monotonic(), processes.has_children()
        has_reaped = _children_usage() != self._children_usage
        self._spawned = [pair for pair in self._spawned if now - pair[0] < _SPAWN_S + _REMEMBERED_S]
        if not (self._programs or has_reaped or has_children):
            return []
        self._claims.refresh()
        self._find_new(may_adopt=has_reaped or now - self._active_at_s < _SPAWN_S)
        active, has_listener_ended = [], False
        for program in list(self._programs.values()):
            if program.ended_at_s is not None:
                if now - program.ended_at_s > _REMEMBERED_S:
                    del self._programs[program.pid]
            elif self._has_run(program, now):
                program.active_at_s = self._active_at_s = now
                if program.is_descendant and program.ended_at_s is None:
                    active.append(program)
            elif program.ended_at_s is not None and self.listens(program.pid):
                has_listener_ended = True
        usage = _children_usage()  # a child may have been reaped while the others were looked at
        has_reaped, self._children_usage = usage != self._children_usage, usage
        is_explained = has_listener_ended and not self._spawned
        if has_reaped and self._counts_unseen_children and not is_explained:
            self._unseen_at_s = self._active_at_s = now
        return active

    def suspects(self, since_s: float) -> set[int]:
        """Return the programs that may have run since then, with 0 for any that was never seen."""
        pids = {pid for pid, program in self._programs.items() if program.active_at_s >= since_s}
        return pids | {0} if self._unseen_at_s >= since_s else pids

    def mentions(self, since_s: float) -> Iterator[Mentions]:
        """Yield what was named by the programs that may have run since then."""
        for program in self._programs.values():
            if program.is_descendant and program.active_at_s >= since_s:
                yield from program.mentions
        for at_s, mentions in self._spawned:
            if at_s + _SPAWN_S >= since_s:
                yield mentions

    def owns(self, pid: int) -> bool:
        """Whether this process is one of the programs. Only root is told who caused an event."""
        program = self._programs.get(pid)
        if program is None or program.is_our_copy:
            return False
        return program.is_descendant and self._is_counted(program)

    def is_stranger(self, pid: int) -> bool:
        """Whether this process is known to be none of the programs."""
        program = self._programs.get(pid)
        if program is None:
            return pid in self.living or self.listens(pid)
        return not self._is_counted(program)

    def listens(self, pid: int) -> bool:
        return self._claims.standings.get(pid) == "listens"

    def report_unfollowed(self) -> None:
        """Record a gap for each Python that has said that it lacks provtrack, or long had none."""
        if self._claims.is_first:
            self._claims.refresh()
            while self._claims.unfollowed:
                command = self._claims.unfollowed.pop()
                if pythons.script_of(command) is not None:
                    self._on_gap(pythons.unfollowed(command))
        for program in self._programs.values():
            if (program.cpu_time_ns or 0) > _BOOT_NS:
                self._report_if_unfollowed(program)

    def _find_new(self, *, may_adopt: bool) -> None:
        newest = processes.newest_pid()
        if newest == self._newest_pid and not self._is_list_stale:
            return
        # A pid is given out a moment before /proc lists it, so the list is read once more.
        self._is_list_stale, self._newest_pid = newest != self._newest_pid, newest
        listed = processes.all_pids()
        new = {pid: processes.status_of(pid) for pid in sorted(listed - self.living)}
        self.living = listed - {pid for pid, status in new.items() if status is None}
        for pid, status in new.items():  # parents first, except when the numbers begin again
            if status is None:
                continue
            parent = self._programs.get(status.parent)
            if status.parent == os.getpid():
                self._programs[pid] = Program(pid, is_descendant=True, is_our_copy=True)
            elif parent is not None:
                if not self.listens(parent.pid):  # if it does, it answers for its own children
                    self._programs[pid] = Program(pid, parent.is_descendant)
            elif may_adopt and _is_orphan(pid, status):
                self._programs[pid] = Program(pid, is_descendant=False)

    def _has_run(self, program: Program, now: float) -> bool:
        cpu_time_ns = processes.cpu_time_ns(program.pid)
        if cpu_time_ns is None:
            program.ended_at_s = now
            self._claims.refresh()
            self._report_if_unfollowed(program)
            return self._is_counted(program)
        if self.listens(program.pid):
            return False
        has_run, program.cpu_time_ns = cpu_time_ns != program.cpu_time_ns, cpu_time_ns
        if has_run:
            self._describe(program)
        elif not program.is_passive:  # one that has just woken is not yet charged for its time
            has_run = processes.is_running(program.pid)
        return has_run and self._is_counted(program)

    def _is_counted(self, program: Program) -> bool:
        return not program.is_passive and not self.listens(program.pid)

    def _describe(self, program: Program) -> None:
        """Read the command again, since a process may have become another program."""
        command = processes.command_of(program.pid)
        if not command or command == program.command:
            return
        program.command, name = command, os.path.basename(command[0])
        is_python = pythons.is_python(command)
        is_tool = is_python and pythons.is_tool(command)
        status = processes.status_of(program.pid)
        is_fork = status is not None and command == processes.command_of(status.parent)
        program.is_our_copy &= is_fork or status is None
        program.is_passive = (is_tool and not is_fork) or bool(_PASSIVE.fullmatch(name))
        program.is_own_python = is_python and not is_tool and not is_fork
        folder = processes.folder_of(program.pid)
        if folder is not None and not is_fork:
            program.mentions.append(Mentions(command, folder))

    def _report_if_unfollowed(self, program: Program) -> None:
        is_announced = program.pid in self._claims.standings
        if program.is_descendant and program.is_own_python and not is_announced:
            program.is_own_python = False
            if pythons.script_of(program.command) is not None:
                self._on_gap(pythons.unfollowed(program.command))


def _is_orphan(pid: int, status: processes.Status) -> bool:
    """Whether the process has outlived its parent, as one does that a shell starts with `&`."""
    try:
        is_same_user = os.stat(f"/proc/{pid}").st_uid == os.geteuid()
    except OSError:
        return False
    parent = processes.status_of(status.parent)
    if not is_same_user or parent is None:
        return False
    # A child has its parent's session, unless it leads a new one or has been adopted.
    return status.parent == 1 or (status.session == os.getsid(0) != parent.session)


def _children_usage() -> tuple[float, ...]:
    """Return figures that change whenever this process reaps a child."""
    import resource  # Windows has no such module

    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_minflt, usage.ru_utime, usage.ru_stime
