"""The part of `Store` that changes it: importing, syncing, aliases, and freeing space."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

from provtrack._api import arguments
from provtrack._errors import BadTypeError, short_repr
from provtrack._format.paths import StorePaths

# Each method imports what it needs: Arrow takes longer to load than 10,000 runs take to list.
if TYPE_CHECKING:
    from datetime import timedelta

    from provtrack._api.aliases import Alias
    from provtrack._api.disk_usage import DiskUsage
    from provtrack._api.importing import ImportResult
    from provtrack._api.maintenance import CompactResult, GcResult, SyncResult
    from provtrack._api.prune import PruneResult
    from provtrack._api.run_view import RunView
    from provtrack._api.saves import Direction, Save


class StoreUpkeep:
    """Has the methods that look after the store at `_opened`."""

    _opened: StorePaths

    @property
    def _paths(self) -> StorePaths:
        return self._opened.afresh()

    def import_logs(self, *paths: str | os.PathLike[str]) -> ImportResult:
        """Import other trackers' logs as runs. Importing the same logs again adds nothing.

        Args:
            *paths: Log files, or folders to search. They are only read.

        Returns:
            What became of each run. `.ok` is false if a source could not be read.

        Raises:
            NotFoundError: The paths hold no logs of a known format.

        Example:
            >>> from pathlib import Path
            >>> _ = Path("metrics.csv").write_text("step,loss\\n0,2.5\\n1,1.5\\n")
            >>> store = provtrack.open_store("imported", create=True)
            >>> store.import_logs("metrics.csv").ok
            True
            >>> store.run("latest").summary("loss").last
            1.5
        """
        from provtrack._api.importing import import_logs

        arguments.check_separate("path", paths)
        return import_logs(self._paths, paths)

    def sync(
        self, dest: str | os.PathLike[str], *runs: str | RunView, lineage: bool = False
    ) -> SyncResult:
        """Copy runs, with their artifacts, into another store.

        Only what is new is copied, so the call can be repeated during training, or stopped.

        Args:
            dest: A directory, which is created if need be, or an `s3://` URL.
            *runs: The runs to copy. With none, every run is copied.
            lineage: Also copy every run upstream of those, so that `why` works there.

        Returns:
            What was copied. `.ok` is false if a damaged file was left out.

        Example:
            >>> provtrack.start_run("digits").end()
            >>> provtrack.open_store().sync("backup").ok
            True
            >>> provtrack.open_store("backup").run("latest").name
            'digits'
        """
        from provtrack._api import maintenance

        arguments.check_flags(lineage=lineage)
        return maintenance.sync(self._paths, dest, _references(runs), lineage=lineage)

    def compact(
        self, *runs: str | RunView, pack: bool = True, force: bool = False
    ) -> CompactResult:
        """Write the Parquet tables, `run.json` and `provenance.json` that killed runs lack.

        provtrack itself reads a killed run without them, but other tools need them. A run of 100
        files or more is then packed into a few zip archives, with the same digest and answers.

        Args:
            *runs: The runs to compact. With none, every run is compacted.
            pack: With False, every file stays loose, where other tools and a provtrack that reads
                only format 1 can open it.
            force: Take a rank on another host for dead if it has left no end record and its
                heartbeat has stopped. If its job was only suspended, it may lose records.

        Returns:
            How many journal segments were compacted or left, and how many files were packed.
        """
        from provtrack._api import maintenance

        arguments.check_flags(pack=pack, force=force)
        return maintenance.compact(self._paths, _references(runs), pack=pack, force=force)

    def remove(self, *runs: str | RunView, force: bool = False) -> list[str]:
        """Remove runs for good. Call `gc` afterwards to free the space of their artifacts.

        Every run is checked before any is removed. A run that is being written is refused.

        Args:
            *runs: The runs to remove: at least one.
            force: Remove a run even if a rank on another host has left no end record, or if
                someone has given one of its saves an alias.

        Returns:
            The ids of the removed runs.
        """
        from provtrack._api import maintenance

        arguments.check_flags(force=force)
        return maintenance.remove(self._paths, _references(runs), force=force)

    def aliases(self) -> list[Alias]:
        """List the aliases that name a save, in the order of their names."""
        from provtrack._api import aliases

        return aliases.read_all(self._paths)

    def alias(self, name: str) -> Alias:
        """Find an alias, even one that has been removed.

        Args:
            name: Its name, with or without `@`.

        Returns:
            What it names, and its history.

        Raises:
            NotFoundError: There has never been such an alias.
        """
        from provtrack._api import aliases

        return aliases.read(self._paths, name)

    def set_alias(self, name: str, save: Save | str) -> Alias:
        """Point a store-wide name at one save, whose bytes are then neither pruned nor collected.

        Args:
            name: The alias, which is made or moved.
            save: A save from `RunView.find_save` or `RunView.best_save`, or another `"@alias"`.

        Returns:
            The alias afterwards.

        Example:
            >>> from pathlib import Path
            >>> with provtrack.start_run() as run:
            ...     _ = Path("model.pt").write_bytes(b"weights")
            ...     run.log_artifact("model.pt")
            >>> store = provtrack.open_store()
            >>> _ = store.set_alias("production", store.run(run.id).find_save("model.pt"))
            >>> store.alias("production").save.path().read_bytes()
            b'weights'
        """
        from provtrack._api import aliases

        return aliases.set_alias(self._paths, name, save)

    def remove_alias(self, name: str) -> Alias:
        """Make an alias name nothing. Its history stays.

        Args:
            name: Its name, with or without `@`.

        Returns:
            The alias afterwards.
        """
        from provtrack._api import aliases

        return aliases.remove_alias(self._paths, name)

    def du(self, *runs: str | RunView) -> DiskUsage:
        """Say where the store's space has gone.

        Args:
            *runs: The runs to describe. With none, every run is described.

        Returns:
            The totals of the store, and the space of each run and of each series of its saves.
        """
        from provtrack._api.disk_usage import measure

        return measure(self._paths, _references(runs))

    def prune(
        self,
        *runs: str | RunView,
        keep_last: int | None = None,
        keep_best: int | None = None,
        older_than: timedelta | str | None = None,
        only: str | None = None,
        metric: str | None = None,
        direction: Direction | None = None,
        dry_run: bool = False,
    ) -> PruneResult:
        """Release the bytes of old saves, for `gc` to free. Their digests and lineage stay.

        Saves are counted in series: those whose names differ only in numbers. A save that an alias
        names or another run has used is never released, nor is the newest of a live run.

        Args:
            *runs: The runs to prune. With none, every run is pruned.
            keep_last: How many of each series' newest saves to keep.
            keep_best: How many of its best saves to keep. This or `keep_last` is needed.
            older_than: Keep every save that is newer than this, such as `"30d"`.
            only: Prune just the artifacts whose names match a pattern, such as `"*.png"`. Without
                it, each name that is no checkpoint keeps its newest save.
            metric: The metric for `keep_best`, as for `RunView.best_save`.
            direction: Which way it is better, as for `RunView.best_save`.
            dry_run: Only report what would be done.

        Returns:
            Which saves are released, and why the others are kept.

        Example:
            >>> from pathlib import Path
            >>> with provtrack.start_run() as run:
            ...     for step in (1, 2, 3):
            ...         _ = Path("model.pt").write_text(f"weights {step}")
            ...         run.log_artifact("model.pt", step=step)
            >>> [save.step for save in provtrack.open_store().prune(run.id, keep_last=1).released]
            [1, 2]
        """
        from provtrack._api import prune

        arguments.check_flags(dry_run=dry_run)
        rule = prune.PruneRule(keep_last, keep_best, older_than, only, metric, direction)
        result = prune.plan(self._paths, _references(runs), rule)
        if not dry_run:
            prune.carry_out(self, result)
        return result

    def gc(self, *, now: bool = False, dry_run: bool = False, force: bool = False) -> GcResult:
        """Move artifacts that no run refers to into the trash, and purge those a day old.

        Args:
            now: Purge the whole trash at once, unless a run is being written.
            dry_run: Only report what would be done.
            force: Go on even if a run's events are damaged, so that its artifacts look unused.

        Returns:
            How many objects and bytes were moved and purged.
        """
        from provtrack._api import maintenance

        arguments.check_flags(now=now, dry_run=dry_run, force=force)
        return maintenance.gc(self._paths, now=now, dry_run=dry_run, force=force)


def _references(runs: Sequence[str | RunView]) -> list[str]:
    references = [getattr(run, "id", run) for run in runs]
    for reference in references:
        if not isinstance(reference, str):
            raise BadTypeError(
                f"{short_repr(reference)} is not a run. Pass each id, name or RunView as its own "
                "argument."
            )
    return cast(list[str], references)
