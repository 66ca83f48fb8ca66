"""What `wandb.init` returns."""

import fnmatch
import glob as globbing
import os
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self

from provtrack.integrations._adapter import Attachment, unsupported, warn_on_error
from provtrack.integrations._calls import Absent, left_out, tolerant, view_of, whole_step
from provtrack.integrations.wandb import _artifacts
from provtrack.integrations.wandb._artifacts import Artifact, StrPath
from provtrack.integrations.wandb._files import Files
from provtrack.integrations.wandb._media import log_row
from provtrack.integrations.wandb._values import Config, Summary

_tolerant = tolerant("wandb")
_LABELS = ("name", "notes", "tags")


class Run:
    """Get it from `init`."""

    name: str
    project: str
    entity: str | None
    group: str | None
    job_type: str | None
    notes: str | None
    tags: tuple[str, ...]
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
        self._files = Files(self._log_file)
        self._last_step = 0
        self._saved_at: dict[str, int] = {}
        self._n_watched = 0
        self._axes: dict[str, str] = {}  # by pattern of names, as is the next
        self._bests: dict[str, Any] = {}
        self._axis_of: dict[str, str | None] = {}
        self.id = self._run.id or "disabled"
        self.disabled, self.resumed = not self._run.id, self._run.attempt > 1
        self.config, self.summary = Config(self._run), Summary(self._run)
        self.step, self.start_time = 0, time.time()
        if self.resumed:
            with warn_on_error("What the resumed run had reached"):
                self._recall()

    @property
    def path(self) -> str:
        return "/".join(filter(None, (self.entity, self.project, self.id)))

    @property
    def dir(self) -> str:
        """What is saved in this folder is recorded when the run finishes."""
        own = f"files-{self._run.rank}" if self._run.rank else "files"
        folder = self._folder / f"run-{self.id}" / own
        folder.mkdir(parents=True, exist_ok=True)
        self._files.watch(os.path.join(globbing.escape(str(folder)), "**"), folder)
        return str(folder)

    @_tolerant
    def log(self, data: Mapping[str, Any], step: Any = None, commit: bool | None = None) -> None:
        """Steps count as wandb's do, but values for an earlier step are kept."""
        given = whole_step(step)
        at = self._last_step = self.step if given is None else given
        if at >= self.step:
            self.step = at + (given is None if commit is None else bool(commit))
        row = dict(data)
        if self._axes or self._bests:
            for axis in filter(None, map(self._defined, data)):
                if axis not in row and axis in self.summary._items:
                    row[axis] = self.summary._items[axis]
        log_row(self._run, row, at)
        self.summary._note(data)
        self._note_row()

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
    ) -> str:
        """Each value is logged with the last of its `step_metric`, and so shares its `seq`."""
        if step_metric is not None and step_sync is not False:
            self._axes[name] = step_metric
        wanted = [each.strip().lower() for each in (summary or "").split(",")]
        wanted += [goal[:3]] if goal else []
        directions = list(dict.fromkeys(each for each in wanted if each in ("min", "max")))
        if directions:
            self._bests[name] = directions[0]
        for each in set(wanted) - {"", "min", "max", "last", "best", "copy"}:
            unsupported(f"wandb.define_metric(summary={each!r})", "Every point is kept.")
        self._axis_of.clear()
        return name

    @_tolerant
    def save(
        self,
        glob_str: StrPath,
        base_path: StrPath | None = None,
        policy: str = "live",
        glob: bool = True,
    ) -> list[str]:
        """`"live"` records the files now, and again at the end if they have changed."""
        given = os.fspath(glob_str)
        cwd = globbing.escape(os.getcwd())
        pattern = os.path.normpath(os.path.join(cwd, given if glob else globbing.escape(given)))
        base = Path(os.path.abspath(base_path or "."))
        if policy != "now":
            self._files.watch(pattern, base)
        found = [] if policy == "end" else self._files.record(pattern, base)
        if policy == "now" and not found:
            raise FileNotFoundError(f"no file matches {given!r}.")
        return found

    def log_artifact(
        self,
        artifact_or_path: Any,
        name: str | None = None,
        type: str | None = None,
        aliases: list[str] | None = None,
        tags: list[str] | None = None,
    ) -> Artifact:
        artifact = Artifact(name or "", type or "file")
        with warn_on_error(
            f"wandb.log_artifact({name or getattr(artifact_or_path, 'name', artifact_or_path)!r})"
        ):
            artifact = _artifacts.as_artifact(artifact_or_path, name, type)
            # A save is fetched by its name and step, so two of one name never share a step.
            own = _artifacts.plain_name(artifact)
            step = self._saved_at[own] = max(self._last_step, self._saved_at.get(own, -1) + 1)
            if not self.disabled:
                _artifacts.log(self._run, artifact, step, aliases, tags)
        return artifact

    def use_artifact(
        self,
        artifact_or_name: Any,
        type: str | None = None,
        aliases: list[str] | None = None,
        use_as: str | None = None,
    ) -> Artifact:
        """By the name under which a run of this store logged it; else a path, or an Artifact."""
        given = artifact_or_name
        artifact = Artifact(str(getattr(given, "name", given)).rpartition("/")[2], type or "file")
        left_out("wandb.use_artifact", {"aliases": aliases, "use_as": use_as})
        with warn_on_error(f"wandb.use_artifact({artifact.name!r})"):
            if isinstance(given, str) and not os.path.exists(given):
                if self.disabled:
                    return artifact
                artifact = _artifacts.find(self._run, given, self.project)
            else:
                artifact = _artifacts.as_artifact(given, None, type)
            _artifacts.use(self._run, artifact)
        return artifact

    def log_model(
        self, path: StrPath, name: str | None = None, aliases: list[str] | None = None
    ) -> None:
        self.log_artifact(path, name, "model", aliases)

    def link_model(
        self,
        path: StrPath,
        registered_model_name: str,
        name: str | None = None,
        aliases: list[str] | None = None,
    ) -> Artifact:
        """There is no registry, so the model is logged under its registered name."""
        return self.log_artifact(path, registered_model_name, "model", aliases)

    def use_model(self, name: str) -> str:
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
        """The architecture, and the norms of weights and gradients rather than their histograms."""
        for model in models if isinstance(models, list | tuple) else [models]:
            number, self._n_watched = self._n_watched, self._n_watched + 1
            self._run.log_model(model, name=f"model_{number}" if number else "model")
            if log is not None:
                self._run.watch(model, every=log_freq)

    @_tolerant
    def unwatch(self, models: Any = None) -> None:
        unsupported("wandb.unwatch", "The norms go on being logged until the run ends.")

    @_tolerant
    def alert(self, title: str, text: str, level: Any = None, wait_duration: Any = None) -> None:
        self._run.log({"alert": f"{title}: {text}"}, self._last_step)
        unsupported("The delivery of a wandb.alert", "Its text is, but nobody is notified.")

    @_tolerant
    def finish(self, exit_code: int | None = None, quiet: bool | None = None) -> None:
        self._files.record_watched()
        self._on_finish(self)
        self._attachment.close("failed" if exit_code else None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.finish()

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _LABELS:  # the run's own are fixed at its start
            with warn_on_error(f"wandb.run.{name}"):
                self._run.log_param(f"wandb.{name}", value)
        super().__setattr__(name, value)

    def __getattr__(self, name: str) -> Absent:
        if name.startswith("_"):
            raise AttributeError(name)
        return Absent(f"wandb.{name}")

    def _defined(self, name: str) -> str | None:
        """Apply the definitions to a name when it is first seen. Gives its x-axis."""
        if name not in self._axis_of:
            if best := _last_match(self._bests, str(name)):
                self._run.define_metric(str(name), best=best)
            self._axis_of[name] = _last_match(self._axes, str(name))
        return self._axis_of[name]

    def _note_row(self) -> None:
        now = time.time()
        row = {"_step": self._last_step, "_timestamp": now, "_runtime": now - self.start_time}
        self.summary._of_last_row = row

    def _log_file(self, path: Path, name: str, kind: str) -> None:
        self._run.log_artifact(path, name=name, kind=kind, step=self._last_step)

    def _recall(self) -> None:
        import pyarrow.compute as pc

        view = view_of(self._run)
        self.config._recall(view.params)
        # Other ranks may already have logged in this attempt.
        is_earlier = pc.field("attempt") < self._run.attempt
        for table in (view.metrics(), view.texts()):
            table = table.filter(is_earlier)
            own = table.filter(pc.field("context").is_null())
            if own.num_rows:
                self.step = max(self.step, pc.max(own["step"]).as_py() + 1)
            for rows in (own, table.filter(pc.field("context") == "summary")):
                last = rows.group_by("name", use_threads=False).aggregate([("value", "last")])
                self.summary._note({row["name"]: row["value_last"] for row in last.to_pylist()})
        self._last_step = max(self.step - 1, 0)
        self._note_row()
        for row in view.artifacts().to_pylist():
            self._saved_at[row["name"]] = max(row["step"] or 0, self._saved_at.get(row["name"], 0))


def _last_match(by_pattern: dict[str, Any], name: str) -> Any:
    if name in by_pattern:
        return by_pattern[name]
    fitting = (each for each in reversed(by_pattern) if fnmatch.fnmatchcase(name, each))
    return by_pattern.get(next(fitting, ""))
