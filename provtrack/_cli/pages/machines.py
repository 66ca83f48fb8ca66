"""The sections of `provtrack show` on how busy the machines were, and the energy they used."""

import re

from provtrack._api import formatting
from provtrack._api.details import DeviceEnergy, Energy, EstimatedStat, StatSummary
from provtrack._cli.screen import Column, Screen

# Each stat that is shown beside its limit.
_LIMITS = {
    "memory_used_bytes": "memory_total_bytes",
    "container_memory_used_bytes": "container_memory_limit_bytes",
    "gpu_memory_used_bytes": "gpu_memory_total_bytes",
}
# Each stat that is of interest only if another rose above zero.
_ONLY_WITH = {
    "memory_rss_with_workers_bytes": "workers_count",
    "workers_cpu_percent": "workers_count",
    "container_memory_used_bytes": "container_memory_limit_bytes",
    "container_cpu_throttled_percent": "container_cpu_throttled_percent",
    "gpu_throttled_percent": "gpu_throttled_percent",
    "gpu_ecc_corrected_errors_count": "gpu_ecc_corrected_errors_count",
    "gpu_ecc_uncorrected_errors_count": "gpu_ecc_uncorrected_errors_count",
    "torch_allocation_retries_count": "torch_allocation_retries_count",
    "torch_out_of_memory_count": "torch_out_of_memory_count",
    "torch_memory_peak_reserved_bytes": "torch_out_of_memory_count",
}
_DETAIL = re.compile(
    r".*(?:_time_s|_joules|_cumulative_bytes|_bitmask)"  # of which a mean says nothing
    r"|(?:(?:io|disk)_(?:read|write)|network_(?:receive|send))_bytes_per_s"
    r"|store_disk_(?:used|free)_bytes|workers_count"
    r"|container_(?:cpu_percent|cpu_limit_cores|cpuset_cores)"
    r"|gpu_(?:memory_)?clock_mhz|gpu_throttled_by_(?:power|heat)_percent"
    r"|torch_memory_(?:allocated|reserved)_bytes"
)
_MAX_UNFOLDED_DEVICES = 12


def print_system(screen: Screen, stats: list[StatSummary]) -> None:
    """Print CPU, memory and GPU, and whatever the user's own probes measured."""
    highest = {row.name: row.max for row in stats}

    def is_shown(name: str) -> bool:
        if name in _LIMITS.values() or _DETAIL.fullmatch(name):
            return False
        return name not in _ONLY_WITH or bool(highest.get(_ONLY_WITH[name]))

    rows = [row for row in stats if is_shown(row.name)]
    rows.sort(key=lambda row: (row.scope or "", row.name))
    if not rows:
        return

    def figures(key: str) -> Column:
        cells = [_figure(row.name, getattr(row, key)) for row in rows]
        return Column(key, cells, right=True)

    limits = [formatting.size(highest.get(_LIMITS.get(row.name, ""))) for row in rows]
    is_estimated = isinstance(rows[0], EstimatedStat)
    screen.heading("System, from a sample of the readings" if is_estimated else "System")
    screen.table(
        [
            Column("scope", [row.scope or "" for row in rows]),
            Column("name", [row.name.replace("_bytes", "") for row in rows], least=12),
            figures("mean"),
            figures("max"),
            Column("of", limits, right=True),
        ]
    )
    if len(rows) < len(stats):
        screen.paragraph(f"{len(stats) - len(rows):,} more: see --json", "dim")


def _figure(name: str, value: float) -> str:
    return formatting.size(value) if "_bytes" in name else f"{value:.1f}"


def print_energy(screen: Screen, energy: Energy | None) -> None:
    if energy is None:
        return
    screen.heading("Energy")
    if energy.joules is None:
        screen.paragraph("missing: no GPU or CPU energy sensor gave a figure.", "dim")
        return
    parts = {"measured": energy.measured_joules, "estimated": energy.estimated_joules}
    known = {source: joules for source, joules in parts.items() if joules is not None}
    sources = list(known)
    if len(known) > 1:
        sources = [f"{_joules(joules)} {source}" for source, joules in known.items()]
    total = f"{_joules(energy.joules)} = {energy.joules / 3.6e6:.3g} kWh ({', '.join(sources)})"
    if not energy.complete:
        total = f"at least {total}"
    screen.fields({"total": total, "CO2e": _carbon(energy)})
    _devices(screen, energy.devices)


def _carbon(energy: Energy) -> str:
    if energy.co2e_g is None:
        return "unknown: pass start_run(carbon_intensity_g_per_kwh=...)"
    mass = f"{energy.co2e_g:.3g} g" if energy.co2e_g < 999.5 else f"{energy.co2e_g / 1e3:,.1f} kg"
    return f"{mass} at {formatting.number(energy.carbon_intensity_g_per_kwh)} g/kWh"


def _devices(screen: Screen, devices: list[DeviceEnergy]) -> None:
    """Many devices are folded by kind and source, so that the odd one out stands alone."""
    fold = len(devices) > _MAX_UNFOLDED_DEVICES
    lines: dict[object, list[DeviceEnergy]] = {}
    for index, device in enumerate(devices):
        key = (device.kind, device.source, device.whole_device) if fold else index
        lines.setdefault(key, []).append(device)
    groups = list(lines.values())
    names = [
        formatting.count(len(group), "device") if len(group) > 1 else group[0].device or ""
        for group in groups
    ]
    hosts = [formatting.abbreviated_list((device.host for device in group), 1) for group in groups]
    ranks = [
        formatting.number_ranges(rank for device in group for rank in device.ranks)
        for group in groups
    ]
    joules = [sum(device.joules or 0.0 for device in group) for group in groups]
    screen.table(
        [
            Column("kind", [group[0].kind for group in groups]),
            Column("device", names, least=14),
            Column("host", hosts if len(set(hosts)) > 1 else [""] * len(hosts), least=10),
            Column("rank", ranks, least=6),
            Column("energy", [_joules(total) if total else "" for total in joules], right=True),
            Column("source", [group[0].source for group in groups]),
            Column("", list(map(_remarks, groups)), least=12),
        ]
    )


def _remarks(group: list[DeviceEnergy]) -> str:
    if group[0].joules is None:
        return ""
    gap_s = sum(device.gap_s for device in group)
    remarks = ["whole device"] if group[0].whole_device else []
    if gap_s:
        remarks.append(f"{formatting.duration(gap_s)} of gaps")
    return ", ".join(remarks)


def _joules(joules: float) -> str:
    for unit in ("J", "kJ", "MJ"):
        if joules < 999.95:
            return f"{joules:.1f} {unit}"
        joules /= 1000
    return f"{joules:,.1f} GJ"
