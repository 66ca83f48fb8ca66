"""Tells results from timings and other differences that leave a verdict as it is."""

import csv
import gzip
import io
import re
import zipfile
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

_MAX_BYTES = 16 << 20
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_TIMING_WORDS = re.compile(
    r"\b(time|timestamp|date|datetime|runtime|walltime|duration|elapsed|latency|seconds?|secs?"
    r"|throughput|speed|fps|mfu|tflops|memory|mem|rss|utili[sz]ation|watts|joules)\b"
    r"|. m?s$|\b(created|started|finished|updated) at$"
)
_RESULT_WORDS = re.compile(r"\b(loss|acc|accuracy|err|error|mse|mae|rmse|score|reward)\b")
_TIME_OR_DURATION = re.compile(
    r"\d{4}-\d\d-\d\d(?:[T _]\d\d[:-]\d\d(?:[:-]\d\d)?(?:[.,]\d+)?)?|\b\d\d?:\d\d:\d\d(?:[.,]\d+)?"
    r"|(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun) [A-Z][a-z]{2} [ \d]\d"
    r"|(?<![\d.])\d++(?:\.\d++)? ?(?:s|ms|secs?|seconds|it/s|s/it)\b"
)
_NAMED_NUMBER = re.compile(r"""(?<![\w/])([\w/]++)(["']?[:=] *+)-?\d[\d.]*+(?:e[-+]?\d+)?""")


@dataclass(frozen=True)
class CompareOptions:
    """The user's patterns, each of which may name series and outputs."""

    ignore: Sequence[str]
    compare: Sequence[str]

    def ignores(self, name: str) -> bool:
        return _matches(name, self.ignore)

    def must_compare(self, name: str) -> bool:
        return _matches(name, self.compare)

    def is_timing(self, name: str) -> bool:
        return is_timing(name) and not self.must_compare(name)


def _matches(name: str, patterns: Sequence[str]) -> bool:
    return any(name == p or fnmatchcase(name, p) or fnmatchcase(name, f"*/{p}") for p in patterns)


def is_timing(name: str) -> bool:
    """Return whether a name is that of a measure of the machine or the clock."""
    words = " ".join(_WORD.findall(name)).lower()
    return bool(_TIMING_WORDS.search(words)) and not _RESULT_WORDS.search(words)


def without_times(
    path: Path, renames: Mapping[str, str], is_time: Callable[[str], bool] = is_timing
) -> object | None:
    """Return the content of a small text file or archive without its times, or else None."""
    if path.stat().st_size > _MAX_BYTES:
        return None
    data = path.read_bytes()
    try:
        if data.startswith(b"PK\3\4"):  # Each member has the time at which it was added.
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                if sum(member.file_size for member in archive.infolist()) > 16 * _MAX_BYTES:
                    return None
                return [(member.filename, archive.read(member)) for member in archive.infolist()]
        if data.startswith(b"\x1f\x8b"):
            with gzip.open(io.BytesIO(data)) as file:
                inner = file.read(16 * _MAX_BYTES)
                return None if file.read(1) else inner
        text = data.decode()
        for new, old in renames.items():
            text = text.replace(new, old)
        if "\0" in text:
            return None
        return _without_time_columns(mask_times(text, is_time), is_time)
    except (OSError, ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error, csv.Error):
        return None


def mask_times(text: str, is_time: Callable[[str], bool] = is_timing) -> str:
    text = _TIME_OR_DURATION.sub("<time>", text)
    return _NAMED_NUMBER.sub(lambda m: f"{m[1]}{m[2]}<time>" if is_time(m[1]) else m[0], text)


def _without_time_columns(text: str, is_time: Callable[[str], bool]) -> object:
    header = text.partition("\n")[0]
    if not re.fullmatch(r"""[\w/ ".()-]*([,\t;][\w/ ".()-]+)+\r?""", header[:10_000]):
        return text
    names, *rows = csv.reader(io.StringIO(text), delimiter=max(",\t;", key=header.count))
    times = {index for index, name in enumerate(names) if is_time(name)}
    kept = [[cell for index, cell in enumerate(row) if index not in times] for row in rows]
    return [names, *kept] if times else text
