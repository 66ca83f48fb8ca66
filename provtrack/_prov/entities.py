"""Adds a run's params, code, environment, models, hosts, metrics and energy to its graph."""

import json

from prov.constants import PROV, PROV_LOCATION, PROV_TYPE, PROV_VALUE
from prov.identifier import QualifiedName

from provtrack._format.derived import DeviceEnergy, Energy, Summary
from provtrack._format.events import Code, Environment, Host, Model
from provtrack._format.paths import stable_hex
from provtrack._format.text import from_json_value
from provtrack._prov.document import RunDocument, attributes, portable
from provtrack._storage.run import Attempt


def add_configuration(
    document: RunDocument, activity: QualifiedName, attempt: Attempt
) -> QualifiedName | None:
    """Add what the attempt as a whole used. Returns its code, which is the plan."""
    _add_params(document, activity, attempt)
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


def _add_params(document: RunDocument, activity: QualifiedName, attempt: Attempt) -> None:
    params = attempt.params
    if not params:
        return
    collection = document.id("params", attempt.number)
    document.prov.collection(collection, attributes("Parameters", "params"))
    document.used(activity, collection, "paramsRole")
    for name, stored in params.items():
        entity = document.id("param", attempt.number, stable_hex(16, name))
        value = from_json_value(stored)
        if isinstance(value, bool | int | float | str):
            terms = [*attributes("Parameter", name), (PROV_VALUE, portable(value))]
        else:
            terms = attributes("Parameter", name, json=json.dumps(stored, ensure_ascii=False))
        document.prov.entity(entity, terms)
        document.prov.membership(collection, entity)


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
