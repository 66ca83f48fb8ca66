"""Builds protocol buffer classes from a short description of the fields that a format reads."""

from collections.abc import Mapping
from typing import Any

from google.protobuf import descriptor_pb2, message_factory


def message_classes(file_name: str, messages: Mapping[str, str]) -> dict[str, Any]:
    """Build the classes, outside the default pool that the tool's own may be in.

    Each message is given as `"1 double time, 2 *Item item"`: its fields' numbers, types and names.
    `*` marks a repeated field.
    """
    file: Any = descriptor_pb2.FileDescriptorProto(name=file_name)
    for name, fields in messages.items():
        described = file.message_type.add(name=name)
        for number, kind, field_name in map(str.split, fields.split(",")):
            label = "LABEL_REPEATED" if kind.startswith("*") else "LABEL_OPTIONAL"
            kind = kind.removeprefix("*")
            typed = {"type_name": kind} if kind in messages else {"type": f"TYPE_{kind.upper()}"}
            described.field.add(name=field_name, number=int(number), label=label, **typed)
    return dict(message_factory.GetMessages([file]))
