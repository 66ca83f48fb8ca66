"""A model card in Markdown. It states what was recorded, and guesses nothing."""

import json
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, BinaryIO

from provtrack._api.run_view import RunView
from provtrack._exporters.text import escape_controls
from provtrack._format.events import Environment, Host
from provtrack._format.text import from_json_value
from provtrack._storage.run import RunRecord

Row = Sequence[object]
_FILE_COLUMNS = ("name", "kind", "context", "step", "bytes", "SHA-256")


def write(views: Sequence[RunView], file: BinaryIO) -> None:
    view = views[0]
    run, files = view.describe(), view.artifacts().to_pylist()
    parts = [
        f"# Model card: {_code(run['name'])}",
        "Written by provtrack from the run's record, which says nothing of intended use, "
        "limitations or licence. Add those before you publish the model.",
        *_section("Run", ("", ""), _facts(run)),
        *_section("Model", ("name", "class", "parameters", "trainable", "dtypes"), _models(run)),
        *_section(
            "Results", ("metric", "context", "last", "best", "best step", "points"), _results(run)
        ),
        *_section("Parameters", ("name", "value"), _params(run)),
        *_section("Data and other inputs", _FILE_COLUMNS, _files(files, "input")),
        *_section("Outputs", _FILE_COLUMNS, _files(files, "output")),
        *_section("Code and environment", ("", ""), _setting(view, run)),
        *_section("Energy", ("", ""), _energy(run["energy"])),
        *_section("Upstream runs", ("name", "id", "status", "inputs"), map(_upstream, views[1:])),
    ]
    file.write(("\n\n".join(parts) + "\n").encode())


def _code(text: str | None) -> str | None:
    """A code span, inside which Markdown and HTML mean nothing."""
    if not text:
        return None
    text = escape_controls(text)
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    pad = " " if text.strip() and (text[0] in "` " or text[-1] in "` ") else ""
    return f"{fence}{pad}{text}{pad}{fence}"


def _codes(texts: Iterable[str | None]) -> str | None:
    return ", ".join(filter(None, map(_code, dict.fromkeys(texts)))) or None


def _section(title: str, header: Row, rows: Iterable[Row]) -> Iterator[str]:
    """Leaves out a row with nothing but its name, and a section with no rows."""
    if known := [row for row in rows if any(cell is not None for cell in row[1:])]:
        cells = [
            ["" if cell is None else str(cell).replace("|", "\\|") for cell in row]
            for row in (header, ["---"] * len(header), *known)
        ]
        yield f"## {title}"
        yield "\n".join(f"| {' | '.join(row)} |" for row in cells)


def _facts(run: dict[str, Any]) -> Iterator[Row]:
    for key in ("id", "experiment", "group", "parent"):
        yield key, _code(run[key])
    yield "tags", _codes(run["tags"])
    yield "status", run["status"]
    yield "started", run["started"]
    yield "duration", f"{run['duration_s']:,.1f} s"
    yield "attempts", len(run["attempts"])
    for attempt in run["attempts"][-1:]:
        yield "ranks", len({rank["rank"] for rank in attempt["ranks"]})
        failures = filter(None, (rank["failure"] for rank in attempt["ranks"]))
        yield "errors", _codes(f"{each['type']}: {each['message']}" for each in failures)
    yield "lost values", run["lost_values"] or None
    yield "damage", _codes(run["damage"])


def _models(run: dict[str, Any]) -> Iterator[Row]:
    for model in run["models"]:
        counts = (f"{model[key]:,}" for key in ("parameters", "trainable_parameters"))
        names = (_code(model[key]) for key in ("name", "class_name"))
        yield *names, *counts, _codes(model["parameters_by_dtype"])


def _results(run: dict[str, Any]) -> Iterator[Row]:
    for each in run["series"]:
        values = (f"{v:.6g}" if isinstance(v, float) else v for v in (each["last"], each["best"]))
        yield _code(each["name"]), _code(each["context"]), *values, each["best_step"], each["count"]


def _params(run: dict[str, Any]) -> Iterator[Row]:
    for name, value in run["params"].items():
        yield _code(name), _code(json.dumps(from_json_value(value), ensure_ascii=False))


def _files(files: list[dict[str, Any]], role: str) -> Iterator[Row]:
    """Each distinct input, and the newest save of each name."""
    newest = {
        (file["name"], role == "input" and (file["context"], file["sha256"])): file
        for file in files
        if file["role"] == role
    }
    for file in newest.values():
        size = None if file["size_bytes"] is None else f"{file['size_bytes']:,}"
        labels = (_code(file[key]) for key in ("name", "kind", "context"))
        yield *labels, file["step"], size, _code(file["sha256"]) or "not hashed"


def _setting(view: RunView, run: dict[str, Any]) -> Iterator[Row]:
    for attempt in run["attempts"][-1:]:
        yield "command", _code(shlex.join(attempt["command"]))
        if git := attempt["git"]:
            yield "repository", _code(git["remote"])
            yield "commit", _code(git["commit"])
            yield "uncommitted changes", "yes" if git["dirty"] else "no"
    for latest in RunRecord(view._paths).attempts[-1:]:
        for environment in latest.of(Environment)[:1]:
            yield "Python", _code(environment.python)
            yield "platform", _code(environment.platform)
            yield "torch", _code(environment.packages.get("torch"))
        yield "processors", _codes(host.cpu for host in latest.of(Host))
        yield "devices", _codes(each.name for host in latest.of(Host) for each in host.devices)


def _energy(energy: dict[str, Any] | None) -> Iterator[Row]:
    if energy and energy["joules"] is not None:
        yield "energy", f"{energy['joules'] / 3.6e6:.3g} kWh, {energy['source']}"
        yield "covers every device throughout", "yes" if energy["complete"] else "no"
        yield "emissions", None if energy["co2e_g"] is None else f"{energy['co2e_g']:.3g} g CO2e"


def _upstream(view: RunView) -> Row:
    inputs = [file["name"] for file in view.artifacts().to_pylist() if file["role"] == "input"]
    return _code(view.name), _code(view.id), view.status, _codes(inputs)
