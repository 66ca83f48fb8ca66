"""Turns what W&B logged into points: rows of values and media, system stats and console output."""

import hashlib
import importlib
import io
import json
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from provtrack._errors import BadValueError
from provtrack._format.events import Artifact, Gap
from provtrack._importers.draft import Draft
from provtrack._importers.formats.wandb_files.artifacts import add_artifact, inside
from provtrack._importers.values import Array, Image, SystemStat, Value, as_value
from provtrack._probes.redaction import Redactor

if TYPE_CHECKING:
    from provtrack._autolog.console import Console
    from provtrack._recorder.writer import Writer

_BOOKKEEPING = ("_step", "_timestamp", "_runtime", "_wandb")
_DEVICE = re.compile(r"(gpu|cpu)(\.process)?\.([0-9]+)\.(.+)")
# The stats that provtrack measures too, each with its name here, its scope and a factor.
_STATS = {
    "proc.memory.rssMB": ("memory_rss_bytes", "process", 2**20),
    "network.sent": ("network_send_cumulative_bytes", "host", 1),
    "network.recv": ("network_receive_cumulative_bytes", "host", 1),
    "gpu.gpu": ("gpu_utilization_percent", "device", 1),
    "gpu.memoryAllocatedBytes": ("gpu_memory_used_bytes", "device", 1),
    "gpu.temp": ("gpu_temperature_celsius", "device", 1),
    "gpu.powerWatts": ("gpu_power_watts", "device", 1),
    "gpu.smClock": ("gpu_clock_mhz", "device", 1),
    "gpu.memoryClock": ("gpu_memory_clock_mhz", "device", 1),
    "gpu.correctedMemoryErrors": ("gpu_ecc_corrected_errors_count", "device", 1),
    "gpu.uncorrectedMemoryErrors": ("gpu_ecc_uncorrected_errors_count", "device", 1),
}


def flatten(row: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield a row's values by name, with nested names joined by `/`. Media stay dictionaries."""
    for key, value in row.items():
        if isinstance(value, dict) and "_type" not in value and key != "_wandb":
            yield from flatten(value, f"{prefix}{key}/")
        elif value is not None and (prefix or key not in _BOOKKEEPING):
            yield prefix + key, value


class Points:
    """Adds the points of one attempt to a draft, at the time of the latest record that has one."""

    def __init__(self, draft: Draft, attempt: int, files: Path | None) -> None:
        self._draft, self._attempt, self._files = draft, attempt, files
        self.redactor = Redactor()
        self.time_us: int | None = None
        self._consoles: dict[str, Console] = {}

    def add(self, name: str, value: Any, step: int | None, context: str | None = None) -> None:
        """Add a value of the history or the summary. One that is not usable costs no other."""
        try:
            if isinstance(value, dict):
                items = list(self._media(name, value, step))
            else:
                plain = as_value(value)
                items = [] if plain is None else [(name, plain)]
            for item_name, item in items:
                kept = self.redactor.text(item) if isinstance(item, str) else item
                self.log_one(item_name, kept, step, context)
        except FileNotFoundError:
            self._draft.leave_out("media whose files are missing or changed")
        except (BadValueError, ValueError, TypeError, LookupError, OSError, struct.error):
            self._draft.leave_out("values that cannot be read or have no usable name")

    def add_stat(self, key: str, value: Any, host: str | None) -> None:
        """Add a system stat. One that provtrack does not measure is named `wandb.<key>`."""
        if isinstance(value, dict):
            for inner, item in value.items():
                self.add_stat(f"{key}.{inner}", item, host)
        elif isinstance(value, int | float):
            match, device = _DEVICE.fullmatch(key), None
            if match:
                key, device = f"{match[1]}{match[2] or ''}.{match[4]}", match[1] + match[3]
            name, scope, factor = _STATS.get(key, (f"wandb.{key}", None, 1))
            # The table has no context, which here keeps the series of two devices apart.
            self.log_one(name, SystemStat(float(value * factor), host, device, scope), None, device)

    def add_output(self, stream: str, text: str) -> None:
        if stream not in self._consoles:
            from provtrack._autolog.console import Console  # It is slow to import.

            self._consoles[stream] = Console(cast("Writer", self), stream)
        self._consoles[stream].add(text)

    def close(self) -> None:
        for console in self._consoles.values():
            console.close()

    # These four are all that a `Console` uses of a `Writer`.

    @property
    def points(self) -> "Points":
        return self

    channel = points

    def log_one(self, name: str, value: Value, step: int | None, context: str | None) -> None:
        self._draft.add(name, value, step, self.time_us, context, 0, self._attempt)

    def gap(self, kind: str, message: str, *, affects: list[str], quiet: bool = True) -> None:
        events = self._draft.buffer(self._attempt, 0).events
        if not any(isinstance(event, Gap) and event.message == message for event in events):
            events.append(Gap(kind=kind, affects=affects, message=message))

    def _media(
        self, name: str, media: dict[str, Any], step: int | None
    ) -> Iterator[tuple[str, Value]]:
        kind = media["_type"]
        if media.keys() & {"boxes", "masks", "all_boxes", "all_masks"}:
            self._draft.leave_out("the boxes and masks of images")
        if kind == "histogram":
            yield name, _histogram(media)
        elif kind in ("image-file", "images/separated"):
            is_one = kind == "image-file"
            for file in [media["path"]] if is_one else media["filenames"]:
                image = _as_png(self._read(file, media.get("sha256")))
                if image is None:
                    self._draft.leave_out("images that are not PNG, which need Pillow")
                else:
                    yield name, image
            for caption in [media.get("caption")] if is_one else media.get("captions") or ():
                if caption is not None:
                    yield f"{name}/caption", str(caption)
        elif kind == "table-file":
            table = json.loads(self._read(media["path"], media.get("sha256")))
            content = {"columns": table["columns"], "data": table["data"]}
            yield name, json.dumps(content, ensure_ascii=False)
        elif "path" in media:  # Audio, video, HTML and plots have no table here.
            path = self._file(media["path"])
            event = Artifact(role="output", name=name, kind="file", step=step, path=str(path))
            add_artifact(self._draft, self._attempt, event, path)
        else:
            self._draft.leave_out(f"values of W&B's type {kind}")

    def _file(self, name: str) -> Path:
        path = inside(self._files, name.replace("\\", "/"))  # Windows writes backslashes.
        if path is None or not path.is_file():
            raise FileNotFoundError(name)
        return path

    def _read(self, name: str, sha256: str | None) -> bytes:
        data = self._file(name).read_bytes()
        if sha256 not in (None, hashlib.sha256(data).hexdigest()):
            raise FileNotFoundError(name)
        return data


def _histogram(media: dict[str, Any]) -> Array:
    """Return rows of (left edge, right edge, count)."""
    counts, packed = np.array(media["values"], float), media.get("packedBins")
    if packed:
        edges = packed["min"] + packed["size"] * np.arange(len(counts) + 1)
    else:
        edges = np.array(media["bins"], float)
    return Array(np.stack([edges[:-1], edges[1:], counts], axis=1), "histogram")


def _as_png(data: bytes) -> Image | None:
    """Return the image, or None if it needs converting and Pillow is not installed."""
    if not data.startswith(b"\x89PNG"):
        try:
            pillow = importlib.import_module("PIL.Image")
        except ImportError:
            return None
        png = io.BytesIO()
        pillow.open(io.BytesIO(data)).convert("RGB").save(png, "PNG")
        data = png.getvalue()
    width, height = struct.unpack_from(">II", data, 16)
    return Image(data, height, width)
