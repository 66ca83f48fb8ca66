"""Records which samples a step saw."""

import functools
import itertools
import json
import struct
from array import array
from collections.abc import Callable, Mapping
from time import time_ns
from typing import Any

from provtrack._errors import BadTypeError, BadValueError, short_repr
from provtrack._format import layouts
from provtrack._format.layouts import NO_STEP
from provtrack._format.text import escape
from provtrack._recorder.calls import checks
from provtrack._recorder.calls.cuda import is_capturing, is_on_device
from provtrack._recorder.calls.devices import Devices
from provtrack._recorder.calls.pinned import Slot, SlotPool, pool_for
from provtrack._recorder.calls.values import is_tensor, local_tensor
from provtrack._recorder.disk.channel import Channel

_MAX_PACKERS = 10_000
_Key = tuple[int, int, int]  # seq, time and step


class _DevicePlan:
    """Says how a batch of tensors, some of them on a device, is sent and recorded."""

    def __init__(
        self, put: Callable[[_Key, list[Any]], None], pools: list[SlotPool | None]
    ) -> None:
        self._put = put
        self.pools = pools  # one for each column, or None for a column on the host
        self.n_values = 1

    def receive(self, call: tuple[_Key, list[Any]], columns: list[tuple[Any, ...]]) -> None:
        key, on_host = call
        arrived, kept = iter(columns), iter(on_host)
        self._put(key, [next(arrived if pool else kept) for pool in self.pools])


class Samples:
    """Packs one writer's `log_samples` calls into records."""

    def __init__(self, channel: Channel, devices: Devices) -> None:
        self._put, self._seq = channel.flusher.buffer.put, channel.flusher.seq
        self._devices = devices
        self._packers: dict[tuple[object, ...], tuple[bytes, Callable[..., bytes], int]] = {}
        self._array_types: set[type] = set()  # ndarray and Tensor, once they have been seen
        self._plans: dict[tuple[object, ...], _DevicePlan] = {}
        self.has_logged = False

    def log(self, ids: Any, values: Any, step: Any, context: Any) -> None:
        """Log a batch. One on the host, of a known size and with known names, costs one `pack`.

        This is a hot path, so whatever does not fit raises, and is then left to `_convert`.
        """
        try:
            count = 0
            numbers: list[Any] = []
            for column in (*values.values(), ids) if values else (ids,):
                if type(column) is not list:
                    if type(column) not in self._array_types or not getattr(column, "is_cpu", True):
                        raise TypeError
                    column = column.tolist()
                if numbers and len(column) != count:
                    raise TypeError
                count = len(column)
                numbers += column
            layout, pack, size = self._packers[context, type(step), count, *(values or ())]
            record = pack(next(self._seq), time_ns(), step, size, count, *numbers)
        except (KeyError, TypeError, AttributeError, ValueError, RuntimeError, struct.error):
            pass
        else:
            return self._put(layout, record)
        if self._plans and self._send(ids, values, step, context):
            return None
        return self._convert(ids, values, step, context)

    def _send(self, ids: Any, values: Any, step: Any, context: Any) -> bool:
        """Log a batch like one that has come from a device before. Return False for any other."""
        slots: list[Slot] = []
        try:
            columns = (ids, *values.values()) if values else (ids,)
            plan = self._plans[context, *(values or ()), *map(_kind_of, columns)]
            if step is None:
                step = NO_STEP
            elif type(step) is not int or not NO_STEP < step < -NO_STEP:
                return False
            if is_capturing():
                return False
            key = next(self._seq), time_ns(), step
            on_host = []
            for column, pool in zip(columns, plan.pools, strict=True):
                if pool is not None:
                    slots.append(pool.send(column.detach() if column.requires_grad else column))
                elif type(column) is list:  # this checks its entries, too
                    on_host.append(array("q" if column is ids else "d", column).tolist())
                else:
                    on_host.append(column.tolist())
        except (KeyError, TypeError, AttributeError, OverflowError, RuntimeError):
            self._devices.discard(slots)
            return False
        self._devices.expect(slots, plan, (key, on_host))
        return True

    def _learn(self, given: list[Any], context: Any, names: tuple[Any, ...]) -> None:
        """Make a plan for later batches like this one, which has been checked."""
        pools = []
        for column in given:
            pool = None
            if is_tensor(column):
                pool = None if column.is_cpu else pool_for(column.dtype, column.shape)
                is_known = (column.is_cpu or pool) and not hasattr(column, "to_local")
            else:
                is_numeric = type(column) in self._array_types and column.dtype.kind in "bif"
                is_known = is_numeric or (type(column) is list and not isinstance(column[0], str))
            if not is_known:
                return
            pools.append(pool)
        if len(self._plans) < _MAX_PACKERS:
            put = functools.partial(self.put_columns, context, names)
            self._plans[context, *names, *map(_kind_of, given)] = _DevicePlan(put, pools)

    def put_columns(
        self, context: Any, names: tuple[Any, ...], key: _Key, columns: list[Any]
    ) -> None:
        """Record a batch that is on the host, with the key that it was given earlier."""
        ids, *others = columns
        packer = self._packers.get((context, int, len(ids), *names))
        if packer is None:
            return self._put(*self._record(key, context, names, columns))
        layout, pack, size = packer
        return self._put(layout, pack(*key, size, len(ids), *itertools.chain(*others), *ids))

    def _convert(self, ids: Any, values: Any, step: Any, context: Any) -> None:
        if values is None:
            values = {}
        elif type(values) is not dict and not isinstance(values, Mapping):
            raise BadTypeError(
                f"values must map names to one number a sample, not {short_repr(values)}. Write "
                'log_samples(ids, {"loss": losses}, step=step).'
            )
        if type(step) is not int or not NO_STEP < step < -NO_STEP:
            step = NO_STEP if step is None else checks.step(step)
        key, self.has_logged = (next(self._seq), time_ns(), step), True
        names = tuple(values)
        for kind in map(type, (ids, *values.values())):
            if kind.__name__ in ("Tensor", "ndarray") and kind.__module__ in ("torch", "numpy"):
                self._array_types.add(kind)
        columns = [_column("ids", ids), *map(_column, names, values.values())]
        count = len(columns[0])
        for name, column in zip(names, columns[1:], strict=True):
            if len(column) != count:
                raise BadValueError(
                    f"{name!r} has {len(column)} values for {count} samples. Pass one for each, "
                    'such as a loss with reduction="none".'
                )
        on_device = [index for index, column in enumerate(columns) if type(column) is not list]
        if not on_device:
            return self._put(*self._record(key, context, names, columns))

        # What is wrong with the rest must raise now, not when the device's part arrives.
        if 0 in on_device and columns[0].is_floating_point():
            raise _bad_ids(ids)
        self._record(key, context, names, [c if type(c) is list else [0] * count for c in columns])

        if count:
            self._learn([ids, *values.values()], context, names)

        def on_arrival(copies: list[Any]) -> None:
            for index, copy in zip(on_device, copies, strict=True):
                columns[index] = copy.tolist()
            self._put(*self._record(key, context, names, columns))

        tensors = [columns[index] for index in on_device]
        for index in on_device:
            columns[index] = None  # or the device's memory would be held until then
        return self._devices.fetch(tensors, on_arrival)

    def _record(
        self, key: _Key, context: Any, names: tuple[Any, ...], columns: list[Any]
    ) -> tuple[bytes, bytes]:
        ids, count = columns[0], len(columns[0])
        try:
            dtype, packed = "int64", struct.pack(f"<{count}q", *ids)
        except struct.error:
            if not all(isinstance(sample_id, str) for sample_id in ids):
                raise _bad_ids(ids) from None
            dtype, packed = "str", json.dumps(list(map(escape, ids))).encode()
        parts = [count.to_bytes(8, "little")]
        for name, column in zip(names, columns[1:], strict=True):
            try:
                parts.append(struct.pack(f"<{count}d", *column))
            except struct.error:
                raise BadTypeError(
                    f"{name!r} must hold one number a sample, not {short_repr(column)}. Convert it."
                ) from None
        checked = [checks.name(name) for name in names] or [""]
        labels = {"context": checks.context(context), "dtype": dtype}
        layout = layouts.encode_layout("samples", checked, "d" * len(checked), **labels)
        payload = b"".join([*parts, packed])
        if dtype == "int64" and len(self._packers) < _MAX_PACKERS:
            pack = layouts.samples_record(count, len(names)).pack
            self._packers[context, int, count, *names] = layout, pack, len(payload)
        return layout, layouts.sized_record(*key, payload)


def _kind_of(column: Any) -> tuple[object, ...]:
    if type(column) is list:
        return list, len(column)
    return type(column), column.dtype, column.shape, getattr(column, "is_cpu", True)


def _column(name: object, given: Any) -> Any:
    """Return the column as a list, or as a tensor that is still on its device."""
    is_flat = getattr(given, "ndim", 1) == 1 and not isinstance(given, str | bytes | dict | set)
    if not is_flat or not hasattr(given, "__len__"):
        raise BadTypeError(
            f"{name} must be a list, array or tensor with one entry a sample, not "
            f'{short_repr(given)}. Flatten or wrap it; for a loss, use reduction="none".'
        )
    if len(given) > checks.MAX_ARRAY_ELEMENTS:
        raise BadValueError(
            f"{name} has {len(given):,} samples, and one call takes "
            f"{checks.MAX_ARRAY_ELEMENTS:,}. Split it into several calls."
        )
    if is_tensor(given) and (type(given).__name__ != "Tensor" or not given.is_cpu):
        given = local_tensor(str(name), given)
        if is_on_device(given):
            return given
    return given.tolist() if hasattr(given, "tolist") else list(given)


def _bad_ids(ids: object) -> BadTypeError:
    return BadTypeError(
        f"Sample ids must be all int64 or all strings, not {short_repr(ids)}. Pass indices or "
        "str()."
    )
