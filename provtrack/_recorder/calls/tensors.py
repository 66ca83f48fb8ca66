"""The fast path for tensors of one element: a plan for each set of keys and types.

Tensors of one type on a device are stacked and sent in one transfer. Those on the CPU are read at
once.
"""

import struct
import sys
from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter, itemgetter
from time import time_ns
from typing import Any, NamedTuple, Protocol

from provtrack._format.layouts import NO_STEP
from provtrack._recorder.calls import cuda
from provtrack._recorder.calls.devices import Devices
from provtrack._recorder.calls.pinned import MAX_ELEMENTS, Slot, SlotPool, pool_for
from provtrack._recorder.calls.values import Array, is_tensor

PointKey = tuple[int, int, int]  # seq, time and step

_MAX_CACHED_NAMES = 100_000
_STEP_LIMIT = 2**63
_PLAIN = (float, int, bool)
# The device and the sizes are left out, as they are slow to ask for. If they change, torch raises.
_describe = attrgetter("dtype", "ndim", "is_cpu")


class Recorder(Protocol):
    def put_scalars(
        self, key: PointKey, context: str | None, names: Sequence[str], numbers: Sequence[Any]
    ) -> None: ...
    def put_array(self, name: str, context: str | None, key: PointKey, array: Array) -> None: ...


class _Group(NamedTuple):
    """Tensors of one device, type and shape, which travel together."""

    names: tuple[str, ...]
    pick: Callable[[list[Any]], Any]  # gives the one tensor, or a tuple of several
    pool: SlotPool
    dtype: str
    shape: tuple[int, ...]


class _Plan:
    """Says how the values of one kind of call are recorded, and receives those of the device."""

    def __init__(
        self, recorder: Recorder, context: str | None, names: Sequence[str], items: list[Any]
    ) -> None:
        self._recorder, self._context = recorder, context
        alike: dict[object, list[int]] = {}
        self.on_host: list[tuple[int, bool]] = []  # each index, and whether it needs `item()`
        for index, item in enumerate(items):
            if getattr(item, "is_cpu", True):
                self.on_host.append((index, type(item) not in _PLAIN))
            else:
                alike.setdefault((item.device, item.dtype, item.shape), []).append(index)
        self.host_names = tuple(names[index] for index, _ in self.on_host)
        self.groups = [
            _group(names, items, indices[start : start + MAX_ELEMENTS])
            for indices in alike.values()
            for start in range(0, len(indices), MAX_ELEMENTS)
        ]
        self.n_values = len(items) - len(self.on_host)

    def receive(self, call: PointKey, columns: list[tuple[Any, ...]]) -> None:
        for group, numbers in zip(self.groups, columns, strict=True):
            if not group.shape:
                self._recorder.put_scalars(call, self._context, group.names, numbers)
                continue
            for name, number in zip(group.names, numbers, strict=True):
                code = "d" if isinstance(number, float) else "q"
                array = Array(code, group.dtype, group.shape, struct.pack(f"<{code}", number))
                self._recorder.put_array(name, self._context, call, array)


class _NoSlotError(Exception):
    pass


def _group(names: Sequence[str], items: list[Any], indices: list[int]) -> _Group:
    first = items[indices[0]]
    shape = tuple(first.shape)
    pool = pool_for(first.dtype, shape if len(indices) == 1 else (len(indices), *shape))
    if pool is None:
        raise _NoSlotError
    dtype = str(first.dtype).removeprefix("torch.")
    return _Group(tuple(names[i] for i in indices), itemgetter(*indices), pool, dtype, shape)


class _Call(NamedTuple):
    """What follows from a call's context, keys and Python types."""

    tensors: list[int] | None  # their indices, or None if every value is one
    distributed: list[int]
    plans: dict[tuple[object, ...], _Plan]  # by the descriptions of the tensors


class Tensors:
    """Logs calls that hold small tensors. Like `Points`, it is thread-safe without a lock."""

    def __init__(self, recorder: Recorder, devices: Devices, seq: Iterator[int]) -> None:
        self._recorder, self._devices, self._seq = recorder, devices, seq
        self._calls: dict[tuple[object, ...], _Call] = {}
        self._parts: dict[tuple[object, ...], _Plan] = {}
        self._n_cached_names = 0

    def log(self, values: Any, step: Any, context: Any, at_ns: int | None) -> bool:
        """Log a call of a kind that was learned. Return False, with nothing logged, for another."""
        try:
            items = [*values.values()]
            tensors, distributed, plans = self._calls[context, *values, *map(type, items)]
            for index in distributed:
                items[index] = items[index].detach().to_local()
            described = items if tensors is None else [items[index] for index in tensors]
            plan = plans[*map(_describe, described)]
        except (KeyError, TypeError, AttributeError, RuntimeError):
            return False
        slots: list[Slot] = []
        try:
            if step is None:
                step = NO_STEP
            elif type(step) is not int or not NO_STEP < step < _STEP_LIMIT:
                return False
            if plan.groups and cuda.is_capturing():
                return False
            key = next(self._seq), time_ns() if at_ns is None else at_ns, step
            if plan.groups:
                _send(plan, items, slots)
            if plan.on_host:
                numbers = [
                    items[i].item() if is_boxed else items[i] for i, is_boxed in plan.on_host
                ]
                self._recorder.put_scalars(key, context, plan.host_names, numbers)
        except (RuntimeError, struct.error):  # such as a tensor that has grown
            self._devices.discard(slots)
            plans.clear()
            return False
        if slots:
            self._devices.expect(slots, plan, key)
        return True

    def learn(self, values: Any, names: Sequence[str], context: str | None) -> None:
        """Make a plan for later calls like this one, whose names and values have been checked."""
        given = [*values.values()]
        distributed = [index for index, item in enumerate(given) if hasattr(item, "to_local")]
        items = [item.to_local() if i in distributed else item for i, item in enumerate(given)]
        tensors = [index for index, item in enumerate(items) if is_tensor(item)]
        if not tensors or not all(map(_fits_a_plan, items)):
            return
        try:
            plan = _Plan(self._recorder, context, names, items)
        except _NoSlotError:
            return
        self._make_room(len(items))
        call = _Call(None if len(tensors) == len(items) else tensors, distributed, {})
        call = self._calls.setdefault((context, *values, *map(type, given)), call)
        call.plans[*(_describe(items[index]) for index in tensors)] = plan

    def send_small(
        self, key: PointKey, context: str | None, tensors: dict[str, Any]
    ) -> dict[str, Any]:
        """Send those of a call's device tensors that have one element, and return the others."""
        small = {name: tensor for name, tensor in tensors.items() if _fits_a_plan(tensor)}
        items = [*small.values()]
        if not small:
            return tensors
        kind = (context, *small, *[(item.device, item.dtype, item.ndim) for item in items])
        slots: list[Slot] = []
        try:
            plan = self._parts.get(kind)
            if plan is None:
                self._make_room(len(items))
                plan = self._parts[kind] = _Plan(self._recorder, context, tuple(small), items)
            if self._devices.may_send(len(items)):
                _send(plan, items, slots)
                self._devices.expect(slots, plan, key)
        except _NoSlotError:
            return tensors
        except Exception as error:
            self._devices.discard(slots)
            self._devices.give_up(len(items), repr(error))
        return {name: tensor for name, tensor in tensors.items() if name not in small}

    def _make_room(self, n_names: int) -> None:
        if self._n_cached_names > _MAX_CACHED_NAMES:
            self._calls, self._parts, self._n_cached_names = {}, {}, 0
        self._n_cached_names += n_names


def _send(plan: _Plan, items: list[Any], slots: list[Slot]) -> None:
    """Queue the plan's transfers, and add each one's slot to `slots` as soon as it is in use."""
    torch = sys.modules["torch"]
    had_gradients = torch.is_grad_enabled()
    try:
        torch._C._set_grad_enabled(False)  # cheaper than detaching each tensor
        for _, pick, pool, _, _ in plan.groups:
            picked = pick(items)
            slots.append(pool.send(torch.stack(picked) if type(picked) is tuple else picked))
    finally:
        torch._C._set_grad_enabled(had_gradients)


def _fits_a_plan(item: Any) -> bool:
    if not is_tensor(item):
        is_numpy_number = type(item).__module__ == "numpy" and getattr(item, "shape", None) == ()
        is_real = is_numpy_number and item.dtype.kind in "biuf" and item.dtype.itemsize <= 8
        return type(item) in _PLAIN or (is_real and type(item).__name__ != "ndarray")
    if item.layout is not sys.modules["torch"].strided or item.is_quantized or item.is_complex():
        return False
    if item.is_cpu:
        return bool(item.ndim == 0)
    return item.numel() == 1 and cuda.is_on_device(item) and bool(pool_for(item.dtype, ()))
