"""A run's summary, taken from run.json where that is current, and else from the records."""

from collections.abc import Sequence

from provtrack._format.derived import Energy, RunSummary, Summary
from provtrack._format.paths import RunPaths
from provtrack._storage.catalog.lookup import cached_summary, is_final
from provtrack._storage.gaps import read_gaps
from provtrack._storage.gc_pause import gc_paused
from provtrack._storage.run import RunRecord
from provtrack._storage.series.energy import total_energy
from provtrack._storage.series.saved_summaries import saved_for, summaries_of
from provtrack._storage.tables.checking import check_files


def run_summary(paths: RunPaths, *, check: bool, record: RunRecord | None = None) -> RunSummary:
    """Return the summary with its series and energy. `check` also searches tables for damage.

    A caller that has just read the run's `record` may pass it.
    """
    with gc_paused():
        cached = cached_summary(paths)
        is_whole = cached is not None and cached.series is not None and cached.gaps is not None
        if cached is not None and is_whole and is_final(cached) and not check:
            return cached
        record = record or RunRecord(paths)
        series, energy = series_summaries(record, cached), run_energy(record, cached)
        if check:
            check_files(record)
        derived = {"series": series, "energy": energy, "gaps": read_gaps(record)}
        return record.summary().model_copy(update=derived)


def summary_without_series(record: RunRecord) -> RunSummary:
    """Return all else that `run_summary` does with `check`. A run may have 100,000 series."""
    with gc_paused():
        energy = run_energy(record, cached_summary(record.paths))
        check_files(record)
        return record.summary().model_copy(update={"energy": energy, "gaps": read_gaps(record)})


def known_summaries(
    paths: RunPaths, cached: RunSummary | None, sources: str, names: Sequence[str]
) -> list[Summary] | None:
    """Give the summaries if no event need be read for them, nor for damage to warn of."""
    if cached is None or cached.series is None:
        return saved_for(paths, sources, names)
    if cached.damage or not is_final(cached):
        return None
    return [series for series in cached.series if series.name in names]


def series_summaries(
    record: RunRecord,
    cached: RunSummary | None,
    names: Sequence[str] = (),
    sources: str | None = None,
) -> list[Summary]:
    if cached is None or cached.series is None:
        return summaries_of(record, names, sources)
    return [series for series in cached.series if not names or series.name in names]


def run_energy(record: RunRecord, cached: RunSummary | None) -> Energy | None:
    if cached is not None and cached.energy is not None:
        return cached.energy
    return total_energy(record)
