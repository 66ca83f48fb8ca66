"""Tells a rank that leaves whether it is the last of its attempt, without listing all the others.

One heartbeat of a peer settles that. So a rank first tries its neighbours, and then the peers that
an earlier listing found, which are in `claims/<launch>.peers`. Those files only say where to look.
"""

import contextlib
import itertools
import os
from collections.abc import Iterator
from pathlib import Path

from provtrack._format.atomic import write_unsynced
from provtrack._format.paths import RunPaths, WriterId
from provtrack._recorder.lifecycle.roster import joined_as

_MAX_LISTED = 64
_MIN_WORTH_NOTING = 8


def has_peers(paths: RunPaths, me: WriterId) -> bool:
    """Return whether another writer of this launch has a heartbeat. Remove this one's first."""
    note = paths.claims / f"{me.launch}.peers"
    if any(_has_heartbeat(paths, peer) for peer in _likely_peers(paths, me, note)):
        return True
    peers = _list_some_peers(paths, me)
    if len(peers) >= _MIN_WORTH_NOTING:
        with contextlib.suppress(OSError):
            write_unsynced(note, " ".join(map(str, peers)).encode())
    return bool(peers)


def _likely_peers(paths: RunPaths, me: WriterId, note: Path) -> Iterator[WriterId]:
    for rank in (me.rank + 1, me.rank - 1, 0):
        with contextlib.suppress(OSError, ValueError):
            yield from joined_as(paths, me.launch, rank)
    with contextlib.suppress(OSError, ValueError):
        noted = map(WriterId.of, note.read_text(encoding="ascii").split())
        yield from (peer for peer in noted if peer and peer.launch == me.launch)


def _has_heartbeat(paths: RunPaths, writer: WriterId) -> bool:
    # It is opened, because NFS may answer `stat` from its cache for a file that is gone.
    try:
        os.close(os.open(paths.heartbeat(writer), os.O_RDONLY))
    except OSError:
        return False
    return True


def _list_some_peers(paths: RunPaths, me: WriterId) -> list[WriterId]:
    try:
        with os.scandir(paths.heartbeats) as entries:
            writers = (WriterId.of(entry.name) for entry in entries)
            peers = (writer for writer in writers if writer and writer.launch == me.launch)
            return list(itertools.islice(peers, _MAX_LISTED))
    except (FileNotFoundError, NotADirectoryError):
        return []
