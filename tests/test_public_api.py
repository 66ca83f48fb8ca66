"""Programs rely on every line of the snapshot. Add lines to it; never change or remove one."""

import dataclasses
import importlib
import inspect
import pkgutil
import re
from pathlib import Path

import pytest

import provtrack
from provtrack import integrations
from provtrack._cli import main
from provtrack._cli.parsing import COMMANDS
from tests.support import members_of

pytest.importorskip("torch")  # the snapshot includes the frameworks' adapters
from tools.reference import nested_results

SNAPSHOT = Path(__file__).with_name("public_api.txt")


def function_lines(name, function):
    yield f"{name}()"
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for position, parameter in enumerate(parameters):
        place = "keyword" if parameter.kind is parameter.KEYWORD_ONLY else f"position {position}"
        bare = parameter.replace(annotation=parameter.empty)
        yield f"{name}({bare}) {place}"


def public_names():
    yield from ((name, getattr(provtrack, name)) for name in provtrack.__all__)
    for found in pkgutil.walk_packages(integrations.__path__, "provtrack.integrations."):
        if "._" not in found.name:
            module = importlib.import_module(found.name)
            for name in getattr(module, "__all__", ()):
                yield f"{found.name.removeprefix('provtrack.')}.{name}", getattr(module, name)


def python_lines():
    for name, value in public_names():
        if inspect.isfunction(value):
            yield from function_lines(name, value)
            continue
        yield name
        for member, item in members_of(value).items() if inspect.isclass(value) else ():
            if inspect.isfunction(item) and not member.startswith("_"):
                yield from function_lines(f"{name}.{member}", item)
            elif not member.startswith("_"):
                yield f"{name}.{member}"


def result_lines():
    results = [getattr(provtrack, name) for name in provtrack.__all__]
    for result in filter(dataclasses.is_dataclass, results):
        for cls in (result, *nested_results(result)):
            names = [*cls.__annotations__, *vars(cls)]
            yield from (f"{cls.__name__}.{name}" for name in names if is_public_field(cls, name))


def is_public_field(cls, name):
    return not name.startswith("_") and not inspect.isfunction(getattr(cls, name, None))


def table_lines():
    with provtrack.start_run() as run:
        run.log({"x": 1})
    view = provtrack.open_store().run("latest")
    for table in (
        "metrics",
        "arrays",
        "texts",
        "images",
        "phases",
        "samples",
        "system",
        "artifacts",
        "breakdown",
    ):
        for column in getattr(view, table)().schema:
            yield f"RunView.{table}()[{column.name!r}] {column.type}"
    yield from (f"RunView.summary().{field}" for field in dict(view.summary("x")))
    yield from (f"RunView.describe()[{key!r}]" for key in view.describe())


def command_lines(capsys):
    for command in COMMANDS:
        main([command, "--help"])
        for flag in re.findall(
            r"(?:^  |, )(--?[a-z][a-z-]*)", capsys.readouterr().out, re.MULTILINE
        ):
            if flag not in ("-h", "--help"):
                yield f"provtrack {command} {flag}"


def test_the_public_api_is_its_snapshot(capsys, tmp_path):
    present = {*python_lines(), *result_lines(), *table_lines(), *command_lines(capsys)}
    promised = set(SNAPSHOT.read_text().splitlines())
    (proposal := tmp_path / SNAPSHOT.name).write_text("".join(f"{n}\n" for n in sorted(present)))
    assert promised - present == set(), "this would break users' programs"
    assert present - promised == set(), f"if these are meant to be public, copy {proposal}"
