"""Writes docs/api/ from the docstrings and the argument parsers: `make reference`.

The pages are committed, so that they can be read without building the site.
"""

import argparse
import dataclasses
import functools
import importlib
import inspect
import pkgutil
import re
import sys
import tomllib
import typing
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import griffe

import provtrack
from provtrack import integrations
from provtrack._cli.parsing import COMMANDS, build_parser
from provtrack._format.derived import Summary

FOLDER = Path(__file__).parent.parent / "docs" / "api"
SUPPORT_LISTS = Path(__file__).parent.parent / "tests" / "integrations" / "support"
NOTICE = "<!-- `make reference` writes this page. Edit the docstrings or the parsers. -->"
NO_FORMATTING = "<!-- fmt:off -->"  # or ruff would rewrite the signatures
MAX_SIGNATURE_CHARACTERS = 90
RECORDING_LAYERS = (
    "provtrack._recorder",
    "provtrack._autolog",
    "provtrack._probes",
    "provtrack._api.command",
)


def public_modules() -> Iterator[ModuleType]:
    for module in pkgutil.walk_packages(integrations.__path__, "provtrack.integrations."):
        if "._" not in module.name:
            yield importlib.import_module(module.name)


def public_members(cls: type) -> Iterator[tuple[str, Any]]:
    own = [
        base for base in cls.__mro__ if base is cls or base.__module__.startswith("provtrack._api")
    ]
    members = {name: member for base in reversed(own) for name, member in vars(base).items()}
    for name, member in members.items():
        if not name.startswith("_") and (
            inspect.isroutine(member) or isinstance(member, property | functools.cached_property)
        ):
            yield name, member


def nested_results(cls: type) -> Iterator[type]:
    """Yield the classes of a result's fields, which users read although they never import them."""
    hints = typing.get_type_hints(cls) if dataclasses.is_dataclass(cls) else {}
    pending = [hint for name, hint in hints.items() if not name.startswith("_")]
    while pending:
        hint = pending.pop(0)
        pending += typing.get_args(hint)
        is_ours = inspect.isclass(hint) and hint.__module__.startswith("provtrack")
        if is_ours and hint.__name__ not in provtrack.__all__:
            yield hint
            yield from nested_results(hint)


def parse(text: str) -> list[griffe.DocstringSection]:
    # Griffe knows only the plural, and Google's style allows both.
    text = re.sub(r"(?m)^Example:$", "Examples:", text)
    # It takes one word for a name, so arguments that share a description are joined.
    text = re.sub(r"(?m)^    [*\w]+(,\s+[*\w]+)+:", _without_spaces, text)
    return griffe.Docstring(text).parse(
        "google", warnings=False, returns_multiple_items=False, returns_named_value=False
    )


def _without_spaces(names: re.Match[str]) -> str:
    return "    " + "".join(names[0].split())


def docstring(value: object) -> Iterator[str]:
    """Yield the Markdown blocks of a docstring in Google's style."""
    for section in parse(inspect.cleandoc(value.__doc__ or "")):
        match section.kind.value:
            case "text":
                yield section.value
            case "parameters" | "attributes":
                yield "**Arguments**" if section.kind.value == "parameters" else "**Attributes**"
                yield "\n".join(
                    _field(value, each.name, each.description) for each in section.value
                )
            case "raises":
                yield "**Raises**"
                yield "\n".join(_item(each.annotation, each.description) for each in section.value)
            case "returns" | "yields":
                yield f"**{section.kind.value.title()}:** {section.value[0].description}"
            case "examples":
                for kind, text in section.value:
                    yield text if kind.value == "text" else f"```pycon\n{text}\n```"
            case "admonition":
                yield f"**{section.title}:**\n\n{section.value.description}"
            case other:
                raise SystemExit(f"The docstring of {value!r} has a section of kind {other!r}.")


def _field(owner: Any, name: str, description: str) -> str:
    """Describe an argument or attribute. A result's attribute also lists the values it can have."""
    hint = typing.get_type_hints(owner).get(name) if dataclasses.is_dataclass(owner) else None
    if typing.get_origin(hint) is typing.Literal:
        values = ", ".join(f"`{value}`" for value in typing.get_args(hint))
        description += f" It is one of {values}."
    return _item(name.replace(",", ", "), description)


def _item(name: str, description: str) -> str:
    return f"- `{name}`: {' '.join(description.split())}"


def signature(name: str, function: Any) -> str:
    """Give the call with its defaults. Its types are in the text, and in any editor."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name not in ("self", "cls")
    ]
    text = f"{name}{inspect.Signature(parameters)}"
    text = re.sub(r"<(\w+\.\w+): [^>]*>", r"\1", text)  # an enum's member
    text = re.sub(r"<[^<>]* at 0x\w+>", "...", text)
    if len(text) > MAX_SIGNATURE_CHARACTERS:
        arguments = text.removeprefix(f"{name}(").removesuffix(")").split(", ")
        text = f"{name}(\n" + "".join(f"    {each},\n" for each in arguments) + ")"
    return f"```python\n{text}\n```"


def entry(name: str, value: Any, level: int) -> Iterator[str]:
    """Yield the blocks that describe a public function, class or other value."""
    yield f"{'#' * level} `{name}`"
    if inspect.isfunction(value):
        yield signature(name, value)
        yield from docstring(value)
    elif inspect.isclass(value):
        # Users get the other classes from functions, as they get wandb's Run from `init`.
        is_constructed = "integrations" in value.__module__ and value.__name__ != "Run"
        if is_constructed and "__init__" in vars(value) and not dataclasses.is_dataclass(value):
            yield signature(name, value.__init__)
        yield from docstring(value)
        yield from _members(name, value, level + 1)
        for nested in dict.fromkeys(nested_results(value)) if level == 2 else ():
            yield from entry(nested.__name__, nested, level + 1)


def _members(name: str, cls: type, level: int) -> Iterator[str]:
    members = dict(public_members(cls))
    properties = {
        key: each
        for key, each in members.items()
        if isinstance(each, property | functools.cached_property)
    }
    if properties:
        yield "**Properties**"
        yield "\n".join(_item(key, each.__doc__ or "") for key, each in properties.items())
    methods = [key for key in members if key not in properties]
    # The text of these is given once, under the module function of the same name.
    twins = [key for key in methods if cls is provtrack.Run and key in provtrack.__all__]
    if twins:
        links = ", ".join(f"[`{key}`](#{key})" for key in twins)
        yield f"These methods take the same arguments as the functions of their names: {links}."
    for key in methods:
        if key not in twins:
            method = getattr(cls, key)
            yield f"{'#' * level} `{name}.{key}`"
            yield signature(key, method)
            yield from docstring(method)


def _is_for_recording(value: Any) -> bool:
    is_wrapper = value.__module__ == "provtrack"
    return is_wrapper or value.__module__.startswith(RECORDING_LAYERS)


def _entries(names: list[str], first: list[str]) -> Iterator[str]:
    for name in dict.fromkeys([*first, *sorted(names, key=lambda name: (name[0].isupper(), name))]):
        yield from entry(name, getattr(provtrack, name), 2)


def _top_level(*, for_recording: bool) -> list[str]:
    names = [name for name in provtrack.__all__ if not name.startswith("_")]
    return [name for name in names if _is_for_recording(getattr(provtrack, name)) == for_recording]


def recording_page() -> Iterator[str]:
    yield "# Recording"
    yield "Each of these is imported from `provtrack`. [The guide](../guides/record.md) shows them."
    yield from _entries(_top_level(for_recording=True), ["start_run", "end_run", "log"])


def reading_page() -> Iterator[str]:
    yield "# Reading and maintenance"
    yield "Each of these is imported from `provtrack`, and none of them needs torch."
    names = _top_level(for_recording=False)
    errors = [name for name in names if name.endswith(("Error", "Warning"))]
    others = [name for name in names if name not in errors]
    yield from _entries(others, ["open_store", "Store", "RunView"])
    yield from entry("Summary", Summary, 2)
    yield "## Errors and warnings"
    lines = []
    for name in sorted(errors, key=lambda name: not name.startswith("Provtrack")):
        cls = getattr(provtrack, name)
        lines.append(_item(f"{name}({', '.join(b.__name__ for b in cls.__bases__)})", cls.__doc__))
    yield "\n".join(lines)


def integrations_page() -> Iterator[str]:
    yield "# Integrations"
    yield from docstring(integrations)
    for module in public_modules():
        name = module.__name__.removeprefix("provtrack.integrations.")
        yield f"## `{name}`"
        yield from docstring(module)
        others = []
        for key in getattr(module, "__all__", ()):
            value = getattr(module, key)
            is_ours = getattr(value, "__module__", "").startswith("provtrack.integrations")
            if is_ours and (inspect.isfunction(value) or inspect.isclass(value)):
                yield from entry(f"{name}.{key}", value, 3)
            else:
                others.append(f"`{key}`")
        if others:
            yield f"`{name}` also has {', '.join(others)}."


def commands_page() -> Iterator[str]:
    yield "# Commands"
    yield (
        "Every command also takes `--store DIR` and `--help`. "
        "[Conventions](../reference/queries.md#command-line-conventions) describes their output "
        "and exit status."
    )
    for name in COMMANDS:
        parser = build_parser(name)
        parser.formatter_class = lambda prog: argparse.HelpFormatter(prog, width=1000)
        yield f"## `{name}`"
        yield parser.description or ""
        usage = parser.format_usage().removeprefix("usage: ").strip()
        yield f"```text\n{usage.replace(' [-h]', '').replace(' [--store DIR]', '')}\n```"
        # argparse has no public list of a parser's arguments.
        actions = [each for each in parser._actions if each.dest not in ("help", "store")]
        yield "\n".join(map(_option, actions))


def _option(action: argparse.Action) -> str:
    words = [", ".join(action.option_strings)]
    if action.nargs != 0:
        words.append(str(action.metavar or "|".join(action.choices or [action.dest.upper()])))
    if not action.help:
        raise SystemExit(f"The argument {action.dest!r} has no help. Give it one.")
    return _item(" ".join(words).strip(), action.help % vars(action))


def drop_ins_page() -> Iterator[str]:
    """Make one table of the lists to which the tests hold each drop-in."""
    yield "# What the drop-ins support"
    yield (
        "The tests run the same programs against each drop-in and against the real library, and "
        "walk that library's public names. One that *warns* does so once, and the script goes on."
    )
    rows = ["| drop-in | support | names |", "|---|---|---|"]
    for path in sorted(SUPPORT_LISTS.glob("*.toml")):
        support = tomllib.loads(path.read_text(encoding="utf-8"))
        title = f"**{support['title']}**, `{support['module']}`. Judged by {support['judged_by']}."
        cells = [(title, "Works.", support["works"])]
        cells += [("", f"Warns. {why}", names) for why, names in support.get("warns", {}).items()]
        cells += [("", f"Differs. {how}", [n]) for n, how in support.get("differs", {}).items()]
        for first, status, names in cells:
            listed = ", ".join(f"`{name}`" for name in names)
            rows.append(f"| {first} | {' '.join(status.split())} | {listed} |")
    yield "\n".join(rows)


def pages() -> dict[str, str]:
    writers = {
        "recording": recording_page,
        "reading": reading_page,
        "integrations": integrations_page,
        "drop-ins": drop_ins_page,
        "commands": commands_page,
    }
    texts = {}
    for name, write in writers.items():
        title, *blocks = filter(None, write())
        texts[f"{name}.md"] = "\n\n".join([title, NOTICE, NO_FORMATTING, *blocks]) + "\n"
    return texts


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else FOLDER
    folder.mkdir(exist_ok=True)
    for name, text in pages().items():
        (folder / name).write_text(text, encoding="utf-8")
