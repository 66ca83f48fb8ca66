"""Reads run.json, when it can be trusted."""

from provtrack._format.derived import RunSummary
from provtrack._format.paths import FORMAT, RunPaths
from provtrack._storage.run import fingerprint


def cached_summary(paths: RunPaths) -> RunSummary | None:
    """Read run.json. Return None unless it is intact and matches the run's present records."""
    paths.refresh()
    try:
        summary = RunSummary.model_validate_json(paths.summary.read_bytes())
    except (OSError, ValueError):
        return None
    is_current = summary.format == FORMAT and summary.id == paths.id
    return summary if is_current and summary.fingerprint == fingerprint(paths) else None


def is_final(summary: RunSummary) -> bool:
    """Tell whether the status rests on end records alone, and so cannot change as time passes."""
    ranks = (rank for attempt in summary.attempts[-1:] for rank in attempt.ranks)
    return summary.status != "running" and all(rank.duration_s is not None for rank in ranks)
