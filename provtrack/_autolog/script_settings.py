"""Records the settings of a script that has no parser: its constants, and `--key=value` words."""

from __future__ import annotations

import ast
import contextlib
import functools
import re
import sys
import warnings
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from provtrack._autolog.files.paths import is_library

if TYPE_CHECKING:
    from provtrack._recorder.disk.channel import Channel

_WORD = re.compile(r"--([A-Za-z][\w.-]{0,99})=(.*)", re.DOTALL)
_MAX_TEXT_CHARACTERS = 200
_LOOPS = ast.For | ast.AsyncFor | ast.While
_SCOPES = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.Lambda

_parsed: set[frozenset[str]] = set()  # the words that each parser took
_before_scaling: dict[str, object] = {}


class _Names(NamedTuple):
    """What a script's source says of its globals."""

    constants: list[str]  # assigned a literal at the top level
    state: set[str]  # assigned in a loop or by a function
    scaled: set[str]  # changed with an operator such as `//=`
    defaults: dict[str, object]  # of the constants that are assigned a plain literal


def note_parsed(given: Iterable[str] | None = None, left_over: Iterable[str] = ()) -> None:
    """Note that a parser took the words that it was `given`, by default the command's."""
    words = set(sys.argv[1:])
    _parsed.add(frozenset(words if given is None else words & set(given)) - set(left_over))


def note_process_group() -> None:
    """Keep the settings that the script may now scale by the number of ranks, as they were set."""
    values = _script_globals()
    for name in _names().scaled & values.keys():
        if _is_simple(values[name]):
            _before_scaling.setdefault(name, values[name])


class SettingsLogger:
    """Logs the script's settings to one run, and again whenever they have changed."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._is_training = False
        self._logged: dict[str, Any] = {}
        self._seen: tuple[dict[str, Any], dict[str, Any]] = {}, {}

    def log(self, when: Literal["writing", "training", "ending"]) -> None:
        """Log what is new. Constants count once the script trains, or a word overrides one."""
        self._is_training |= when == "training"
        words, values = _unparsed_words(), _script_globals()
        names = _names() if words or self._is_training else _Names([], set(), set(), {})
        settings = {
            name: _before_scaling.get(name, values[name])
            for name in (*names.constants, *words)
            if name in values and name not in names.state and _is_simple(values[name])
        }
        # `why` shows params in their order, so those that a config file has changed come first.
        is_default = {name: names.defaults.get(name, v) == v for name, v in settings.items()}
        settings = dict(sorted(settings.items(), key=lambda pair: is_default[pair[0]]))
        if not self._is_training and settings.keys().isdisjoint(words):
            if when == "writing" and not _parsed and "argparse" in sys.modules:
                return  # a parser may yet take the words
            settings = {}
        # A word goes by its global's value, and so has the type that the script gave it.
        words |= {name: settings[name] for name in words.keys() & settings.keys()}
        if repr((words, settings)) != repr(self._seen):  # NaN is not equal to itself
            self._seen = words, settings
            self._log_new(words, settings)

    def _log_new(self, words: dict[str, Any], constants: dict[str, Any]) -> None:
        """Leave other params alone. A script that has any keeps its settings in those."""
        from provtrack._format.events import Params
        from provtrack._recorder.calls.params import flat_params

        others = self._names_of_params() - self._logged.keys()
        has_params = any(not name.startswith(("seed.", "optimizer")) for name in others)
        wanted = words if has_params and not self._logged else constants | words
        new = {
            name: value
            for name, value in wanted.items()
            if name not in others and (name, value) not in self._logged.items()
        }
        if new:
            self._logged |= new
            self._channel.emit(Params(values=flat_params(new, self._channel.redactor)))

    def _names_of_params(self) -> set[str]:
        from provtrack._autolog.checkpoints import read_logs
        from provtrack._format.events import Params

        self._channel.flusher.write()
        writer = self._channel.id
        logs = [log for log in read_logs(self._channel.paths, {writer.rank}) if log.id == writer]
        return {name for log in logs for event in log.of(Params) for name in event.values}


def _unparsed_words() -> dict[str, Any]:
    taken = {word for words in _parsed.copy() for word in words}
    matches = (_WORD.fullmatch(word) for word in sys.argv[1:] if word not in taken)
    return {match[1].replace("-", "_"): _literal(match[2]) for match in matches if match}


def _literal(text: str) -> object:
    """Return the number, truth value or None that a word spells, or else the word."""
    for convert in (int, float):
        with contextlib.suppress(ValueError):
            return text if "_" in text else convert(text)
    return {"True": True, "False": False, "None": None}.get(text, text)


def _is_simple(value: object) -> bool:
    if type(value) is str:
        return len(value) <= _MAX_TEXT_CHARACTERS and "\n" not in value
    return type(value) in (bool, int, float)


def _script_globals() -> dict[str, Any]:
    return getattr(sys.modules.get("__main__"), "__dict__", {})


@functools.cache
def _names() -> _Names:
    tree = _script_tree()
    nodes = list(_module_level(tree))
    state = {name for node in ast.walk(tree) if isinstance(node, ast.Global) for name in node.names}
    for loop in nodes:
        if isinstance(loop, _LOOPS):
            inside = (node for node in _module_level(loop) if isinstance(node, ast.Name))
            state.update(node.id for node in inside if isinstance(node.ctx, ast.Store))
    changed = (node.target for node in nodes if isinstance(node, ast.AugAssign))
    return _Names(
        constants=[name for name in _constants(tree.body) if not name.startswith("_")],
        state=state,
        scaled={target.id for target in changed if isinstance(target, ast.Name)},
        defaults={
            target.id: statement.value.value
            for statement in tree.body
            if isinstance(statement, ast.Assign) and isinstance(statement.value, ast.Constant)
            for target in statement.targets
            if isinstance(target, ast.Name)
        },
    )


def _script_tree() -> ast.Module:
    """Parse the script. A library's `__main__`, or a program with no source, counts as empty."""
    from provtrack._probes.program.sources import entry_script

    path = entry_script()
    if path is not None and not is_library(str(path)):
        # Python has already given the script's own warnings.
        with contextlib.suppress(OSError, SyntaxError, ValueError), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            with open(path, "rb") as file:
                return ast.parse(file.read())
    return ast.Module([], [])


def _module_level(parent: ast.AST) -> Iterator[ast.AST]:
    """Yield the nodes below one, without those whose names are local."""
    for node in ast.iter_child_nodes(parent):
        if not isinstance(node, _SCOPES | ast.comprehension):
            yield node
            yield from _module_level(node)


def _constants(statements: list[ast.stmt]) -> Iterator[str]:
    for statement in statements:
        if isinstance(statement, ast.If) and "__name__" in ast.unparse(statement.test):
            yield from _constants(statement.body)
        elif isinstance(statement, ast.AnnAssign) and statement.value is not None:
            yield from _assigned_literals(statement.target, statement.value)
        elif isinstance(statement, ast.Assign):
            for target in statement.targets:
                yield from _assigned_literals(target, statement.value)


def _assigned_literals(target: ast.expr, value: ast.expr) -> Iterator[str]:
    if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
        for name, item in zip(target.elts, value.elts, strict=False):
            yield from _assigned_literals(name, item)
    elif isinstance(target, ast.Name) and _is_literal(value):
        yield target.id


def _is_literal(node: ast.expr) -> bool:
    """Whether an expression is made of literals, as `5 * 8` and `"cuda" if gpu else "cpu"` are."""
    if isinstance(node, ast.UnaryOp):
        return _is_literal(node.operand)
    if isinstance(node, ast.BinOp):
        return _is_literal(node.left) and _is_literal(node.right)
    if isinstance(node, ast.IfExp):
        return _is_literal(node.body) and _is_literal(node.orelse)
    return isinstance(node, ast.Constant)
