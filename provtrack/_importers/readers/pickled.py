"""Reads the plain attributes of an object that `torch.save` wrote, without unpickling it.

`pickletools` lists the pickle's instructions. Only those that build numbers, text, lists and dicts
are followed, so nothing that the file names is imported or called.
"""

import pickletools
import zipfile
from pathlib import Path
from typing import Any

from provtrack._errors import BadValueError

_MAX_BYTES = 1 << 20
_MAX_DEPTH = 4
_MAX_ITEMS = 30
_OBJECT = object()  # This stands for whatever only running code could build.
_CLASS = object()
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
_LITERALS = ("BININT", "LONG1", "BINFLOAT", "BINUNICODE", "SHORT_BINUNICODE")


def attributes(path: Path) -> dict[str, Any]:
    """Return the public attributes whose values are plain data or members of an enum."""
    try:
        with zipfile.ZipFile(path) as archive:
            (name,) = (name for name in archive.namelist() if name.endswith("/data.pkl"))
            with archive.open(name) as file:
                state = _last_state(file.read(_MAX_BYTES))
        public = {key: value for key, value in state.items() if not key.startswith("_")}
    except (zipfile.BadZipFile, ValueError, LookupError, TypeError, AttributeError):
        raise BadValueError(f"{path} is not an object that torch.save wrote.") from None
    return {key: value for key, value in public.items() if _is_plain(value, _MAX_DEPTH)}


def _last_state(pickle: bytes) -> Any:
    """Return the state that is set last, which is that of the outermost object."""
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[Any, Any] = {}
    state = None
    for opcode, argument, _ in pickletools.genops(pickle):
        name, before = opcode.name, opcode.stack_before
        if name == "MARK":
            marks.append(len(stack))
        elif name.endswith("PUT") or name == "MEMOIZE":
            memo[len(memo) if argument is None else argument] = stack[-1]
        elif name.endswith("GET"):
            stack.append(memo[argument])
        else:
            if pickletools.markobject in before:
                start = marks.pop() - before.index(pickletools.markobject)
            else:
                start = len(stack) - len(before)
            operands, stack[start:] = stack[start:], []
            if name == "BUILD":
                state = operands[1]
            if opcode.stack_after:
                stack.append(_result(name, argument, operands))
    return state


def _result(name: str, argument: Any, operands: list[Any]) -> Any:
    if name.startswith(_LITERALS):
        return argument
    if "TUPLE" in name or name == "EMPTY_LIST":
        return operands
    if name == "EMPTY_DICT":
        return {}
    if name.startswith("APPEND") and isinstance(operands[0], list):
        operands[0] += operands[1:]
        return operands[0]
    if name.startswith("SETITEM") and isinstance(operands[0], dict):
        pairs = zip(operands[1::2], operands[2::2], strict=True)
        operands[0] |= {key: value for key, value in pairs if isinstance(key, str | int)}
        return operands[0]
    if name == "GLOBAL" and argument.split()[-1][0].isupper():
        return _CLASS
    if name == "REDUCE" and operands[0] is _CLASS and list(map(type, operands[1])) == [str]:
        return operands[1][0]  # An enum's member is saved as a call with its value.
    return _CONSTANTS.get(name, _OBJECT)


def _is_plain(value: Any, depth: int) -> bool:
    """Bound the depth and width too, since references can make a small pickle a vast value."""
    if not isinstance(value, list | dict):
        return value is not _OBJECT and value is not _CLASS
    items = value.values() if isinstance(value, dict) else value
    return depth > 0 and len(items) <= _MAX_ITEMS and all(_is_plain(i, depth - 1) for i in items)
