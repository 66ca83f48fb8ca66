"""Records a program's output as whole lines, as they would have been left on a terminal."""

import codecs
import re
import sys
from collections import deque
from collections.abc import Callable
from typing import Any

from provtrack._recorder.writer import Writer
from provtrack._unpatched import RLock

CONTEXT = "console"
MAX_CHARACTERS = 16_000_000
_TAIL_CHARACTERS = 1_000_000
_MAX_LINE_CHARACTERS = 100_000
_MAX_WORD_CHARACTERS = 2000
_KEY_OPENING = "PRIVATE KEY-----\n"
_OPEN_KEY = re.compile(r"PRIVATE KEY-----[A-Za-z0-9+/=\n]*+\Z")
_ESCAPES = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(\x07|\x1b\\))")


class Console:
    """Records one stream. Past the limit it keeps only the end, which says why a program failed."""

    def __init__(self, writer: Writer, name: str) -> None:
        self._points, self._channel, self._name = writer.points, writer.channel, name
        self._decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        self._lock = RLock()
        self._line = ""
        self._is_in_key = False  # between the first and the last line of a private key
        self._kept = self._in_tail = self._left_out = 0  # in characters
        self._tail: deque[str] = deque()

    def add_bytes(self, data: bytes) -> None:
        self.add(self._decode(data))

    def add(self, text: str) -> None:
        with self._lock:
            lines, newline, rest = (self._line + text).rpartition("\n")
            # A progress bar draws its line again and again, and only the last is kept.
            self._line = rest[rest.rfind("\r", 0, len(rest.rstrip("\r"))) + 1 :]
            if newline:
                self._keep(lines)
            if len(self._line) > _MAX_LINE_CHARACTERS:
                # The last word waits for its end, since half of a secret would not be recognised.
                cut = self._line.rfind(" ", -_MAX_WORD_CHARACTERS) + 1 or len(self._line)
                line, self._line = self._line[:cut], self._line[cut:]
                self._keep(line)

    def close(self) -> None:
        with self._lock:
            if self._line.strip("\r"):
                self._keep(self._line)
            if self._left_out:
                self._log(f"[{self._left_out:,} characters are left out here]")
            for text in self._tail:
                self._log(text)
            self._line, self._left_out, self._tail = "", 0, deque()

    def _keep(self, lines: str) -> None:
        shown = (line.rstrip("\r").rpartition("\r")[2] for line in lines.split("\n"))
        text = self._redacted(_ESCAPES.sub("", "\n".join(shown)))
        if len(text) > _TAIL_CHARACTERS:
            self._gap(f"Over {_TAIL_CHARACTERS:,} characters were written to {self._name} at once")
            text = text[-_TAIL_CHARACTERS:]
        if self._kept < MAX_CHARACTERS:
            self._kept += len(text) + 1
            self._log(text)
            return
        self._tail.append(text)
        self._in_tail += len(text) + 1
        while self._in_tail > _TAIL_CHARACTERS + 1:
            dropped = len(self._tail.popleft()) + 1
            self._in_tail -= dropped
            self._left_out += dropped
            self._gap(f"Over {MAX_CHARACTERS:,} characters were written to {self._name}")

    def _redacted(self, text: str) -> str:
        # A key that is printed line by line is recognised only with its first line in front.
        opening = _KEY_OPENING if self._is_in_key else ""
        text = opening + text
        self._is_in_key = _KEY_OPENING.strip() in text and bool(_OPEN_KEY.search(text))
        return self._channel.redactor.output(text)[len(opening) :]

    def _gap(self, cause: str) -> None:
        message = f"{cause}, and some of them are left out."
        self._channel.gap("limit_reached", message, affects=["console"], quiet=True)

    def _log(self, text: str) -> None:
        self._points.log_one(self._name, text, None, CONTEXT)


def watch_streams(on_text: Callable[[str, str], None]) -> None:
    """Pass on what Python prints in this process. What native code prints cannot be seen."""
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if hasattr(stream, "__dict__"):
            stream.write = _copying(stream.write, name, on_text)


def _copying(write: Any, name: str, on_text: Callable[[str, str], None]) -> Callable[[str], Any]:
    def copy(text: str) -> Any:
        result = write(text)
        if isinstance(text, str):
            on_text(name, text)
        return result

    return copy
