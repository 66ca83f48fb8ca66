"""Tells the numbers that measure the machine or the moment from those that are results."""

import csv
import gzip
import io
import re
import zipfile
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path

_MAX_BYTES = 16 << 20
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_OF_THE_MACHINE = re.compile(
    r"\b(time|timestamp|date|datetime|runtime|walltime|duration|elapsed|latency|seconds?|secs?"
    r"|throughput|speed|fps|mfu|tflops|memory|mem|rss|utili[sz]ation|watts|joules)\b"
    r"|. m?s$|\b(created|started|finished|updated) at$"
)
_OF_THE_MODEL = re.compile(r"\b(loss|acc|accuracy|err|error|mse|mae|rmse|score|reward)\b")
_MOMENT = re.compile(
    r"\d{4}-\d\d-\d\d(?:[T _]\d\d[:-]\d\d(?:[:-]\d\d)?(?:[.,]\d+)?)?|\b\d\d?:\d\d:\d\d(?:[.,]\d+)?"
    r"|(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun) [A-Z][a-z]{2} [ \d]\d"
    r"|(?<![\d.])\d++(?:\.\d++)? ?(?:s|ms|secs?|seconds|it/s|s/it)\b"
)
_NAMED_NUMBER = re.compile(r"""(?<![\w/])([\w/]++)(["']?[:=] *+)-?\d[\d.]*+(?:e[-+]?\d+)?""")


def is_timing(name: str) -> bool:
    words = " ".join(_WORD.findall(name)).lower()
    return bool(_OF_THE_MACHINE.search(words)) and not _OF_THE_MODEL.search(words)


def without_times(
    path: Path, renames: Mapping[str, str], is_time: Callable[[str], bool] = is_timing
) -> object | None:
    """What is left of a small text file or archive once times are out. None for other files."""
    if path.stat().st_size > _MAX_BYTES:
        return None
    data = path.read_bytes()
    try:
        if data.startswith(b"PK\3\4"):  # each member has the time at which it was added
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                if sum(each.file_size for each in archive.infolist()) > 16 * _MAX_BYTES:
                    return None
                return [(each.filename, archive.read(each)) for each in archive.infolist()]
        if data.startswith(b"\x1f\x8b"):
            with gzip.open(io.BytesIO(data)) as file:
                inner = file.read(16 * _MAX_BYTES)
                return None if file.read(1) else inner
        text = data.decode()
        for new, old in renames.items():
            text = text.replace(new, old)
        if "\0" in text:
            return None
        return _without_time_columns(without_moments(text, is_time), is_time)
    except (OSError, ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error, csv.Error):
        return None


def without_moments(text: str, is_time: Callable[[str], bool] = is_timing) -> str:
    text = _MOMENT.sub("<time>", text)
    return _NAMED_NUMBER.sub(lambda m: f"{m[1]}{m[2]}<time>" if is_time(m[1]) else m[0], text)


def _without_time_columns(text: str, is_time: Callable[[str], bool]) -> object:
    header = text.partition("\n")[0]
    if not re.fullmatch(r"""[\w/ ".()-]*([,\t;][\w/ ".()-]+)+\r?""", header[:10_000]):
        return text
    names, *rows = csv.reader(io.StringIO(text), delimiter=max(",\t;", key=header.count))
    times = {index for index, name in enumerate(names) if is_time(name)}
    kept = [[cell for index, cell in enumerate(row) if index not in times] for row in rows]
    return [names, *kept] if times else text
