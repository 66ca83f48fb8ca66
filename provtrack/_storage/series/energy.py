"""A run's energy and carbon: which devices count, and what each has used.

Several processes may watch one device, so their samples overlap, and each joule is counted once.
"""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from provtrack._format.derived import DeviceEnergy, Energy, EnergySource
from provtrack._format.events import Labels, Meter, Start
from provtrack._format.paths import SegmentId
from provtrack._storage.run import RunRecord
from provtrack._storage.series.summaries import RowBudget
from provtrack._storage.tables import columns
from provtrack._storage.tables.columns import Floats, Mask, to_numpy
from provtrack._storage.tables.segments import (
    estimate_rows,
    in_logging_order,
    read_segment,
    segments_by_writer,
)
from provtrack._storage.writers import WriterLog

# A drop is a wrap only if the device could have used that much. Otherwise the counter was reset.
_MAX_WATTS = 2000.0
# Power is not interpolated over a silence that is longer than both of these: a suspended job.
_MAX_SILENCE_S = 60.0
_MAX_SILENCE_INTERVALS = 10
JOULES_PER_KWH = 3.6e6
_POWER = "gpu_power_watts"
_NAMES = ["cpu_energy_joules", "dram_energy_joules", "gpu_energy_joules", _POWER]
# Opening and checking a file costs about as much as reading this many rows.
_ROWS_PER_FILE = 2000
# Power may be read this much longer than the counter, in each span, before that counts as a gap.
_SLACK_S = 5.0


class Stretch(NamedTuple):
    """Consecutive samples of one process, with no gap between them."""

    time_s: Floats
    joules: Floats  # used since the first sample
    counter: Floats | None  # as it was read; None where power was integrated
    range_joules: float | None
    grams_per_joule: float | None


class Total(NamedTuple):
    joules: float
    co2e_g: float
    covered_s: float


def from_counter(
    time_s: Floats, counter: Floats, range_joules: float | None, grams_per_joule: float | None
) -> Iterator[Stretch]:
    """Split the readings of an energy counter into stretches, wherever it was reset."""
    steps = np.diff(counter)
    if range_joules is not None:
        is_possible = steps + range_joules <= _MAX_WATTS * np.maximum(np.diff(time_s), 1.0)
        steps = np.where((steps < 0) & is_possible, steps + range_joules, steps)
    for part, joules in _unbroken(steps, steps >= 0):
        yield Stretch(time_s[part], joules, counter[part], range_joules, grams_per_joule)


def from_power(time_s: Floats, watts: Floats, grams_per_joule: float | None) -> Iterator[Stretch]:
    """Integrate readings of power into stretches, which break wherever the readings pause."""
    if len(time_s) < 2:
        return
    seconds = np.diff(time_s)
    median_s = np.sort(seconds)[len(seconds) // 2]
    longest_s = max(_MAX_SILENCE_S, _MAX_SILENCE_INTERVALS * median_s)
    steps = seconds * (watts[1:] + watts[:-1]) / 2
    for part, joules in _unbroken(steps, (seconds <= longest_s) & (steps >= 0)):
        yield Stretch(time_s[part], joules, None, None, grams_per_joule)


def _unbroken(steps: Floats, is_good: Mask) -> Iterator[tuple[slice, Floats]]:
    edges = np.flatnonzero(np.diff(is_good, prepend=False, append=False))
    for start, end in edges.reshape(-1, 2).tolist():
        yield slice(start, end + 1), np.concatenate([[0.0], np.cumsum(steps[start:end])])


def count_once(stretches: Iterable[Stretch]) -> Total:
    """Add up stretches, each with only what it saw after the earlier ones had ended."""
    joules = co2e_g = covered_s = 0.0
    last: Stretch | None = None
    for stretch in sorted(stretches, key=lambda stretch: stretch.time_s[0]):
        start_s, end_s, counted_joules = stretch.time_s[0], stretch.time_s[-1], 0.0
        if last is not None and start_s < last.time_s[-1]:
            if end_s <= last.time_s[-1]:
                continue
            start_s, counted_joules = last.time_s[-1], _overlap_joules(last, stretch)
        added = float(stretch.joules[-1] - counted_joules)
        joules += added
        co2e_g += added * (stretch.grams_per_joule or 0.0)
        covered_s += float(end_s - start_s)
        last = stretch
    return Total(joules, co2e_g, covered_s)


def _overlap_joules(earlier: Stretch, later: Stretch) -> float:
    """Work out how much of the later stretch's energy was used before the earlier one ended."""
    moment_s = earlier.time_s[-1]
    if earlier.counter is None or later.counter is None:
        return float(np.interp(moment_s, later.time_s, later.joules))
    # Both read one counter, so this is exact however the power varied.
    before = int(np.searchsorted(later.time_s, moment_s, side="right")) - 1
    since = earlier.counter[-1] - later.counter[before]
    if later.range_joules is not None and since < -later.range_joules / 2:
        since += later.range_joules
    return float(np.clip(later.joules[before] + since, 0, later.joules[-1]))


def seconds_spanned(spans: Iterable[tuple[float, float]]) -> float:
    """Return the length of the spans' union."""
    total_s, until_s = 0.0, -np.inf
    for start_s, end_s in sorted(spans):
        total_s += max(end_s - max(start_s, until_s), 0.0)
        until_s = max(until_s, end_s)
    return total_s


class _Samples(NamedTuple):
    time_s: Floats
    values: Floats


@dataclass
class _SensorData:
    """What one kind of sensor saw of one device."""

    spans: list[tuple[float, float]] = field(default_factory=list)
    stretches: list[Stretch] = field(default_factory=list)

    def add(self, samples: _Samples, stretches: Iterable[Stretch]) -> None:
        self.spans.append((float(samples.time_s[0]), float(samples.time_s[-1])))
        self.stretches += stretches


@dataclass
class _Device:
    meter: Meter
    host: str
    is_exclusive: bool = False
    ranks: set[int] = field(default_factory=set)
    counter: _SensorData = field(default_factory=_SensorData)
    power: _SensorData = field(default_factory=_SensorData)

    def total(self) -> tuple[DeviceEnergy, float]:
        """Return the device's energy, and its grams of CO2e."""
        source: EnergySource = "measured"
        spans, total = self.counter.spans, count_once(self.counter.stretches)
        if not total.joules:  # no counter, or one that never moves, as in some VMs
            spans, total = self.power.spans, count_once(self.power.stretches)
            source = "estimated" if total.joules else "missing"
        gap_s = seconds_spanned(spans) - total.covered_s
        # Time in which only power was read is missing from the counter's figure.
        longer_s = seconds_spanned(spans + self.power.spans) - seconds_spanned(spans)
        gap_s += longer_s if longer_s > _SLACK_S * len(spans) else 0.0
        energy = DeviceEnergy(
            kind=self.meter.kind,
            device=self.meter.device,
            host=self.host,
            ranks=sorted(self.ranks),
            source=source,
            joules=total.joules or None,
            whole_device=not self.is_exclusive,
            covered_s=total.covered_s if total.joules else 0.0,
            gap_s=max(round(gap_s, 6), 0.0),
        )
        return energy, total.co2e_g


def total_energy(record: RunRecord, *, max_rows: float = math.inf) -> Energy | None:
    """Add up the energy of all attempts, rewound or not. Return None if nothing was sampled.

    Raises `TooLargeError`, before reading any row, if there are more than `max_rows`.
    """
    metered = []
    for writer, intensity in _intensities(record):
        meters = _meters(writer)
        if writer.start is not None and meters:
            metered.append((writer, writer.start, meters, intensity))
    if not metered:
        return None
    all_segments = segments_by_writer(record, "system")
    segments = {
        writer.id: all_segments.get(writer.id, [])
        for writer, _, meters, _ in metered
        if any(meter.device for meter in meters)
    }
    if max_rows < math.inf:
        budget = RowBudget(max_rows)
        for segment in itertools.chain(*segments.values()):
            budget.spend(max(estimate_rows(record, "system", segment), _ROWS_PER_FILE))

    devices: dict[tuple[str, str | None, str | None], _Device] = {}
    hosts: dict[str, str] = {}
    for writer, start, meters, intensity in metered:
        # Containers on one machine have names of their own, but one boot and the same packages.
        host = hosts.setdefault(start.process.pid_space.partition("/")[0], start.host)
        samples = _read_samples(record, segments.get(writer.id, []))
        grams = None if intensity is None else intensity / JOULES_PER_KWH
        for meter in meters:
            key = meter.kind, None if meter.kind == "gpu" else host, meter.device
            device = devices.setdefault(key, _Device(meter, host))
            device.ranks.add(writer.id.rank)
            device.is_exclusive |= meter.in_use and not meter.split
            counter = samples.get((f"{meter.kind}_energy_joules", meter.device))
            if counter is not None:
                stretches = from_counter(*counter, meter.range_joules, grams)
                device.counter.add(counter, stretches)
            power = samples.get((_POWER, meter.device))
            if power is not None:
                device.power.add(power, from_power(*power, grams))
    totals = [devices[key].total() for key in sorted(devices, key=str)]
    return _sum_up(totals, {intensity for *_, intensity in metered})


def _sum_up(totals: list[tuple[DeviceEnergy, float]], intensities: set[float | None]) -> Energy:
    devices = [device for device, _ in totals]
    measured, estimated = (
        sum(device.joules or 0.0 for device in devices if device.source == source)
        for source in ("measured", "estimated")
    )
    total = measured + estimated
    co2e_g = sum(grams for _, grams in totals) if total and None not in intensities else None
    intensity = next(iter(intensities))
    if len(intensities) > 1:
        intensity = None if co2e_g is None else co2e_g / total * JOULES_PER_KWH
    known_source: EnergySource = "estimated" if estimated else "measured"
    return Energy(
        source=known_source if total else "missing",
        joules=total or None,
        measured_joules=measured or None,
        estimated_joules=estimated or None,
        complete=all(device.source != "missing" and not device.gap_s for device in devices),
        carbon_intensity_g_per_kwh=intensity,
        co2e_g=co2e_g,
        devices=devices,
    )


def _intensities(record: RunRecord) -> Iterator[tuple[WriterLog, float | None]]:
    """Yield each rank with its carbon intensity, or else that of the last rank before it."""
    intensity = record.first("carbon_intensity_g_per_kwh")
    for attempt in record.attempts:
        for rank in attempt.ranks:
            events: list[Start | Labels] = [*rank.of(Start), *rank.of(Labels)]
            for given in (event.carbon_intensity_g_per_kwh for event in events):
                intensity = intensity if given is None else given
            yield rank, intensity


def _meters(writer: WriterLog) -> list[Meter]:
    """List a rank's meters. Once it is known to use some GPUs, the other GPUs do not count."""
    meters = writer.of(Meter)
    is_known = any(meter.in_use for meter in meters)
    counted = (m for m in meters if m.kind != "gpu" or m.in_use or not is_known)
    return list({(meter.kind, meter.device): meter for meter in counted}.values())


def _read_samples(
    record: RunRecord, segments: list[SegmentId]
) -> dict[tuple[str, str | None], _Samples]:
    """Read one writer's samples, by name and device."""
    if not segments:
        return {}
    rows = in_logging_order([read_segment(record, "system", each, _NAMES) for each in segments])
    if rows.num_rows == 0:
        return {}
    order, starts, sizes = columns.group(columns.codes(rows["name"], rows["device"]))
    time_s, values = to_numpy(rows["time"]) / 1e6, to_numpy(rows["value"])
    samples = {}
    for start, size in zip(starts, sizes, strict=True):
        at = order[start : start + size]
        key = rows["name"][int(at[0])].as_py(), rows["device"][int(at[0])].as_py()
        # A clock that steps back must not make an interval negative.
        samples[key] = _Samples(np.maximum.accumulate(time_s[at]), values[at])
    return samples
