"""A DuckDB that can reach nothing outside the process, and its errors in plain words."""

import contextlib
import re

import duckdb

from provtrack._errors import BadTypeError, BadValueError, short_repr
from provtrack._format.text import escape

Connection = duckdb.DuckDBPyConnection


def connect() -> Connection:
    """Open an empty database in memory. No query can open a file or a socket, or change that."""
    connection = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "enable_external_access": False,
            "python_enable_replacements": False,  # Or a query could read the caller's variables.
            "temp_directory": "",
        }
    )
    # In a notebook without ipywidgets the bar is off, and even turning it off raises.
    with contextlib.suppress(duckdb.InvalidInputException):
        connection.execute("SET enable_progress_bar = false")
    connection.execute("SET TimeZone = 'UTC'; SET lock_configuration = true")
    return connection


def checked_text(what: str, text: object) -> str:
    """Check a query or a filter, and return it with its names spelled as the tables spell them."""
    if not isinstance(text, str):
        raise BadTypeError(f"The {what} must be a string of SQL, not {short_repr(text)}.")
    if "\0" in text:
        raise BadValueError(f"The {what} holds a NUL character. Write it as chr(0).")
    return escape(text)


# DuckDB's messages are meant for people, and are read here only to improve ours. If a release
# words them differently, an error loses its position or its hint, and nothing else changes.


def message_of(error: Exception) -> str:
    """Return the error as one line, without DuckDB's suggestions, which name its own tables."""
    message = re.sub(r"^[A-Za-z ]+ Error: ", "", str(error))
    message = re.split(r"\s*(?:Candidate \w+:|\nDid you mean|\nLINE \d+:)", message)[0]
    message = message.replace("Values list", "Table")
    return re.sub(r"\s*\n\s*", " ", message).strip().rstrip(".!:")


def missing_name(error: Exception, kind: str) -> str | None:
    """Return the name of the "table" or the "column" that DuckDB could not find, if any."""
    patterns = {
        "table": r'Table with name "?(.*?)"? does not exist',
        "column": r'(?:Referenced (?:column|table)|column named) "([^"]*)"',
    }
    match = re.search(patterns[kind], message_of(error))
    return match[1] if match else None


def position_of(error: Exception, sql: str) -> int | None:
    """Return the index in `sql` that DuckDB's caret points to, or else of the text it quotes."""
    caret = re.search(r"\n(LINE (\d+): (?:\.\.\.)?)(.*?)(?:\.\.\.)?\n( *)\^", str(error))
    if caret:
        label, line_number, excerpt, indent = caret.groups()
        lines_before = sql.split("\n")[: int(line_number) - 1]
        start = sql.find(excerpt, sum(len(line) + 1 for line in lines_before))
        if start >= 0:
            return min(start + len(indent) - len(label), len(sql))
    # DuckDB 1.1 only quotes the token. It is the first such one up to which the text fails alike.
    quoted = re.search(r'at or near "(.+)"', str(error))
    if quoted:
        with connect() as connection:
            for match in re.finditer(re.escape(quoted[1]), sql):
                try:
                    connection.extract_statements(sql[: match.end()])
                except duckdb.Error as partial_error:
                    if str(partial_error) == str(error):
                        return match.start()
    return None


def error_in(what: str, text: str, at: int | None, message: str, hint: str = "") -> BadValueError:
    """Make the error for a problem at that index of a query or a filter."""
    place = ""
    if at is not None:
        line, column = text.count("\n", 0, at) + 1, at - text.rfind("\n", 0, at)
        place = f" at line {line}, column {column}"
        near = text[at:].split("\n")[0][:30]
        if near.strip():
            place += f", near `{near}`"
    stop = "" if message.endswith("?") else "."
    return BadValueError(f"Error in the {what}{place}: {message}{stop} {hint}".strip())
