"""The run object that `wandb.init` returns."""

import enum
import glob as globbing
import os
import time
import weakref
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self, TextIO

from provtrack import ProvtrackError
from provtrack.integrations._adapter import Attachment, store_path, warn_on_error, warn_unsupported
from provtrack.integrations._calls import UnsupportedName, integer_step, tolerant, warn_ignored
from provtrack.integrations.wandb import _transfers
from provtrack.integrations.wandb._artifacts import Artifact, StrPath, name_without_alias
from provtrack.integrations.wandb._convert import KeyPath, Leaves, leaves
from provtrack.integrations.wandb._files import SavedFiles, kind_of, restore_file
from provtrack.integrations.wandb._labels import LABELS, RunSettings, as_tags, change_label
from provtrack.integrations.wandb._media import log_row
from provtrack.integrations.wandb._metrics import STATISTICS, Metric, definition_of
from provtrack.integrations.wandb._resume import resume
from provtrack.integrations.wandb._values import Config, Summary

_tolerant = tolerant("wandb")
_ALERT_LEVELS: dict[str, Any] = {"WARN": "warning", "ERROR": "error"}


class AlertLevel(enum.Enum):
    """The levels that `alert` takes."""

    INFO = "INFO"
    WARN = "WARN"
    ERROR = "ERROR"


class Run:
    """A run, with the attributes and methods of wandb's. Get it from `init`."""

    name: str
    project: str
    entity: str | None
    group: str | None
    job_type: str | None
    notes: str | None
    tags: tuple[str, ...]
    config: Config
    summary: Summary
    starting_step: int
    url = project_url = sweep_id = sweep_url = None
    offline = True

    def __init__(
        self,
        attachment: Attachment,
        labels: Mapping[str, Any],
        folder: StrPath,
        on_finish: Callable[["Run"], None],
    ) -> None:
        vars(self).update(labels)
        self._attachment, self._run, self._on_finish = attachment, attachment.run, on_finish
        self._folder = Path(folder, "wandb").absolute()
        self._files = SavedFiles(self._log_file)
        self._last_step = 0
        self._saved_at: dict[str, int] = {}  # the step of each artifact's last save
        self._n_watched = 0
        self._axes: dict[str, str] = {}  # the `step_metric` of each pattern of `define_metric`
        self._bests: dict[str, Any] = {}  # "min" or "max", for each pattern
        self.__setstate__({})
        self.id = self._run.id or "disabled"
        self.disabled, self.resumed = not self._run.id, self._run.attempt > 1
        vars(self).update(config=Config(self._run), summary=Summary(self._run))
        self.step, self.start_time = 0, time.time()
        if self.resumed:
            with warn_on_error("What the resumed run had reached"):
                resume(self)
        with warn_on_error("wandb.run.notes"):
            change_label(self._run, "notes", None, labels["notes"])

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Set what a saved checkpoint may lack, and then what it has."""
        self._quiet_until: dict[str, float] = {}  # by the title of an alert
        self._statistics: dict[str, tuple[str, ...]] = {}  # for each pattern of `define_metric`
        self._axis_of: dict[KeyPath, str | None] = {}  # the `step_metric` of each key seen so far
        self._watched: weakref.WeakSet[Any] = weakref.WeakSet()
        vars(self).update(state)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_watched"}

    @property
    def config_static(self) -> Config:
        """A copy of the config, which records nothing."""
        return self.config.__copy__()

    @property
    def settings(self) -> RunSettings:
        """The labels and folders under wandb's names, such as `run_name` and `files_dir`."""
        return RunSettings(self)

    @property
    def sync_dir(self) -> str:
        """The folder that holds `dir`."""
        return os.path.dirname(self.dir)

    @property
    def path(self) -> str:
        """`<entity>/<project>/<id>`, without the entity if there is none."""
        return "/".join(filter(None, (self.entity, self.project, self.id)))

    @property
    def dir(self) -> str:
        """A folder whose files are recorded as outputs when the run finishes."""
        name = f"files-{self._run.rank}" if self._run.rank else "files"
        folder = self._folder / f"run-{self.id}" / name
        folder.mkdir(parents=True, exist_ok=True)
        pattern = os.path.join(globbing.escape(str(folder)), "**")
        self._files.watch(pattern, folder, may_hook_exit=self._run.has_hooks)
        return str(folder)

    @_tolerant
    def log(self, data: Mapping[str, Any], step: Any = None, commit: bool | None = None) -> None:
        """Log a row of values. Steps count as in wandb, but values for an earlier step are kept.

        Args:
            data: Numbers, texts, arrays and media, by name. Nested names are joined with `/`.
            step: The step. The default is the run's current one.
            commit: Whether the step advances afterwards. By default it does unless `step` is given.
        """
        if not hasattr(data, "keys"):
            raise TypeError(f"it takes a dict, not a {type(data).__name__}.")
        step = integer_step(step)
        if commit is None:
            commit = step is None
        if step is None:
            step = self.step
        self._last_step = step
        if step >= self.step:
            self.step = step + 1 if commit else step
        row = leaves(data if isinstance(data, Mapping) else dict(data))
        is_defined = self._axes or self._bests or self._statistics
        log_row(self._run, row + self._apply_definitions(row) if is_defined else row, step)
        self.summary._remember(row)
        self._update_row_info()

    @_tolerant
    def define_metric(
        self,
        name: str,
        step_metric: Any = None,
        step_sync: bool | None = None,
        hidden: bool | None = None,
        summary: str | None = None,
        overwrite: bool | None = None,
        goal: str | None = None,
    ) -> Metric:
        """Give metrics an x-axis or a best value, and return `name`, with these as attributes.

        Args:
            name: A metric's name, or a glob pattern. Nested keys are joined with `.` or `/`.
            step_metric, step_sync: A metric whose last value is logged with each value, and so
                shares its `seq`, unless `step_sync` is False.
            summary, goal: `"min"` or `"max"` (`"minimize"` or `"maximize"`) gives a best value.
                These, `"mean"`, `"first"` and `"last"` are read as `run.summary[name]["max"]`.
            hidden, overwrite: Ignored.
        """
        step_metric = getattr(step_metric, "name", step_metric)
        if step_metric is not None and step_sync is not False:
            self._axes[name] = step_metric
        summaries = [word.strip().lower() for word in (summary or "").split(",")]
        if goal:
            summaries.append(goal[:3])  # "minimize" or "maximize"
        directions = [word for word in summaries if word in ("min", "max")]
        if directions:
            self._bests[name] = directions[0]
        for word in set(summaries) - {"", "best", "copy", *STATISTICS}:
            warn_unsupported(f"wandb.define_metric(summary={word!r})", "Every point is kept.")
        statistics = tuple(word for word in summaries if word in STATISTICS)
        if statistics:
            self._statistics[name] = statistics
        self._axis_of.clear()
        metric = Metric(name)
        metric.name, metric.step_metric, metric.hidden = name, step_metric, hidden
        metric.step_sync = step_metric is not None if step_sync is None else step_sync
        metric.summary = tuple(summaries) if summary else None
        return metric

    @_tolerant
    def save(
        self,
        glob_str: StrPath,
        base_path: StrPath | None = None,
        policy: str = "live",
        glob: bool = True,
    ) -> list[str]:
        """Record files as outputs, and return the paths that match now.

        Args:
            glob_str, glob: A glob pattern or, if `glob` is False, a path.
            base_path: The folder that their names are relative to. By default, a relative path is
                the name, and an absolute one keeps its last folder.
            policy: `"now"`, `"end"`, or `"live"`: now, and again at the end if they have changed.
        """
        text = os.fsdecode(glob_str)
        cwd = globbing.escape(os.getcwd())
        pattern = os.path.normpath(os.path.join(cwd, text if glob else globbing.escape(text)))
        base = Path(os.path.abspath(base_path or "."))
        if base_path is None and os.path.isabs(text):
            is_in_dir = Path(text).is_relative_to(self._folder / f"run-{self.id}")
            base = Path(self.dir) if is_in_dir else Path(text).parent.parent
        if policy != "now":
            self._files.watch(pattern, base, may_hook_exit=self._run.has_hooks)
        if policy == "end":
            return sorted(globbing.glob(pattern, recursive=True))
        paths = self._files.record(pattern, base)
        if policy == "now" and not paths:
            raise FileNotFoundError(f"no file matches {text!r}.")
        return paths

    def restore(
        self,
        name: str,
        run_path: str | None = None,
        replace: bool = False,
        root: StrPath | None = None,
    ) -> TextIO | None:
        """Copy a file that a run saved out of the store, record it as an input, and open it.

        Args:
            name: The name that `save` gave it, or its path within `run.dir`.
            run_path: `[[entity/]project/]id` of that run. The default is this run.
            replace: Whether a file that is there already is replaced.
            root: The folder to copy it to. The default is `run.dir`.

        Returns:
            The file, open for reading as text. In a disabled run, None if it is not there.

        Raises:
            ValueError: That run saved no such file.
        """
        target = Path(root or self.dir, name).absolute()
        if replace or not target.exists():
            if self.disabled:
                return None
            self._run.flush()
            restore_file(store_path(self._run), run_path or self.id, name, target)
            if root is None:  # it is no output of this run, unless it changes
                self._files.mark_recorded(target, name)
        with warn_on_error(f"wandb.restore({name!r})"):
            self._run.use_artifact(target, name=name, kind=kind_of(target))
        return target.open()

    def log_artifact(
        self,
        artifact_or_path: Any,
        name: str | None = None,
        type: str | None = None,
        aliases: list[str] | None = None,
        tags: list[str] | None = None,
    ) -> Artifact:
        """Record an artifact as an output, and return it.

        A name's second save at one step takes the next step.

        Args:
            artifact_or_path: An `Artifact`, ours or wandb's, or the path of a file or folder.
            name, type: For a path, the output's name and kind.
            aliases: Aliases of the store, such as `@best`. If another artifact has that name, it
                is `@<project>/<artifact>/best`.
            tags: Kept in its metadata.
        """
        artifact = Artifact(name or "", type or "file")
        label = name or getattr(artifact_or_path, "name", artifact_or_path)
        if self.disabled:
            return artifact_or_path if isinstance(artifact_or_path, Artifact) else artifact
        with warn_on_error(f"wandb.log_artifact({label!r})"):
            artifact = _transfers.as_artifact(artifact_or_path, name, type)
            # A save is fetched by its name and step, so two of one name never share a step.
            name = name_without_alias(artifact)
            step = max(self._last_step, self._saved_at.get(name, -1) + 1)
            is_first, self._saved_at[name] = name not in self._saved_at, step
            _transfers.log(self._run, artifact, step, aliases, tags, is_first=is_first)
        return artifact

    def use_artifact(
        self,
        artifact_or_name: Any,
        type: str | None = None,
        aliases: list[str] | None = None,
        use_as: str | None = None,
    ) -> Artifact:
        """Record an artifact as an input, and return it.

        Args:
            artifact_or_name: `"name:alias"`, which is looked up in this store by `latest`, `v3` or
                your alias; an `"@alias"` of the store; or a path, or an `Artifact`. If it is not
                found, `download()` raises.
            type: For a path, the input's kind.
            aliases, use_as: Ignored, with a warning.
        """
        reference = str(getattr(artifact_or_name, "name", artifact_or_name))
        artifact = Artifact(reference.rpartition("/")[2], type or "file")
        warn_ignored("wandb.use_artifact", {"aliases": aliases, "use_as": use_as})
        with warn_on_error(f"wandb.use_artifact({artifact.name!r})"):
            if isinstance(artifact_or_name, str) and not os.path.exists(artifact_or_name):
                if self.disabled:
                    return artifact
                try:
                    artifact = _transfers.fetch(self._run, artifact_or_name, self.project)
                except ProvtrackError as error:  # such as a pruned version
                    artifact._why_missing = str(error)
                    raise
            else:
                artifact = _transfers.as_artifact(artifact_or_name, None, type)
            _transfers.use(self._run, artifact)
        return artifact

    def log_model(
        self, path: StrPath, name: str | None = None, aliases: list[str] | None = None
    ) -> None:
        """Record a file or folder as an output of the kind `model`.

        Args:
            path, name, aliases: As for `log_artifact`.
        """
        self.log_artifact(path, name, "model", aliases)

    def link_model(
        self,
        path: StrPath,
        registered_model_name: str,
        name: str | None = None,
        aliases: list[str] | None = None,
    ) -> Artifact:
        """Record a model under its registered name, since there is no registry, and return it.

        Args:
            path, registered_model_name, aliases: Its path, name and aliases.
            name: Ignored.
        """
        return self.log_artifact(path, registered_model_name, "model", aliases)

    def use_model(self, name: str) -> str:
        """Record a model as an input, and return the path of a copy of its file or folder.

        Args:
            name: As for `use_artifact`.
        """
        folder = Path(self.use_artifact(name, "model").download())
        files = list(folder.iterdir())
        return str(files[0] if len(files) == 1 and files[0].is_file() else folder)

    @_tolerant
    def watch(
        self,
        models: Any,
        criterion: Any = None,
        log: str | None = "gradients",
        log_freq: int = 1000,
        idx: int | None = None,
        log_graph: bool = False,
    ) -> None:
        """Record the architecture, and norms of weights and gradients rather than histograms.

        Args:
            models: A module, or a list of them. Each has series of its own, as by `Run.watch`.
            log, log_freq: Unless `log` is None, norms are logged every `log_freq` steps.
            criterion, idx, log_graph: Ignored.
        """
        if not isinstance(models, list | tuple):
            models = [models]
        for model in models:
            self._n_watched += 1
            name = f"model{self._n_watched}" if self._n_watched > 1 else "model"
            self._run.log_model(model, name=name)
            if log is not None:
                self._run.watch(model, every=log_freq)
                self._watched.add(model)

    @_tolerant
    def unwatch(self, models: Any = None) -> None:
        """Stop logging norms.

        Args:
            models: A module, or a list of them. The default is all that are watched.
        """
        if models is None:
            models = list(self._watched)
        for model in models if isinstance(models, list | tuple) else [models]:
            self._run.watch(model, every=None)

    @_tolerant
    def alert(self, title: str, text: str, level: Any = None, wait_duration: Any = None) -> None:
        """Record an alert, which `provtrack monitor` passes on. It is also the text `alert`.

        Args:
            title, text: Logged as `<title>: <text>`.
            level: `"INFO"`, which is the default, `"WARN"` or `"ERROR"`, or an `AlertLevel`.
            wait_duration: The seconds, or a `timedelta`, before this title is passed on again.
                The default is a minute.
        """
        self._run.log({"alert": f"{title}: {text}"}, self._last_step)
        wait_s = 60 if wait_duration is None else wait_duration
        wait_s = wait_s.total_seconds() if hasattr(wait_s, "total_seconds") else wait_s
        if time.monotonic() >= self._quiet_until.get(title, 0):
            self._quiet_until[title] = time.monotonic() + wait_s
            name = str(getattr(level, "value", level)).rpartition(".")[2].upper()
            self._run.alert(str(title), str(text), level=_ALERT_LEVELS.get(name, "info"))

    @_tolerant
    def finish(self, exit_code: int | None = None, quiet: bool | None = None) -> None:
        """Record changes to the config and saved files, and end the run if `init` started it.

        Args:
            exit_code: Any but 0 marks the run as failed.
            quiet: Ignored.
        """
        self.config.persist()
        self._files.record_watched()
        self._on_finish(self)
        self._attachment.close("failed" if exit_code else None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.finish()

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("config", "summary"):
            getattr(self, name).update(value)
            return
        if name in LABELS:
            with warn_on_error(f"wandb.run.{name}"):
                value = as_tags(value) if name == "tags" else value
                change_label(self._run, name, getattr(self, name), value)
        super().__setattr__(name, value)

    def __getattr__(self, name: str) -> UnsupportedName:
        if name.startswith("_"):
            raise AttributeError(name)
        return UnsupportedName(f"wandb.{name}")

    def _apply_definitions(self, row: Leaves) -> Leaves:
        """Apply `define_metric` to new keys. Return the last value of each missing x-axis."""
        paths = [path for path, _ in row]
        for path in paths:
            if path not in self._axis_of:
                best = definition_of(path, self._bests)
                if best:
                    with warn_on_error(f"wandb.define_metric({'/'.join(path)!r})"):
                        self._run.define_metric("/".join(path), best=best)
                statistics = definition_of(path, self._statistics)
                if statistics:
                    self.summary._statistics[path] = statistics
                self._axis_of[path] = definition_of(path, self._axes)
        axes = [self.summary._last_of(axis) for axis in {self._axis_of[p] for p in paths} if axis]
        present = {".".join(path) for path in paths}
        return [(path, value) for path, value in axes if ".".join(path) not in present]

    def _update_row_info(self) -> None:
        now = time.time()
        row = {"_step": self._last_step, "_timestamp": now, "_runtime": now - self.start_time}
        self.summary._of_last_row = row

    def _log_file(self, path: Path, name: str, kind: str) -> None:
        self._run.log_artifact(path, name=name, kind=kind, step=self._last_step)
