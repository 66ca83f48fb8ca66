"""Counts the processes of a writer's cgroup that the kernel kills for want of memory."""

from collections.abc import Callable

from provtrack._forks import no_fork


class OomKills:
    """A process that is killed records nothing, so those that outlive it keep the count."""

    def __init__(self) -> None:
        self._read: Callable[[], int | None] = lambda: None
        self._at_start: int | None = None

    def start(self) -> None:
        with no_fork():
            from provtrack._probes.sensors.cgroup import find_oom_counter
        self._read = find_oom_counter()
        self._at_start = self._read()

    def since_start(self) -> int | None:
        """Return the count, or None if there is no cgroup that shows it."""
        now = self._read()
        return None if now is None or self._at_start is None else max(now - self._at_start, 0)
