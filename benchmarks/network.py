"""Keeps trackers, some of which phone home, on loopback."""

import os
import subprocess

OFFLINE = {
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "DO_NOT_TRACK": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "WANDB_MODE": "offline",
    "WANDB_ERROR_REPORTING": "false",
}


class NotIsolatedError(Exception):
    pass


def isolated(command: list[str]) -> list[str]:
    """The command, in a new network namespace that has only `lo` up."""
    user = [] if os.geteuid() == 0 else ["--map-root-user"]
    return ["unshare", "--net", *user, "sh", "-c", 'ip link set lo up && exec "$@"', "-", *command]


def require_namespaces() -> None:
    try:
        subprocess.run(isolated(["true"]), check=True, capture_output=True, text=True)
    except (OSError, subprocess.CalledProcessError) as error:
        reason = getattr(error, "stderr", None) or str(error)
        raise NotIsolatedError(
            f"Cannot make a network namespace ({reason.strip()}), so no tracker was run. "
            "It takes Linux, `unshare`, `ip`, and either root or unprivileged user namespaces."
        ) from error
