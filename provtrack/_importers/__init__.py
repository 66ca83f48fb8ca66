"""Imports other trackers' logs as ordinary runs.

To add a format, write one module in `formats/` and give it a row in `FORMATS`. Detection, the help
text and the error messages follow from that row. `formats/jsonl_log.py` is a short example.
A tool that leaves a folder of usual files needs only a description in `formats/layouts.py`.

The other modules here are shared. `search` finds the sources under a path, a format's reader fills
a `draft` (through `table`, if the log has rows), and `publish` puts the draft into the store.
"""

from provtrack._importers.formats import (
    csv_log,
    json_log,
    jsonl_log,
    layouts,
    mlflow,
    prov4ml,
    tensorboard,
    wandb_exports,
    wandb_files,
)
from provtrack._importers.search import FileFormat, FolderFormat, Format

# A later row is asked first, so a new one can take files that would also pass for CSV.
FORMATS: tuple[Format, ...] = (
    FolderFormat("tensorboard", "TensorBoard", tensorboard.find, holds_other_logs=True),
    FolderFormat("mlflow", "MLflow", mlflow.find),
    FolderFormat("prov4ml", "prov4ml", prov4ml.find),
    layouts.TRAINER.as_format(),
    layouts.DVCLIVE.as_format(),
    layouts.SACRED.as_format(),
    layouts.ULTRALYTICS.as_format(),
    FolderFormat("wandb", "W&B", wandb_files.find),
    FileFormat("csv", "CSV", ("*.csv", "*.tsv"), csv_log.is_log, csv_log.read, csv_log.sample),
    FileFormat("wandb_csv", "W&B's CSV", ("*.csv",), wandb_exports.is_log, wandb_exports.read),
    FileFormat("json", "JSON", (), json_log.is_log, json_log.read, json_log.sample),
    FileFormat(
        "jsonl",
        "JSON Lines",
        ("*.jsonl", "*.ndjson"),
        jsonl_log.is_log,
        jsonl_log.read,
        jsonl_log.sample,
    ),
)
