"""Builds the PROV graph of one run. It describes things and events; points stay in Parquet."""

import io
import shlex
from collections.abc import Sequence
from datetime import datetime, timedelta

from prov.identifier import QualifiedName
from prov.model import ProvDocument
from prov.serializers.provjson import ProvJSONSerializer

from provtrack._format.derived import Energy, RankSummary
from provtrack._format.events import Host
from provtrack._format.paths import WriterId
from provtrack._prov import entities
from provtrack._prov.aliases import add_aliases
from provtrack._prov.document import DCTERMS, RunDocument, attributes, run_namespace
from provtrack._storage.aliases import AliasLog, read_aliases
from provtrack._storage.artifacts import read_artifacts
from provtrack._storage.catalog.lookup import cached_summary
from provtrack._storage.gaps import read_gaps
from provtrack._storage.run import Attempt, RunRecord
from provtrack._storage.series.energy import total_energy
from provtrack._storage.series.summaries import SummarisedSeries, summarise
from provtrack._storage.writers import seconds_in_run

Span = tuple[datetime | None, datetime | None]


def to_prov_json(document: ProvDocument) -> str:
    text = io.StringIO()
    # `document.serialize` would import every format's library into the training process.
    ProvJSONSerializer(document).serialize(text, indent=1)
    return f"{text.getvalue()}\n"


def current_document(record: RunRecord, aliases: Sequence[AliasLog] | None = None) -> ProvDocument:
    """Build a run's whole graph, from all that it has recorded so far and the store's aliases."""
    cached = cached_summary(record.paths)
    energy = cached.energy if cached and cached.energy else total_energy(record)
    aliases = read_aliases(record.paths.store) if aliases is None else aliases
    return build_document(record, summarise(record), energy, aliases)


def build_document(
    record: RunRecord,
    series: list[SummarisedSeries],
    energy: Energy | None = None,
    aliases: Sequence[AliasLog] = (),
) -> ProvDocument:
    summary = record.summary()
    document = RunDocument(summary.id, run_namespace(record.first("namespace")))
    run = document.id("run")
    ranks = [writer.summary for attempt in record.attempts for writer in attempt.processes]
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
            note=[note.text for note in summary.notes],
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
    artifacts = read_artifacts(record)
    inputs = entities.add_files(document, record, artifacts, activities)
    add_aliases(document, summary.id, artifacts, aliases)
    for number, gap in enumerate(read_gaps(record, artifacts), 1):
        entities.add_gap(document, number, gap)
    for metric in series:
        entity = entities.add_series(document, run, metric.summary)
        for source in inputs.before(metric.last_seq):
            document.prov.derivation(entity, source)
    if energy is not None:
        entities.add_energy(document, run, energy)
    return document.prov


def _add_attempt(
    document: RunDocument, run: QualifiedName, attempt: Attempt
) -> dict[WriterId, QualifiedName]:
    """Add an attempt and its ranks, and return the activity that each writer belongs to."""
    attempt_id = document.id("attempt", attempt.number)
    start = attempt.start
    terms = attributes(
        "Attempt",
        f"attempt {attempt.number}",
        attempt=attempt.number,
        status=attempt.status,
        rewoundTo=attempt.rewind,
        exitCode=attempt.exit_code,
        worldSize=start and start.world_size,
        launcher=start and start.launcher,
        command=shlex.join(start.command) if start and start.command else None,
        workingDirectory=start and start.cwd,
    )
    processes = [writer.summary for writer in attempt.processes]
    span = _span(processes, ended=attempt.status != "running")
    document.prov.activity(attempt_id, *span, [*terms, (DCTERMS["isPartOf"], run)])
    if attempt.number > 1:
        document.prov.communication(attempt_id, document.id("attempt", attempt.number - 1))

    code = entities.add_configuration(document, attempt_id, attempt)
    if start is not None:
        version = start.provtrack_version
        tool = document.agent("Software", f"provtrack {version}", "SoftwareAgent", version=version)
        document.associated(attempt_id, tool, "recorderRole")
        document.prov.association(
            attempt_id, document.agent("User", start.user or "?", "Person"), code
        )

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
        document.prov.activity(activity, *span, [*terms, (DCTERMS["isPartOf"], attempt_id)])
        if rank.host is not None:
            host = hosts.get(rank.host) or Host(name=rank.host)
            document.prov.association(activity, entities.add_host(document, host))

    # A worker belongs to its rank's activity, and a launcher to the attempt.
    activities = {writer.id: by_rank.get(writer.id.rank, attempt_id) for writer in attempt.writers}
    activities |= {writer.id: attempt_id for writer in attempt.processes}
    activities |= {writer.id: document.id("rank", writer.id) for writer in attempt.ranks}
    return activities


def _span(ranks: list[RankSummary], *, ended: bool) -> Span:
    # An end is a start plus a monotonic duration, so a clock that steps back cannot invert them.
    spans = [
        (rank.started, rank.started + timedelta(seconds=seconds_in_run(rank)))
        for rank in ranks
        if rank.started is not None
    ]
    if not spans:
        return None, None
    return min(start for start, _ in spans), max(end for _, end in spans) if ended else None
