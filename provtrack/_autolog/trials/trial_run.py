"""Opens the run of one trial, so that all the ranks of the trial choose the same run."""

import contextlib
import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from provtrack._autolog.attach import sender
from provtrack._autolog.child_context import ChildContext
from provtrack._format.events import Trial
from provtrack._format.paths import stable_hex
from provtrack._format.sharing import make_folder
from provtrack._format.text import unescape
from provtrack._probes.launcher.placement import Placement
from provtrack._probes.launcher.rendezvous import process_group
from provtrack._probes.launcher.variables import TORCHRUN, RankInfo, read_count
from provtrack._probes.redaction import Redactor
from provtrack._recorder.lifecycle.join import join
from provtrack._recorder.run import Run
from provtrack._recorder.start import open_rank, own_command, start_event
from provtrack._storage.run import RunRecord

# Tasks of one launcher that use these, and have no process group, each work on trials of their own.
_WORKED_ON_APART = ("optuna", "wandb", "mlflow", "nested mlflow")
_NUMBERED = ("hydra", "optuna")  # these give their trials numbers of their own


def claim_number(outer: ChildContext, source: str, first: int) -> int:
    """Return the lowest number from `first` that no process of this rank has given a trial."""
    paths, writer = sender(outer)
    make_folder(paths.claims)
    for number in itertools.count(first):
        with contextlib.suppress(FileExistsError):
            name = f"{writer.launch}.trial-{source}-{writer.rank}-{number}"
            (paths.claims / name).touch(exist_ok=False)
            break
    return number


def claim_read(outer: ChildContext, path: str) -> None:
    """Say that a helper has read a file for a trial of its own, and so not for other trials."""
    marker = _read_marker(outer, path)
    make_folder(marker.parent)
    marker.touch()


def is_read_claimed(outer: ChildContext, path: str) -> bool:
    return _read_marker(outer, path).exists()


def _read_marker(outer: ChildContext, path: str) -> Path:
    paths, writer = sender(outer)
    return paths.claims / f"{writer.launch}.trial-read-{stable_hex(16, path)}"


def open_trial_run(
    outer: ChildContext, trial: Trial, position: int, options: Mapping[str, Any]
) -> Run:
    """Open a child of the run of `outer`. `options` are arguments of `start_run`.

    `position` counts the trials that this process has begun in that run.
    """
    paths, writer = sender(outer)
    record = RunRecord(paths)
    study = f"-study{trial.sweep + 1}" if trial.sweep else ""
    # A fit that follows a study must not take the name of the study's first trial.
    number = trial.number if trial.source in _NUMBERED else max(trial.number, position)
    name = unescape(record.first("name") or record.first("experiment") or outer.experiment)
    labels = {
        "experiment": unescape(record.first("experiment") or outer.experiment),
        "name": f"{name[:200]}{study}-{number}",
        "group": unescape(record.first("group") or paths.id),
        "namespace": record.first("namespace"),
        "carbon_intensity_g_per_kwh": record.first("carbon_intensity_g_per_kwh"),
    }
    given = {key: options.get(key) for key in labels.keys() - set(outer.fixed_labels)}
    given["name"] = options.get("name")  # a trial's own name says more than the command's
    labels |= {key: value for key, value in given.items() if value not in (None, "default")}
    tags = options.get("tags") or ()
    tags = [*map(unescape, record.tags), *([tags] if isinstance(tags, str) else tags)]

    # Optuna's workers may share a process group and a study, and yet have different trials.
    key = (trial.sweep, trial.number) if trial.source == "optuna" else position
    place = _placement(outer, trial.source, stable_hex(16, paths.id, writer.launch, key))
    joined = join(
        paths.store,
        place,
        experiment="trial",  # it goes into the id, and ranks may know different labels
        run_id=options.get("run_id"),
        resume=options.get("resume", "auto"),
        signature="",
    )
    redactor = Redactor()
    command = redactor.command(own_command())
    start = start_event(joined, place, command, parent=paths.id, tags=tags, **labels)
    flush_interval_s = options.get("flush_interval", 0.1)
    system_interval_s = options.get("system_interval", 5.0)
    return open_rank(
        joined, start, redactor, flush_interval_s, system_interval_s, may_be_active=False
    )


def _placement(outer: ChildContext, source: str, token: str) -> Placement:
    info = process_group()
    if info is None and (TORCHRUN.is_present or source not in _WORKED_ON_APART):
        info = RankInfo(outer.rank, outer.world_size)
    if info is None or (info.world_size or 1) == 1:
        return Placement()
    return Placement(info.rank, info.world_size, read_count(TORCHRUN.local_rank), token=token)
