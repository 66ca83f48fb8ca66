"""The part of `provtrack show` that gives energy and carbon."""

from provtrack._api import formatting
from provtrack._cli.screen import Column, Screen
from provtrack._format.derived import DeviceEnergy, Energy

_MAX_UNFOLDED_DEVICES = 12


def print_energy(screen: Screen, energy: Energy | None) -> None:
    if energy is None:
        return
    screen.heading("Energy")
    if energy.joules is None:
        screen.paragraph("missing: no GPU or CPU energy sensor gave a figure.", "dim")
        return
    parts = {"measured": energy.measured_joules, "estimated": energy.estimated_joules}
    known = {source: joules for source, joules in parts.items() if joules is not None}
    how = ", ".join(f"{_joules(j)} {s}" if len(known) > 1 else s for s, j in known.items())
    total = f"{_joules(energy.joules)} = {energy.joules / 3.6e6:.3g} kWh ({how})"
    screen.fields({"total": "at least " * (not energy.complete) + total, "CO2e": _carbon(energy)})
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
    for index, each in enumerate(devices):
        key = (each.kind, each.source, each.whole_device) if fold else index
        lines.setdefault(key, []).append(each)
    groups = list(lines.values())
    names = [
        formatting.count(len(same), "device") if len(same) > 1 else same[0].device or ""
        for same in groups
    ]
    hosts = [formatting.abbreviated_list((each.host for each in same), 1) for same in groups]
    ranks = [
        formatting.number_ranges(rank for each in same for rank in each.ranks) for same in groups
    ]
    joules = [sum(each.joules or 0.0 for each in same) for same in groups]
    screen.table(
        [
            Column("kind", [same[0].kind for same in groups]),
            Column("device", names, least=14),
            Column("host", hosts if len(set(hosts)) > 1 else [""] * len(hosts), least=10),
            Column("rank", ranks, least=6),
            Column("energy", [_joules(each) if each else "" for each in joules], right=True),
            Column("source", [same[0].source for same in groups]),
            Column("", list(map(_remarks, groups)), least=12),
        ]
    )


def _remarks(same: list[DeviceEnergy]) -> str:
    if same[0].joules is None:
        return ""
    gap_s = sum(each.gap_s for each in same)
    remarks = [
        same[0].whole_device and "whole device",
        gap_s and f"{formatting.duration(gap_s)} of gaps",
    ]
    return ", ".join(remark for remark in remarks if isinstance(remark, str))


def _joules(joules: float) -> str:
    for unit in ("J", "kJ", "MJ"):
        if joules < 999.95:
            return f"{joules:.1f} {unit}"
        joules /= 1000
    return f"{joules:,.1f} GJ"
