"""Reads what the earlier attempts of a resumed run had reached."""

from typing import TYPE_CHECKING, Any

import provtrack
from provtrack.integrations._adapter import store_path

if TYPE_CHECKING:
    from provtrack.integrations.wandb._run import Run


def resume(run: "Run") -> None:
    """Give a run the labels, step, config and summary that its earlier attempts reached."""
    view = provtrack.open_store(store_path(run._run)).run(run._run.id)
    earlier = {name: view.params.get(f"wandb.{name}") for name in ("entity", "job_type")}
    earlier |= {"group": view.group, "tags": tuple(view.tags)}
    earlier["notes"] = view.notes[-1].text if view.notes else None
    vars(run).update({name: getattr(run, name) or value for name, value in earlier.items()})
    if run.name == run.id and view.name:
        vars(run)["name"] = view.name
    run.config._restore(view)
    run.step, last_values = _read_points(view, run._run.attempt)
    run.summary._restore(view, last_values)
    run._last_step = max(run.step - 1, 0)
    run._update_row_info()
    for row in view.artifacts().to_pylist():
        run._saved_at[row["name"]] = max(row["step"] or 0, run._saved_at.get(row["name"], 0))


def _read_points(view: provtrack.RunView, attempt: int) -> tuple[int, list[tuple[str, Any]]]:
    """Return the next step, and the last value of each name, in the order they were logged."""
    import pyarrow.compute as pc

    # Other ranks may already have logged in this attempt.
    is_earlier = pc.field("attempt") < attempt
    is_logged = pc.field("context").is_null()
    is_summarised = is_earlier & (is_logged | (pc.field("context") == "summary"))
    tables = view.metrics(), view.texts(), view.arrays()
    steps = [
        pc.max(each.filter(is_earlier & is_logged)["step"]) for each in (*tables, view.images())
    ]
    next_step = max((step.as_py() + 1 for step in steps if step.is_valid), default=0)
    rows = [row for table in tables for row in _last_rows(table.filter(is_summarised))]
    rows.sort(key=lambda row: (row["attempt"], row["seq"]))
    return next_step, [(row["name"], _value_of(row)) for row in rows]


def _last_rows(table: Any) -> Any:
    import pyarrow as pa

    table = table.sort_by([("attempt", "ascending"), ("seq", "ascending")])
    numbered = table.select(["name"]).append_column("row", pa.array(range(len(table)), pa.int64()))
    return table.take(numbered.group_by("name").aggregate([("row", "max")])["row_max"]).to_pylist()


def _value_of(row: dict[str, Any]) -> Any:
    if "shape" in row:
        import numpy as np

        is_integer = row["dtype"].startswith(("int", "uint"))
        dtype = int if is_integer else bool if row["dtype"] == "bool" else float
        return np.array(row["value"], dtype).reshape(row["shape"]).tolist()
    return row["value"] if row.get("int_value") is None else row["int_value"]
