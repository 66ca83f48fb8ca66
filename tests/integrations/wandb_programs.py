"""Runs a program, which is a list of lines of Python, against wandb or against the drop-in.

As a script, it serves the real wandb: it reads a program from each line of its input, and answers
with what each line returned or raised, and with what the run's `.wandb` file then holds.
"""

import argparse
import contextlib
import dataclasses
import enum
import json
import os
import struct
import sys
import tempfile
import tomllib
from pathlib import Path

import numpy as np
import PIL.Image

SUPPORT = tomllib.loads((Path(__file__).parent / "support" / "wandb.toml").read_text())
_BLOCK_BYTES = 32768
_HEADER = struct.Struct("<IHB")  # a checksum, a length, and which part of a record follows


class Colour(enum.Enum):
    RED = 1


@dataclasses.dataclass
class Point:
    x: object


def put(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)
    return str(path)


def comparable(value):
    """The value as JSON would give it back, but with tuples told from lists."""
    if hasattr(value, "keys"):
        return {k: comparable(v) for k, v in value.items() if not k.startswith("_")}
    if isinstance(value, list | tuple):
        items = [comparable(item) for item in value]
        return items if isinstance(value, list) else {"tuple": items}
    if type(value) in (float, int, bool, type(None)) or isinstance(value, str):
        return "nan" if value != value else value
    return f"<{type(value).__name__}>"


def perform(wandb, run, lines):
    """Return `["returned", value]` or `["raised", class name]` for each line."""
    names = {"wandb": wandb, "run": run, "np": np, "os": os, "argparse": argparse, "Path": Path}
    names |= {"PIL": PIL, "put": put, "Point": Point, "Colour": Colour}
    outcomes = []
    for line in lines:
        try:
            if "torch" in line:
                names["torch"] = __import__("torch")
            if line.startswith("? "):
                outcomes.append(["returned", comparable(eval(line[2:], names))])
            else:
                exec(line, names)
                outcomes.append(["returned", None])
        except Exception as error:
            outcomes.append(["raised", type(error).__name__])
    return outcomes


def set_nested(tree, keys, value):
    for key in keys[:-1]:
        if not isinstance(tree.get(key), dict):
            tree[key] = {}
        tree = tree[key]
    tree[keys[-1]] = value


def pixels(file):
    return np.asarray(PIL.Image.open(file).convert("RGBA")).tolist()


def _records(path):
    """The file is a LevelDB log of protocol buffers, for which wandb has no reader in Python."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, position, parts = path.read_bytes(), _HEADER.size, b""
    while position + _HEADER.size <= len(data):
        room = _BLOCK_BYTES - position % _BLOCK_BYTES
        if room < _HEADER.size:
            position += room
            continue
        _, length, part = _HEADER.unpack_from(data, position)
        position += _HEADER.size + length
        parts += data[position - length : position]
        if part in (1, 4):  # the whole, or the last
            yield Record.FromString(parts)
            parts = b""


def _as_logged(value, files):
    """Put pixels, cells or counts in the place of wandb's description of a medium."""
    if not isinstance(value, dict):
        return value
    match value.get("_type"):
        case "image-file":
            return [pixels(files / value["path"])]
        case "images/separated":
            return [pixels(files / name) for name in value["filenames"]]
        case "table-file":
            table = json.loads((files / value["path"]).read_text())
            return {"columns": table["columns"], "data": table["data"]}
        case "histogram":
            bins = value["bins"]
            return [list(row) for row in zip(bins[:-1], bins[1:], value["values"], strict=True)]
    return {key: _as_logged(item, files) for key, item in value.items()}


def _read_run(folder):
    config, history, saved, artifacts = {}, {}, {}, []
    for record in _records(next(folder.glob("*.wandb"))):
        for item in (*record.run.config.update, *record.config.update):
            set_nested(config, list(item.nested_key) or [item.key], json.loads(item.value_json))
        for item in record.history.item:
            keys = "/".join(item.nested_key or [item.key]).split("/")
            row = history.setdefault(record.history.step.num, {})
            set_nested(row, keys, json.loads(item.value_json))
        for file in record.files.files:
            if file.path != "requirements.txt" and not file.path.startswith("media/"):
                saved[file.path] = (folder / "files" / file.path).read_text()
        if record.artifact.name and record.artifact.type != "run_table":
            entries = record.artifact.manifest.contents
            files = {each.path: Path(each.local_path).read_text() for each in entries}
            artifacts.append([record.artifact.name, record.artifact.type, files])
    history = {step: _as_logged(row, folder / "files") for step, row in history.items()}
    return comparable(
        {
            "config": config,
            "history": {str(step): row for step, row in history.items()},
            "saved": saved,
            "artifacts": artifacts,
        }
    )


def public_names():
    import wandb
    from wandb.sdk.wandb_summary import Summary

    owners = {"": wandb, "config.": wandb.Config, "summary.": Summary}
    owners |= {f"{name}.": getattr(wandb, name) for name in ("Run", "Artifact", "Table")}
    owners |= {f"{name}.": getattr(wandb, name) for name in ("data_types", "errors", "plot")}
    return [f"{p}{name}" for p, owner in owners.items() for name in dir(owner) if name[0] != "_"]


def serve():
    answers, sys.stdout = sys.stdout, sys.stderr
    import wandb

    quiet = {"silent": True, "console": "off", "x_disable_stats": True, "x_disable_meta": True}
    for request in sys.stdin:
        lines = json.loads(request)
        if lines == "names":
            print(json.dumps(public_names()), file=answers, flush=True)
            continue
        with tempfile.TemporaryDirectory(dir=os.getcwd()) as folder, contextlib.chdir(folder):
            settings = wandb.Settings(disable_git=True, **quiet)
            with wandb.init(project="p", id="one", dir=folder, settings=settings) as run:
                outcomes = perform(wandb, run, lines)
            record = _read_run(Path(run.sync_dir))
        print(json.dumps([outcomes, record]), file=answers, flush=True)


if __name__ == "__main__":
    serve()
