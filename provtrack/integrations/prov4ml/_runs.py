"""Starts and ends prov4ml's run, and keeps its state between calls."""

import contextlib
import functools
import itertools
import os
import sys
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
    warn_unsupported,
)
from provtrack.integrations._calls import as_run_id, new_run_id, script_name, tolerant, warn_ignored
from provtrack.integrations.prov4ml._names import STORE_PARAM
from provtrack.integrations.prov4ml._signatures import signatures

_COMMON_ARGS = "provenance_save_dir collect_all_processes save_after_n_logs rank"
_FILE_ARGS = "metrics_file_type csv_separator use_compressor"
_FIRST_GENERATION = f"| prov_user_namespace experiment_name {_COMMON_ARGS} disable_codecarbon"
# These only say how prov4ml would write its files, so ignoring them needs no warning.
_IGNORED_ARGS = f"collect_all_processes save_after_n_logs disable_codecarbon {_FILE_ARGS}".split()


class RunState:
    """What the calls to one run have to remember."""

    def __init__(self, attachment: Attachment) -> None:
        self.attachment, self.run = attachment, attachment.run
        self.counts: Counter[str] = Counter()  # of inputs, outputs and FLOPs
        self.param_contexts: dict[str, str | None] = {}  # where each key was first logged
        self.folds: dict[str, tuple[Any, Callable[[Any, Any], Any]]] = {}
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


@signatures(
    f"| experiment_name prov_user_namespace {_COMMON_ARGS} disable_codecarbon {_FILE_ARGS}",
    f"| experiment_name prov_user_namespace {_COMMON_ARGS} {_FILE_ARGS} use_run_id",
    _FIRST_GENERATION,
)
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
    global _state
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
    _state = RunState(attachment)
    if attachment.is_owner and attachment.run.id:
        _last_start.update(experiment=experiment, store=store_path(attachment.run))


@tolerant("prov4ml")
def end_run(
    create_graph: bool = False,
    create_svg: bool = False,
    crate_ro_crate: bool = False,
    create_card: bool = False,
) -> None:
    """End the run, which writes its provenance.json. A run that someone else started stays open.

    Args:
        create_graph, create_svg, crate_ro_crate, create_card: Ignored, with a warning that gives
            the command to export each.
    """
    global _state
    state, _state = _state, None
    if state is None:
        return
    wanted = (create_graph, create_svg, crate_ro_crate, create_card)
    formats = list(itertools.compress(("dot", "svg", "ro-crate", "card"), wanted))
    if formats:
        warn_unsupported(
            "A picture, crate or card that prov4ml.end_run asks for",
            f"Make it at any time with `provtrack export RUN --format` {' or '.join(formats)}.",
        )
    if state.run.id:
        state.log_final_metrics()
    state.attachment.close()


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


def _slurm_rank() -> int | None:
    """Return this task's number in a Slurm step, which prov4ml, unlike provtrack, takes as rank."""
    distributed = sys.modules.get("torch.distributed")
    has_group = distributed and distributed.is_available() and distributed.is_initialized()
    task = os.environ.get("SLURM_PROCID", "")
    is_one_of_many = os.environ.get("SLURM_STEP_NUM_TASKS", "1") != "1"
    if has_group or "RANK" in os.environ or not (task.isdecimal() and is_one_of_many):
        return None
    return int(task)
