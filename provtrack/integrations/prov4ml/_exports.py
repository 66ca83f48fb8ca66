"""The folder that stands for prov4ml's own: for documents, pictures and what a script puts there.

It lies beside the store's runs, since only provtrack may write to those.
"""

from pathlib import Path

import provtrack
from provtrack.integrations._adapter import store_path, warn_on_error

_FILES = {
    "prov-json": "provenance.json",
    "dot": "provenance.dot",
    "svg": "provenance.svg",
    "ro-crate": "crate.zip",
    "card": "card.md",
}


def run_folder(run: provtrack.Run) -> Path:
    return store_path(run) / "files" / run.id


def artifacts_folder(run: provtrack.Run) -> Path:
    return run_folder(run) / f"artifacts_GR{run.rank}"


def log_artifacts_folder(run: provtrack.Run) -> None:
    for path in sorted(artifacts_folder(run).glob("*")):
        with warn_on_error(f"The artifact {path.name!r}"):
            run.log_artifact(path)


def export(run: provtrack.Run, *wanted: bool) -> list[str]:
    """Write those of `_FILES` that are wanted, and return the paths of all.

    The files cover every rank, and are replaced atomically, so any rank may write them.
    """
    paths = [run_folder(run) / name for name in _FILES.values()]
    for format, path, is_wanted in zip(_FILES, paths, wanted, strict=True):
        if is_wanted and run.id:
            with warn_on_error(f"prov4ml's {path.name}"):
                if run.is_open:
                    run.flush()
                path.parent.mkdir(parents=True, exist_ok=True)
                provtrack.open_store(store_path(run)).run(run.id).export(path, format=format)
    return list(map(str, paths))
