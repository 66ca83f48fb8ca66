"""The files that a run saved and used."""

from typing import Any

from provtrack import ProvtrackError
from provtrack._api.store_files import directory_files, has_object
from provtrack._viewer.downloads import keep_for_download
from provtrack._viewer.source import StoreSource


def artifacts(source: StoreSource, run: str) -> list[dict[str, Any]]:
    """`stored` is also true of a single file whose bytes another save has put in the store."""

    def is_stored(row: dict[str, Any]) -> bool:
        is_file = row["n_files"] is None and row["sha256"] is not None
        return bool(row["stored"]) or (is_file and has_object(source.store, row["sha256"]))

    return [row | {"stored": is_stored(row)} for row in source.run(run).artifacts]


def stored_inputs(source: StoreSource, run: str) -> list[str]:
    """Give the digests of the inputs that a run upstream has stored.

    This is slower than `artifacts`, but also knows of directories.
    """
    snapshot = source.run(run)
    makers = map(source.run, source.store.why(snapshot.view, depth=1).runs)
    stored = {row["sha256"] for maker in makers for row in maker.artifacts if row["stored"]}
    return sorted(stored & {row["sha256"] for row in snapshot.artifacts if row["role"] == "input"})


def aliases(source: StoreSource, run: str) -> list[dict[str, Any]]:
    """Give the aliases that name a save of this run, each with its last move."""
    return [
        {"alias": alias.name, "name": save.name, "step": save.step, "sha256": save.sha256}
        | {"time": alias.history[-1].time, "user": alias.history[-1].user}
        for alias in source.of_store("aliases", source.store.aliases)
        if (save := alias.save) and save.run_id == run
    ]


def directory(source: StoreSource, run: str, name: str, sha256: str) -> list[Any]:
    return directory_files(source.run(run).view, name, sha256)


def check_download(source: StoreSource, run: str, name: str, sha256: str) -> dict[str, Any]:
    """Give the `error` that a download would meet. A browser shows none of a failed download."""
    try:
        keep_for_download(source, run, name, sha256)
    except (ProvtrackError, OSError) as error:
        return {"error": str(error)}
    return {}
