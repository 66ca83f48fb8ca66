"""The cases of many runs, of a job of 1,024 ranks, and of one rank with many values or names."""

import json
import os
import tempfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

import provtrack
from benchmarks.scale import stores
from benchmarks.scale.trial import Case, Watch, expect

FILTER = 'params.lr < 0.005 and metrics."validation/accuracy" > 0.9'


def _passing(runs: int) -> list[int]:
    return [n for n in range(runs) if n % 5 >= 3 and stores.accuracy(n) > 0.9]


def _list(watch: Watch, folder: Path, where: str | None, numbers: list[int]) -> None:
    with watch:
        views = provtrack.open_store(folder / "store").runs(where)
        found = [(view.name, view.status, view.params) for view in views]
    expected = [(f"trial-{n}", "finished", stores.trial_params(n)) for n in numbers]
    expect("runs", sorted(found, key=lambda run: run[2]["number"]), expected)


def list_runs(watch: Watch, folder: Path, runs: int) -> None:
    _list(watch, folder, None, list(range(runs)))


def filter_runs(watch: Watch, folder: Path, runs: int) -> None:
    _list(watch, folder, FILTER, _passing(runs))


def _names_printed(output: str) -> list[int]:
    rows = (line.split() for line in output.splitlines() if " trial-" in line)
    return sorted(int(row[1].removeprefix("trial-")) for row in rows if row[2] == "finished")


def runs_command(watch: Watch, folder: Path, runs: int) -> None:
    expect("runs", _names_printed(watch.command(folder, "runs")), list(range(runs)))


def runs_command_filtered(watch: Watch, folder: Path, runs: int) -> None:
    output = watch.command(folder, "runs", "--where", FILTER)
    expect("runs", _names_printed(output), _passing(runs))


def _expect_chain(lineage: dict, runs: int, length: int) -> None:
    names = [node["run_name"] for node in lineage["nodes"] if node["type"] == "save"]
    expect("chain", list(dict.fromkeys(names)), [f"trial-{runs - n - 1}" for n in range(length)])


def why_short(watch: Watch, folder: Path, runs: int) -> None:
    with watch:
        lineage = provtrack.open_store(folder / "store").why(folder / "short.pt")
    _expect_chain(lineage.to_dict(), runs, stores.SHORT_CHAIN)


def why_command(watch: Watch, folder: Path, runs: int) -> None:
    output = watch.command(folder, "why", folder / "short.pt", "--json")
    _expect_chain(json.loads(output), runs, stores.SHORT_CHAIN)


def why_long(watch: Watch, folder: Path, runs: int) -> None:
    with watch:
        lineage = provtrack.open_store(folder / "store").why(folder / "long.pt")
    _expect_chain(lineage.to_dict(), runs, runs)


def reduce_and_export(watch: Watch, folder: Path, ranks: int) -> None:
    """The mean of every series over the ranks, then the graph and all the points as files."""
    from provtrack._cli import main

    with tempfile.TemporaryDirectory() as temporary:
        graph, points = Path(temporary, "job.json"), Path(temporary, "job.parquet")
        with watch:
            view = provtrack.open_store(folder / "store").run("job")
            state, means = (view.status, view.ranks), view.metrics(reduce="mean")
            for form, path in (("prov-json", graph), ("parquet", points)):
                store = f"--store={folder / 'store'}"
                main([store, "export", "job", f"--format={form}", f"--output={path}"])
        expect("run", state, ("finished", ranks))
        losses = [row for row in means.to_pylist() if row["name"] == "loss"]
        middle = [stores.rank_loss((ranks - 1) / 2, step) for step in range(stores.RANK_STEPS)]
        expect("means", np.allclose([row["value"] for row in losses], middle, rtol=1e-12), True)
        expect("ranks", {row["n_ranks"] for row in losses}, {ranks})
        expect("graph", len(json.loads(graph.read_bytes())["activity"]) > ranks, True)
        rows = pq.read_metadata(points).num_rows
        expect("export", rows, ranks * stores.RANK_STEPS * len(stores.NAMES))


def one_series(watch: Watch, folder: Path, values: int) -> None:
    with watch:
        table = provtrack.open_store(folder / "store").run("series").metrics(stores.NAMES[3])
    expect("count", table.num_rows, values // len(stores.NAMES))
    expect("names", table["name"].unique().to_pylist(), [stores.NAMES[3]])
    for first in stores.batch_starts(values):
        rows = table.slice(first, len(expected := stores.batch_of(first, values)[:, 3]))
        expect("values", rows["value"].to_numpy(), expected)
        expect("steps", rows["step"].to_numpy(), np.arange(first, first + len(expected)))


def one_series_again(watch: Watch, folder: Path, values: int) -> None:
    """A process builds the validators of events at its first read, and only then."""
    provtrack.open_store(folder / "store").run("series").metrics(stores.NAMES[0])
    one_series(watch, folder, values)


def write_names(watch: Watch, folder: Path, names: int) -> None:
    with tempfile.TemporaryDirectory() as store, provtrack.start_run(store=store) as run:
        with watch:
            stores.log_names(run, names)
        run.flush()
        _expect_layer(provtrack.open_store(store).run(run.id).metrics(stores.layer(7)), 7)


def end_names(watch: Watch, folder: Path, names: int) -> None:
    with tempfile.TemporaryDirectory() as store, provtrack.start_run(store=store) as run:
        stores.log_names(run, names)
        with watch:
            run.end()
        expect("journal", os.listdir(run.path / "journal"), [])
        expect("series", len(provtrack.open_store(store).run(run.id).describe()["series"]), names)


def list_names(watch: Watch, folder: Path, names: int) -> None:
    with watch:
        series = provtrack.open_store(folder / "store").run("wide").describe()["series"]
    expect("names", [each["name"] for each in series], list(map(stores.layer, range(names))))


def _expect_layer(table, number: int) -> None:
    expect("values", table["value"].to_pylist(), [number + s / 4 for s in range(stores.NAME_STEPS)])


def one_name(watch: Watch, folder: Path, names: int) -> None:
    with watch:
        table = provtrack.open_store(folder / "store").run("wide").metrics(stores.layer(names // 2))
    _expect_layer(table, names // 2)


def show_names(watch: Watch, folder: Path, names: int) -> None:
    expect("page", stores.layer(0) in watch.command(folder, "show", "wide"), True)


CASES = [
    Case(list_runs, "runs listed", stores.sweep, 10_000, 1, uses_cache=True),
    Case(filter_runs, "runs filtered", stores.sweep, 10_000, 1, uses_cache=True),
    Case(runs_command, "runs, `provtrack runs`", stores.sweep, 10_000, 1, uses_cache=True),
    Case(runs_command_filtered, "runs, with `--where`", stores.sweep, 10_000, 1, uses_cache=True),
    Case(why_short, "runs, why through 5", stores.sweep, 10_000, 1, uses_cache=True),
    Case(why_command, "runs, `provtrack why`", stores.sweep, 10_000, 1, uses_cache=True),
    Case(why_long, "runs, why through all", stores.sweep, 10_000, 1, uses_cache=True),
    Case(reduce_and_export, "ranks reduced, exported", stores.job, 1024, 10),
    Case(one_series, "values, one series", stores.series, 100_000_000, 1, 1e9),
    Case(one_series, "values, one series, first", stores.series, 200_000),
    Case(one_series_again, "values, one series, later", stores.series, 200_000, 0.028),
    Case(write_names, "names logged 3 times", stores.wide, 100_000),
    Case(end_names, "names, end_run", stores.wide, 100_000),
    Case(list_names, "names listed", stores.wide, 100_000),
    Case(one_name, "names, one read", stores.wide, 100_000),
    Case(show_names, "names, `provtrack show`", stores.wide, 100_000),
]
