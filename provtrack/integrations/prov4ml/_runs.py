"""Starting and ending, and what one run remembers between calls."""

import contextlib
import functools
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from provtrack.integrations._adapter import Attachment, unsupported, warn_on_error, warn_once
from provtrack.integrations._calls import (
    as_run_id,
    is_open,
    left_out,
    new_run_id,
    script_name,
    tolerant,
    view_of,
)
from provtrack.integrations.prov4ml._names import STORE_PARAM
from provtrack.integrations.prov4ml._shapes import shapes

_COMMON = "provenance_save_dir collect_all_processes save_after_n_logs rank"
_FILES = "metrics_file_type csv_separator use_compressor"
_FIRST = f"| prov_user_namespace experiment_name {_COMMON} disable_codecarbon"
# How prov4ml would have written its files, which takes nothing away from the run.
_OF_NO_EFFECT = {
    "collect_all_processes",
    "save_after_n_logs",
    "disable_codecarbon",
    *_FILES.split(),
}


class State:
    def __init__(self, attachment: Attachment) -> None:
        self.attachment, self.run = attachment, attachment.run
        self.counts: Counter[str] = Counter()
        self.param_contexts: dict[str, str | None] = {}
        self.folds: dict[str, tuple[Any, Callable[[Any, Any], Any]]] = {}
        # A loaded provenance.json does not know where it lay, and the getters need the tables.
        self.run.log_param(STORE_PARAM, self.run.path.parent.parent.absolute())


_state: State | None = None
_last_start: dict[str, Any] = {}  # where `start_run` last put a run of its own


def current() -> State:
    global _state
    if _state is None or not is_open(_state.run):
        late = _last_start and _last_start | {"run_id": new_run_id()}
        _state = State(Attachment(**late or {"experiment": script_name()}))
        if late and _state.attachment.is_owner:
            warn_once(
                "no prov4ml run",
                "A call came after prov4ml.end_run, so it is kept in a run of its own, "
                f"{_state.run.id}, in {late['store']}. Make it before end_run.",
            )
    return _state


@shapes(
    f"| experiment_name prov_user_namespace {_COMMON} disable_codecarbon {_FILES}",
    f"| experiment_name prov_user_namespace {_COMMON} {_FILES} use_run_id",
    _FIRST,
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
    """Log to the active run, else start one in the store `provenance_save_dir`.

    Every rank records, whatever `collect_all_processes` says. It raises only for a store that
    cannot be used.
    """
    global _state
    left_out("prov4ml.start_run", {name: more[name] for name in more.keys() - _OF_NO_EFFECT})
    end_run()
    experiment = experiment_name or "default"
    attachment = Attachment(
        experiment,
        namespace=prov_user_namespace or None,
        store=provenance_save_dir,
        rank=_slurm_rank() if rank is None else rank,
        run_id=None if use_run_id is None else as_run_id(f"{experiment}_{use_run_id}"),
        resume="allow",
    )
    _state = State(attachment)
    if attachment.is_owner and attachment.run.id:
        _last_start.update(experiment=experiment, store=attachment.run.path.parent.parent)


@tolerant("prov4ml")
def end_run(
    create_graph: bool = False,
    create_svg: bool = False,
    crate_ro_crate: bool = False,
    create_card: bool = False,
) -> None:
    """End the run, which writes its provenance.json. A run started by someone else stays open."""
    global _state
    state, _state = _state, None
    if state is None:
        return
    wanted = {
        "dot": create_graph,
        "svg": create_svg,
        "ro-crate": crate_ro_crate,
        "card": create_card,
    }
    if forms := [form for form, is_wanted in wanted.items() if is_wanted]:
        unsupported(
            "A picture, crate or card that prov4ml.end_run asks for",
            f"Make it at any time with `provtrack export RUN --format` {' or '.join(forms)}.",
        )
    for name, (initial, fold) in state.folds.items() if state.run.id else ():
        with warn_on_error(f"The final metric {name!r}"):
            state.run.flush()
            values = view_of(state.run).metrics(name, rank=state.run.rank)["value"].to_pylist()
            state.run.log_param(f"{name}_final", functools.reduce(fold, values, initial))
    state.attachment.close()


@shapes(f"{_FIRST} create_graph create_svg")
@contextlib.contextmanager
def start_run_ctx(
    *, create_graph: bool = False, create_svg: bool = False, **start: Any
) -> Iterator[None]:
    """`start_run` and `end_run`, as a `with` block."""
    start_run(**start)
    try:
        yield
    finally:
        end_run(create_graph, create_svg)


def _slurm_rank() -> int | None:
    """To prov4ml the tasks of a step are ranks. provtrack has to be told that they are."""
    distributed = sys.modules.get("torch.distributed")
    has_group = distributed and distributed.is_available() and distributed.is_initialized()
    task = os.environ.get("SLURM_PROCID", "")
    is_one_of_many = os.environ.get("SLURM_STEP_NUM_TASKS", "1") != "1"
    if has_group or "RANK" in os.environ or not (task.isdecimal() and is_one_of_many):
        return None
    return int(task)
