"""Makes a file share another's blocks on disk until either is written to: a reflink."""

import struct
import sys
from typing import BinaryIO

_FICLONERANGE = 0x4020940D  # `fcntl` has the name from Python 3.12 on


def clone_range(source: BinaryIO, target: BinaryIO, offset: int, size_bytes: int) -> bool:
    """Clone a range to the same place in the target. Return whether the filesystem did so."""
    if sys.platform != "linux":
        return False
    try:
        import fcntl

        request = struct.pack("qQQQ", source.fileno(), offset, size_bytes, offset)
        fcntl.ioctl(target, getattr(fcntl, "FICLONERANGE", _FICLONERANGE), request)
    except (ImportError, OSError):
        return False
    return True
