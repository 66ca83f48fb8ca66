"""Takes a secret out of what a writer had recorded before the secret became known.

A program may print a value, or get it as `-p X`, and only later log it as `password`. This is the
one case in which a writer replaces its own records.
"""

import contextlib
import os

from provtrack._format.lines import redact_again
from provtrack._format.paths import stable_hex
from provtrack._recorder.disk.channel import Channel


class LateSecrets:
    """Watches for secrets that are new to one writer. Call `check` on the flusher's thread."""

    def __init__(self, channel: Channel, *, has_peers: bool) -> None:
        self._channel, self._redactor = channel, channel.redactor
        self._has_peers = has_peers
        self._n_checked = len(self._redactor.known)
        self._join_peers()

    def check(self) -> None:
        self._join_peers()
        self._redactor.learn_environment()
        known, flusher = self._redactor.known, self._channel.flusher
        n_known = len(known)
        if n_known == self._n_checked:
            return
        with contextlib.suppress(OSError):  # the next check tries again
            # Compaction redacts the texts again, and removes the segment.
            flusher.seal_segment_if(self._holds_a_secret)
            if not self._is_summarised():
                flusher.replace_events(lambda data: redact_again(data, known.redact))
            self._n_checked = n_known

    def _holds_a_secret(self, segment: bytes) -> bool:
        text = segment.decode(errors="replace")
        return self._redactor.known.redact(text) != text

    def _is_summarised(self) -> bool:
        """Whether run.json holds a checksum of these events, so that a change would be damage."""
        summary = self._channel.paths.summary
        return summary.exists() and f"events/{self._channel.id}".encode() in summary.read_bytes()

    def _join_peers(self) -> None:
        """Share secrets with this machine's other ranks, if no common parent has seen to that.

        The first of them leaves its address in the store. Only the same user can open that address.
        """
        if not self._has_peers or self._redactor.is_sharing or os.name != "posix":
            return
        task = f"secrets-{stable_hex(16, os.uname().nodename)}"
        note = self._channel.paths.claims / f"{self._channel.id.launch}.{task}"
        with contextlib.suppress(OSError, ValueError):
            if self._channel.claim(task):
                note.write_text(self._redactor.address() or "")
            else:
                self._redactor.join(note.read_text())
