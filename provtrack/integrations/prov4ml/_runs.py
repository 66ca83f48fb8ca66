"""Starts and ends prov4ml's run, and keeps its state between calls."""

import contextlib
import functools
import os
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import provtrack
from provtrack.integrations._adapter import (
    Attachment,
    attach,
    store_path,
    warn_on_error,
    warn_once,
)
from provtrack.integrations._calls import as_run_id, new_run_id, script_name, tolerant, warn_ignored
from provtrack.integrations.prov4ml._exports import export, log_artifacts_folder
from provtrack.integrations.prov4ml._names import STORE_PARAM
from provtrack.integrations.prov4ml._signatures import fits_as_well, signatures

_COMMON_ARGS = "provenance_save_dir collect_all_processes save_after_n_logs rank"
_FILE_ARGS = "metrics_file_type csv_separator use_compressor"
_FIRST_GENERATION = f"| prov_user_namespace experiment_name {_COMMON_ARGS} disable_codecarbon"
_LATER_GENERATIONS = (
    f"| experiment_name prov_user_namespace {_COMMON_ARGS} disable_codecarbon {_FILE_ARGS}",
    f"| experiment_name prov_user_namespace {_COMMON_ARGS} {_FILE_ARGS} use_run_id",
)
# These only say how prov4ml would write its files, so ignoring them needs no warning.
_IGNORED_ARGS = f"collect_all_processes save_after_n_logs disable_codecarbon {_FILE_ARGS}".split()


class RunState:
    """What the calls to one run have to remember."""

    def __init__(self, attachment: Attachment) -> None:
        self.attachment, self.run = attachment, attachment.run
        self.counts: Counter[str] = Counter()  # of inputs, outputs and FLOPs
        self.param_contexts: dict[str, str | None] = {}  # where each key was first logged
        self.folds: dict[str, tuple[Any, Callable[[Any, Any], Any]]] = {}
        self.is_first_generation = False
        self.experiment = "default"
        self.last_reading_s = time.monotonic()  # of the system's sensors
        # The getters need the tables, and a loaded provenance.json does not say where they are.
        self.run.log_param(STORE_PARAM, store_path(self.run).absolute())

    def log_final_metrics(self) -> None:
        for name, (initial, fold) in self.folds.items():
            with warn_on_error(f"The final metric {name!r}"):
                self.run.flush()
                view = provtrack.open_store(store_path(self.run)).run(self.run.id)
                values = view.metrics(name, rank=self.run.rank)["value"].to_pylist()
                self.run.log_param(f"{name}_final", functools.reduce(fold, values, initial))


_state: RunState | None = None
_latest: RunState | None = None  # of the last `start_run`, even once it has ended
_last_start: dict[str, Any] = {}  # the experiment and store of the last `start_run`


def current_state() -> RunState:
    """Return the state of the open run. With none open, attach to the active run or start one."""
    global _state
    if _state is not None and _state.run.is_open:
        return _state
    if not _last_start:
        _state = RunState(attach(script_name()))
        return _state
    _state = RunState(attach(**_last_start, run_id=new_run_id()))
    if _state.attachment.is_owner:
        warn_once(
            "no prov4ml run",
            "A call came after prov4ml.end_run, so it is kept in a run of its own, "
            f"{_state.run.id}, in {_last_start['store']}. Make it before end_run.",
        )
    return _state


def latest_state() -> RunState:
    """Return the state of the open run or, after `end_run`, of the one that ended."""
    return _state or _latest or current_state()


def _noting_generation(start: Callable[..., None]) -> Callable[..., None]:
    """Have `start_run` note whether its arguments are those of the first generation."""

    @functools.wraps(start)
    def call(*args: Any, **kwargs: Any) -> None:
        start(*args, **kwargs)
        first = _FIRST_GENERATION.replace("| prov_user_namespace", "prov_user_namespace |")
        latest_state().is_first_generation = fits_as_well(first, _LATER_GENERATIONS, args, kwargs)

    return call


@_noting_generation
@signatures(*_LATER_GENERATIONS, _FIRST_GENERATION)
def start_run(
    *,
    experiment_name: str | None = None,
    prov_user_namespace: str | None = None,
    provenance_save_dir: str | os.PathLike[str] | None = None,
    rank: int | None = None,
    use_run_id: object = None,
    **more: Any,
) -> None:
    """Log to the active run, else start one. The run of an earlier call is ended first.

    Args:
        experiment_name, prov_user_namespace: The experiment, and the PROV namespace. Of two
            positional strings, the namespace is the one that looks like an address, else the
            second.
        provenance_save_dir: The store.
        rank: This process's rank. By default the launcher or Slurm says.
        use_run_id: Continues the run `<experiment_name>_<use_run_id>`.
        **more: Ignored. So every rank records, whatever `collect_all_processes` says.

    Raises:
        StoreError: The store cannot be used.
    """
    global _state, _latest
    warn_ignored("prov4ml.start_run", {name: more[name] for name in more.keys() - _IGNORED_ARGS})
    end_run()
    experiment = experiment_name or "default"
    attachment = attach(
        experiment,
        source="prov4ml",
        namespace=prov_user_namespace or None,
        store=provenance_save_dir,
        rank=_slurm_rank() if rank is None else rank,
        run_id=None if use_run_id is None else as_run_id(f"{experiment}_{use_run_id}"),
        resume="allow",
    )
    _state = _latest = RunState(attachment)
    _state.experiment = experiment
    if attachment.is_owner and attachment.run.id:
        _last_start.update(experiment=experiment, store=store_path(attachment.run))


@tolerant("prov4ml")
def end_run(
    create_graph: bool = False,
    create_svg: bool = False,
    crate_ro_crate: bool = False,
    create_card: bool = False,
) -> tuple[str | None, ...] | None:
    """End the run, which writes its provenance.json. A run that someone else started stays open.

    Args:
        create_graph, create_svg, crate_ro_crate, create_card: Whether to export the run as DOT,
            SVG, an RO-Crate and a model card, to the folder `<store>/files/<run id>`.

    Returns:
        The paths of the document, the DOT, the SVG and the crate. Those that were not asked for do
        not exist. With no run, it returns None.
    """
    global _state
    state, _state = _state, None
    if state is None:
        return None
    if state.run.id:
        state.log_final_metrics()
        log_artifacts_folder(state.run)
    state.attachment.close()
    paths = export(state.run, False, create_graph, create_svg, crate_ro_crate, create_card)
    return str(state.run.path / "provenance.json"), *paths[1:4]


@tolerant("prov4ml")
def log_provenance_documents(
    create_graph: bool = False,
    create_svg: bool = False,
    crate_ro_crate: bool = False,
    create_card: bool = False,
) -> tuple[str | None, ...] | None:
    """Export the run as it is now, to the folder `<store>/files/<run id>`. The run goes on.

    Args:
        create_graph, create_svg, crate_ro_crate, create_card: As for `end_run`.

    Returns:
        The paths, as from `end_run`. If the call to `start_run` fits the first generation, there
        is no crate, and a picture that was not asked for is None.
    """
    if _state is None:
        return None
    paths = export(_state.run, True, create_graph, create_svg, crate_ro_crate, create_card)
    if _state.is_first_generation and not crate_ro_crate:
        return paths[0], paths[1] if create_graph else None, paths[2] if create_svg else None
    return tuple(paths[:4])


@signatures(f"{_FIRST_GENERATION} create_graph create_svg")
@contextlib.contextmanager
def start_run_ctx(
    *, create_graph: bool = False, create_svg: bool = False, **start: Any
) -> Iterator[None]:
    """Call `start_run` and `end_run` around a `with` block.

    Args:
        create_graph, create_svg: As for `end_run`.
        **start: The arguments of `start_run`.
    """
    start_run(**start)
    try:
        yield
    finally:
        end_run(create_graph, create_svg)


def has_process_group() -> bool:
    distributed = sys.modules.get("torch.distributed")
    return bool(distributed and distributed.is_available() and distributed.is_initialized())


def _slurm_rank() -> int | None:
    """Return this task's number in a Slurm step, which prov4ml, unlike provtrack, takes as rank."""
    task = os.environ.get("SLURM_PROCID", "")
    is_one_of_many = os.environ.get("SLURM_STEP_NUM_TASKS", "1") != "1"
    if has_process_group() or "RANK" in os.environ or not (task.isdecimal() and is_one_of_many):
        return None
    return int(task)
