"""What a trial has from outside itself: the params and inputs that were there before it began."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import datetime

from provtrack._autolog.attach import sender
from provtrack._autolog.child_context import ChildContext
from provtrack._autolog.files.access import INFERRED
from provtrack._autolog.files.folding import MANY_FILES, ancestors
from provtrack._autolog.run_capture import RunCapture
from provtrack._autolog.trials.script_stack import Site
from provtrack._format.events import Artifact, Event, Gap, Params
from provtrack._format.text import map_text, unescape
from provtrack._recorder.lifecycle.roster import read_log
from provtrack._storage.writers import WriterLog


def inherit_params(trial: RunCapture, source: ChildContext, until: datetime | None) -> None:
    """Copy the params that the sender of `source` has logged, as they stood at a moment."""
    events = [event for event in _log_of(source).of(Params) if _is_before(event, until)]
    values = {name: value for event in events for name, value in event.values.items()}
    if values:
        trial.writer.channel.emit(Params(values=map_text(values, unescape)))


def inherit_inputs(
    trial: RunCapture,
    source: ChildContext,
    until: datetime | None,
    is_wanted: Callable[[str], bool],
) -> None:
    """Copy the wanted inputs that the sender of `source` has read, and the gaps among them."""

    def select(event: Artifact) -> Artifact | None:
        is_kept = _is_before(event, until) and is_wanted(unescape(event.path or ""))
        return event if is_kept else None

    trial.artifacts.inherit_inputs(*sender(source), select)
    for gap in _log_of(source).of(Gap):
        if "inputs" in gap.affects and _is_before(gap, until):
            message, path = unescape(gap.message), gap.path and unescape(gap.path)
            trial.writer.channel.gap(gap.kind, message, affects=["inputs"], path=path, quiet=True)


class SharedReads:
    """The files that the script reads outside its trials.

    A line that reads a file before each trial, as for a fold, supplies only the trial that follows.
    """

    def __init__(self) -> None:
        self.replaced: set[str] = set()
        self._recent: dict[Site, set[str]] = {}  # what was read since the last trial began
        self._earlier: dict[Site, set[str]] = {}  # without the frames shared with their trial

    def __contains__(self, site: Site) -> bool:
        return any(site[start:] in self._earlier for start in range(len(site)))

    def add(self, site: Site, path: str) -> None:
        _remember(self._recent, site, path)

    def begin_trial(self, trial_site: Site) -> None:
        recent, self._recent = self._recent, {}
        for site, paths in recent.items():
            n_shared = 0
            while n_shared < len(site) - 1 and site[: n_shared + 1] == trial_site[: n_shared + 1]:
                n_shared += 1
            self.replaced |= self._earlier.get(site[n_shared:], set())
            self._earlier[site[n_shared:]] = paths
        self.replaced.difference_update(*recent.values())


@dataclass(eq=False)
class TrialReads:
    """The files that one trial has read, by the line of the script that read them."""

    capture: RunCapture
    depth: int  # how many of the script's frames lie outside the trial, and so may differ
    paths: dict[Site, set[str]] = field(default_factory=dict)
    before_write: dict[Site, set[Site]] = field(default_factory=dict)
    settled: set[tuple[Site, str]] = field(default_factory=set)  # the cached reads dealt with


class CachedReads:
    """Infers which files a trial has in memory because an earlier trial read them.

    A line of the script that read a file in one trial, and that another trial never reaches, is
    taken to be behind a cache. That is disproved once the line reads the same file a second time.
    """

    def __init__(self) -> None:
        self._first_readers: dict[Site, dict[str, TrialReads]] = {}  # by site, then by path
        self._uncached: set[Site] = set()

    def add_read(self, trial: TrialReads, site: Site, path: str) -> None:
        site = site[trial.depth :]
        if _remember(trial.paths, site, path):
            reader = self._first_readers.setdefault(site, {}).setdefault(path, trial)
            # Trials that run side by side may both find a cache empty.
            if reader is not trial and not reader.capture.run.is_open:
                self._uncached.add(site)

    def settle(self, trial: TrialReads, write: Site | None = None) -> None:
        """Give the trial what it has skipped so far, before a result at this site or at its end."""
        if write is not None:
            write = write[trial.depth :]
            trial.before_write.setdefault(write, set(trial.paths))
        cached: dict[RunCapture, set[str]] = {}  # by the capture that has them on record
        for site, path, reader in self._skipped_by(trial):
            if write is not None and site not in reader.before_write.get(write, (site,)):
                continue  # the earlier trial read it only later, and this one may yet
            trial.settled.add((site, path))
            if trial.paths.keys() <= reader.paths.keys():
                cached.setdefault(reader.capture, set()).update(ancestors(path))
            else:  # it took another branch, which may have been in place of that read
                message = f"An earlier trial read {path}, and this one may have had it in memory."
                channel = trial.capture.writer.channel
                channel.gap("unattributed_file", message, affects=["inputs"], path=path, quiet=True)
        for capture, paths in cached.items():
            _inherit_cached(trial.capture, capture, paths)

    def _skipped_by(self, trial: TrialReads) -> Iterator[tuple[Site, str, TrialReads]]:
        own = set().union(*trial.paths.copy().values())
        for site in self._first_readers.copy().keys() - trial.paths.keys() - self._uncached:
            for path, reader in self._first_readers[site].copy().items():
                if path not in own and (site, path) not in trial.settled:
                    yield site, path, reader


def _inherit_cached(trial: RunCapture, reader: RunCapture, paths: set[str]) -> None:
    def select(event: Artifact) -> Artifact | None:
        if unescape(event.path or "") not in paths:
            return None
        reason = f"trial {reader.run.id} read it, and it seems to be in memory"
        return event.model_copy(update={"metadata": event.metadata | {INFERRED: reason}})

    if reader.run.is_open:
        reader.resolver.record("inputs")
    trial.artifacts.inherit_inputs(*sender(reader.context), select)


def _remember(paths: dict[Site, set[str]], site: Site, path: str) -> bool:
    """Add the path, unless the site has so many that their folder will stand for them."""
    known = paths.setdefault(site, set())
    if len(known) >= MANY_FILES:
        return False
    known.add(path)
    return True


def _log_of(context: ChildContext) -> WriterLog:
    return read_log(*sender(context))


def _is_before(event: Event, until: datetime | None) -> bool:
    return until is None or event.time <= until
