"""The PROV graph of one run. It describes things and events; points stay in Parquet."""

from datetime import datetime, timedelta

from prov.identifier import QualifiedName
from prov.model import ProvDocument

from provtrack._format.derived import Energy, RankSummary
from provtrack._format.events import Host
from provtrack._format.paths import WriterId
from provtrack._prov import entities, files
from provtrack._prov.document import RunDocument, attributes
from provtrack._prov.energy import add_energy
from provtrack._prov.vocabulary import DCTERMS, run_namespace
from provtrack._storage.run import Attempt, RunRecord
from provtrack._storage.series.summaries import Series
from provtrack._storage.writers import seconds_in_run

Span = tuple[datetime | None, datetime | None]


def build_document(
    record: RunRecord, series: list[Series], energy: Energy | None = None
) -> ProvDocument:
    summary = record.summary()
    document = RunDocument(summary.id, run_namespace(record.first("namespace")))
    run = document.id("run")
    ranks = [each.summary for attempt in record.attempts for each in attempt.processes]
    document.prov.activity(
        run,
        *_span(ranks, ended=summary.status != "running"),
        attributes(
            "Run",
            summary.name,
            runId=summary.id,
            experiment=summary.experiment,
            group=summary.group,
            tag=summary.tags,
            status=summary.status,
            lostValues=summary.lost_values or None,
        ),
    )
    if summary.parent is not None:
        parent = document.namespace[f"run-{summary.parent}"]
        document.prov.activity(parent, None, None, attributes("Run", None, runId=summary.parent))
        document.prov.communication(run, parent)

    activities: dict[WriterId, QualifiedName] = {}
    for attempt in record.attempts:
        activities |= _add_attempt(document, run, attempt)
    inputs = files.add_files(document, record, activities)
    for each in series:
        entity = entities.add_series(document, run, each.summary)
        for source in inputs.before(each.last_seq):
            document.prov.derivation(entity, source)
    if energy is not None:
        add_energy(document, run, energy)
    return document.prov


def _add_attempt(
    document: RunDocument, run: QualifiedName, attempt: Attempt
) -> dict[WriterId, QualifiedName]:
    """Returns the activity of each writer. A worker's is its rank's, a launcher's the attempt."""
    this, start = document.id("attempt", attempt.number), attempt.start
    terms = attributes(
        "Attempt",
        f"attempt {attempt.number}",
        attempt=attempt.number,
        status=attempt.status,
        rewoundTo=attempt.rewind,
        exitCode=attempt.exit_code,
        worldSize=start and start.world_size,
        launcher=start and start.launcher,
        command=start and entities.shell_words(start.command),
        workingDirectory=start and start.cwd,
    )
    span = _span([each.summary for each in attempt.processes], ended=attempt.status != "running")
    document.prov.activity(this, *span, [*terms, (DCTERMS["isPartOf"], run)])
    if attempt.number > 1:
        document.prov.communication(this, document.id("attempt", attempt.number - 1))

    code = entities.add_configuration(document, this, attempt)
    if start is not None:
        version = start.provtrack_version
        tool = document.agent("Software", f"provtrack {version}", "SoftwareAgent", version=version)
        document.associated(this, tool, "recorderRole")
        document.prov.association(this, document.agent("User", start.user or "?", "Person"), code)

    hosts = {host.name: host for host in attempt.of(Host)}
    by_rank = {}
    for writer in attempt.ranks:
        rank, failure = writer.summary, writer.summary.failure
        activity = by_rank[rank.rank] = document.id("rank", writer.id)
        terms = attributes(
            "Rank",
            f"rank {rank.rank}",
            rank=rank.rank,
            status=rank.status,
            exitCode=rank.exit_code,
            error=failure and f"{failure.type}: {failure.message}",
            seed=[f"{k}={v}" for k, v in writer.start.seeds.items()] if writer.start else None,
        )
        span = _span([rank], ended=rank.status != "running")
        document.prov.activity(activity, *span, [*terms, (DCTERMS["isPartOf"], this)])
        if rank.host is not None:
            host = hosts.get(rank.host) or Host(name=rank.host)
            document.prov.association(activity, entities.add_host(document, host))
    launchers = {each.id for each in attempt.processes} - {each.id for each in attempt.ranks}
    of_ranks = {writer.id: by_rank.get(writer.id.rank, this) for writer in attempt.writers}
    own = {each.id: document.id("rank", each.id) for each in attempt.ranks}
    return of_ranks | own | dict.fromkeys(launchers, this)


def _span(ranks: list[RankSummary], *, ended: bool) -> Span:
    """An end is a start plus a monotonic duration, so a clock that steps back cannot invert it."""
    spans = [
        (rank.started, rank.started + timedelta(seconds=seconds_in_run(rank)))
        for rank in ranks
        if rank.started is not None
    ]
    if not spans:
        return None, None
    return min(start for start, _ in spans), max(end for _, end in spans) if ended else None
