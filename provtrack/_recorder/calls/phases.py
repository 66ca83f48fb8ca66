"""Times the parts of a step."""

import functools
import inspect
import sys
import threading
from collections.abc import Callable
from math import nan
from time import perf_counter_ns, time_ns
from typing import Any, ParamSpec, TypeAlias, TypeVar

from provtrack._errors import BadTypeError, RunStateError, short_repr
from provtrack._format import layouts
from provtrack._format.layouts import NO_STEP
from provtrack._recorder.calls import checks
from provtrack._recorder.calls.cuda import timing_event
from provtrack._recorder.calls.devices import Devices
from provtrack._recorder.calls.dynamo import untraced
from provtrack._recorder.disk.channel import Channel
from provtrack._unpatched import unpatched

P = ParamSpec("P")
R = TypeVar("R")
_pack = layouts.PHASE_RECORD.pack
_MAX_CACHED_LAYOUTS = 10_000
_MAX_FINISHED = 20_000
_FIELDS = 5
_SMALL_STEPS = 2**30 - 1  # below this, Python compares integers without a call
# A getter is called on entry, since code is decorated long before its run starts.
PhasesOrGetter: TypeAlias = "Phases | Callable[[], Phases | None]"
Timestamp: TypeAlias = tuple[int, Any]  # the host's clock and the device's event
# An open phase: its seq, `Phases`, the thread's open phases, layout, name, step, context, and the
# event and the time of its beginning. The seq comes first, so that two entries compare at once.
_Entry: TypeAlias = tuple[int, "Phases", list[Any], bytes, str, int | None, str | None, Any, int]


def phase_layout(name: Any, context: Any, parent: str | None) -> bytes:
    labels = {"context": checks.context(context), "parent": checks.optional_name(parent, "A name")}
    return layouts.encode_layout("phases", [checks.name(name)], "d", **labels)


@functools.lru_cache(1024)
def _layout_without_parent(name: str, context: str | None) -> bytes:
    return phase_layout(name, context, None)


class _ThreadState(threading.local):
    def __init__(self, started_ns: int, by_thread: dict[int, list[_Entry]]) -> None:
        self.open: list[_Entry] = []
        by_thread[unpatched("_thread", "get_ident")()] = self.open
        self.mark: Timestamp = started_ns, None


class Phases:
    """Records one writer's phases. Nesting and marks are followed for each thread apart.

    After a step's arithmetic the CPU's caches are cold, and every call and attribute costs several
    times what it does in a loop. So a phase only leaves its numbers in `finished`, and the flusher
    makes records of many at once.
    """

    def __init__(self, channel: Channel, devices: Devices) -> None:
        self._buffer, self.seq = channel.flusher.buffer, channel.flusher.seq
        self._open_by_thread: dict[int, list[_Entry]] = {}
        self.thread = _ThreadState(perf_counter_ns(), self._open_by_thread)
        # By context, and then by name, or by name and parent for a phase within another.
        self.layouts: dict[Any, dict[Any, bytes]] = {}
        self._n_layouts = 0
        # For each phase: its layout, seq, step, beginning and end. Tuples would wake the collector.
        self.finished: list[Any] = []
        self.max_finished = 0
        self.refresh_limit()
        torch = sys.modules.get("torch")
        self.may_use_cuda = torch is None or torch.backends.cuda.is_built()
        self.has_ended = False
        self._times = devices.times
        channel.flusher.before_write.append(self._record_finished)

    def refresh_limit(self) -> None:
        """Let no phase wait for the flusher if every record is to be written at its call."""
        self.max_finished = _MAX_FINISHED * _FIELDS if self._buffer.threshold > 0 else 0

    def layout(self, name: Any, context: Any, parent: str | None) -> bytes:
        layout = phase_layout(name, context, parent)
        if self._n_layouts > _MAX_CACHED_LAYOUTS:
            self.layouts, self._n_layouts = {}, 0
        self.layouts.setdefault(context, {})[name if parent is None else (name, parent)] = layout
        self._n_layouts += 1
        return layout

    def mark(self, name: str, step: int | None, context: str | None) -> None:
        """Record a phase that began at the last mark."""
        phase = new_phase(self, name, step, context).__enter__()
        seq, _, stack, layout, _, step, _, event, now_ns = phase._entries.pop()
        stack.pop()
        last_mark, self.thread.mark = self.thread.mark, (now_ns, event)
        self.put(layout, seq, step, last_mark, (now_ns, event))

    def log(self, name: Any, start: Any, duration_s: Any, step: Any, context: Any) -> None:
        """Record a phase that was timed elsewhere."""
        layout = _layout_without_parent(checks.name(name), checks.context(context))
        at_ns = checks.time_ns(start, "start")
        seconds = checks.number(duration_s, "duration_s", minimum=0)
        step = NO_STEP if step is None else checks.step(step)
        self._buffer.put(layout, _pack(next(self.seq), at_ns, step, seconds, nan))

    def open_in(self, thread: int) -> list[str]:
        """List the phases that a thread is in, outermost first. Any thread may ask."""
        return [entry[4] for entry in self._open_by_thread.get(thread, []).copy()]

    def moment(self) -> Timestamp:
        return perf_counter_ns(), timing_event() if self.may_use_cuda else None

    def put_past(self, layout: bytes, step: int, began: Timestamp, ended: Timestamp) -> None:
        """Record a phase that is known to be one only once it is over."""
        if began[1] is None and len(self.finished) < self.max_finished:
            self.finished.extend((layout, next(self.seq), step, began[0], ended[0]))
        else:
            self.put(layout, next(self.seq), step, began, ended)

    def put(
        self, layout: bytes, seq: int, step: int | None, began: Timestamp, ended: Timestamp
    ) -> None:
        """Record a phase now, or once the device has timed it. The caller does not wait."""
        at_ns, seconds = began[0] + _clock_offset_ns(), (ended[0] - began[0]) / 1e9
        fields = seq, at_ns, NO_STEP if step is None else step, seconds
        if began[1] is None or ended[1] is None:
            self._buffer.put(layout, _pack(*fields, nan))
        else:
            self._times.add(layout, fields, began[1], ended[1])

    def _record_finished(self) -> None:
        count = len(self.finished)
        if not count:
            return
        numbers, put, offset_ns = iter(self.finished[:count]), self._buffer.put, _clock_offset_ns()
        del self.finished[:count]
        for layout, seq, step, began_ns, ended_ns in zip(*[numbers] * _FIELDS, strict=True):
            step, seconds = NO_STEP if step is None else step, (ended_ns - began_ns) / 1e9
            put(layout, _pack(seq, began_ns + offset_ns, step, seconds, nan))


def _clock_offset_ns() -> int:
    """Return the time of day less `perf_counter_ns`, read with no other thread in between."""
    for _ in range(5):
        before_ns, now_ns, after_ns = perf_counter_ns(), time_ns(), perf_counter_ns()
        if after_ns - before_ns < 20_000:
            break
    return now_ns - after_ns


@untraced
def new_phase(source: PhasesOrGetter, name: str, step: int | None, context: str | None) -> "Phase":
    """Make a phase. A constructor would be called through C, which costs more."""
    if type(name) is not str and callable(name):
        raise BadTypeError(f'{short_repr(name)} is not a name. Write @phase("name").')
    phase = Phase()
    phase._given, phase._entries = (source, name, step, context), []
    return phase


@untraced
class Phase:
    """What `phase` returns: a context manager, and a decorator that times each call."""

    __slots__ = ("_entries", "_given")
    _given: tuple[PhasesOrGetter, str, int | None, str | None]
    _entries: list[_Entry]  # it may be open in several threads, or within itself

    def __enter__(self) -> "Phase":
        source, name, step, context = self._given
        phases = source if type(source) is Phases else source()  # type: ignore[operator]
        if phases is None:
            return self
        if type(step) is not int or not 0 <= step < _SMALL_STEPS:
            step = checks.optional_step(step)
        stack, parent = phases.thread.open, None
        key: object = name
        if stack:
            parent, outer_step, outer_context = stack[-1][4:7]
            step = outer_step if step is None else step
            context = outer_context if context is None else context
            key = name, parent
        try:
            layout = phases.layouts[context][key]
        except (KeyError, TypeError):
            layout = phases.layout(name, context, parent)
        seq, event = next(phases.seq), timing_event() if phases.may_use_cuda else None
        entry = seq, phases, stack, layout, name, step, context, event, perf_counter_ns()
        stack.append(entry)
        self._entries.append(entry)
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        ended_ns, entries = perf_counter_ns(), self._entries
        if not entries:
            return
        entry = entries[0] if len(entries) == 1 else _innermost_of_this_thread(entries)
        seq, phases, stack, layout, _, step, _, event, began_ns = entry
        entries.remove(entry)
        stack.remove(entry)  # not pop: generators may leave their phases in any order
        if event is None and len(phases.finished) < phases.max_finished:
            phases.finished.extend((layout, seq, step, began_ns, ended_ns))
        else:
            phases.put(layout, seq, step, (began_ns, event), (ended_ns, event and timing_event()))

    def __call__(self, function: Callable[P, R]) -> Callable[P, R]:
        """Decorate a function. Outside a run, as in inference or a test, it runs untimed."""
        lazy = inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction
        if any(is_lazy(function) for is_lazy in lazy):
            raise BadTypeError(
                f"Calling {short_repr(function)} only creates a generator or coroutine, so there "
                "is nothing to time. Use `with phase(...)` inside it."
            )
        source, arguments = self._given[0], self._given[1:]

        @functools.wraps(function)
        def timed(*args: P.args, **kwargs: P.kwargs) -> R:
            try:
                phases = source if isinstance(source, Phases) else source()
            except RunStateError:
                phases = None
            if phases is None or phases.has_ended:
                return function(*args, **kwargs)
            with new_phase(phases, *arguments):
                return function(*args, **kwargs)

        return timed


def _innermost_of_this_thread(entries: list[_Entry]) -> _Entry:
    entries = entries.copy()
    own = (entry for entry in reversed(entries) if entry[2] is entry[1].thread.open)
    return next(own, entries[-1])
