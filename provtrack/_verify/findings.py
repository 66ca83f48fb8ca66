"""What a check has to say of one file."""

from dataclasses import dataclass
from typing import Literal

State = Literal["changed", "missing", "superseded", "unverifiable"]
Place = Literal["record", "object", "disk"]


@dataclass(frozen=True)
class Finding:
    state: State
    place: Place
    path: str  # a record's is relative to its run, and an object's to the store
    detail: str

    @property
    def is_damage(self) -> bool:
        return self.state in ("changed", "missing")


def unreadable(place: Place, path: str, error: OSError, what: str = "") -> Finding:
    """What the store cannot give is lost to every reader. Other files may be someone else's."""
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        return Finding("missing", place, path, what)
    is_private = place == "disk" and isinstance(error, PermissionError)
    detail = f"{what}: " * bool(what) + f"cannot be read ({error.strerror})"
    return Finding("unverifiable" if is_private else "changed", place, path, detail)
