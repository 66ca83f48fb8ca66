"""Reads some of a run's writers, for a rank that cannot wait for all of them to be read."""

from collections.abc import Iterable

from provtrack._format.paths import RunPaths, WriterId, names_in

EventFiles = dict[WriterId, list[str]]  # the names of each writer's files in events/


def list_event_files(paths: RunPaths) -> EventFiles:
    return by_writer(names_in(paths.events))


def by_writer(names: Iterable[str]) -> EventFiles:
    files: EventFiles = {}
    for name in sorted(names):
        writer = WriterId.of(name)
        if writer is not None:
            files.setdefault(writer, []).append(name)
    return files
