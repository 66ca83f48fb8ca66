"""The logging call: packs values into a record and leaves it in the buffer."""

import json
import struct
from collections.abc import Callable, Sequence
from time import time_ns
from typing import Any, cast

from provtrack._errors import BadValueError, short_repr
from provtrack._format import layouts
from provtrack._format.layouts import NO_STEP
from provtrack._format.text import escape
from provtrack._recorder.calls import checks
from provtrack._recorder.calls.bests import Bests
from provtrack._recorder.calls.devices import Devices
from provtrack._recorder.calls.dynamo import register_dynamo_skips, untraced
from provtrack._recorder.calls.extremes import Extremes
from provtrack._recorder.calls.tensors import PointKey, Tensors
from provtrack._recorder.calls.values import (
    Array,
    OnDevice,
    Value,
    flatten,
    histogram,
    image_array,
    snapshot,
    to_pixels,
)
from provtrack._recorder.disk.buffer import OVERHEAD_BYTES
from provtrack._recorder.disk.channel import Channel

Packer = tuple[bytes, Callable[..., bytes], int]  # a layout, its `pack`, and a record's size

# Key sets that never repeat, such as a random subset of names a call, must not fill the memory.
_MAX_CACHED_NAMES = 2 * checks.MAX_SERIES
_NUMPY_NUMBERS = {f"{kind}{bits}" for kind in ("float", "int", "uint") for bits in (8, 16, 32, 64)}


@untraced
class Points:
    """Packs one writer's points. It is thread-safe and re-entrant without a lock.

    A call whose context, keys and types were seen before costs a dict lookup and one
    `struct.pack`, or with tensors in it goes to `Tensors`. Any other is checked and converted
    first, all of it before any is kept.
    """

    def __init__(self, channel: Channel, devices: Devices, bests: Bests) -> None:
        buffer = channel.flusher.buffer
        self._buffer, self._put, self._threshold = buffer, buffer.put, buffer.threshold
        self._seq, self._redact = channel.flusher.seq, channel.redactor.text
        self._devices, self._bests = devices, bests
        self._tensors = Tensors(self, devices, self._seq)
        self._packers: dict[tuple[object, ...], Packer] = {}
        self._cached_names = 0
        self._series: set[tuple[str | None, str]] = set()

    # These two end with the usual case of `Buffer.put` written out, which saves a fifth of a call.

    def log(self, values: Any, step: Any, context: Any) -> None:
        try:
            numbers = values.values()
            layout, pack, size = self._packers[context, type(step), *values, *map(type, numbers)]
            record = pack(next(self._seq), time_ns(), NO_STEP if step is None else step, *numbers)
        except (KeyError, TypeError, AttributeError, struct.error):
            pass
        else:
            buffer = self._buffer
            if (used := buffer.used_bytes + size) > self._threshold:
                return self._put(layout, record)
            buffer.used_bytes = used
            return buffer.extend((layout, record))
        return self._convert(values, step, context)

    def log_one(self, name: Any, value: Any, step: Any, context: Any) -> None:
        try:
            layout, pack, size = self._packers[context, type(step), name, type(value)]
            record = pack(next(self._seq), time_ns(), NO_STEP if step is None else step, value)
        except (KeyError, TypeError, struct.error):
            pass
        else:
            buffer = self._buffer
            if (used := buffer.used_bytes + size) > self._threshold:
                return self._put(layout, record)
            buffer.used_bytes = used
            return buffer.extend((layout, record))
        return self._convert({checks.name(name): value}, step, context)

    def refresh_threshold(self) -> None:
        self._threshold = self._buffer.threshold

    def log_at(self, values: Any, step: Any, context: Any, at_ns: int) -> None:
        self._convert(values, step, context, at_ns)

    def log_record(
        self,
        table: str,
        name: Any,
        value: Any,
        encode: Callable[[Any], bytes],
        step: Any,
        context: Any,
        type_code: str = "q",
        dtype: str | None = None,
    ) -> None:
        """Log one record to any table. Its payload is `encode(value)`, once that is on the host."""
        name, context = checks.name(name), checks.context(context)
        layout = layouts.encode_layout(table, [name], type_code, context=context, dtype=dtype)
        key = self._new_key(step, context, [name])
        self._when_on_host(
            [value], lambda copies: self._put(layout, layouts.sized_record(*key, encode(copies[0])))
        )

    def log_image(self, name: Any, image: Any, step: Any, context: Any) -> None:
        def encode(array: Any) -> bytes:
            pixels = to_pixels(array)
            return layouts.array_payload(pixels.shape, pixels.tobytes())

        self.log_record("images", name, image_array(name, image), encode, step, context)

    def log_histogram(self, name: Any, values: Any, step: Any, context: Any) -> None:
        def encode(bins: Any) -> bytes:
            array = cast(Array, snapshot(name, bins))
            return layouts.array_payload(array.shape, array.elements)

        bins = histogram(name, values)
        self.log_record("arrays", name, bins, encode, step, context, "d", dtype="histogram")

    def has_logged(self, name: str) -> bool:
        return any(logged == name for _, logged in self._series.copy())

    @property
    def n_series(self) -> int:
        return len(self._series)

    def forget_packers(self) -> None:
        self._packers, self._cached_names = {}, 0

    def put_scalars(
        self, key: PointKey, context: str | None, names: Sequence[str], numbers: Sequence[Any]
    ) -> None:
        layout, pack, _ = self._packer(context, names, numbers)
        self._put(layout, pack(*key, *numbers))

    def put_array(self, name: str, context: str | None, key: PointKey, array: Array) -> None:
        elements = array.elements
        if array.type_code == "s":
            elements = json.dumps(list(map(self._redact, json.loads(elements)))).encode()
        layout = layouts.encode_layout(
            "arrays", [name], array.type_code, context=context, dtype=array.dtype
        )
        self._put(layout, layouts.sized_record(*key, layouts.array_payload(array.shape, elements)))

    def _convert(
        self, values: Any, step: Any, given_context: Any, at_ns: int | None = None
    ) -> None:
        if self._tensors.log(values, step, given_context, at_ns):
            return
        register_dynamo_skips()
        context = checks.context(given_context)
        plain = [(name, snapshot(name, value)) for name, value in flatten(values)]
        all_names = [name for name, _ in plain]
        key = self._new_key(step, context, all_names)
        if at_ns is not None:
            key = key[0], at_ns, key[2]
        on_device = {name: value.tensor for name, value in plain if isinstance(value, OnDevice)}
        if on_device:
            self._fetch(key, context, self._tensors.send_small(key, context, on_device))
        names, packer = self._put_all(key, context, plain)
        types = [*map(type, values.values())]
        is_plain = all(map(_is_packable, types if step is None else [*types, type(step)]))
        if packer and is_plain and names == tuple(values):
            self._cache((context, type(step), *names, *types), packer, len(names))
        elif all_names == [*values]:
            self._tensors.learn(values, all_names, context)

    def _fetch(self, key: PointKey, context: str | None, tensors: dict[str, Any]) -> None:
        names = [*tensors]

        def put(copies: list[Any]) -> None:
            self._put_all(key, context, [*zip(names, map(snapshot, names, copies), strict=True)])

        if names:
            self._devices.fetch([*tensors.values()], put)

    def _new_key(self, step: Any, context: str | None, names: list[str]) -> PointKey:
        checked = NO_STEP if step is None else checks.step(step)
        self._count_series(context, names)
        return next(self._seq), time_ns(), checked

    def _when_on_host(self, arrays: list[Any], put: Callable[[list[Any]], object]) -> None:
        if getattr(arrays[0], "is_cpu", True):
            put(arrays)
        else:
            self._devices.fetch(arrays, put)

    def _put_all(
        self, key: PointKey, context: str | None, plain: list[tuple[str, Value]]
    ) -> tuple[tuple[str, ...], Packer | None]:
        """Record the values that are on the host. Return the scalars' names and their packer."""
        for name, value in plain:
            if isinstance(value, str):
                layout = layouts.encode_layout("texts", [name], "s", context=context)
                self._put(layout, layouts.sized_record(*key, escape(self._redact(value)).encode()))
            elif isinstance(value, Array):
                self.put_array(name, context, key, value)
        scalars = [(name, value) for name, value in plain if isinstance(value, float | int)]
        if not scalars:
            return (), None
        names, numbers = zip(*scalars, strict=True)
        layout, pack, _ = packer = self._packer(context, names, numbers)
        self._put(layout, pack(*key, *numbers))
        return names, packer

    def _packer(self, context: str | None, names: Sequence[str], numbers: Sequence[Any]) -> Packer:
        key = (context, int, *names, *map(type, numbers))
        packer = self._packers.get(key)
        if packer is None:
            types = "".join("d" if isinstance(number, float) else "q" for number in numbers)
            layout = layouts.encode_layout("metrics", names, types, context=context)
            extremes = [self._bests.extremes(name, context) for name in names]
            record = layouts.scalar_record(types)
            size = len(layout) + record.size + OVERHEAD_BYTES
            packer = layout, _tracking(record.pack, extremes), size
            self._cache(key, packer, len(names))
        return packer

    def _cache(self, key: tuple[object, ...], packer: Packer, n_names: int) -> None:
        if key not in self._packers:
            if self._cached_names > _MAX_CACHED_NAMES:
                self.forget_packers()
            self._packers[key] = packer
            self._cached_names += n_names

    def _count_series(self, context: str | None, names: list[str]) -> None:
        new = [(context, name) for name in names if (context, name) not in self._series]
        if len(self._series) + len(new) > checks.MAX_SERIES:
            raise BadValueError(
                f"{short_repr(new[-1][1])} is past the limit of {checks.MAX_SERIES:,} series in a "
                "process. If the name holds a step or a sample id, pass that as the step instead."
            )
        self._series.update(new)


def _tracking(pack: Callable[..., bytes], extremes: list[Extremes | None]) -> Callable[..., bytes]:
    """Wrap `pack` to update the extremes. Only a call with a defined metric pays for that."""
    tracked = [(at, series) for at, series in enumerate(extremes, layouts.KEY_WORDS) if series]

    def pack_and_track(*fields: Any) -> bytes:
        record = pack(*fields)
        for at, series in tracked:
            series.add(fields[at], seq=fields[0])
        return record

    return pack_and_track if tracked else pack


def _is_packable(kind: type) -> bool:
    """Return whether `struct` takes every value of this type without a conversion of ours."""
    return kind in (float, int, bool) or (
        kind.__module__ == "numpy" and kind.__name__ in _NUMPY_NUMBERS
    )
