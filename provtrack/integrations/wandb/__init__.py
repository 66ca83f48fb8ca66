"""W&B: the `wandb` module, recording to provtrack. `from provtrack.integrations import wandb`.

Under `provtrack run` or `autolog`, each `init` of several is a run within the command's.

Ranks that call `init` share one run, unless each gives its own `id`. `WANDB_PROJECT` and the other
variables for the arguments of `init` apply, and so does `config-defaults.yaml`. `login` does
nothing, and `Settings` only holds values. A name that needs W&B's server warns once, and the script
goes on.

- **Steps count as in wandb**, but a value for an earlier step is kept. Each `log` is recorded at
  once, even with `commit=False`, so that a kill loses no open row. A key that is logged twice in
  one row therefore has two points, where wandb keeps the second.
- **A call before `init` or after `finish`** goes to the active run. With none, it goes to a run of
  its own, with a warning, and the next `init` ends that one.
- `config` is the params. A change inside one of its dicts or lists is recorded by `finish` or
  `config.persist()`. Setting `summary[key]` logs a point in the context `summary`. Setting
  `run.name`, `run.tags` or `run.notes` changes the run's name, tags or note.
- **A resumed run** gets back its keys as they were. Those that a name in the store does not tell,
  such as a key with a dot in it, are described in texts of the context `wandb`.
- An `Image` is an image, a `Histogram` an array, and `Html` text. A `Table`, or a list that
  is no array of numbers, is JSON text.
- `log_artifact`, `log_model` and `link_model` record an output; `use_artifact` and `use_model` an
  input that is found in this store. Files given to `save`, and those in `run.dir`, are outputs
  that are recorded again at the end if they have changed. With `PROVTRACK_HOOKS=0`, that needs
  `finish`. `restore` gives them back.
- An `alert` reaches people through `provtrack monitor`.
"""

import functools
import os
import sys
import types
import uuid
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TextIO, TypeVar

import provtrack
from provtrack.integrations import _adapter
from provtrack.integrations._adapter import (
    Attachment,
    warn_on_error,
    warn_once,
    warn_unsupported,
)
from provtrack.integrations._calls import (
    UnsupportedName,
    as_run_id,
    new_run_id,
    script_name,
    warn_ignored,
)
from provtrack.integrations.wandb._artifacts import Artifact
from provtrack.integrations.wandb._convert import as_dict
from provtrack.integrations.wandb._files import restore_file
from provtrack.integrations.wandb._labels import as_tags
from provtrack.integrations.wandb._media import Histogram, Image, Table
from provtrack.integrations.wandb._media import Html as Html
from provtrack.integrations.wandb._run import AlertLevel, Run
from provtrack.integrations.wandb._submodules import Submodule, SubmoduleFinder
from provtrack.integrations.wandb._values import Config, Summary

__all__ = [
    "AlertLevel",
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
    "restore",
    "run",
    "save",
    "summary",
    "unwatch",
    "use_artifact",
    "use_model",
    "util",
    "watch",
]

__version__ = "0.32.0"  # of the wandb that the tests compare with

_P = ParamSpec("_P")
_R = TypeVar("_R")

run: Run | None = None
"""The run of the last `init`, until it finishes."""
config = Config()
"""The run's params, as a mapping with attributes. What is set before `init` goes to that run."""
summary = Summary()
"""Each key's last value. Setting a key logs a point in the context `summary`."""
Settings = types.SimpleNamespace
"""Only holds values. `init` reads those that stand for its own arguments."""
Error = provtrack.ProvtrackError
AuthenticationError = CommError = UnsupportedError = UsageError = Error
util = Submodule("wandb.util")
"""Has `generate_id(length=8)`."""

_implicit_run: Run | None = None  # started by a call that came while no run was open
_Disabled = Attachment  # as saved checkpoints name it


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
    """Log to the active run, else start one.

    Args:
        project: The experiment. The default is the script's name.
        name, group, tags, notes: The run's name, group, tags and note.
        entity, job_type: Kept as the params `wandb.entity` and `wandb.job_type`.
        config: The params: a mapping, Namespace, dataclass, absl's flags or another object, or a
            JSON or YAML file.
        config_exclude_keys, config_include_keys: The keys of `config` to leave out, or to keep.
        id, resume: The run of that id goes on, with its step, config and summary. `"must"` needs it
            to exist, and `"never"` not to. Without an id, only a restarted job resumes.
        resume_from, fork_from: `"<id>?_step=<n>"`. That run is rewound, or is the parent.
        reinit: If a run is open, True or `"finish_previous"` ends it, and `"create_new"` starts
            another beside it. Otherwise the open run is returned, except in a notebook.
        mode: `"disabled"` records nothing. Every other mode records.
        dir: The folder under which `run.dir` lies.
        settings: Defaults for these arguments, under wandb's names for them.
        allow_val_change, force, save_code, anonymous: Ignored.
        tensorboard, sync_tensorboard, monitor_gym, **more: Ignored, with a warning.

    Returns:
        The run.

    Raises:
        ProvtrackError: The store cannot be used, or `resume` cannot be met.
    """
    is_implicit = more.pop("_is_implicit", False)
    warn_ignored("wandb.init", more | {"monitor_gym": monitor_gym})
    if tensorboard or sync_tensorboard:
        warn_unsupported(
            "wandb.init(sync_tensorboard=)",
            "Import SummaryWriter from provtrack.integrations.tensorboard.",
        )

    setting = functools.partial(_setting, settings)
    reinit = reinit or setting("reinit")
    implicit = _finish_implicit_run()
    current = _open_run()
    if current is not None and reinit != "create_new":
        in_notebook = "ipykernel" in sys.modules and reinit in (None, "default")
        if not (reinit in (True, "finish_previous") or in_notebook or current.disabled):
            warn_once(
                "wandb.init again",
                "wandb.init gave the run that is still open, and ignored its arguments. "
                'Call wandb.finish() first, or pass reinit="finish_previous".',
            )
            return current
        current.finish()
        current = None

    project = str(project or setting("project") or script_name())
    labels: dict[str, Any] = {
        "name": _optional_str(name or setting("run_name", "NAME")),
        "group": _optional_str(group or setting("run_group")),
        "tags": as_tags(tags or setting("run_tags", "TAGS")),
    }
    extras = {
        "entity": entity or setting("entity"),
        "job_type": job_type or setting("run_job_type", "JOB_TYPE"),
    }
    id, resume = id or setting("run_id"), resume or setting("resume")
    options = labels | _resume_options(id, resume, resume_from, fork_from)
    if (mode or setting("mode")) == "disabled":
        attachment = Attachment(provtrack.Run(), is_owner=False)
    elif current is None:
        attachment = _adapter.attach(project, source=None if is_implicit else "wandb", **options)
    else:
        beside = provtrack.start_run(project, activate=False, **options)
        attachment = Attachment(beside, is_owner=True)
    labels.update(extras, project=project, name=labels["name"] or attachment.run.id or "disabled")
    labels["notes"] = notes or setting("run_notes", "NOTES")
    started = Run(attachment, labels, dir or setting("root_dir", "DIR") or ".", _forget)

    if implicit is not None and implicit._run is attachment.run:
        started.step = implicit.step
    origin = resume_from or fork_from
    if origin:
        with warn_on_error("wandb.init(resume_from=, fork_from=)"):
            started.step = int(origin.partition("?_step=")[2]) + 1
            if resume_from:
                attachment.run.rewind(started.step)
    started.starting_step = started.step
    if any(extras.values()):
        attachment.run.log_params({"wandb": {key: value for key, value in extras.items() if value}})
    if current is None:
        _make_current(started)
    with warn_on_error("wandb.init(config=)"):
        values = as_dict(config)
        kept = set(config_include_keys or values) - set(config_exclude_keys or ())
        started.config.update({key: value for key, value in values.items() if key in kept})
    if os.path.isfile("config-defaults.yaml"):
        started.config.setdefaults("config-defaults.yaml")
    return started


def finish(exit_code: int | None = None, quiet: bool | None = None) -> None:
    """Finish the current run, if there is one.

    Args:
        exit_code, quiet: As for `Run.finish`.
    """
    if run is not None:
        run.finish(exit_code)


def login(*credentials: Any, **options: Any) -> bool:
    """Return True. There is no server to log in to.

    Args:
        *credentials, **options: Ignored.
    """
    return True


def restore(
    name: str,
    run_path: str | None = None,
    replace: bool = False,
    root: str | os.PathLike[str] | None = None,
) -> TextIO | None:
    """Copy a file that a run saved out of the store, and open it.

    Args:
        name, run_path, replace, root: As for `Run.restore`. With no run open, `run_path` is
            needed, and `root` is by default the working directory.

    Raises:
        ValueError: That run saved no such file, or no run was named.
    """
    current = _open_run()
    if current is not None:
        return current.restore(name, run_path, replace, root)
    if run_path is None:
        raise ValueError("No run is open to restore from. Pass run_path, or call wandb.init first.")
    target = Path(root or ".", name).absolute()
    if replace or not target.exists():
        restore_file(None, run_path, name, target)
    return target.open()


def generate_id(length: int = 8) -> str:
    """Return a random id for a run."""
    return uuid.uuid4().hex[:length]


def termlog(string: str = "", *args: Any, **options: Any) -> None:
    """Print a message to standard error."""
    print(f"wandb: {string}", file=sys.stderr)


def _setting(settings: Any, name: str, variable: str = "") -> Any:
    """Return a value of `settings`, else that of wandb's environment variable for it, else None."""
    value = settings.get(name) if isinstance(settings, Mapping) else getattr(settings, name, None)
    return value or os.environ.get(f"WANDB_{variable or name.upper()}") or None


def _optional_str(value: object) -> str | None:
    return None if value is None else str(value)


def _resume_options(
    id: object, resume: object, resume_from: str | None, fork_from: str | None
) -> dict[str, Any]:
    """Translate these arguments of `init` to those of `start_run`."""
    if isinstance(id, UnsupportedName):  # such as the id of a run from `wandb.Api`
        id = None
    if isinstance(resume, str) and resume not in ("allow", "auto", "must", "never"):
        id = id or resume  # older versions of wandb took the id here
    if resume_from:
        id, resume = resume_from.partition("?")[0], "must"
    return {
        "run_id": None if id is None else as_run_id(str(id)),
        "resume": resume if resume in ("must", "never") else "allow",
        "parent": as_run_id(fork_from.partition("?")[0]) if fork_from else None,
    }


def _make_current(started: Run) -> None:
    """Point the module's `run`, `config` and `summary` at a run, which inherits their values."""
    global run, config, summary
    started.config.update(config._items)
    started.summary.update(summary._items)
    run, config, summary = started, started.config, started.summary


def _forget(finished: Run) -> None:
    global run, config, summary
    if run is finished:
        run, config, summary = None, Config(), Summary()


def _open_run() -> Run | None:
    if run is not None and not run._run.is_open:  # it was ended through provtrack
        _forget(run)
    return run


def _start_implicit_run(call: str) -> Run:
    """Start a run for a call that came with none open, where wandb itself would raise."""
    global _implicit_run
    _implicit_run = init(id=new_run_id(), resume="allow", _is_implicit=True)
    if _implicit_run._attachment.is_owner and not _implicit_run.disabled:
        warn_once(
            "no wandb run",
            f"wandb.{call} came before wandb.init or after wandb.finish, so it is kept in a run "
            f"of its own, {_implicit_run.id}. Call it between the two.",
        )
    return _implicit_run


def _finish_implicit_run() -> Run | None:
    """Finish and return the implicit run, if it is open. Its config passes to the next run."""
    global config
    current = _open_run()
    if current is None or current is not _implicit_run:
        return None
    current.finish()
    config = current.config
    return current


def _on_open_run(method: Callable[Concatenate[Run, _P], _R]) -> Callable[_P, _R | None]:
    """Make a method of `Run` a function of the module."""

    @functools.wraps(method)
    def function(*args: _P.args, **kwargs: _P.kwargs) -> _R | None:
        target = _open_run()
        if target is None:
            with warn_on_error(f"wandb.{method.__name__}"):
                target = _start_implicit_run(method.__name__)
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

join = finish
require = setup = teardown = login
termerror = termwarn = termlog


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return Submodule(f"wandb.{name}")


class _Module(types.ModuleType):
    """Records `wandb.config = {...}`, which would otherwise replace the config with a dict."""

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("config", "summary") and not isinstance(value, Config | Summary):
            getattr(self, name).update(value)
        else:
            super().__setattr__(name, value)


sys.modules[__name__].__class__ = _Module
sys.meta_path.append(SubmoduleFinder())
