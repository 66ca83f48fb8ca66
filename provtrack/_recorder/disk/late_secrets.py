"""Takes a secret out of what a writer had recorded before the secret became known.

A program may print a value, or get it as `-p X`, and only later log it as `password`. This is the
one case in which a writer replaces its own records.
"""

import contextlib
import os
from pathlib import Path

from provtrack._format.events import KeptText
from provtrack._format.lines import redact_again
from provtrack._format.packs import written_s
from provtrack._format.paths import names_in, stable_hex
from provtrack._recorder.disk.channel import Channel
from provtrack._recorder.disk.texts import kept_by
from provtrack._recorder.threads import Deadline
from provtrack._storage.objects import referenced_digests

_SEARCH_S = 1.0  # the longest search for other runs that need an object
_CLOCK_TICK_S = 2.0


class LateSecrets:
    """Watches for secrets that are new to one writer. Call `check` on the flusher's thread."""

    def __init__(self, channel: Channel, *, has_peers: bool) -> None:
        self._channel, self._redactor, self._kept = channel, channel.redactor, kept_by(channel)
        self._has_peers = has_peers
        self._n_secrets = self._n_secrets_at_start = len(self._redactor.known)
        self._checked: set[str] = set()  # the texts that hold none of those secrets
        self._replaced: set[str] = set()
        self._join_peers()

    def check(self) -> None:
        self._join_peers()
        self._redactor.learn_environment()
        n_secrets = len(self._redactor.known)
        has_news = n_secrets > self._n_secrets
        if n_secrets == self._n_secrets_at_start:
            return
        with contextlib.suppress(OSError):  # the next check tries again
            if has_news:
                self._checked = set()
                # Compaction redacts the texts again, and removes the segment.
                self._channel.flusher.seal_segment_if(self._holds_a_secret)
            self._redact_events_and_texts(has_news=has_news)
            self._n_secrets = n_secrets

    def _holds_a_secret(self, segment: bytes) -> bool:
        return self._redactor.known.redact_bytes(segment) != segment

    def _redact_events_and_texts(self, *, has_news: bool) -> None:
        channel, kept, known = self._channel, self._kept, self._redactor.known
        # A text that was being stored during one check is found by the next.
        unchecked = {*kept.copies, *kept.outputs} - self._checked - self._replaced
        if not (has_news or unchecked) or self._is_summarised():
            return
        objects = self._redacted_anew(unchecked)
        channel.flusher.replace_events(lambda data: redact_again(data, known.redact, objects))
        self._checked |= unchecked
        for old, new in objects.items():
            if old not in kept.redacted:  # it was the real file
                channel.flusher.add_event(KeptText(sha256=old, kept=new))
            kept.redacted.add(new)
            kept.copies.append(new)
            self._replaced.add(old)
            self._remove_or_warn(old)

    def _redacted_anew(self, digests: set[str]) -> dict[str, str]:
        """Store a new copy of each text that holds a secret, and return its digest by the old."""
        changed = {}
        for sha256 in digests:
            with contextlib.suppress(FileNotFoundError):
                data = self._channel.paths.store.object(sha256).read_bytes()
                redacted = self._redactor.known.redact_bytes(data)
                if redacted != data:
                    changed[sha256] = self._channel.objects.put_bytes(redacted)
        return changed

    def _remove_or_warn(self, sha256: str) -> None:
        path = self._channel.paths.store.object(sha256)
        with contextlib.suppress(FileNotFoundError):  # another rank has removed it
            if sha256 not in self._kept.outputs and not self._may_be_needed(sha256, path):
                path.unlink()
                return
            self._channel.notice(
                "late secret",
                f"{path} was stored before a secret in it was known as one, and may still be "
                "there. Reports and crates of this run leave the secret out.",
            )

    def _may_be_needed(self, sha256: str, path: Path) -> bool:
        """Whether an event that was written since the object was may count on its bytes."""
        store, deadline = self._channel.paths.store, Deadline(_SEARCH_S)
        since = path.stat().st_mtime - _CLOCK_TICK_S
        for run in map(store.run, names_in(store.runs)):
            for file in (run.events / name for name in names_in(run.events)):
                with contextlib.suppress(FileNotFoundError):
                    if written_s(file) >= since and self._needs(run.read_bytes(file), sha256):
                        return True
            if not deadline.left_s:
                return True
        return False

    def _needs(self, events: bytes, sha256: str) -> bool:
        """Most events name a file only by its digest. These three kinds need its object."""
        lines = events.splitlines()
        storing = [line for line in lines if b'"type":"code"' in line or b'"stored":true' in line]
        is_kept = f'"kept":"{sha256}"'.encode() in events
        return is_kept or sha256 in referenced_digests(self._channel.paths.store, storing)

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
