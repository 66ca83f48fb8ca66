"""The part of `provtrack show` that gives energy and carbon."""

from provtrack._api import formatting
from provtrack._api.details import DeviceEnergy, Energy
from provtrack._cli.screen import Column, Screen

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
