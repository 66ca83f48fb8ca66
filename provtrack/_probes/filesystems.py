"""Finds out, on Linux, how far a file's times can be trusted to show that it has changed."""

import contextlib
import os
import re
from pathlib import Path
from typing import NamedTuple

# On these, every change sets a file's change time, and no program can set it back. That is not so
# on FAT or FUSE, in an image such as squashfs, or for a memory map on tmpfs.
_LOCAL_TYPES = {"bcachefs", "btrfs", "ext3", "ext4", "f2fs", "overlay", "xfs", "zfs"}
_NETWORK_TYPES = {"beegfs", "ceph", "gpfs", "lustre", "nfs", "nfs4", "wekafs"}
_TYPES_WITH_WHOLE_SECONDS = {"beegfs", "lustre"}
_SHARED_MAP = re.compile(rb" rw[x-]s \S+ \S+ ([0-9]+) ")


class Filesystem(NamedTuple):
    """A filesystem that keeps true change times."""

    name: str  # equal in two processes only if an inode number means the same file in both
    has_whole_seconds: bool


def filesystem_of(descriptor: int) -> Filesystem | None:
    """Return an open file's filesystem, unless a change to the file might not show in its times."""
    try:
        about_file = Path(f"/proc/self/fdinfo/{descriptor}").read_text()
        mount_id = re.findall(r"mnt_id:\s*([0-9]+)", about_file)[0]
        mounts = os.fsdecode(Path("/proc/self/mountinfo").read_bytes()).split("\n")
        (mount,) = (line for line in mounts if line.startswith(f"{mount_id} "))
        place, _, origin = (part.split(" ") for part in mount.partition(" - "))
        mount_point, kind, source = place[4], origin[0], origin[1]
        if kind in _NETWORK_TYPES:
            return Filesystem(f"{kind} {source} {mount_point}", kind in _TYPES_WITH_WHOLE_SECONDS)
        if kind in _LOCAL_TYPES:
            # Only this boot, since a crash can leave a file with its times but not its bytes.
            boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
            return Filesystem(f"{boot} {os.fstat(descriptor).st_dev}", False)
    except (OSError, LookupError, ValueError):
        return None
    return None


def inodes_in_shared_maps() -> set[int]:
    """Return the inodes that a visible process maps in a way that can write to the file.

    A write to a mapped page that is already dirty sets no time.
    """
    inodes: set[int] = set()
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):  # it has ended, or is another user's
            inodes.update(map(int, _SHARED_MAP.findall(Path(f"/proc/{pid}/maps").read_bytes())))
    return inodes
