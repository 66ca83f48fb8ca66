"""What a format hands to the importer, and the file readers that several formats share."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import yaml

from provtrack._errors import BadValueError
from provtrack._format.events import Artifact, Content, Member
from provtrack._format.manifest import directory_content
from provtrack._format.paths import stable_hex
from provtrack._importers.draft import Draft, ImportBatch
from provtrack._probes.tree import list_tree
from provtrack._recorder.disk.objects import digest_stream

HPARAMS_FILE = "hparams.yaml"  # Lightning's loggers leave it beside their own files.
_MAX_YAML_NODES = 100_000


@dataclass(frozen=True)
class Snapshot:
    """A source's files as they are now. It is read again only when `fingerprint` has changed."""

    inputs: list[Artifact]
    fingerprint: str


@dataclass(frozen=True)
class LogSource:
    """The files of one run, or one table that may hold several runs."""

    path: Path
    snapshot: Callable[[], Snapshot]
    read: Callable[[ImportBatch], None]


def snapshot_files(paths: Iterable[Path], *facts: object) -> Snapshot:
    """Hash the paths that exist. `facts` are anything else whose change calls for a new import."""
    inputs = [as_input(path) for path in paths if path.exists()]
    digests = sorted(artifact.content.sha256 for artifact in inputs if artifact.content)
    return Snapshot(inputs, stable_hex(32, digests, facts))


def as_input(path: Path) -> Artifact:
    return Artifact(
        role="input",
        name=f"imported/{path.name}",  # The prefix keeps it apart from any output of that name.
        kind="log",
        path=str(path),
        is_directory=path.is_dir(),
        content=read_content(path, sizes_under(path)),
    )


def read_content(
    path: Path,
    names: Iterable[str],
    read: Callable[[BinaryIO, Callable[[], None]], tuple[str, int]] = digest_stream,
) -> Content:
    """Hash a file, or these files of a folder, with `read`, which may store them too."""
    members = []
    for name in sorted(names):
        with open(path / name, "rb") as file:
            sha256, size_bytes = read(file, lambda: None)
        members.append(Member(path=name, sha256=sha256, size_bytes=size_bytes))
    if path.is_dir():
        return directory_content(members)
    return Content(sha256=members[0].sha256, size_bytes=members[0].size_bytes or 0)


def sizes_under(path: Path) -> dict[str, int]:
    """Return the size of each file by its relative name, which is empty if `path` is a file."""
    files = list_tree(path, "").files if path.exists() else {}
    return {name: size for name, (size, _, _) in sorted(files.items())}


def entries(folder: Path) -> list[Path]:
    return sorted(folder.iterdir()) if folder.is_dir() else []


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


class Yaml12Loader(_Loader):
    """Reads plain values as YAML 1.2 does, in which `1e-05` is a number and `no` is text."""


Yaml12Loader.yaml_implicit_resolvers = {}
for _kind, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9]*)",
    "float": r"[-+]?((\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?|\.inf)|\.nan",
    "merge": r"<<",
}.items():
    Yaml12Loader.add_implicit_resolver(
        f"tag:yaml.org,2002:{_kind}", re.compile(rf"({_pattern})\Z"), None
    )


def read_yaml(path: Path, loader: type[_Loader] = _Loader) -> dict[Any, Any]:
    try:
        mapping = yaml.load(path.read_bytes(), loader) or {}
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        reason = " ".join(str(error).split())
        raise BadValueError(f"{path} is not valid YAML ({reason}). Mend it.") from None
    if not isinstance(mapping, dict):
        raise BadValueError(f"{path} does not hold names with values. Mend it.")
    pending: list[Any] = [mapping]
    for _ in range(_MAX_YAML_NODES):  # Aliases can make a small file stand for a vast one.
        if not pending:
            return mapping
        node = pending.pop()
        if isinstance(node, dict | list):
            pending += node.values() if isinstance(node, dict) else node
    raise BadValueError(f"{path} holds over {_MAX_YAML_NODES:,} values. Trim it.")


def read_hparams(folder: Path, draft: Draft) -> None:
    path = folder / HPARAMS_FILE
    if not path.is_file():
        return
    try:
        hparams = read_yaml(path)
    except BadValueError as error:
        draft.warn(f"Params are left out: {error}")
        return
    # In its event files, Lightning writes the nested ones again, as `a/b`.
    nested = tuple(f"{name}/" for name, value in hparams.items() if isinstance(value, dict | list))
    repeated = [n for n in draft.params if str(n).startswith(nested) and n not in hparams]
    for name in repeated:
        del draft.params[name]
    draft.repeated_params += len(repeated)
    draft.params |= hparams
