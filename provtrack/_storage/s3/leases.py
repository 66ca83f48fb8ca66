"""A heartbeat in a bucket: the writer's last beat and, if it was running, the time of the sync.

A beat is good for a minute, but syncs may be much further apart. So a sync that finds a writer
running grants it a lease: readers count it as running until the next sync, or for `LEASE_S`.
"""

import time
from datetime import datetime
from pathlib import Path

LEASE_S = 2 * 3600


def encode(beat: datetime, *, is_running: bool) -> bytes:
    times = [beat.timestamp(), time.time()] if is_running else [beat.timestamp()]
    return b"".join(b"%012d\n" % seconds for seconds in times)


def holds(heartbeat: Path) -> bool:
    try:
        return time.time() - int(heartbeat.read_bytes().split()[1]) < LEASE_S
    except (OSError, ValueError, IndexError, OverflowError):
        return False
