"""Finds the saves and uses in a store that hold the same bytes."""

from provtrack._analysis.lineage.digest_index import DigestIndex
from provtrack._analysis.lineage.record import ContentId, Occurrence
from provtrack._analysis.lineage.record_cache import LineageRecordCache
from provtrack._format.paths import StorePaths


class ContentIndex:
    """Matches content across runs. It reads only the runs that may mention what is asked about."""

    def __init__(self, store: StorePaths) -> None:
        self.store = store
        self.candidates = DigestIndex(store)
        self.records = LineageRecordCache(store, self.candidates)
        self.run = self.records.of
        self._matches: dict[tuple[ContentId, bool], list[Occurrence]] = {}

    def producers(self, content: ContentId, use: Occurrence | None = None) -> list[Occurrence]:
        """Find saves of these bytes, else of a directory that holds them, else of their files."""
        saves = self._overlapping(content, saves=True)
        if use is not None:
            saves = [s for s in saves if s.run is not use.run or s.run.may_have_made(s, use)]
        if len(saves) > 1:
            saves = _without_reproductions(saves, use)
        known = [(save, save.content) for save in saves if save.content]
        return (
            [save for save, saved in known if saved.sha256 == content.sha256]
            or [save for save, saved in known if saved.holds(content)]
            or [save for save, saved in known if content.holds(saved)]
        )

    def consumers(self, content: ContentId, save: Occurrence | None = None) -> list[Occurrence]:
        """Find uses of these bytes, of some of them, or of a directory that holds them."""
        return [
            use
            for use in self._overlapping(content, saves=False)
            if use.content and (save is None or save in self.producers(use.content, use))
        ]

    def at_path(self, path: str) -> list[Occurrence]:
        """Find whatever was recorded at this path or URL, with any content or none."""
        runs = map(self.run, self.candidates.of_path(path))
        return [o for run in runs for o in (*run.saves, *run.uses) if o.path == path]

    def _overlapping(self, content: ContentId, *, saves: bool) -> list[Occurrence]:
        if (content, saves) not in self._matches:
            digests = {content.sha256, *content.files} if content.files else set()
            self._matches[content, saves] = [
                occurrence
                for run in map(self.run, self.candidates.of_digests(digests))
                for occurrence in (run.saves if saves else run.uses)
                if (other := occurrence.content)  # bound once, since a long walk comes here often
                and (other.sha256 == content.sha256 or other.holds(content) or content.holds(other))
            ]
        return self._matches[content, saves]


def _without_reproductions(saves: list[Occurrence], use: Occurrence | None) -> list[Occurrence]:
    """Drop what a reproduction made again: only it could read that, in its scratch folder."""
    made = {(save.run.id, save.identity) for save in saves}
    return [
        save
        for save in saves
        if not (save.run.is_reproduction and (save.run.parent, save.identity) in made)
        or (use is not None and use.run is save.run)
    ]
