"""Points a command's paths into the scratch directory, and finds those that would escape it."""

import os
import re
from collections.abc import Iterator, Mapping

from provtrack._autolog.files.folding import ancestors
from provtrack._autolog.files.places import is_within
from provtrack._reproduce.launch import Launch
from provtrack._reproduce.original import OriginalRun, Problems, source_digests
from provtrack._reproduce.scratch import Scratch
from provtrack._verify.files import joined, local_path

_ABSOLUTE = re.compile(r"""(?:^|(?<=[\s=:,;'"(\[<>@]))/(?![/\s])[^\s=:,;'"()\[\]<>|&]+""")
_CLIMBS = re.compile(r"""\.\.[/"']|\.parent""")
_SYSTEM = re.compile(r"/(dev|proc|sys|etc|usr|s?bin|lib\w*)(/|$)")


def in_virtual_environment(path: str) -> bool:
    """Return whether a path is in an environment, which is used as it is even inside a project."""
    markers = ("pyvenv.cfg", "conda-meta")
    return any(os.path.exists(f"{folder}/{name}") for folder in ancestors(path) for name in markers)


class Redirect:
    """Knows which paths in a run's commands are the user's, and so must be mirrored."""

    def __init__(self, original: OriginalRun, launches: list[Launch]) -> None:
        self._original, self._launches = original, launches
        recorded = filter(None, (local_path(part.event.path) for part in original.parts))
        self._recorded = {*recorded, *source_digests(original.record.attempts)}
        self._folders = {a for path in (*self._recorded, original.cwd) for a in ancestors(path)}
        self._words = [word for launch in launches for word in launch.command]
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
