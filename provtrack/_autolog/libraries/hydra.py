"""Records each job of Hydra with its composed config, and as a trial if it is one of a multirun."""

from __future__ import annotations

import functools
import numbers
import os
import re
import sys
import threading
from typing import TYPE_CHECKING, Any

from provtrack._autolog.patching import Capture, after_import, watch
from provtrack._autolog.trials import replay

if TYPE_CHECKING:
    from provtrack._autolog.trials.scopes import OpenTrial

# These overrides steer the sweep, and a single job has no use for them.
_OF_THE_SWEEP = re.compile(r"[+~]*hydra[./](mode|sweep|sweeper|launcher)\b")


class _Job(threading.local):
    trial: OpenTrial | None = None
    configs: frozenset[str] = frozenset()  # those loaded for it, such as "model/small"


def follow(utils: Any, capture: Capture) -> None:
    hooks = _HydraHooks(capture)
    watch(utils, "run_job", before=hooks.before_job, always=hooks.after_job)
    after_import("hydra._internal.callbacks", hooks.watch_callbacks)
    after_import("hydra._internal.config_repository", hooks.watch_repository)
    after_import("hydra._internal.config_loader_impl", hooks.watch_loader)
    after_import("hydra._internal.hydra", _replay_one_job)
    hooks.join_running_job()


class _HydraHooks:
    def __init__(self, capture: Capture) -> None:
        self._capture, self._job = capture, _Job()

    def watch_callbacks(self, module: Any) -> None:
        watch(module.Callbacks, "on_job_start", after=self._after_job_start)
        watch(module.Callbacks, "on_job_end", after=self._after_job_end)

    def watch_repository(self, module: Any) -> None:
        watch(module.ConfigRepository, "load_config", before=self._before_load)

    def watch_loader(self, module: Any) -> None:
        watch(module.ConfigLoaderImpl, "load_sweep_config", before=self._before_compose)

    def join_running_job(self) -> None:
        """`autolog` may be called inside the first job, which then began before these hooks."""
        from provtrack._autolog.trials.script_stack import find_frame

        frame = find_frame("hydra.core.utils", "run_job")
        if frame is not None:
            config = frame.f_locals["config"]
            self.before_job(None, config, frame.f_locals["job_dir_key"])
            self._after_job_start(None, None, config)

    def before_job(
        self, task_function: object, config: Any, job_dir_key: str, *_: object, **__: object
    ) -> None:
        wanted = replay.wanted("hydra")
        if job_dir_key == "hydra.sweep.dir" or (wanted and "num" in config.hydra.job):
            from provtrack._format.events import Trial

            overrides = [*config.hydra.overrides.task]
            overrides += [o for o in config.hydra.overrides.hydra if not _OF_THE_SWEEP.match(o)]
            event = Trial(source="hydra", number=int(config.hydra.job.num), overrides=overrides)
            is_shared = functools.partial(self._is_for_this_job, [*config.hydra.runtime.choices])
            self._job.trial = self._capture.trials.begin(event, is_shared)

    def after_job(self) -> None:
        """End the trial if the job was cut short, as by Ctrl-C or `sys.exit`."""
        trial, self._job.trial = self._job.trial, None
        if trial is not None:
            trial.end(sys.exception())

    def _after_job_start(self, result: None, callbacks: object, config: Any, **_: object) -> None:
        from provtrack._autolog.libraries.omegaconf import log_config

        log_config(self._capture, config, without="hydra")
        trial = self._job.trial
        if trial is not None and not replay.wanted("hydra"):
            runtime = config.hydra.runtime
            folder = os.path.relpath(runtime.output_dir, runtime.cwd)
            quoted = folder.replace("'", r"\'").replace("${", r"\${")
            trial.describe(overrides=[*trial.event.overrides, f"hydra.run.dir='{quoted}'"])

    def _after_job_end(
        self, result: None, callbacks: object, config: object, job_return: Any, **_: object
    ) -> None:
        trial, self._job.trial = self._job.trial, None
        result = job_return._return_value  # the public property prints and raises an error
        if trial is None:
            return
        if job_return.status.name == "FAILED":
            trial.end(result)
            return
        values: Any = result if isinstance(result, list | tuple) else [result]
        if all(isinstance(value, numbers.Real) or _is_scalar_tensor(value) for value in values):
            trial.log_values(values)
        trial.end()

    def _before_compose(self, *_: object, **__: object) -> None:
        self._job.configs = frozenset()

    def _before_load(self, repository: object, config_path: str) -> None:
        self._job.configs |= {config_path.removesuffix(".yaml")}

    def _is_for_this_job(self, groups: list[str], path: str) -> bool:
        """Hydra reads the options of every job before the first, and each job has only its own."""
        stem, suffix = os.path.splitext(path)
        folder = os.path.dirname(stem)
        is_option = any(folder.endswith(f"/{group.partition('@')[0]}") for group in groups)
        if suffix != ".yaml" or not is_option or not self._job.configs:
            return True
        return any(stem.endswith(f"/{name}") for name in self._job.configs)


def _is_scalar_tensor(value: Any) -> bool:
    return getattr(value, "ndim", None) == 0 and type(value).__module__ == "torch"


def _replay_one_job(module: Any) -> None:
    """Have a multirun run only the wanted job, in this process, with no sweeper or launcher."""
    wanted = replay.wanted("hydra")
    if wanted is None:
        return
    number = wanted["number"]
    own = ["hydra.mode=RUN", f"hydra.job.num={number}", f"hydra.job.id='{number}'"]

    def multirun(hydra: Any, config_name: str, task_function: object, *_: Any, **__: Any) -> Any:
        return hydra.run(config_name, task_function, [*wanted["overrides"], *own])

    module.Hydra.multirun = multirun
