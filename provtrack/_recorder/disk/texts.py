"""Keeps the text of small inputs, with its secrets redacted."""

import contextlib
import hashlib
from pathlib import Path

from provtrack._format.events import KeptText
from provtrack._recorder.disk.channel import Channel

MAX_INPUT_BYTES = 256 << 10


class Texts:
    """Keeps texts for one writer. Nothing here raises because of I/O."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    def read_input(self, path: Path, *, keep: bool) -> None:
        """Learn the secrets of an input that is a small text, and with `keep` store its text."""
        with contextlib.suppress(OSError):
            if not keep or not path.is_file() or path.stat().st_size > MAX_INPUT_BYTES:
                return
            data = path.read_bytes()
            if b"\0" not in data:
                kept = self._channel.objects.put_bytes(self._channel.redactor.source(data))
                event = KeptText(sha256=hashlib.sha256(data).hexdigest(), kept=kept)
                self._channel.emit(event, refers_to=[kept])
