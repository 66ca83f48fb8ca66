"""`start_run`, which checks its arguments, finds the run, and starts the writer."""

import contextlib
import os
import socket
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from provtrack._errors import (
    BadTypeError,
    BadValueError,
    NotFoundError,
    RunStateError,
    StoreError,
    short_repr,
    warn,
)
from provtrack._format.events import Params, Start
from provtrack._format.paths import RUN_ID, StorePaths, stable_hex
from provtrack._probes.launcher.placement import Placement, find_placement
from provtrack._probes.program.distributed import coordinates_in
from provtrack._probes.program.environment import read_seeds
from provtrack._probes.redaction import Redactor
from provtrack._recorder.calls import checks
from provtrack._recorder.calls.dynamo import register_dynamo_skips
from provtrack._recorder.calls.params import flat_params
from provtrack._recorder.lifecycle.active import ACTIVE, RunOptions
from provtrack._recorder.lifecycle.handle import is_reimport
from provtrack._recorder.lifecycle.join import Joined, Resume, join
from provtrack._recorder.lifecycle.rank import Rank
from provtrack._recorder.run import Run, inert_run, rank_run, worker_run, writer_of
from provtrack._recorder.switch import hooks_by_default, is_disabled
from provtrack._recorder.writer import Writer
from provtrack._storage.editor import user_name
from provtrack._storage.liveness import this_process
from provtrack._version import __version__

_RANKS = range(10**9)


def start_run(
    experiment: str = "default",
    *,
    name: str | None = None,
    params: object = None,
    tags: Iterable[str] = (),
    group: str | None = None,
    parent: str | None = None,
    store: str | os.PathLike[str] | None = None,
    run_id: str | None = None,
    resume: Resume = "auto",
    namespace: str | None = None,
    flush_interval: float = 0.1,
    system_interval: float | None = 5.0,
    rank: int | None = None,
    world_size: int | None = None,
    carbon_intensity_g_per_kwh: float | None = None,
    activate: bool = True,
    hooks: bool | None = None,
    mesh: object = None,
) -> Run:
    """Start a run, or join one. The same line on every rank gives one run, and no rank waits.

    The command line, the seeds, the code, the environment and the hardware are captured with no
    further call. With `PROVTRACK_DISABLED=1`, this and every logging call do nothing.

    Args:
        experiment: What the run belongs to.
        name: The run's name, which need not be unique. It defaults to the experiment.
        params: The run's configuration, as anything that `log_params` takes.
        tags: Free labels.
        group: A label that several runs share, such as those of a sweep.
        parent: The run that this one is forked from.
        store: The store's directory. It defaults to `PROVTRACK_STORE`, and then to `./provruns`.
        run_id: Up to 128 letters, digits, `.`, `_` and `-`, starting with a letter or digit, and
            not `latest`. It defaults to `PROVTRACK_RUN_ID`, and then to one the ranks agree on.
        resume: What to do if the run exists. `"auto"` continues an unfinished run as a new attempt,
            and refuses a finished one. `"allow"` continues either. `"must"` needs the run to exist,
            and `"never"` needs it not to.
        namespace: The IRI under which the PROV graph names the run's things.
        flush_interval: The most seconds of points that a kill can lose. With 0, each call hands
            its record to the OS before it returns, so a stalled disk stalls the call.
        system_interval: The seconds between samples of system stats. None turns them off.
        rank: This process's rank, in place of what the process group or the launcher says.
        world_size: The number of ranks, likewise. Pass 1 for separate trials under one launcher.
        carbon_intensity_g_per_kwh: Grams of CO2e for each kWh from the grid. It defaults to
            `PROVTRACK_CARBON_INTENSITY_G_PER_KWH`. With neither, no CO2e is given.
        activate: Whether the run becomes the active one, which the module functions log to. With
            False it never does, and so may be open beside another run on the same thread.
        hooks: Whether provtrack may install process-wide hooks, which see SIGTERM, a crash, and the
            end of the script. It defaults to True, unless `PROVTRACK_HOOKS=0`. With False, end the
            run yourself, best by `with`: one that is left open or terminated shows as `crashed`,
            and loses its last `flush_interval` of points. A spawned worker must then be passed
            the `Run`.
        mesh: This rank's coordinates, such as `{"dp": 3, "pp": 1}`, or a `DeviceMesh`. Ranks are
            compared with those of the same pipeline stage. By default it is taken from the
            `DeviceMesh` that exists at this call or at the first optimiser step.

    Returns:
        The open run. Leaving it as a `with` block ends it.

    Raises:
        BadTypeError: An argument is of a type that cannot be used.
        BadValueError: An argument has a value that cannot be used.
        NotFoundError: `resume="must"` was given, and there is no run to resume.
        RunStateError: This thread's run is still open, or `resume` refuses the existing run.
        StoreError: The store cannot be written.

    Example:
        >>> with provtrack.start_run("digits", params={"lr": 0.01}, tags=["baseline"]) as run:
        ...     run.log({"loss": 0.5}, step=0)
        >>> provtrack.open_store().run(run.id).status
        'finished'
    """
    register_dynamo_skips()
    if is_disabled():
        return inert_run(rank)
    if is_reimport():
        return worker_run(None)
    previous = ACTIVE.thread_run
    if activate and previous is not None and writer_of(previous) is not None:
        raise RunStateError(
            f"Run {previous.id} is still open on this thread. Call provtrack.end_run() first, or "
            "use `with provtrack.start_run(...):`, which always ends its run."
        )

    if isinstance(experiment, dict):
        raise BadTypeError(
            f"experiment must be a string, not {short_repr(experiment)}. Pass params=."
        )
    redactor = Redactor()
    command = redactor.command(own_command())
    values = {} if params is None else flat_params(params, redactor)
    experiment = checks.name(experiment, "experiment")
    labels: dict[str, Any] = {
        "experiment": experiment,
        "name": checks.optional_name(name, "name"),
        "group": checks.optional_name(group, "group"),
        "namespace": checks.optional_name(namespace, "namespace"),
        "tags": _tags(tags),
        "carbon_intensity_g_per_kwh": _carbon_intensity(carbon_intensity_g_per_kwh),
    }
    checks.choice(activate, "activate", [True, False])
    checks.choice(hooks, "hooks", [None, True, False])
    hooks = hooks_by_default() if hooks is None else hooks
    checks.choice(resume, "resume", ["auto", "allow", "must", "never"])
    flush_interval = checks.number(flush_interval, "flush_interval", minimum=0)
    if system_interval is not None:
        system_interval = checks.number(system_interval, "system_interval", minimum=0.001)
    run_id, coordinates = checked_run_id(run_id), _coordinates(mesh)
    autolog = ACTIVE.autolog_hooks
    is_default = store is None and not os.path.isabs(os.environ.get("PROVTRACK_STORE", ""))
    paths = StorePaths.locate(autolog.store() if autolog and is_default else store)
    rank = None if rank is None else checks.integer(rank, "rank", _RANKS)
    if world_size is not None:
        world_size = checks.integer(world_size, "world_size", _RANKS[1:])

    if autolog and activate:
        all_labels = labels | {"parent": parent}
        given_store = None if store is None else paths
        options = RunOptions(
            all_labels, params, given_store, run_id, rank, world_size, flush_interval
        )
        enclosing = autolog.enclosing(options)
        if enclosing is not None:
            _set_mesh(enclosing, coordinates)
            return enclosing
    place = find_placement(rank, world_size, has_run_id=run_id is not None)

    with writable(paths):
        paths.create()
        if parent is not None:
            parent = parent_id(paths, parent)
        elif autolog:
            parent = autolog.parent()
        signature = stable_hex(12, labels["name"], values, command[1:])
        joined = join(
            paths, place, experiment=experiment, run_id=run_id, resume=resume, signature=signature
        )
        start = start_event(joined, place, command, parent=parent, **labels)
        run = open_rank(
            joined,
            start,
            redactor,
            flush_interval,
            system_interval,
            may_be_active=activate,
            hooks=hooks,
        )
    if activate:
        ACTIVE.thread_run = run
    writer = writer_of(run)
    assert writer is not None
    if values:
        writer.channel.emit(Params(values=values))
    writer.capture_code()
    _set_mesh(run, coordinates)
    if autolog:
        autolog.follow(run)
    elif writer.health is not None:
        writer.health.follow_optimisers(lambda: writer.rewound_to)
    return run


def _coordinates(mesh: Any) -> dict[str, int]:
    if mesh is None:
        return {}
    if hasattr(mesh, "get_coordinate"):
        return coordinates_in(mesh)
    if not isinstance(mesh, Mapping):
        raise BadTypeError(
            f"mesh must be a mapping or a DeviceMesh, not {short_repr(mesh)}. Pass this rank's "
            'coordinates, such as {"dp": 3, "pp": 1}.'
        )
    return {
        checks.name(name, "A dimension of mesh"): checks.integer(at, f"mesh[{name!r}]", _RANKS)
        for name, at in mesh.items()
    }


def _set_mesh(run: Run, coordinates: dict[str, int]) -> None:
    writer = writer_of(run)
    if writer is not None and writer.health is not None:
        writer.health.set_mesh(coordinates)


@contextlib.contextmanager
def writable(store: StorePaths) -> Iterator[None]:
    """Turn an OSError in the block into a StoreError that gives the remedy."""
    try:
        yield
    except StoreError:
        raise
    except OSError as error:
        raise StoreError(
            f"Cannot write to the store {store.root}: {error.strerror or error}. Pass store=, or "
            "set PROVTRACK_STORE, to a directory that you can write to."
        ) from None


def start_event(joined: Joined, place: Placement, command: list[str], **labels: Any) -> Start:
    labels.setdefault("carbon_intensity_g_per_kwh", _carbon_intensity(None))
    return Start(
        run_id=joined.paths.id,
        world_size=place.world_size,
        local_rank=place.local_rank,
        launcher=place.launcher,
        host=socket.gethostname(),
        user=user_name(),
        process=this_process(),
        command=command,
        cwd=_working_folder(),
        seeds=read_seeds(),
        joining=joined.joining,
        provtrack_version=__version__,
        **labels,
    )


def open_rank(
    joined: Joined,
    start: Start,
    redactor: Redactor,
    flush_interval_s: float = 0.1,
    system_interval_s: float | None = 5.0,
    *,
    may_be_active: bool = True,
    hooks: bool = True,
) -> Run:
    """Begin to record as a rank. Raise OSError if the store cannot be written."""
    writer = Writer(joined.paths, joined.writer, start, redactor, flush_interval_s=flush_interval_s)
    writer.start_monitoring(system_interval_s, hooks=hooks)
    return rank_run(Rank(writer, has_hooks=hooks), joined.attempt, may_be_active=may_be_active)


def own_command() -> list[str]:
    """Return the command line as typed, with `-m` or `-c`. A spawned child gives its parent's."""
    is_child = "--multiprocessing-fork" in sys.orig_argv
    return [sys.executable, *(sys.argv if is_child else sys.orig_argv[1:])]


def _tags(tags: object) -> list[str]:
    if tags is None:
        return []
    if isinstance(tags, str):
        tags = [tags]
    if isinstance(tags, dict) or not isinstance(tags, Iterable):
        raise BadTypeError(
            f"tags must be a list of strings, not {short_repr(tags)}. Use params for pairs."
        )
    return [checks.name(tag, "A tag") for tag in tags]


def _carbon_intensity(given: object) -> float | None:
    if given is not None:
        return checks.number(given, "carbon_intensity_g_per_kwh", minimum=0)
    variable = "PROVTRACK_CARBON_INTENSITY_G_PER_KWH"
    text = os.environ.get(variable, "").strip()
    if not text:
        return None
    try:
        return checks.number(float(text), variable, minimum=0)
    except ValueError:
        raise BadValueError(
            f"{variable}={short_repr(text)} cannot be used. Set it to a number of grams, such as "
            "380."
        ) from None


def checked_run_id(given: object) -> str | None:
    """Return the given run id, else the environment's, if it can name a folder."""
    if given is None:
        given = os.environ.get("PROVTRACK_RUN_ID") or None
    run_id = checks.optional_name(given, "run_id")
    if run_id is not None and (run_id == "latest" or not RUN_ID.fullmatch(run_id)):
        raise BadValueError(
            f"run_id={short_repr(run_id)} cannot be used, because it names a folder. Use up to 128 "
            'letters, digits, ".", "_" and "-", starting with a letter or digit, and not "latest". '
            "Free text goes in name=."
        )
    return run_id


def parent_id(store: StorePaths, given: object) -> str:
    """Resolve `parent=` to an id. An id that the store lacks is kept, with a warning."""
    from provtrack._storage.catalog.lookup import AmbiguousRunError, find_run  # seldom needed

    ref = checks.name(getattr(given, "id", given), "parent")
    try:
        return find_run(store, ref).id
    except NotFoundError as error:
        if isinstance(error, AmbiguousRunError) or ref == "latest" or not RUN_ID.fullmatch(ref):
            raise
    warn(f"The parent {ref!r} is not in {store.root}. It is recorded as an id in another store.")
    return ref


def _working_folder() -> str | None:
    with contextlib.suppress(OSError):  # it has been removed
        return os.getcwd()
    return None
