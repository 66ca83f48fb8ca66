"""Finds the paths that a command names, in its arguments or in the text of its shell script.

This is evidence and never proof, so it is no full parser of the shell's language. A path that it
misses becomes a gap.
"""

import fnmatch
import os
import re
import shlex
from collections.abc import Callable, Iterator, Sequence

from provtrack._autolog import commands
from provtrack._autolog.files.folding import ancestors
from provtrack._autolog.files.native import pythons
from provtrack._autolog.files.native.claims import Use

_SHELLS = {"sh", "bash", "dash", "zsh", "ksh", "ash"}
_KEYWORDS = {"do", "then", "else", "elif", "if", "while", "until", "!", "{", "time", "exec"}
_DECLARATIONS = {"export", "local", "readonly", "declare"}
# These open none of the files that they name.
_OPEN_NOTHING = {
    *("echo", "printf", "test", "[", "[[", "ls", "du", "df", "stat", "rm", "rmdir", "mkdir", "ln"),
    *("chmod", "chown", "sleep", "basename", "dirname", "realpath", "readlink", "git", "provtrack"),
}
_COMPRESSED = (".gz", ".bz2", ".xz", ".zst", ".lz4")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_VARIABLE = re.compile(r"\$(?:\{(\w+)(?::?-([^}]*))?([^}]*)\}|(\d|\w+))")
_OPERATOR = re.compile(r"[();<>|&\n]+")
_COMMENT = re.compile(r"(?:^|(?<=\s))#.*")
_WILDCARD = re.compile(r"[*?[]")
_MAX_SCRIPT_BYTES = 64 << 10
_MAX_WORDS = 2000
_BOTH: tuple[Use, ...] = ("read", "write")


class Mentions:
    """The paths that one command may open, as real paths and as patterns."""

    def __init__(self, command: Sequence[str], folder: str) -> None:
        self.program = os.path.basename(command[0]) if command else ""
        # The commands that run a Python script out of provtrack's reach, by the script's path.
        self.cut_off_pythons: dict[str, list[str]] = {}
        # What a pipe may bring from a Python program, and what it may take to one.
        self.written_from_python: set[str] = set()
        self.read_for_python: set[str] = set()
        self._pipeline: list[tuple[Use, str] | None] = []  # its paths so far, with None for Python
        self._paths: dict[Use, set[str]] = {"read": set(), "write": set()}
        self._patterns: dict[Use, set[str]] = {"read": set(), "write": set()}
        self._folders = {folder}
        self._variables: dict[str, list[str]] = {}
        self._scripts: set[str] = set()
        self._n_words = 0
        self._add_command(list(command))

    @property
    def places(self) -> set[str]:
        """The paths to watch. For a pattern, that is the folder before its first wildcard."""
        patterns = self._patterns["read"] | self._patterns["write"]
        fixed = {os.path.dirname(_WILDCARD.split(pattern)[0]) for pattern in patterns}
        return self._paths["read"] | self._paths["write"] | fixed | set(self.cut_off_pythons)

    def covers(self, use: Use, path: str, is_too_wide: Callable[[str], bool]) -> bool:
        """Whether the command names the file, its compressed twin, or a folder that holds it."""
        named = self._paths[use]
        stem, suffix = os.path.splitext(path)
        twins = [stem] if suffix in _COMPRESSED else [path + ending for ending in _COMPRESSED]
        if path in named or (use == "write" and not named.isdisjoint(twins)):
            return True
        if any(above in named and not is_too_wide(above) for above in ancestors(path)):
            return True
        return any(
            pattern.count("/") == path.count("/") and fnmatch.fnmatchcase(path, pattern)
            for pattern in self._patterns[use]
        )

    def _add_command(self, words: list[str]) -> None:
        if not words:
            return
        program = os.path.basename(words[0])
        if program in _OPEN_NOTHING:
            return
        if program == "cd":
            self._folders |= {path for word in words[1:2] for path in self._absolute(word)}
            return
        if program in _SHELLS or program in ("source", "."):
            self._add_shell(words[1:])
            return
        if "/" in words[0]:
            self._add_word(words[0], ["read"])
            if self._add_script(words[0], words[1:], needs_shebang=True):
                return
        for index, word in enumerate(words):
            if commands.starts_python([word]):  # a Python program reports its own files
                self._add_python(words[index:], is_cleared=words[:2] == ["env", "-i"])
                return
            if index and os.path.basename(word) in _SHELLS:  # after such as `timeout 60`
                self._add_shell(words[index + 1 :])
                return
            if index:
                self._add_word(word, _BOTH)

    def _add_python(self, words: list[str], *, is_cleared: bool) -> None:
        self._pipeline.append(None)
        script = pythons.script_of(words) if pythons.is_python(words) else None
        if script is not None and (is_cleared or pythons.ignores_pythonpath(words)):
            for path in self._absolute(script):
                self.cut_off_pythons[path] = words

    def _add_shell(self, arguments: list[str]) -> None:
        for index, word in enumerate(arguments):
            if re.fullmatch(r"-[a-z]*c", word) and arguments[index + 1 :]:
                self._add_text(arguments[index + 1], arguments[index + 3 :])
                return
            if not word.startswith("-"):
                self._add_word(word, ["read"])
                self._add_script(word, arguments[index + 1 :], needs_shebang=False)
                return

    def _add_script(self, word: str, arguments: list[str], *, needs_shebang: bool) -> bool:
        """Add the commands of a shell script, and return whether `word` names one."""
        path = next(filter(os.path.isfile, self._absolute(word)), None)
        if path is None or path in self._scripts:
            return False
        self._scripts.add(path)
        try:
            with open(path, "rb") as file:
                text = os.fsdecode(file.read(_MAX_SCRIPT_BYTES))
        except OSError:
            return False
        if needs_shebang and not re.match(r"#!.*\b(ba|da|z|k)?sh\b", text):
            return False
        self._add_text(text, arguments)
        return True

    def _add_text(self, text: str, arguments: list[str]) -> None:
        self._variables |= {str(number): [word] for number, word in enumerate(arguments, 1)}
        words: list[str] = []
        redirection: Use | None = None
        for token in (*_tokens(text), ";"):
            if not _OPERATOR.fullmatch(token):
                if redirection is None:
                    words.append(token)
                else:
                    for word in self._expand(token):
                        self._add_word(word, [redirection])
                redirection = None
            elif "<" in token or ">" in token:
                redirection = "write" if ">" in token else "read"
            else:
                self._add_step(words)
                words = []
                if token.strip("\n") not in ("|", "|&", "(", ")"):
                    self._end_pipeline()

    def _end_pipeline(self) -> None:
        pipeline, self._pipeline = self._pipeline, []
        if None in pipeline:
            for use, path in filter(None, pipeline):
                (self.read_for_python if use == "read" else self.written_from_python).add(path)

    def _add_step(self, words: list[str]) -> None:
        while words and (words[0] in _KEYWORDS or words[0] in _DECLARATIONS):
            words = words[1:]
        if words[:1] == ["for"] and words[2:3] == ["in"]:
            self._variables[words[1]] = [new for word in words[3:] for new in self._expand(word)]
            return
        while words and (assignment := _ASSIGNMENT.fullmatch(words[0])):
            self._variables[assignment[1]] = self._expand(assignment[2])
            words = words[1:]
        self._add_command([new for word in words for new in self._expand(word)])

    def _expand(self, word: str) -> list[str]:
        """Return what a word may be once its variables are filled in. An unknown one stays."""
        match = _VARIABLE.search(word)
        if match is None or match[3]:
            return [word]
        name = match[1] or match[4]
        values = self._variables.get(name) or [os.environ.get(name) or match[2] or "$"]
        rests = self._expand(word[match.end() :])
        return [word[: match.start()] + value + rest for value in values for rest in rests][:100]

    def _add_word(self, word: str, uses: Sequence[Use]) -> None:
        self._n_words += 1
        if self._n_words > _MAX_WORDS or "\0" in word:
            return
        for text in filter(None, {word, word.partition("=")[2]}):  # such as --out=x or of=x
            pattern = re.sub(r"%0?\d*d", "*", text)  # ffmpeg numbers its frames so
            for use in uses:
                for path in self._absolute(text):
                    self._paths[use].add(path)
                    self._pipeline.append((use, path))
                if _WILDCARD.search(pattern) and pattern.strip("*."):
                    self._patterns[use].update(self._absolute(pattern))

    def _absolute(self, word: str) -> Iterator[str]:
        for folder in self._folders:
            yield os.path.realpath(os.path.join(folder, os.path.expanduser(word)))


def _tokens(text: str) -> Iterator[str]:
    lexer = shlex.shlex(
        _COMMENT.sub("", text.replace("\\\n", " ")), posix=True, punctuation_chars="();<>|&\n"
    )
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    try:
        yield from lexer
    except ValueError:  # a quote is never closed
        return
