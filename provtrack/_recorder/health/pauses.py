"""Remembers where a rank has paused and gone on, so that it is not taken to hang there again."""

import statistics
import time
from collections import deque
from collections.abc import Sequence

from provtrack._probes.program.stacks import Call

Place = tuple[object, ...]

MIN_STALL_S = 10.0
_TIMES_THE_USUAL_GAP = 5
_TIMES_THE_LONGEST_PAUSE = 3
_RECENT_SAMPLES = 10
_MIN_BUSY_SHARE = 0.15
_MAX_PLACES = 10_000
# These parts of torch start the user's code, so a stack goes on beyond them.
_LAUNCHERS = ("torch.multiprocessing", "torch.distributed.elastic", "torch.utils._contextlib")
_COMPILERS = ("torch._dynamo.convert_frame", "torch._inductor.compile_fx")
_WORKING = (
    *("torch.nn.modules", "torch.serialization", "torch.distributed.checkpoint"),
    *("importlib", "_frozen_importlib"),
)


class Pauses:
    """Follows the current pause by samples of the training thread's stack."""

    def __init__(self) -> None:
        self._gaps_s: deque[float] = deque(maxlen=50)
        self._longest_s: dict[Place, float] = {}
        self._places: set[Place] = set()  # of the current pause
        self._recent: deque[Sequence[Call]] = deque(maxlen=_RECENT_SAMPLES)
        self._clocks_s: deque[tuple[float, float]] = deque(maxlen=_RECENT_SAMPLES)  # wall and CPU

    @property
    def stall_s(self) -> float:
        """The silence after which the rank's stacks are worth recording."""
        usual_gap_s = statistics.median(self._gaps_s) if self._gaps_s else 0.0
        return max(MIN_STALL_S, _TIMES_THE_USUAL_GAP * usual_gap_s)

    @property
    def usual_s(self) -> float:
        """The longest pause that ended, at any place where this one has lately been."""
        places = map(_place_of, self._recent)
        return max((self._longest_s.get(place, 0.0) for place in places), default=0.0)

    @property
    def limit_s(self) -> float:
        """The silence after which this pause is unlike any before it."""
        return max(self.stall_s, _TIMES_THE_LONGEST_PAUSE * self.usual_s)

    @property
    def is_computing(self) -> bool:
        """Whether the thread is compiling, or moving through a model, a save or an import."""
        if self._recent and any(call.module in _COMPILERS for call in self._recent[-1]):
            return True
        # Lines are left out, or a loop that polls would pass for work.
        paths = {tuple((call.module, call.function) for call in stack) for stack in self._recent}
        is_working = any(module.startswith(_WORKING) for path in paths for module, _ in path)
        return is_working and len(paths) > 1

    @property
    def is_using_the_cpu(self) -> bool:
        if len(self._clocks_s) < 2:
            return False
        (began_s, cpu_began_s), (ended_s, cpu_ended_s) = self._clocks_s[0], self._clocks_s[-1]
        return cpu_ended_s - cpu_began_s > _MIN_BUSY_SHARE * (ended_s - began_s)

    def add_sample(self, stack: Sequence[Call]) -> None:
        self._clocks_s.append((time.monotonic(), time.process_time()))
        self._recent.append(stack)
        if len(self._places) < _MAX_PLACES:
            self._places.add(_place_of(stack))

    def end(self, silent_s: float) -> None:
        """Note that there has been progress, after so long without."""
        self._gaps_s.append(silent_s)
        for place in self._places:
            if place in self._longest_s or len(self._longest_s) < _MAX_PLACES:
                self._longest_s[place] = max(silent_s, self._longest_s.get(place, 0.0))
        self._places.clear()
        self._recent.clear()
        self._clocks_s.clear()


def _place_of(stack: Sequence[Call]) -> Place:
    """Name the user's lines and the libraries' functions, down to the first call into torch."""
    place: list[object] = []
    for call in stack:
        place.append((call.file, call.function if call.is_in_library else call.line))
        if call.module.startswith("torch.") and not call.module.startswith(_LAUNCHERS):
            break
    return tuple(place)
