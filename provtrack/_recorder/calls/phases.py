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

P = ParamSpec("P")
R = TypeVar("R")
_pack = layouts.PHASE_RECORD.pack
_MAX_CACHED_LAYOUTS = 10_000
_STEP_LIMIT = 2**63
# A getter is called on entry, since code is decorated long before its run starts.
PhasesOrGetter: TypeAlias = "Phases | Callable[[], Phases | None]"
Timestamp: TypeAlias = tuple[int, Any]  # the host's clock and the device's event


def phase_layout(name: Any, context: Any, parent: str | None) -> bytes:
    labels = {"context": checks.context(context), "parent": checks.optional_name(parent, "A name")}
    return layouts.encode_layout("phases", [checks.name(name)], "d", **labels)


class _ThreadState(threading.local):
    def __init__(self, started_ns: int) -> None:
        self.open: list[Phase] = []
        self.mark: Timestamp = started_ns, None


class Phases:
    """Records one writer's phases. Nesting and marks are followed for each thread apart."""

    def __init__(self, channel: Channel, devices: Devices) -> None:
        self.put, self.seq = channel.flusher.buffer.put, channel.flusher.seq
        self.thread = _ThreadState(perf_counter_ns())
        self.layouts: dict[tuple[Any, Any, str | None], bytes] = {}
        torch = sys.modules.get("torch")
        self.may_use_cuda = torch is None or torch.backends.cuda.is_built()
        self.has_ended = False
        self._times = devices.times

    def layout(self, name: Any, context: Any, parent: str | None) -> bytes:
        layout = phase_layout(name, context, parent)
        if len(self.layouts) > _MAX_CACHED_LAYOUTS:
            self.layouts.clear()
        self.layouts[name, context, parent] = layout
        return layout

    def mark(self, name: str, step: int | None, context: str | None) -> None:
        with Phase(self, name, step, context) as phase:
            # The phase is made to have begun at the last mark.
            thread = self.thread
            last_mark, thread.mark = thread.mark, (phase._started_ns, phase._event)
            phase._time_ns -= phase._started_ns - last_mark[0]
            phase._started_ns, phase._event = last_mark

    def moment(self) -> Timestamp:
        return perf_counter_ns(), timing_event() if self.may_use_cuda else None

    def put_past(self, layout: bytes, step: int | None, began: Timestamp, ended: Timestamp) -> None:
        """Record a phase that is known to be one only once it is over."""
        at_ns, seconds = time_ns() - perf_counter_ns() + began[0], (ended[0] - began[0]) / 1e9
        fields = next(self.seq), at_ns, NO_STEP if step is None else step, seconds
        self.put_when_timed(layout, fields, began[1], ended[1])

    def put_when_timed(self, layout: bytes, fields: tuple[Any, ...], start: Any, end: Any) -> None:
        """Record a phase once the device has timed it. The caller does not wait for that."""
        if start is None or end is None:
            return self.put(layout, _pack(*fields, nan))
        return self._times.add(layout, fields, start, end)


@untraced
class Phase:
    """What `phase` returns: a context manager, and a decorator that times each call.

    After a step's arithmetic the CPU's caches are cold, and every call and attribute here costs
    several times what it does in a loop. So the usual case is written out flat.
    """

    __slots__ = (
        *("_source", "_name", "_given_step", "_given_context", "_phases", "_open"),
        *("_step", "_context", "_layout", "_seq", "_time_ns", "_event", "_started_ns"),
    )

    def __init__(
        self, source: PhasesOrGetter, name: str, step: int | None, context: str | None
    ) -> None:
        if callable(name):
            raise BadTypeError(f'{short_repr(name)} is not a name. Write @phase("name").')
        self._source = source
        self._name = name
        self._given_step = step
        self._given_context = context

    def __enter__(self) -> "Phase":
        source = self._source
        self._phases = phases = source if isinstance(source, Phases) else source()
        if phases is None:
            return self
        step, context, parent = self._given_step, self._given_context, None
        if type(step) is not int or not NO_STEP < step < _STEP_LIMIT:
            step = checks.optional_step(step)
        self._open = stack = phases.thread.open
        if stack:
            outer = stack[-1]
            parent = outer._name
            step = outer._step if step is None else step
            context = outer._context if context is None else context
        try:
            self._layout = phases.layouts[self._name, context, parent]
        except (KeyError, TypeError):
            self._layout = phases.layout(self._name, context, parent)
        self._step: int | None = step
        self._context: str | None = context
        stack.append(self)
        self._event = timing_event() if phases.may_use_cuda else None
        self._seq = next(phases.seq)
        self._time_ns = time_ns()
        self._started_ns = perf_counter_ns()
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if (phases := self._phases) is None:
            return
        seconds = (perf_counter_ns() - self._started_ns) / 1e9
        self._open.remove(self)  # not pop: generators may leave their phases in any order
        step = NO_STEP if self._step is None else self._step
        if self._event is None:
            phases.put(self._layout, _pack(self._seq, self._time_ns, step, seconds, nan))
        else:
            fields = self._seq, self._time_ns, step, seconds
            phases.put_when_timed(self._layout, fields, self._event, timing_event())

    def __call__(self, function: Callable[P, R]) -> Callable[P, R]:
        """Decorate a function. Outside a run, as in inference or a test, it runs untimed."""
        lazy = inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction
        if any(is_lazy(function) for is_lazy in lazy):
            raise BadTypeError(
                f"Calling {short_repr(function)} only creates a generator or coroutine, so there "
                "is nothing to time. Use `with phase(...)` inside it."
            )
        source, arguments = self._source, (self._name, self._given_step, self._given_context)

        @functools.wraps(function)
        def timed(*args: P.args, **kwargs: P.kwargs) -> R:
            try:
                phases = source if isinstance(source, Phases) else source()
            except RunStateError:
                phases = None
            if phases is None or phases.has_ended:
                return function(*args, **kwargs)
            with Phase(phases, *arguments):
                return function(*args, **kwargs)

        return timed
