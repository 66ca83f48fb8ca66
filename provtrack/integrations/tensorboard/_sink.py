"""Takes one writer's values, with their steps and times, to its run."""

import contextlib
import decimal
import os
from collections.abc import Iterator, Mapping
from typing import Any

import provtrack
from provtrack.integrations._adapter import (
    log_each,
    store_path,
    warn_on_error,
    warn_once,
    warn_unsupported,
)
from provtrack.integrations._arrays import as_scalar
from provtrack.integrations._calls import integer_step, new_run_id, script_name
from provtrack.integrations.tensorboard._runs import Destination, FixedDestination


class Sink:
    """What a `SummaryWriter` and its `FileWriter` log through."""

    def __init__(self, destination: Destination | FixedDestination) -> None:
        self._destination = destination
        self._default_step: Any = None
        self._default_time: float | None = None
        self._last_run = provtrack.Run()
        self.is_closed = False

    def run(self) -> provtrack.Run:
        """Return the run to log to, which reopens a writer that was closed."""
        self.is_closed = False
        self._last_run = self._destination.run()
        return self._last_run

    def flush(self) -> None:
        self._destination.flush()

    def close(self) -> None:
        self.is_closed = True
        self._destination.close()

    @contextlib.contextmanager
    def defaults(self, step: Any, walltime: float | None) -> Iterator[None]:
        """Give this step and time to the block's values that have none."""
        outer = self._default_step, self._default_time
        self._default_step, self._default_time = step, walltime
        try:
            yield
        finally:
            self._default_step, self._default_time = outer

    def log(self, values: Mapping[str, Any], step: Any, walltime: float | None) -> None:
        run, step = self.run(), self._step(step)
        context = self._destination.context
        walltime = self._default_time if walltime is None else walltime
        if walltime is not None:
            try:
                run.log({}, time=walltime)
            except (provtrack.BadValueError, provtrack.BadTypeError) as error:
                warn_once("walltime", f"A value has the time of its call, since {error}")
                walltime = None
        log_each(run, values, step, context=context, time=walltime)

    def log_image(self, tag: str, image: Any, step: Any, walltime: float | None) -> None:
        if walltime is not None or self._default_time is not None:
            warn_unsupported("An image's walltime", "It has the time of the call.")
        self.run().log_image(tag, image, self._step(step), context=self._destination.context)

    def log_histogram(self, tag: str, values: Any, step: Any) -> None:
        self.run().log_histogram(tag, values, self._step(step), context=self._destination.context)

    def log_hparams(
        self, hparams: Mapping[str, Any], metrics: Mapping[str, Any], name: str | None, step: Any
    ) -> None:
        """Log a trial to the run or, if that has other values for its params, to a child run."""
        params = {}
        with warn_on_error("A writer's hparam_dict"):
            params = {str(key): as_scalar(value) for key, value in hparams.items()}
        with self._run_of_trial(params, name) as run:
            for key, value in params.items():
                with warn_on_error(f"The param {key!r}"):
                    run.log_param(key, value)
            # These get their own context, because they often repeat a tag of add_scalar.
            values = {key: as_number(value) for key, value in metrics.items()}
            log_each(run, values, self._step(step), context="hparams")

    def read_last(self, counts: Mapping[str, int]) -> dict[str, list[list[Any]]]:
        """Return the time, step and value of so many of each metric's last points.

        They are read from the run, so that a long training need not hold them in memory.
        """
        run, context = self._last_run, self._destination.context
        if not run.id or not counts:
            return {}
        import pyarrow.compute as pc

        points: dict[str, list[list[Any]]] = {name: [] for name in counts}
        with warn_on_error("The export of scalars"):
            run.flush()
            view = provtrack.open_store(store_path(run)).run(run.id)
            table = view.metrics(history="all").filter(pc.field("name").isin([*counts]))
            for row in sorted(table.to_pylist(), key=lambda row: (row["attempt"], row["seq"])):
                if (row["context"], row["rank"]) == (context, run.rank):
                    points[row["name"]].append([row["time"].timestamp(), row["step"], row["value"]])
        return {name: points[name][-count:] for name, count in counts.items()}

    def _step(self, step: Any) -> int | None:
        return integer_step(self._default_step if step is None else step)

    def _run_of_trial(
        self, params: Mapping[str, Any], name: str | None
    ) -> contextlib.AbstractContextManager[provtrack.Run]:
        run, logged = self.run(), self._destination.hparams
        reprs = {key: repr(value) for key, value in params.items()}
        if not run.id or all(logged.get(key, text) == text for key, text in reprs.items()):
            logged.update(reprs)
            return contextlib.nullcontext(run)
        return provtrack.start_run(
            script_name(),
            name=f"{self._destination.name}/{name or 'hparams'}",
            parent=run.id,
            store=store_path(run),
            run_id=new_run_id(),
            rank=0,
            world_size=1,
            system_interval=None,
            activate=False,
        )


def as_number(value: Any) -> Any:
    """Return the number that a real writer makes of a scalar. Anything else stays as it is."""
    if type(value) is float:
        return value
    with contextlib.suppress(Exception):  # `log` then names the value, and keeps its siblings
        if isinstance(value, list) and len(value) == 1:
            value = value[0]
        is_huge = isinstance(value, int) and value.bit_length() > 63
        if is_huge or isinstance(value, str | decimal.Decimal):
            return float(value)
        return as_scalar(value)
    return value


def make_folder(folder: str) -> None:
    """Make a writer's folder if that can be done, since scripts save their own files there."""
    if "://" not in folder:
        with contextlib.suppress(OSError):
            os.makedirs(folder, exist_ok=True)
