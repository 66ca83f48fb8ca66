"""A directory's identity: the SHA-256 of its manifest, which is what `sha256sum` would print.

A manifest has one line for each file, sorted by the bytes of its relative path.
"""

import hashlib
import os
import re
from collections.abc import Iterable

from provtrack._format.events import Content, Member

_LINE = re.compile(rb"(\\?)([0-9a-f]{64})  (.+)")
_ESCAPES = {b"\\": b"\\\\", b"\n": b"\\n", b"\r": b"\\r"}
_UNESCAPES = {escaped: plain for plain, escaped in _ESCAPES.items()}


def encode_manifest(members: Iterable[Member]) -> bytes:
    lines = []
    for path, sha256 in sorted((os.fsencode(m.path), m.sha256) for m in members):
        escaped = re.sub(rb"[\\\n\r]", lambda match: _ESCAPES[match[0]], path)
        prefix = b"" if escaped == path else b"\\"  # marks a line whose path is escaped
        lines.append(b"%s%s  %s\n" % (prefix, sha256.encode(), escaped))
    return b"".join(lines)


def decode_manifest(manifest: bytes) -> list[Member]:
    members = []
    for is_escaped, sha256, path in _LINE.findall(manifest):
        if is_escaped:
            path = re.sub(rb"\\[\\nr]", lambda match: _UNESCAPES[match[0]], path)
        members.append(Member(path=os.fsdecode(path), sha256=sha256.decode()))
    return members


def directory_content(members: list[Member]) -> Content:
    return Content(
        sha256=hashlib.sha256(encode_manifest(members)).hexdigest(),
        size_bytes=sum(member.size_bytes or 0 for member in members),
        n_files=len(members),
        members=members,
    )
