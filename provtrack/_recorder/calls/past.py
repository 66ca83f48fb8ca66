"""Reads a rank's earlier points of one name, only as far back as a question needs.

Whether a point is still current depends on what every rank of every later attempt did. So two
things are kept: the points of the newest attempts that are known to be current, and this rank's
points of the older ones, which may be. Where the second cannot change an answer, the other ranks
of those attempts are never read.
"""

from collections.abc import Callable, Iterable

from provtrack._format.events import Rewind
from provtrack._format.paths import RunPaths, WriterId
from provtrack._format.text import escape, unescape
from provtrack._recorder.calls.extremes import ByContext, extremes_of, merged
from provtrack._recorder.partial_record import PartialRecord, RunListing
from provtrack._storage.gc_pause import gc_paused
from provtrack._storage.run import RunRecord
from provtrack._storage.series.history import read_rows
from provtrack._storage.tables.segments import read_segment, segments_by_writer


class Past:
    """A rank's points of a name: those of other attempts, and those of this one before `seq`.

    The constructor and `read_further` raise OSError if the store fails.
    """

    @gc_paused()
    def __init__(self, paths: RunPaths, me: WriterId, name: str, seq: int) -> None:
        self._me, self._name, self._seq = me, escape(name), seq
        self._listing = RunListing(paths)
        self.known: ByContext = {}
        self.possible: ByContext = {}
        self._unsettled: list[ByContext] = []  # for each of the oldest launches
        self._stepless: set[int] = set()  # the launches in which this rank gave a point no step
        chain = self._listing.chain
        if chain is None or me not in chain[-1]:
            self._settle(RunRecord(paths), 0)
            return
        own = [[writer for writer in launch if writer.rank == me.rank] for launch in chain]
        self._read_own(own[:-1])
        self._settle(PartialRecord(self._listing, own[-1]), len(chain) - 1)

    @gc_paused()
    def read_further(self, matters: Callable[[ByContext], bool]) -> None:
        """Settle the points back to the newest launch that `matters`, or further."""
        n_launches, n_unsettled = len(self._listing.chain or ()), len(self._unsettled)
        newest = next((n for n in range(n_unsettled)[::-1] if matters(self._unsettled[n])), 0)
        # Each read begins afresh, so it at least doubles the last.
        first = max(min(newest, 2 * n_unsettled - n_launches), 0)
        record = self._listing.record_from(first)
        if record is None or (first and self._depends_on_earlier(record, first)):
            record, first = RunRecord(self._listing.paths), 0
        self._settle(record, first)

    def _depends_on_earlier(self, record: RunRecord, first: int) -> bool:
        """A rewind hides a point with no step by its position, which earlier attempts decide."""
        has_rewind = any(event.resumed_at is None for event in record.of(Rewind))
        return has_rewind and any(number >= first for number in self._stepless)

    def _read_own(self, launches: list[list[WriterId]]) -> None:
        record = PartialRecord(self._listing, [writer for launch in launches for writer in launch])
        segments = segments_by_writer(record, "metrics")
        for number, launch in enumerate(launches):
            points: list[tuple[str | None, float]] = []
            for segment in (segment for writer in launch for segment in segments.get(writer, ())):
                rows = read_segment(record, "metrics", segment, [self._name])
                points += zip(rows["context"].to_pylist(), rows["value"].to_pylist(), strict=True)
                if rows["step"].null_count:
                    self._stepless.add(number)
            self._unsettled.append(_by_context(points))

    def _settle(self, record: RunRecord, n_unsettled: int) -> None:
        """Take the current points from a record that lacks only so many of the oldest launches."""
        rows = read_rows(record, "metrics", [self._name], rank=self._me.rank)
        this_attempt = [
            attempt.number
            for attempt in record.attempts
            if any(writer.id == self._me for writer in attempt.writers)
        ]
        columns = (rows[column].to_pylist() for column in ("context", "value", "attempt", "seq"))
        self.known = _by_context(
            (context, value)
            for context, value, attempt, seq in zip(*columns, strict=True)
            if attempt not in this_attempt or seq < self._seq
        )
        del self._unsettled[n_unsettled:]
        self.possible = merged(self._unsettled)


def _by_context(points: Iterable[tuple[str | None, float]]) -> ByContext:
    return {context and unescape(context): each for context, each in extremes_of(points).items()}
