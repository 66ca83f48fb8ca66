"""The folders that training tools leave, each as a description of its files."""

from provtrack._importers.layout import Layout
from provtrack._importers.readers import common, sacred, trainer

_STEP_HEADING = r"\A\W*(timestamp\W+)?step\W"
_YOLO_HEADING = r"train/(box|cls|giou)_loss|metrics/accuracy_top1"

TRAINER = Layout(
    "trainer",
    "Hugging Face Trainer",
    signs=(
        {"trainer_state.json": '"log_history"'},
        {"checkpoint-*/trainer_state.json": '"log_history"'},
    ),
    readers={("trainer_state.json", "checkpoint-*/trainer_state.json"): trainer.states},
    parts="checkpoint-*",
    boards=("runs/*",),
)

DVCLIVE = Layout(
    "dvclive",
    "DVCLive",
    signs=({"plots/metrics/**/*.tsv": _STEP_HEADING},),
    usual_name="dvclive",
    readers={
        ("params.yaml",): common.params,
        ("plots/metrics/**/*.tsv", "metrics.json"): common.file_per_metric("plots/metrics"),
    },
    outputs={
        "artifacts/**/*": "file",
        "plots/images/**/*": "file",
        "plots/sklearn/**/*": "file",
        "plots/custom/**/*": "file",
    },
)

SACRED = Layout(
    "sacred",
    "Sacred",
    signs=(
        {"run.json": r'"experiment"\s*:\s*\{', "config.json": ""},
        {"metrics.json": r'\A\s*\{\s*"[^"]+"\s*:\s*\{\s*"steps"\s*:\s*\['},
    ),
    readers={
        ("config.json",): common.params,
        ("metrics.json",): sacred.series,
        ("info.json",): sacred.info,
        ("run.json",): sacred.record,
    },
    ignored=("cout.txt",),
)

ULTRALYTICS = Layout(
    "ultralytics",
    "Ultralytics",
    signs=(
        {"args.yaml": "", "results.csv": _YOLO_HEADING},
        {"opt.yaml": "", "results.csv": _YOLO_HEADING},  # YOLOv5
    ),
    # A resumed run rewrites its arguments. They come last, so that they do not identify it.
    readers={("results.csv",): common.table, ("args.yaml", "opt.yaml"): common.params},
    boards=("",),
    outputs={"weights/best.pt": "model", "weights/last.pt": "model"},
)
