"""Which saves and uses of a store hold the same bytes."""

from provtrack._analysis.lineage.digest_index import DigestIndex
from provtrack._analysis.lineage.record import ContentId, Occurrence
from provtrack._analysis.lineage.record_cache import LineageRecordCache
from provtrack._format.paths import StorePaths


class Index:
    """Reads only the runs that may mention what is asked about."""

    def __init__(self, store: StorePaths) -> None:
        self.store, self.mentions = store, DigestIndex(store)
        self.outlines = LineageRecordCache(store, self.mentions)
        self.run = self.outlines.of
        self._found: dict[tuple[ContentId, bool], list[Occurrence]] = {}

    def producers(self, content: ContentId, use: Occurrence | None = None) -> list[Occurrence]:
        """Saves of these bytes; else of a directory that holds them; else of files among them."""
        saves = self._sharing(content, saves=True)
        if use is not None:
            saves = [s for s in saves if s.run is not use.run or s.run.may_have_made(s, use)]
        if len(saves) > 1:
            saves = _without_reproductions(saves, use)
        known = [(save, save.content) for save in saves if save.content]
        return (
            [save for save, theirs in known if theirs.sha256 == content.sha256]
            or [save for save, theirs in known if theirs.holds(content)]
            or [save for save, theirs in known if content.holds(theirs)]
        )

    def consumers(self, content: ContentId, save: Occurrence | None = None) -> list[Occurrence]:
        """Uses of these bytes, of some of them, or of a directory that holds them."""
        return [
            use
            for use in self._sharing(content, saves=False)
            if use.content and (save is None or save in self.producers(use.content, use))
        ]

    def at_path(self, path: str) -> list[Occurrence]:
        """Whatever was recorded at this path or URL, with any content or none."""
        runs = map(self.run, self.mentions.of_path(path))
        return [o for run in runs for o in (*run.saves, *run.uses) if o.path == path]

    def _sharing(self, content: ContentId, *, saves: bool) -> list[Occurrence]:
        if (content, saves) not in self._found:
            digests = {content.sha256, *content.files} if content.files else set()
            self._found[content, saves] = [
                each
                for run in map(self.run, self.mentions.of_digests(digests))
                for each in (run.saves if saves else run.uses)
                if (theirs := each.content)
                and (
                    theirs.sha256 == content.sha256
                    or theirs.holds(content)
                    or content.holds(theirs)
                )
            ]
        return self._found[content, saves]


def _without_reproductions(saves: list[Occurrence], use: Occurrence | None) -> list[Occurrence]:
    """What a reproduction made again stayed in its scratch folder, for only itself to use."""
    made = {(save.run.id, save.identity) for save in saves}
    return [
        save
        for save in saves
        if not (save.run.is_reproduction and (save.run.parent, save.identity) in made)
        or (use is not None and use.run is save.run)
    ]
