"""The paths in a command, and whether all that the run wrote can be led into the scratch."""

import itertools
import os
import re
from collections.abc import Iterator, Mapping

from provtrack._autolog.files.folding import ancestors
from provtrack._autolog.files.places import is_within
from provtrack._reproduce.launch import Launch
from provtrack._reproduce.original import Original, Remarks, sources_of
from provtrack._reproduce.scratch import Scratch
from provtrack._verify.files import joined, local_path

_ABSOLUTE = re.compile(r"""(?:^|(?<=[\s=:,;'"(\[<>@]))/(?![/\s])[^\s=:,;'"()\[\]<>|&]+""")
_SYSTEM = re.compile(r"/(dev|proc|sys|etc|usr|s?bin|lib\w*)(/|$)")


def in_an_environment(path: str) -> bool:
    """A project's folder may hold its virtual environment, which is used as it is."""
    marks = (f"{each}/{mark}" for each in ancestors(path) for mark in ("pyvenv.cfg", "conda-meta"))
    return any(map(os.path.exists, marks))


class Redirect:
    def __init__(self, original: Original, launches: list[Launch]) -> None:
        self._original, self._launches = original, launches
        recorded = filter(None, (local_path(part.event.path) for part in original.parts))
        self._recorded = {*recorded, *sources_of(original.record.attempts)}
        self._above = {each for path in (*self._recorded, original.cwd) for each in ancestors(path)}
        words = (word for launch in launches for word in launch.command)
        self.absolute = [path for word in words for _, path in self._paths_in(word)]

    def command(self, command: list[str], scratch: Scratch) -> list[str]:
        redirected = []
        for word in command:
            for at, _ in reversed(list(self._paths_in(word))):
                word = word[:at] + scratch.root + word[at:]
            redirected.append(word)
        return redirected

    def named(self) -> Iterator[str]:
        """What the command may read, whether or not that is on record."""
        relative = (
            joined(launch.cwd, name)
            for launch in self._launches
            for word in launch.command
            for name in (word, word.partition("=")[2])
            if name and not name.startswith(("/", "-"))
        )
        for path in (*self.absolute, *relative):
            if path not in self._above and not in_an_environment(path):
                yield path

    def aliases(self) -> Iterator[tuple[str, str]]:
        """Links through which the command reaches the project, each with where it leads."""
        in_project = self._original.in_project
        for path in self.absolute:
            if not in_project(path) and in_project(os.path.realpath(path)):
                link = [each for each in ancestors(path) if os.path.islink(each)][-1]
                yield link, os.path.realpath(link)

    def check_outputs(self, code: Mapping[str, bytes], remarks: Remarks) -> None:
        texts = {path: os.fsdecode(data) for path, data in code.items()}
        words = [word for launch in self._launches for word in launch.command]
        may_climb = any(re.search(r"""\.\.[/"']|\.parent""", t) for t in (*texts.values(), *words))
        literals = {
            joined("/", found[0]): self._original.shown(source)
            for source, text in texts.items()
            for found in _ABSOLUTE.finditer(text)
        }
        problems: dict[str, str] = {}
        for path in sorted(self._original.outputs):
            if any(is_within(path, each) for each in self.absolute):
                continue
            fixed = [
                a for a in ancestors(path) if a in literals and (a == path or a.count("/") > 1)
            ]
            # An output that is gone with its folder was a temporary file, and is no one's to lose.
            is_outside = not self._original.in_project(path) and os.path.isdir(
                os.path.dirname(path)
            )
            if fixed:
                problems.setdefault(fixed[0], f"{path}, and {literals[fixed[0]]} names {fixed[0]}")
            elif is_outside and not may_climb and os.path.lexists(path):
                reason = f"{path}, which is outside the project and is not named by the command"
                problems.setdefault(os.path.dirname(path), reason)
        remarks.obstacles += [
            f"The run wrote {problem}, so it would be written over. Have the script take that "
            "path as an argument, or make it relative."
            for problem in problems.values()
        ]
        remarks.obstacles += [
            f"{self._original.shown(source)} names {path}, and only Python can be kept from "
            "changing your files. Have it take that path as an argument, or make it relative."
            for source, text in texts.items()
            if not source.endswith(".py")
            for path in itertools.islice(self._exposed_by(text), 1)
        ]

    def _exposed_by(self, script: str) -> Iterator[str]:
        """The fixed paths of a shell script that lie in the project, or that it redirects to."""
        text = re.sub(r"(?m)^\s*#.*", "", script)
        for found in _ABSOLUTE.finditer(text):
            path = joined("/", found[0])
            is_target = text[: found.start()].rstrip(" \"'").endswith(">")
            is_exposed = self._original.in_project(path) or (is_target and os.path.isfile(path))
            if is_exposed and self._is_the_users(path):
                yield path

    def _paths_in(self, word: str) -> Iterator[tuple[int, str]]:
        """The absolute ones that are to lead into the scratch directory."""
        for found in _ABSOLUTE.finditer(word):
            rest = joined("/", word[found.start() :])  # it may have spaces in it
            is_whole = rest in self._above or os.path.lexists(os.path.dirname(rest))
            path = rest if is_whole and not re.search(r"[\s,:;]/", rest) else joined("/", found[0])
            if self._is_the_users(path):
                yield found.start(), path

    def _is_the_users(self, path: str) -> bool:
        if is_within(path, str(self._original.store.root)):
            return False
        if not self._recorded.isdisjoint(ancestors(path)):
            return True
        if in_an_environment(path) or (os.path.isfile(path) and _is_binary_program(path)):
            return False
        if self._original.in_project(path):
            return True
        top = "/" + path.split("/")[1]
        is_system = _SYSTEM.match(path) and not path.startswith("/dev/shm/")
        return not is_system and (top in self._above or os.path.exists(top))


def _is_binary_program(path: str) -> bool:
    if not os.access(path, os.R_OK | os.X_OK):
        return False
    with open(path, "rb") as file:
        return file.read(4) == b"\x7fELF"
