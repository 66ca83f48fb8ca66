"""Adds the things of a run to its graph: code, hosts, metrics, energy, files and gaps."""

import json
from collections.abc import Mapping

from prov.constants import PROV, PROV_LOCATION, PROV_TYPE
from prov.identifier import QualifiedName

from provtrack._format.derived import DeviceEnergy, Energy, GapSummary, Summary
from provtrack._format.events import Code, Environment, Host, Model
from provtrack._format.paths import WriterId, stable_hex
from provtrack._prov.document import RunDocument, attributes, portable
from provtrack._prov.params import add_params, add_params_of_saves
from provtrack._storage.artifacts import ArtifactEntry
from provtrack._storage.params import ParamValues, params_at_saves
from provtrack._storage.run import Attempt, RunRecord

# The members of a larger directory are found through its manifest.
_MAX_MEMBERS = 100


def add_configuration(
    document: RunDocument, activity: QualifiedName, attempt: Attempt
) -> QualifiedName | None:
    """Add what the attempt as a whole used. Returns its code, which is the plan."""
    add_params(document, activity, attempt)
    for environment in attempt.of(Environment)[:1]:
        entity = document.id("environment", attempt.number)
        terms = attributes(
            "Environment",
            f"Python {environment.python}",
            platform=environment.platform,
            package=[f"{name}=={version}" for name, version in environment.packages.items()],
            variable=[f"{name}={value}" for name, value in environment.variables.items()],
        )
        document.prov.entity(entity, terms)
        document.used(activity, entity, "environmentRole")
    first_of_each_name = {model.name: model for model in reversed(attempt.of(Model))}
    for model in first_of_each_name.values():
        entity = document.id("model", attempt.number, stable_hex(16, model.name))
        terms = attributes(
            "Model",
            model.name,
            className=model.class_name,
            architecture=model.architecture,
            parameters=model.parameters,
            trainableParameters=model.trainable_parameters,
            dtype=list(model.parameters_by_dtype),
            memoryBytes=model.memory_bytes,
            forwardFlops=model.forward_flops,
        )
        document.prov.entity(entity, terms)
        document.used(activity, entity, "modelRole")
    return _add_code(document, activity, attempt)


def _add_code(
    document: RunDocument, activity: QualifiedName, attempt: Attempt
) -> QualifiedName | None:
    captures = attempt.of(Code)
    if not captures:
        return None
    code, git = captures[0], captures[0].git
    entity = document.id("code", attempt.number)
    terms = attributes(
        "Code",
        code.entry or "code",
        sourceFile=[
            f"{digest}  {path}" for capture in captures for path, digest in capture.files.items()
        ],
        commit=git and git.commit,
        branch=git and git.branch,
        remote=git and git.remote,
        dirty=git and git.dirty,
        diff=git and git.diff,
    )
    document.prov.entity(entity, [*terms, (PROV_TYPE, PROV["Plan"])])
    document.used(activity, entity, "codeRole")
    return entity


def add_host(document: RunDocument, host: Host) -> QualifiedName:
    return document.agent(
        "Host",
        host.name,
        None,
        cpu=host.cpu,
        cpuCount=host.cpu_count,
        memoryBytes=host.memory_bytes,
        device=[f"{device.uuid} {device.name or ''}".strip() for device in host.devices],
    )


def add_series(document: RunDocument, run: QualifiedName, series: Summary) -> QualifiedName:
    entity = document.id("series", stable_hex(16, series.name, series.context))
    terms = attributes(
        "MetricSeries",
        series.name,
        context=series.context,
        count=series.count,
        last=series.last,
        min=series.min,
        max=series.max,
        best=series.best,
        bestStep=series.best_step,
        goal=series.goal,
        secondsToGoal=series.time_to_goal_s,
    )
    document.prov.entity(entity, [*terms, (PROV_LOCATION, "metrics/")])
    document.prov.generation(entity, run)
    return entity


def add_energy(document: RunDocument, run: QualifiedName, energy: Energy) -> None:
    """Add one entity for the run's energy, however many devices and samples there were."""
    entity = document.id("energy")
    terms = attributes(
        "Energy",
        "energy",
        source=energy.source,
        complete=energy.complete,
        joules=energy.joules,
        measuredJoules=energy.measured_joules,
        estimatedJoules=energy.estimated_joules,
        carbonIntensityGramsPerKwh=energy.carbon_intensity_g_per_kwh,
        co2eGrams=energy.co2e_g,
        device=[_describe_device(device) for device in energy.devices],
    )
    document.prov.entity(entity, [*terms, (PROV_LOCATION, "system/")])
    document.prov.generation(entity, run)


def _describe_device(device: DeviceEnergy) -> str:
    name = f"{device.host} {device.device or device.kind}"
    if device.joules is None:
        return f"{name}: missing"
    scope = ", whole device" if device.whole_device else ""
    return f"{name}: {device.joules:.3f} J {device.source}{scope}"


def add_gap(document: RunDocument, number: int, gap: GapSummary) -> None:
    entity = document.id("gap", number)
    terms = attributes("Gap", gap.message, cause=gap.kind, affects=gap.affects)
    if gap.path is not None:
        terms.append((PROV_LOCATION, portable(gap.path)))
    document.prov.entity(entity, terms)
    document.prov.generation(entity, document.id("attempt", gap.attempt))


class Inputs:
    """Says which uses came before a record: by attempt order and one writer's `seq`, not clocks."""

    def __init__(self, record: RunRecord) -> None:
        self._attempt_of = {w.id: a.number for a in record.attempts for w in a.writers}
        self._first_in_attempt: dict[int, dict[object, QualifiedName]] = {}
        self._by_writer: dict[WriterId, list[tuple[int, object, QualifiedName]]] = {}

    def add(self, item: ArtifactEntry, entity: QualifiedName) -> None:
        event = item.event
        identity = item.content.sha256 if item.content else (event.name, event.path)
        self._first_in_attempt.setdefault(item.attempt, {}).setdefault(identity, entity)
        self._by_writer.setdefault(item.parts[0].writer, []).append((event.seq, identity, entity))

    def before(self, last_seqs: Mapping[WriterId, int]) -> list[QualifiedName]:
        """List one use of each distinct input, so that edges do not multiply with the ranks."""
        uses: dict[object, QualifiedName] = {}
        for writer, seq in last_seqs.items():
            for used_at, identity, entity in self._by_writer.get(writer, []):
                if used_at < seq:
                    uses.setdefault(identity, entity)
        for attempt in range(1, max(self._attempt_of[writer] for writer in last_seqs)):
            uses = self._first_in_attempt.get(attempt, {}) | uses
        return list(uses.values())


def add_files(
    document: RunDocument,
    record: RunRecord,
    items: list[ArtifactEntry],
    activities: Mapping[WriterId, QualifiedName],
) -> Inputs:
    inputs = Inputs(record)
    for item in items:
        if item.event.role == "input":
            entity = _add_file(document, item)
            role = "datasetRole" if item.event.kind == "dataset" else "inputRole"
            document.used(activities[item.parts[0].writer], entity, role, item.event.time)
            inputs.add(item, entity)

    last_by_saver: dict[tuple[str, object], QualifiedName] = {}
    last_by_name: dict[str, QualifiedName] = {}
    saves = [item for item in items if item.event.role == "output"]
    saves_by_attempt: dict[int, list[tuple[ArtifactEntry, ParamValues]]] = {}
    for item, params in zip(saves, params_at_saves(record, saves), strict=True):
        saves_by_attempt.setdefault(item.attempt, []).append((item, params))
    last_params: ParamValues = {}
    for attempt in record.attempts:
        inherited = dict(last_by_name)  # what earlier attempts saved last
        saved_with = []
        for item, params in saves_by_attempt.get(attempt.number, []):
            entity, event, writer = _add_file(document, item), item.event, item.parts[0].writer
            saved_with.append((entity, params))
            if event.shard:
                document.prov.generation(entity, document.id("attempt", item.attempt))
            else:
                document.prov.generation(entity, activities[writer], event.time)
            for source in inputs.before({part.writer: part.event.seq for part in item.parts}):
                document.prov.derivation(entity, source)
            saver = (event.name, attempt.number if event.shard else writer)
            previous = last_by_saver.get(saver) or inherited.get(event.name)
            if previous:
                document.prov.revision(entity, previous)
            last_by_saver[saver] = entity
            if item.current:
                last_by_name[event.name] = entity
        last_params |= attempt.params
        add_params_of_saves(document, attempt.number, last_params, saved_with)
    return inputs


def _add_file(document: RunDocument, item: ArtifactEntry) -> QualifiedName:
    event, content = item.event, item.content
    is_input = event.role == "input"
    entity = document.id("use" if is_input else "save", item.parts[0].writer, event.seq)
    terms = attributes(
        "Input" if is_input else "Artifact",
        event.name,
        kind=event.kind,
        step=event.step,
        context=event.context,
        identity="content" if content else "description",
        stored=item.stored,
        prunedAt=item.pruned and item.pruned.time,
        files=content and content.n_files,
        shards=len(item.parts) if event.shard else None,
        metadata=json.dumps(event.metadata, ensure_ascii=False) if event.metadata else None,
    )
    if item.path is not None:
        terms.append((PROV_LOCATION, portable(item.path)))
    if item.is_directory:
        terms.append((PROV_TYPE, PROV["Collection"]))
    document.prov.entity(entity, terms)
    if content is not None:
        if (content.n_files or 0) > _MAX_MEMBERS:
            content = content.model_copy(update={"members": None})
        document.has_content(entity, content)
    return entity
