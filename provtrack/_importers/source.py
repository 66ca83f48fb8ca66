"""What every format hands to the importer, and the readers that several of them share."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from provtrack._errors import BadValueError
from provtrack._format.events import Artifact, Content, Member
from provtrack._format.manifest import directory_content
from provtrack._format.paths import stable_hex
from provtrack._probes.tree import list_tree
from provtrack._recorder.disk.objects import digest_stream

if TYPE_CHECKING:
    from provtrack._importers.draft import Draft

NewDraft = Callable[[], "Draft"]
_MAX_YAML_NODES = 100_000


@dataclass(frozen=True)
class Survey:
    """A source as it is now. While `fingerprint` stays the same, it is not read again."""

    inputs: list[Artifact]
    fingerprint: str


@dataclass(frozen=True)
class LogSource:
    """The files of one run; or one table, which may hold several."""

    format: str
    path: Path
    survey: Callable[[], Survey]
    read: Callable[[NewDraft], None]


def refused(format: str, path: Path, error: Exception) -> LogSource:
    """Stands for something that could not even be listed, so that it fails in its turn."""

    def fail(*_: object) -> Any:
        raise error

    return LogSource(format, path, fail, fail)


def survey_files(paths: Iterable[Path], *facts: object) -> Survey:
    inputs = [as_input(path) for path in paths if path.exists()]
    digests = sorted(each.content.sha256 for each in inputs if each.content)
    return Survey(inputs, stable_hex(32, digests, facts))


def as_input(path: Path) -> Artifact:
    members = []
    for name in sorted(sizes_under(path)):
        with open(path / name, "rb") as file:
            sha256, size_bytes = digest_stream(file, lambda: None)
        members.append(Member(path=name, sha256=sha256, size_bytes=size_bytes))
    return Artifact(
        role="input",
        name=f"imported/{path.name}",  # apart from any output of that name
        kind="log",
        path=str(path),
        is_directory=path.is_dir(),
        content=content_of(members, is_directory=path.is_dir()),
    )


def content_of(members: list[Member], *, is_directory: bool) -> Content:
    if is_directory:
        return directory_content(members)
    return Content(sha256=members[0].sha256, size_bytes=members[0].size_bytes or 0)


def sizes_under(path: Path) -> dict[str, int]:
    """By relative name, which is empty for a file itself."""
    files = list_tree(path, "").files if path.exists() else {}
    return {name: size for name, (size, _, _) in sorted(files.items())}


def entries(folder: Path) -> list[Path]:
    return sorted(folder / name for name in os.listdir(folder)) if folder.is_dir() else []


class _Loader(yaml.SafeLoader):
    """Reads a Python object's tag as the plain data under it. Nothing is imported or called."""


def _untagged(loader: yaml.SafeLoader, tag: str, node: yaml.Node) -> object:
    if isinstance(node, yaml.MappingNode):
        return loader.construct_mapping(node, deep=True)
    if isinstance(node, yaml.SequenceNode):
        return loader.construct_sequence(node, deep=True)
    return node.value or tag.rpartition(":")[2]


_Loader.add_multi_constructor("", _untagged)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def read_yaml(path: Path) -> dict[Any, Any]:
    try:
        found = yaml.load(path.read_bytes(), _Loader) or {}
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        reason = " ".join(str(error).split())
        raise BadValueError(f"{path} is not valid YAML ({reason}). Mend it.") from None
    if not isinstance(found, dict):
        raise BadValueError(f"{path} does not hold names with values. Mend it.")
    pending: list[Any] = [found]
    for _ in range(_MAX_YAML_NODES):  # aliases can make a small file stand for a vast one
        if not pending:
            return found
        if isinstance(item := pending.pop(), dict | list):
            pending += item.values() if isinstance(item, dict) else item
    raise BadValueError(f"{path} holds over {_MAX_YAML_NODES:,} values. Trim it.")


def read_hparams(folder: Path, draft: "Draft") -> None:
    """The file that Lightning's loggers leave beside their own."""
    if (path := folder / "hparams.yaml").is_file():
        try:
            draft.params |= read_yaml(path)
        except BadValueError as error:
            draft.warn(f"Params are left out: {error}")
