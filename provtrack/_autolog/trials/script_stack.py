"""What the calling thread's stack says of the script: where it is, and whether it will be again."""

import ast
import functools
import itertools
import linecache
import sys
import warnings
from collections.abc import Iterator
from types import FrameType
from typing import NamedTuple

from provtrack._autolog.files.paths import PROVTRACK_FOLDER, is_library, is_within

Site = tuple[tuple[str, int], ...]  # the file and line of each of the script's frames
Repetition = tuple[str, int | str]  # a file, and the line of a loop or the name of a function

_LOOPS = (ast.For, ast.While, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_BRANCHES = (ast.If, ast.IfExp, ast.Try, ast.Match)
_TRIAL_METHODS = ("init", "start_run", "fit", "train")
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)


class Place(NamedTuple):
    """The expression that a frame is evaluating. Its ends are each a line and a column."""

    file: str
    start: tuple[int, int]
    end: tuple[int, int]


def frames() -> Iterator[FrameType]:
    """Yield the calling thread's frames, innermost first."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        yield frame
        frame = frame.f_back


def find_frame(module: str, function: str | None = None) -> FrameType | None:
    """Return the innermost frame of a module whose name starts so, and of this function."""
    for frame in frames():
        name = str(frame.f_globals.get("__name__"))
        if name.startswith(module) and function in (None, frame.f_code.co_name):
            return frame
    return None


def call_site() -> Site:
    """Return where the script's own code is, outermost frame first."""
    return tuple((frame.f_code.co_filename, frame.f_lineno) for frame in _script_frames())[::-1]


def repetitions() -> frozenset[Repetition]:
    """Return the loops that the script is in, and the calls on its stack that it writes twice.

    The first trial has to be placed before a second exists, and only the source can tell.
    """
    places = map(_place_of, _script_frames())
    return frozenset(found for place in places for found in _repetitions_at(place))


def _script_frames() -> Iterator[FrameType]:
    return (frame for frame in frames() if _is_script(frame.f_code.co_filename))


def _place_of(frame: FrameType) -> Place:
    positions = itertools.islice(frame.f_code.co_positions(), frame.f_lasti // 2, None)
    line, end_line, column, end_column = (number or 0 for number in next(positions))
    return Place(frame.f_code.co_filename, (line, column), (end_line, end_column))


@functools.lru_cache(4096)
def _is_script(file: str) -> bool:
    return not is_library(file) and not is_within(file, PROVTRACK_FOLDER)


@functools.lru_cache(256)
def _repetitions_at(place: Place) -> list[Repetition]:
    try:
        with warnings.catch_warnings(action="ignore"):  # Python has given the script's own already
            node: ast.AST | None = ast.parse("".join(linecache.getlines(place.file)))
    except (SyntaxError, ValueError):
        return []
    path: list[ast.AST] = []  # from the module down to the call that is being made
    while node is not None:
        path.append(node)
        node = next((child for child in ast.iter_child_nodes(node) if _holds(child, place)), None)
    own = itertools.takewhile(lambda node: not isinstance(node, _FUNCTIONS), reversed(path))
    found: list[Repetition] = [(place.file, n.lineno) for n in own if isinstance(n, _LOOPS)]
    call = path[-1]
    if isinstance(call, ast.Call) and _is_written_again(call, path):
        found.append((place.file, _callee(call)))
    return found


def _is_written_again(call: ast.Call, path: list[ast.AST]) -> bool:
    """Return whether the file has another such call, which is not just an alternative to it."""
    if isinstance(call.func, ast.Attribute) and call.func.attr not in _TRIAL_METHODS:
        return False  # `evaluate` before and after training is one trial
    for parent, child in itertools.pairwise(path):
        others = [node for node in ast.iter_child_nodes(parent) if node is not child]
        if isinstance(parent, _BRANCHES):
            blocks = (block for _, block in ast.iter_fields(parent) if isinstance(block, list))
            block = next((block for block in blocks if child in block), [])
            others = [node for node in others if node in block and isinstance(node, ast.stmt)]
        nodes = (node for other in others for node in ast.walk(other))
        if any(isinstance(node, ast.Call) and _callee(node) == _callee(call) for node in nodes):
            return True
    return False


def _callee(call: ast.Call) -> str:
    is_fit = isinstance(call.func, ast.Attribute) and call.func.attr == "fit"
    return "fit" if is_fit else ast.unparse(call.func)  # each fit has a Trainer of its own


def _holds(node: ast.AST, place: Place) -> bool:
    if not isinstance(node, ast.stmt | ast.expr):  # the item of a `with` has no position
        return any(_holds(child, place) for child in ast.iter_child_nodes(node))
    end = node.end_lineno or 0, node.end_col_offset or 0
    return (node.lineno, node.col_offset) <= place.start and place.end <= end
