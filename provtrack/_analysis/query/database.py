"""A DuckDB that can reach nothing outside the process, and its errors in plain words."""

import contextlib
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import duckdb

from provtrack._errors import BadTypeError, BadValueError, short_repr
from provtrack._format.text import escape

Connection = duckdb.DuckDBPyConnection
Node = dict[str, Any]  # of DuckDB's syntax tree


def connect() -> Connection:
    """An empty database in memory. No query can open a file or a socket, or change that."""
    connection = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "enable_external_access": False,
            "python_enable_replacements": False,  # or a query could read the caller's variables
            "temp_directory": "",
        }
    )
    # In a notebook without ipywidgets the bar is off, and even turning it off raises.
    with contextlib.suppress(duckdb.InvalidInputException):
        connection.execute("SET enable_progress_bar = false")
    connection.execute(
        "SET TimeZone = 'UTC'; SET errors_as_json = true; SET lock_configuration = true"
    )
    return connection


def checked_text(what: str, text: object) -> str:
    """The text with its names spelled as the tables spell them."""
    if not isinstance(text, str):
        raise BadTypeError(f"The {what} must be a string of SQL, not {short_repr(text)}.")
    if "\0" in text:
        raise BadValueError(f"The {what} holds a NUL character. Write it as chr(0).")
    return escape(text)


def syntax_tree(connection: Connection, query: str) -> Node | None:
    """The tree of a single SELECT. None for anything else, and for one too deep to load."""
    literal = query.replace("'", "''")
    ((text,),) = connection.execute(f"SELECT json_serialize_sql('{literal}')").fetchall()
    try:
        statements = json.loads(text).get("statements", [])
    except RecursionError:
        return None
    return statements[0]["node"] if len(statements) == 1 else None


def children(node: Node) -> Iterator[Node]:
    for value in node.values():
        pending = [value]
        while pending:
            item = pending.pop()
            if isinstance(item, dict):
                yield item
            elif isinstance(item, list):
                pending.extend(reversed(item))


def walk(node: Node) -> Iterator[Node]:
    pending = [node]
    while pending:
        yield (node := pending.pop())
        pending.extend(children(node))


def literal_kind(node: Node) -> str | None:
    """STRING, INTEGER, NUMERIC, BOOLEAN and so on, if the node is a constant."""
    return node.get("literal", {}).get("kind") if node.get("class") == "CONSTANT" else None


@dataclass(frozen=True)
class Problem:
    message: str
    offset: int | None = None  # in bytes
    missing: str | None = None  # "table" or "column"
    name: str = ""

    @classmethod
    def of(cls, error: Exception) -> "Problem":
        try:
            fields = json.loads(str(error)[str(error).index("{") :])
        except ValueError:
            fields = {}
        message = fields.get("exception_message", str(error))
        missing = None
        if fields.get("type") == "Table":
            missing = "table"
        elif fields.get("error_subtype") == "COLUMN_NOT_FOUND" or "column named" in message:
            missing = "column"
        if missing:  # DuckDB's own suggestions include its internal names
            message = message.split("\n")[0]
            message = message.replace("Values list", "Table")
        message = re.split(r"\s*(?:Candidate functions:|\nLINE \d+:)", message)[0]
        message = re.sub(r"\s*\n\s*", " ", message).strip().rstrip(".!:")
        position = str(fields.get("position", ""))
        offset = int(position) if position.isdigit() else None
        return cls(message, offset, missing, fields.get("name", ""))

    def explain(
        self, what: str, text: str, hint: str = "", origin: Callable[[int], int] = int
    ) -> BadValueError:
        """`origin` maps an offset in what DuckDB was given to one in `text`."""
        place = "" if self.offset is None else f" at {_place(text, origin(self.offset))}"
        stop = "" if self.message.endswith("?") else "."
        return BadValueError(f"Error in the {what}{place}: {self.message}{stop} {hint}".strip())


def _place(text: str, offset: int) -> str:
    before = text.encode()[:offset].decode(errors="ignore")
    line, column = before.count("\n") + 1, len(before) - before.rfind("\n")
    near = text[len(before) :].split("\n")[0][:30]
    return f"line {line}, column {column}" + (f", near `{near}`" if near.strip() else "")
