"""wandb's module, recording to provtrack: `from provtrack.integrations import wandb`.

A name of wandb's that is missing here can still be called. It warns once, and does nothing.
"""

import functools
import os
import sys
import types
import uuid
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Concatenate, ParamSpec, TypeVar

import provtrack
from provtrack.integrations._adapter import Attachment, unsupported, warn_on_error, warn_once
from provtrack.integrations._calls import (
    Absent,
    Beside,
    as_run_id,
    is_open,
    left_out,
    new_run_id,
    script_name,
)
from provtrack.integrations.wandb._artifacts import Artifact
from provtrack.integrations.wandb._media import Histogram, Image, Table
from provtrack.integrations.wandb._run import Run
from provtrack.integrations.wandb._values import Config, Summary, as_dict

__all__ = [
    "Artifact",
    "Error",
    "Histogram",
    "Image",
    "Run",
    "Settings",
    "Table",
    "alert",
    "config",
    "define_metric",
    "finish",
    "init",
    "link_model",
    "log",
    "log_artifact",
    "log_model",
    "login",
    "run",
    "save",
    "summary",
    "unwatch",
    "use_artifact",
    "use_model",
    "util",
    "watch",
]

_P = ParamSpec("_P")
_R = TypeVar("_R")

run: Run | None = None
config = Config()  # what is put in these two before `init` goes to the next run
summary = Summary()
_implicit: Run | None = None  # begun by a call that came with no run open

Settings = types.SimpleNamespace
Error = provtrack.ProvtrackError
util = types.SimpleNamespace(generate_id=lambda length=8: uuid.uuid4().hex[:length])


class _Disabled(Attachment):
    def __init__(self) -> None:
        self.run, self.is_owner = provtrack.Run(), False


def init(
    entity: str | None = None,
    project: str | None = None,
    dir: str | os.PathLike[str] | None = None,
    id: str | None = None,
    name: str | None = None,
    notes: str | None = None,
    tags: Iterable[str] | None = None,
    config: Any = None,
    config_exclude_keys: Iterable[str] | None = None,
    config_include_keys: Iterable[str] | None = None,
    allow_val_change: bool | None = None,
    group: str | None = None,
    job_type: str | None = None,
    mode: str | None = None,
    force: bool | None = None,
    reinit: bool | str | None = None,
    resume: bool | str | None = None,
    resume_from: str | None = None,
    fork_from: str | None = None,
    save_code: bool | None = None,
    tensorboard: bool | None = None,
    sync_tensorboard: bool | None = None,
    monitor_gym: bool | None = None,
    settings: Any = None,
    anonymous: str | None = None,
    **more: Any,
) -> Run:
    """Log to the active run, else start one whose experiment is `project`.

    It raises only for a store that cannot be used, or where `resume` says that it must.
    """
    left_out("wandb.init", more | {"monitor_gym": monitor_gym})
    if tensorboard or sync_tensorboard:
        unsupported(
            "wandb.init(sync_tensorboard=)",
            "Import SummaryWriter from provtrack.integrations.tensorboard.",
        )

    def chosen(value: Any, setting: str, variable: str = "") -> Any:
        """The argument, else the setting, else wandb's environment variable."""
        preset = (
            settings.get(setting)
            if isinstance(settings, Mapping)
            else getattr(settings, setting, None)
        )
        return value or preset or os.environ.get(f"WANDB_{variable or setting.upper()}") or None

    reinit = chosen(reinit, "reinit")
    previous = _open_run()
    replaced = previous if previous is _implicit else None
    if replaced is not None:
        replaced.finish()
        globals()["config"], previous = replaced.config, None
    if previous is not None and reinit != "create_new":
        in_notebook = "ipykernel" in sys.modules and reinit in (None, "default")
        if not (reinit in (True, "finish_previous") or in_notebook or previous.disabled):
            warn_once(
                "wandb.init again",
                "wandb.init gave the run that is still open, and ignored its arguments. "
                'Call wandb.finish() first, or pass reinit="finish_previous".',
            )
            return previous
        previous.finish()
        previous = None

    tags = chosen(tags, "run_tags", "TAGS") or ()
    labels: dict[str, Any] = {
        "project": str(chosen(project, "project") or script_name()),
        "name": _text(chosen(name, "run_name", "NAME")),
        "group": _text(chosen(group, "run_group")),
        "tags": tuple(map(str, filter(None, tags.split(",") if isinstance(tags, str) else tags))),
    }
    extras = {
        "entity": chosen(entity, "entity"),
        "job_type": chosen(job_type, "run_job_type", "JOB_TYPE"),
        "notes": chosen(notes, "run_notes", "NOTES"),
    }
    options = _continuation(chosen(id, "run_id"), chosen(resume, "resume"), resume_from, fork_from)
    if chosen(mode, "mode") == "disabled":
        attachment: Attachment = _Disabled()
    else:
        attachment = (Attachment if previous is None else Beside)(
            labels["project"],
            name=labels["name"],
            group=labels["group"],
            tags=labels["tags"],
            **options,
        )
    labels["name"] = labels["name"] or attachment.run.id or "disabled"
    started = Run(attachment, labels | extras, chosen(dir, "root_dir", "DIR") or ".", _forget)

    if replaced is not None and replaced._run is attachment.run:
        started.step = replaced.step
    with warn_on_error("wandb.init(resume_from=, fork_from=)"):
        if origin := resume_from or fork_from:
            started.step = int(origin.partition("?_step=")[2]) + 1
            if resume_from:
                attachment.run.rewind(started.step)
    started.starting_step = started.step
    if given := {key: value for key, value in extras.items() if value}:
        attachment.run.log_params({"wandb": given})
    if previous is None:
        early = globals()
        started.config.update(early["config"])
        started.summary.update(early["summary"])
        early.update(run=started, config=started.config, summary=started.summary)
    with warn_on_error("wandb.init(config=)"):
        values = as_dict(config)
        kept = set(config_include_keys or values) - set(config_exclude_keys or ())
        started.config.update({key: value for key, value in values.items() if key in kept})
    return started


def finish(exit_code: int | None = None, quiet: bool | None = None) -> None:
    if run is not None:
        run.finish(exit_code)


def login(*credentials: Any, **options: Any) -> bool:
    """There is no server, so there is nothing to do."""
    return True


def _text(value: object) -> str | None:
    return None if value is None else str(value)


def _continuation(
    id: object, resume: object, resume_from: str | None, fork_from: str | None
) -> dict[str, Any]:
    if isinstance(id, Absent):  # from one of wandb's internal generators of ids
        id = None
    if isinstance(resume, str) and resume not in ("allow", "auto", "must", "never"):
        id = id or resume  # as older versions took it
    if resume_from:
        id, resume = resume_from.partition("?")[0], "must"
    return {
        "run_id": None if id is None else as_run_id(str(id)),
        "resume": resume if resume in ("must", "never") else "allow",
        "parent": as_run_id(fork_from.partition("?")[0]) if fork_from else None,
    }


def _forget(finished: Run) -> None:
    global run, config, summary
    if run is finished:
        run, config, summary = None, Config(), Summary()


def _open_run() -> Run | None:
    if run is not None and not is_open(run._run):  # it was ended through provtrack
        _forget(run)
    return run


def _init_for(call: str) -> Run:
    """wandb would raise. Here the call is kept, and the script's own `init` is still to come."""
    global _implicit
    _implicit = init(id=new_run_id(), resume="allow")
    if _implicit._attachment.is_owner and not _implicit.disabled:
        warn_once(
            "no wandb run",
            f"wandb.{call} came before wandb.init or after wandb.finish, so it is kept in a run "
            f"of its own, {_implicit.id}. Call it between the two.",
        )
    return _implicit


def _on_open_run(method: Callable[Concatenate[Run, _P], _R]) -> Callable[_P, _R | None]:
    @functools.wraps(method)
    def function(*args: _P.args, **kwargs: _P.kwargs) -> _R | None:
        if (target := _open_run()) is None:
            with warn_on_error(f"wandb.{method.__name__}"):
                target = _init_for(method.__name__)
        return None if target is None else method(target, *args, **kwargs)

    return function


alert = _on_open_run(Run.alert)
define_metric = _on_open_run(Run.define_metric)
link_model = _on_open_run(Run.link_model)
log = _on_open_run(Run.log)
log_artifact = _on_open_run(Run.log_artifact)
log_model = _on_open_run(Run.log_model)
save = _on_open_run(Run.save)
unwatch = _on_open_run(Run.unwatch)
use_artifact = _on_open_run(Run.use_artifact)
use_model = _on_open_run(Run.use_model)
watch = _on_open_run(Run.watch)

_OTHER_NAMES = {
    "join": finish,
    "CommError": Error,
    "UsageError": Error,
    "errors": types.SimpleNamespace(Error=Error, CommError=Error, UsageError=Error),
    "Html": lambda data, *args, **kwargs: data.read() if hasattr(data, "read") else data,
    **dict.fromkeys(("require", "setup", "teardown"), login),
}


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _OTHER_NAMES.get(name) or Absent(f"wandb.{name}")
