"""Writes the schemas/ folder: `python -m provtrack._format.publish schemas`."""

import json
import sys
from pathlib import Path
from typing import Any

from provtrack._format.derived import RunSummary
from provtrack._format.layouts import Layout
from provtrack._format.lines import event_adapter
from provtrack._format.paths import FORMAT, PACKED_FORMAT
from provtrack._format.tables import TABLES

_DIALECT = {"$schema": "https://json-schema.org/draft/2020-12/schema"}


def documents() -> dict[str, str]:
    """Return the text of each published file, by its name."""
    checksum = {
        "type": "string",
        "pattern": "^[0-9a-f]{8}$",
        "description": 'CRC-32 of the line up to, and without, `,"crc":`.',
    }
    event = {
        "title": "One line of an event file",
        "properties": {"crc": checksum},
        "required": ["format", "writer", "seq", "time", "type", "crc"],
        **event_adapter().json_schema(),
    }
    tables = {
        name: [
            {key: getattr(column, key) for key in ("name", "type", "nullable", "description")}
            for column in table.columns
        ]
        for name, table in TABLES.items()
    }
    version = {"enum": [FORMAT, PACKED_FORMAT]}
    store = {"type": "object", "properties": {"format": version}, "required": ["format"]}
    content: dict[str, Any] = {
        "event.schema.json": _DIALECT | event,
        "run.schema.json": _DIALECT | RunSummary.model_json_schema(),
        "journal-layout.schema.json": _DIALECT | Layout.model_json_schema(),
        "store.schema.json": _DIALECT | store,
        "tables.json": {"format": FORMAT, "tables": tables},
    }
    return {name: json.dumps(value, indent=2) + "\n" for name, value in content.items()}


if __name__ == "__main__":
    for file_name, text in documents().items():
        (Path(sys.argv[1]) / file_name).write_text(text, encoding="utf-8")
