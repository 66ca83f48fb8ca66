"""Gives each run of MLflow a copy that writes to a run of provtrack.

The fluent calls, `MlflowClient` and the frameworks' loggers all go through one class, whose calls
are copied once they have succeeded. MLflow is never called from here.
"""

import functools
import threading
from collections.abc import Callable, Mapping
from typing import Any

from provtrack._autolog.libraries.adapters import call_quietly, load_adapter
from provtrack._autolog.patching import Capture, after_import, watch
from provtrack._autolog.trials.script_stack import find_frame

_LIGHTNINGS = ("lightning.pytorch", "pytorch_lightning")
_TRAINERS_CALLBACK = "transformers.integrations.integration_utils"
# A module and a function that pass MLflow the metrics which provtrack has from their source.
_FORWARDERS = (
    (_TRAINERS_CALLBACK, "on_log"),
    *((f"{name}.trainer.connectors.logger_connector", "log_metrics") for name in _LIGHTNINGS),
    ("mlflow.pytorch._lightning_autolog", None),
    ("mlflow.pytorch._pytorch_autolog", None),
)
# These end a run with the training, although a test or a save may follow.
_EARLY_ENDERS = (_TRAINERS_CALLBACK, *(f"{name}.loggers.mlflow" for name in _LIGHTNINGS))


class _Call(threading.local):
    """What the script passed to the call in progress, and MLflow drops on the way."""

    params: Mapping[str, Any] | None = None  # with their types
    has_no_step = False
    left_open: Any = None  # the copy of a run that a framework has ended


class _Copies:
    """The hooks. Each that is named as a method of MLflow's gets its result, then its arguments."""

    def __init__(self, capture: Capture) -> None:
        self._capture = capture
        self.call = _Call()
        self._copies: dict[str, Any] = {}  # by MLflow's id, as are the next three
        self._runs: dict[str, Any] = {}
        self._experiments: dict[str, str] = {}
        self._models: dict[str, Any] = {}
        # A Trainer that evaluates after its run has ended starts another, which is no trial.
        self._deferred: set[str] = set()

    def get_experiment(self, experiment: Any, *_: object, **__: object) -> None:
        if experiment is not None:
            self._experiments[experiment.experiment_id] = experiment.name

    get_experiment_by_name = get_experiment

    def create_experiment(self, new_id: str, _: Any, name: str, *__: Any, **___: Any) -> None:
        self._experiments[new_id] = name

    def get_run(self, run: Any, *_: object, **__: object) -> None:
        if run.info.run_id not in self._copies:
            self._runs[run.info.run_id] = run

    def create_run(self, run: Any, *_: object, **__: object) -> None:
        self.get_run(run)
        if find_frame("mlflow.tracking.fluent", "_get_or_start_run") and _is_forwarded():
            self._deferred.add(run.info.run_id)
        else:
            self._copy_of(run.info.run_id)

    def start_run(self, run: Any, *_: object, **__: object) -> None:
        if run.info.run_id not in self._deferred:
            with _quietly():
                copy = self._copy_of(run.info.run_id)
                copy.resume()
                copy.set_tags(_without_parent(run.data.tags))
            if copy is self.call.left_open:
                self.call.left_open = None

    def set_terminated(
        self, _: None, client: Any, run_id: str, status: str | None = None, end_time: Any = None
    ) -> None:
        copy, status = self._copies.get(run_id), status or "FINISHED"
        # MLflow's exit hook calls any run finished. provtrack's own knows how the script ended.
        if copy is None or not threading.main_thread().is_alive():
            return
        if status == "FINISHED" and any(map(find_frame, _EARLY_ENDERS)):
            self.call.left_open = copy
            self._capture.trials.leave_open(copy.attachment.run)
        else:
            copy.end(status)

    def update_run(
        self, _: None, client: Any, run_id: str, status: Any = None, name: str | None = None
    ) -> None:
        if name:
            self.set_tag(None, client, run_id, "mlflow.runName", name)

    def log_param(self, _: Any, client: Any, run_id: str, key: str, value: Any, **__: Any) -> None:
        self._send(run_id, "log_params", {key: value})

    def log_metric(
        self,
        _: Any,
        client: Any,
        run_id: str,
        key: str,
        value: Any,
        timestamp: int | None = None,
        step: int | None = None,
        **__: Any,
    ) -> None:
        if not _is_forwarded():
            self._log_metrics(run_id, {key: value}, step, timestamp)

    def set_tag(self, _: Any, client: Any, run_id: str, key: str, value: Any, **__: Any) -> None:
        if self._is_own(run_id):
            self._send(run_id, "set_tags", {key: value})

    def delete_tag(self, _: None, client: Any, run_id: str, key: str) -> None:
        if run_id in self._copies and key in self._copies[run_id].tags:
            self._send(run_id, "delete_tag", key)

    def log_batch(
        self,
        _: Any,
        client: Any,
        run_id: str,
        metrics: Any = (),
        params: Any = (),
        tags: Any = (),
        **__: Any,
    ) -> None:
        if params and find_frame(_TRAINERS_CALLBACK, "setup"):
            self._copy_of(run_id)  # the Trainer's settings are recorded at their source
        elif params:
            typed = self.call.params or {}
            values = {param.key: typed.get(param.key, param.value) for param in params}
            self._send(run_id, "log_params", values)
        if metrics and not _is_forwarded():
            # MLflow repeats a metric for each logged model that it belongs to.
            points = ((each.key, each.step, each.timestamp, float(each.value)) for each in metrics)
            for key, step, timestamp, value in {repr(point): point for point in points}.values():
                self._log_metrics(run_id, {key: value}, step, timestamp)
        if tags and self._is_own(run_id):
            self._send(run_id, "set_tags", {tag.key: tag.value for tag in tags})

    def log_artifact(
        self, _: None, client: Any, run_id: str, local_path: Any, artifact_path: Any = None
    ) -> None:
        drawing = find_frame("mlflow.tracking.client", "log_image")
        if drawing is None or drawing.f_locals["key"] is None:
            self._send(run_id, "log_artifact", local_path, artifact_path)

    def log_artifacts(
        self, _: None, client: Any, run_id: str, local_dir: Any, artifact_path: Any = None
    ) -> None:
        self._send(run_id, "log_artifacts", local_dir, artifact_path)

    def log_image(
        self,
        _: None,
        client: Any,
        run_id: str,
        image: Any,
        artifact_file: Any = None,
        key: str | None = None,
        step: int | None = None,
        *__: Any,
        **___: Any,
    ) -> None:
        if key is not None:
            self._send(run_id, "log_image", key, getattr(image, "image", image), step)

    def create_logged_model(self, model: Any, *_: object, **__: object) -> None:
        self._models[model.model_id] = model

    def log_model_artifacts(
        self, _: None, client: Any, model_id: str, local_dir: Any, artifact_path: Any = None
    ) -> None:
        model = self._models.get(model_id)
        if model is not None and model.source_run_id:
            name = f"{model.name}/{artifact_path or ''}"
            self._send(model.source_run_id, "log_artifacts", local_dir, name, kind="model")

    def _log_metrics(self, run_id: str, values: Any, step: int | None, time_ms: Any) -> None:
        # `log_model` sends a run's earlier metrics again, to tie them to the model.
        if not find_frame("mlflow.models.model", "log"):
            step = None if self.call.has_no_step else step
            self._send(run_id, "log_metrics", values, step, time_ms)

    def _is_own(self, run_id: str) -> bool:
        """A script that only tags the runs of other days is not making trials."""
        return run_id in self._copies or run_id in self._deferred

    def _send(self, run_id: str, method: str, /, *args: Any, **kwargs: Any) -> None:
        call_quietly(self._capture, getattr(self._copy_of(run_id), method), *args, **kwargs)

    def _copy_of(self, run_id: str) -> Any:
        if run_id not in self._copies:
            # It may begin a trial, so it must not make a helper a rank as `call_quietly` does.
            with _quietly():
                self._copies[run_id] = self._start_copy(self._runs.pop(run_id, None))
        return self._copies[run_id]

    def _start_copy(self, run: Any) -> Any:
        tags = run.data.tags if run else {}
        parent = self._copies.get(tags.get("mlflow.parentRunId", ""))
        left_open, self.call.left_open = self.call.left_open, None
        if left_open is not None and left_open is not parent:
            left_open.end("FINISHED")
        experiment = self._experiments.get(run.info.experiment_id if run else "", "Default")
        copy = load_adapter("mlflow._record").Record.start(
            "default" if experiment == "Default" else experiment,
            run.info.run_name if run else None,
            parent.id if parent else None,
        )
        copy.set_tags(_without_parent(tags))
        return copy


def follow(mlflow: Any, capture: Capture) -> None:
    if mlflow.__name__ != "mlflow":  # the import gave the adapter itself
        return
    copies = _Copies(capture)
    after_import("mlflow.tracking._tracking_service.client", _follow_service, copies)
    after_import("mlflow.tracking.client", _follow_client, copies)
    after_import("mlflow.tracking.fluent", _follow_fluent, copies)
    for name in _LIGHTNINGS:
        after_import(f"{name}.loggers.mlflow", _follow_lightning, copies.call)


def _follow_service(module: Any, copies: _Copies) -> None:
    client = module.TrackingServiceClient
    for name in vars(_Copies).keys() & vars(client).keys():
        if not name.startswith("_"):
            watch(client, name, after=getattr(copies, name))


def _follow_client(module: Any, copies: _Copies) -> None:
    watch(module.MlflowClient, "log_image", after=copies.log_image)


def _follow_fluent(fluent: Any, copies: _Copies) -> None:
    def note_params(params: Mapping[str, Any], *_: object, **__: object) -> None:
        copies.call.params = params

    def note_step(position: int, /, *args: Any, step: int | None = None, **_: object) -> None:
        copies.call.has_no_step = (args[position] if len(args) > position else step) is None

    watch(fluent, "start_run", after=copies.start_run)
    _note_during(fluent, "log_params", note_params, copies.call)
    _note_during(fluent, "log_metric", functools.partial(note_step, 2), copies.call)
    _note_during(fluent, "log_metrics", functools.partial(note_step, 1), copies.call)


def _follow_lightning(module: Any, call: _Call) -> None:
    def note_params(logger: Any, params: Any) -> None:
        call.params = module._flatten_dict(module._convert_params(params))

    _note_during(module.MLFlowLogger, "log_hyperparams", note_params, call)


def _note_during(owner: Any, name: str, note: Callable[..., None], call: _Call) -> None:
    def forget() -> None:
        call.params, call.has_no_step = None, False

    watch(owner, name, before=note, always=forget)


def _is_forwarded() -> bool:
    """Return whether the metrics of this call are recorded on their way to MLflow."""
    logging = find_frame("accelerate.accelerator", "log")
    if logging is not None:
        return any(tracker.name == "provtrack" for tracker in logging.f_locals["self"].trackers)
    return any(find_frame(module, function) for module, function in _FORWARDERS)


def _without_parent(tags: Mapping[str, str]) -> dict[str, str]:
    return {key: value for key, value in tags.items() if key != "mlflow.parentRunId"}


def _quietly() -> Any:
    return load_adapter("_adapter").warnings_to(lambda topic, message: None)
