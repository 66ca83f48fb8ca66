"""Works out the command that starts an attempt again, with its paths in the scratch directory."""

import contextlib
import os
import re
import shutil
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from provtrack._autolog.files.folding import ancestors
from provtrack._autolog.files.paths import is_within
from provtrack._format.events import Artifact, Environment, Start
from provtrack._format.paths import RunPaths
from provtrack._format.text import unescape
from provtrack._probes.launcher.variables import OPEN_MPI, SLURM, TORCHRUN
from provtrack._reproduce.original import OriginalRun, Problems, source_digests
from provtrack._reproduce.scratch import Scratch
from provtrack._storage.catalog.lookup import read_summary
from provtrack._storage.run import Attempt, RunRecord
from provtrack._verify.files import joined, local_path

_TORCHRUN_ARGUMENTS = (
    *("-m", "torch.distributed.run", "--nnodes=1", "--local-addr=127.0.0.1"),
    *("--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--no-python"),
)
# These variables change results. Most others say where things are, and stay as they are here.
RESTORED_VARIABLE = re.compile(
    r"(OMP|MKL|OPENBLAS)_(NUM_THREADS|DYNAMIC|CBWR)|CUBLAS_WORKSPACE_CONFIG|PYTHONHASHSEED"
    r"|PYTHONOPTIMIZE|PL_GLOBAL_SEED|NVIDIA_TF32_OVERRIDE|TORCH_ALLOW_TF32_CUBLAS_OVERRIDE"
    r"|NCCL_(ALGO|PROTO)"
)
_ABSOLUTE = re.compile(r"""(?:^|(?<=[\s=:,;'"(\[<>@]))/(?![/\s])[^\s=:,;'"()\[\]<>|&]+""")
_CLIMBS = re.compile(r"""\.\.[/"']|\.parent""")
_SYSTEM = re.compile(r"/(dev|proc|sys|etc|usr|s?bin|lib\w*)(/|$)")


@dataclass(frozen=True)
class Launch:
    """How to start one attempt."""

    command: list[str]
    cwd: str
    python: str | None  # This is the ranks' interpreter, if it is still there.
    variables: dict[str, str]
    inputs: list[str]  # These and the outputs are those that `provtrack run` was given.
    outputs: list[str]


def plan_launch(original: OriginalRun, attempt: Attempt, problems: Problems) -> Launch:
    start = attempt.start or original.start
    cwd = local_path(start.cwd) or original.cwd
    starts = [rank.start for rank in attempt.ranks if rank.start and rank.id.role == "r"]
    python = unescape(starts[0].command[0]) if starts and starts[0].command else None
    command = [unescape(word) for word in start.command or original.start.command]
    if python is not None and shutil.which(python) is None:
        problems.caveats.append(f"{python} is gone, so {sys.executable} runs in its place.")
        command, python = [sys.executable if word == python else word for word in command], None
    if not attempt.supervisors:
        command = _with_launcher(command, attempt, starts, problems)
    hosts = {start.host for start in starts}
    if len(hosts) > 1:
        if attempt.supervisors:
            problems.obstacles.append(
                f"The command is that of one of {len(hosts)} nodes, and would wait for the others. "
                "Launch it by hand, and compare the runs with `provtrack diff`."
            )
        else:
            problems.caveats.append(
                f"The ranks were on {len(hosts)} nodes, and now share this one."
            )
    if "/" in command[0]:
        command[0] = joined("/" if os.path.isabs(command[0]) else cwd, command[0])
    named: dict[str, list[str]] = {"input": [], "output": []}
    environments = []
    for supervisor in attempt.supervisors:
        environments += supervisor.of(Environment)
        for event in supervisor.of(Artifact):
            path = local_path(event.path)
            if path is not None and path not in named[event.role]:
                named[event.role].append(path)
    environments += attempt.of(Environment)  # A launcher may have changed those of the ranks.
    given = environments[0].variables if environments else {}
    variables = {name: given[name] for name in given if RESTORED_VARIABLE.fullmatch(name)}
    return Launch(command, cwd, python, variables, named["input"], named["output"])


def _with_launcher(
    command: list[str], attempt: Attempt, starts: list[Start], problems: Problems
) -> list[str]:
    """Put the launcher before a rank's own command. A script that spawned ranks needs none."""
    launcher, size = starts[0].launcher, starts[0].world_size or len(starts)
    variables = next((environment.variables for environment in attempt.of(Environment)), {})
    if len(command) == 1 or "ipykernel_launcher" in command or command[1] == "-":
        problems.obstacles.append(
            "The run was typed into a notebook or a prompt, so its code is not on record. Save "
            "the code as a script, and run that."
        )
    elif size > 1 and (launcher is None or len({tuple(start.command) for start in starts}) > 1):
        problems.obstacles.append(
            f"How its {size} ranks were launched is not on record. Put `provtrack run --` before "
            "the launcher, and such a run can be made again."
        )
    elif launcher == TORCHRUN.name or TORCHRUN.marker in variables:
        return [command[0], *_TORCHRUN_ARGUMENTS, f"--nproc-per-node={size}", *command]
    elif size > 1 and launcher in (OPEN_MPI.name, SLURM.name):
        return ["srun" if launcher == SLURM.name else "mpirun", "-n", str(size), *command]
    return command


def check_first_of_its_process(original: OriginalRun, problems: Problems) -> None:
    """Refuse a later run of a process, since only its first `start_run` joins the new run."""
    if original.is_tracked:
        return
    start, store = original.start, original.store
    for run_id in store.run_ids():
        with contextlib.suppress(OSError):
            if _began_before(store.run(run_id), start) and run_id != original.command.paths.id:
                problems.obstacles.append(
                    f"The same process made run {run_id} before this one, and only the first run "
                    "of a process can be made again. Give each run a command of its own."
                )
                return


def _began_before(paths: RunPaths, start: Start) -> bool:
    """Return whether the process of `start` had begun that run earlier."""
    ranks = (rank for attempt in read_summary(paths).attempts for rank in attempt.ranks)
    return any(rank.pid == start.process.pid for rank in ranks) and any(
        other.process == start.process and other.time < start.time
        for other in RunRecord(paths).of(Start)
    )


def in_virtual_environment(path: str) -> bool:
    """Return whether a path is in an environment, which is used as it is even inside a project."""
    markers = ("pyvenv.cfg", "conda-meta")
    return any(os.path.exists(f"{folder}/{name}") for folder in ancestors(path) for name in markers)


class Redirect:
    """Knows which paths in a run's commands are the user's, and so must be mirrored."""

    def __init__(self, original: OriginalRun, launches: list[Launch]) -> None:
        self._original, self._launches = original, launches
        recorded = filter(None, (local_path(part.event.path) for part in original.parts))
        self._recorded = {*recorded, *source_digests(original.attempts)}
        self._folders = {a for path in (*self._recorded, original.cwd) for a in ancestors(path)}
        self._words = [word for launch in launches for word in launch.command]
        self._words += [unescape(word) for trial in original.trials for word in trial.overrides]
        self.absolute = [path for word in self._words for _, path in self._paths_in(word)]

    def command(self, command: list[str], scratch: Scratch) -> list[str]:
        redirected = []
        for word in command:
            for at, _ in reversed(list(self._paths_in(word))):
                word = word[:at] + scratch.root + word[at:]
            redirected.append(word)
        return redirected

    def named(self) -> Iterator[str]:
        """Yield the paths that the command may read, whether or not they are on record."""
        relative = (
            joined(launch.cwd, name)
            for launch in self._launches
            for word in launch.command
            for name in (word, word.partition("=")[2])
            if name and not name.startswith(("/", "-"))
        )
        for path in (*self.absolute, *relative):
            if path not in self._folders and not in_virtual_environment(path):
                yield path

    def aliases(self) -> Iterator[tuple[str, str]]:
        """Yield the links through which the command reaches the project, with their targets."""
        in_project = self._original.in_project
        for path in self.absolute:
            if not in_project(path) and in_project(os.path.realpath(path)):
                link = list(filter(os.path.islink, ancestors(path)))[-1]
                yield link, os.path.realpath(link)

    def check_outputs(self, code: Mapping[str, bytes], problems: Problems) -> None:
        """Add an obstacle for each place at which the replay would write over a user's file."""
        texts = {path: os.fsdecode(data) for path, data in code.items()}
        # A path that is built by climbing out of the project stays inside the mirror.
        may_climb = any(map(_CLIMBS.search, [*texts.values(), *self._words]))
        literals = {
            joined("/", match[0]): self._original.display_path(source)
            for source, text in texts.items()
            for match in _ABSOLUTE.finditer(text)
        }
        reasons: dict[str, str] = {}
        for path in sorted(self._original.outputs):
            if any(is_within(path, named) for named in self.absolute):
                continue
            fixed = [
                a for a in ancestors(path) if a in literals and (a == path or a.count("/") > 1)
            ]
            # An output that is gone with its folder was a temporary file, and is no one's to lose.
            folder = os.path.dirname(path)
            is_outside = not self._original.in_project(path) and os.path.isdir(folder)
            if fixed:
                reasons.setdefault(fixed[0], f"{path}, and {literals[fixed[0]]} names {fixed[0]}")
            elif is_outside and not may_climb and os.path.lexists(path):
                reason = f"{path}, which is outside the project and is not named by the command"
                reasons.setdefault(folder, reason)
        problems.obstacles += [
            f"The run wrote {reason}, so it would be written over. Have the script take that "
            "path as an argument, or make it relative."
            for reason in reasons.values()
        ]
        for source, text in texts.items():
            exposed = None if source.endswith(".py") else next(self._exposed_by(text), None)
            if exposed is not None:
                problems.obstacles.append(
                    f"{self._original.display_path(source)} names {exposed}, and only Python can "
                    "be kept from changing your files. Have it take that path as an argument, or "
                    "make it relative."
                )

    def _exposed_by(self, script: str) -> Iterator[str]:
        """Yield a shell script's fixed paths that lie in the project, or that it redirects to."""
        text = re.sub(r"(?m)^\s*#.*", "", script)
        for match in _ABSOLUTE.finditer(text):
            path = joined("/", match[0])
            is_target = text[: match.start()].rstrip(" \"'").endswith(">")
            is_exposed = self._original.in_project(path) or (is_target and os.path.isfile(path))
            if is_exposed and self._is_user_file(path):
                yield path

    def _paths_in(self, word: str) -> Iterator[tuple[int, str]]:
        """Yield each absolute path in an argument that must be mirrored, with its offset."""
        for match in _ABSOLUTE.finditer(word):
            rest = joined("/", word[match.start() :])  # The path may have spaces in it.
            is_whole = rest in self._folders or os.path.lexists(os.path.dirname(rest))
            path = rest if is_whole and not re.search(r"[\s,:;]/", rest) else joined("/", match[0])
            if self._is_user_file(path):
                yield match.start(), path

    def _is_user_file(self, path: str) -> bool:
        if is_within(path, str(self._original.store.root)):
            return False
        if not self._recorded.isdisjoint(ancestors(path)):
            return True
        if in_virtual_environment(path) or (os.path.isfile(path) and _is_binary_program(path)):
            return False
        if self._original.in_project(path):
            return True
        top = "/" + path.split("/")[1]
        is_system = _SYSTEM.match(path) and not path.startswith("/dev/shm/")
        return not is_system and (top in self._folders or os.path.exists(top))


def _is_binary_program(path: str) -> bool:
    if not os.access(path, os.R_OK | os.X_OK):
        return False
    with open(path, "rb") as file:
        return file.read(4) == b"\x7fELF"
