"""Starts a command as root, as an ordinary user, or in a container that denies fanotify.

As a program, it takes one of `KERNELS` and the command.
"""

import ctypes
import errno
import os
import platform
import struct
import sys

KERNELS = ["root", "user", "container"]
_FANOTIFY_INIT = {"x86_64": 300, "aarch64": 262}.get(platform.machine())
_PR_SET_SECCOMP, _PR_CAPBSET_DROP, _PR_SET_NO_NEW_PRIVS = 22, 24, 38
_CAP_SYS_ADMIN = 21


def prefix(kernel):
    """Return the words to put before a command, or skip the test where that cannot be had."""
    import pytest

    from provtrack._autolog.files.native.notify import Fanotify

    if sys.platform != "linux" or _FANOTIFY_INIT is None:
        pytest.skip("It needs Linux.")
    if kernel == "root" and os.geteuid() != 0:
        pytest.skip("It needs root.")
    if kernel != "container":
        try:
            os.close(Fanotify().descriptor)
        except OSError as error:
            pytest.skip(f"It needs fanotify: {error}.")
    return [sys.executable, "-S", __file__, kernel]


def _drop_privilege(libc):
    """fanotify tells a user from root by this one capability. Files stay readable without it."""
    if os.geteuid() == 0:
        assert libc.prctl(_PR_CAPBSET_DROP, _CAP_SYS_ADMIN, 0, 0, 0) == 0


def _deny_fanotify(libc):
    """Install the rule that Docker's default seccomp profile has."""
    steps = [
        (0x20, 0, 0, 0),  # load the number of the call
        (0x15, 0, 1, _FANOTIFY_INIT),  # unless it is this one, skip a step
        (0x06, 0, 0, 0x50000 | errno.EPERM),  # fail
        (0x06, 0, 0, 0x7FFF0000),  # allow
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    assert libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0
    assert libc.prctl(_PR_SET_SECCOMP, 2, program, 0, 0) == 0


if __name__ == "__main__":
    kernel, *command = sys.argv[1:]
    if kernel != "root":
        _drop_privilege(ctypes.CDLL(None))
    if kernel == "container":
        _deny_fanotify(ctypes.CDLL(None))
    os.execvp(command[0], command)
