"""The part of `provtrack show` that says how busy and how full the machines were."""

import re

from provtrack._api import formatting
from provtrack._api.details import StatSummary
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
}
_DETAIL = re.compile(
    r".*(?:_time_s|_joules|_cumulative_bytes|_bitmask)"  # of which a mean says nothing
    r"|(?:(?:io|disk)_(?:read|write)|network_(?:receive|send))_bytes_per_s"
    r"|store_disk_(?:used|free)_bytes|workers_count"
    r"|container_(?:cpu_percent|cpu_limit_cores|cpuset_cores)"
    r"|gpu_(?:memory_)?clock_mhz|gpu_throttled_by_(?:power|heat)_percent"
    r"|torch_memory_(?:allocated|reserved|peak_reserved)_bytes"
)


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
    screen.heading("System")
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
