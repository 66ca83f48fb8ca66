"""`SummaryWriter`, with the arguments of the one in `torch.utils.tensorboard`."""

import contextlib
import os
import socket
import sys
import time
from collections.abc import Mapping
from typing import Any, Self

from provtrack.integrations._adapter import log_each, unsupported, warn_on_error
from provtrack.integrations._arrays import bins as bin_rows
from provtrack.integrations._arrays import on_host, picture, scalar
from provtrack.integrations._calls import Absent, left_out, tolerant, whole_step
from provtrack.integrations.tensorboard._runs import Seat

__all__ = ["SummaryWriter"]

_tolerant = tolerant("SummaryWriter")
_Time = float | None


class SummaryWriter:
    """Logs to the active run, else to one that is named after `log_dir`.

    Writers whose folders are parts of one share a run, which ends when the last is closed. The
    folder is made, since scripts save their files there, but no event file is written.
    """

    def __init__(
        self,
        log_dir: str | os.PathLike[str] | None = None,
        comment: str = "",
        purge_step: Any = None,
        max_queue: int = 10,
        flush_secs: float = 120,
        filename_suffix: str = "",
        **more: Any,
    ) -> None:
        given = log_dir or more.pop("logdir", None)  # as tensorboardX spells it
        left_out("SummaryWriter", more)
        default = f"{time.strftime('%b%d_%H-%M-%S')}_{socket.gethostname()}{comment}"
        self.log_dir = given or os.path.join("runs", default)
        self.purge_step, self.max_queue = purge_step, max_queue
        self.flush_secs, self.filename_suffix = flush_secs, filename_suffix
        folder = os.fspath(self.log_dir)
        if "://" not in folder:
            with contextlib.suppress(OSError):
                os.makedirs(folder, exist_ok=True)
        self._seat = Seat(folder, whole_step(purge_step), is_named=bool(given))

    def get_logdir(self) -> str | os.PathLike[str]:
        return self.log_dir

    @_tolerant
    def add_scalar(
        self,
        tag: str,
        scalar_value: Any,
        global_step: Any = None,
        walltime: _Time = None,
        new_style: bool = False,
        double_precision: bool = False,
    ) -> None:
        self._log({tag: scalar(scalar_value)}, global_step, walltime)

    @_tolerant
    def add_scalars(
        self,
        main_tag: str,
        tag_scalar_dict: Mapping[str, Any],
        global_step: Any = None,
        walltime: _Time = None,
    ) -> None:
        values = {f"{main_tag}/{tag}": scalar(value) for tag, value in tag_scalar_dict.items()}
        self._log(values, global_step, walltime)

    @_tolerant
    def add_hparams(
        self,
        hparam_dict: Mapping[str, Any],
        metric_dict: Mapping[str, Any],
        hparam_domain_discrete: Any = None,
        run_name: str | None = None,
        global_step: Any = None,
    ) -> None:
        """A further call with other values is another trial, and makes a child run."""
        left_out("SummaryWriter.add_hparams", {"hparam_domain_discrete": hparam_domain_discrete})
        with self._seat.log_hparams(hparam_dict, run_name) as run:
            # A context of their own, because a tag of add_scalar is often named here again.
            values = {name: scalar(value) for name, value in metric_dict.items()}
            log_each(run, values, whole_step(global_step), context="hparams")

    @_tolerant
    def add_text(
        self, tag: str, text_string: str, global_step: Any = None, walltime: _Time = None
    ) -> None:
        self._log({tag: text_string}, global_step, walltime)

    @_tolerant
    def add_tensor(
        self, tag: str, tensor: Any, global_step: Any = None, walltime: _Time = None
    ) -> None:
        self._log({tag: tensor}, global_step, walltime)

    @_tolerant
    def add_histogram(
        self,
        tag: str,
        values: Any,
        global_step: Any = None,
        bins: Any = "tensorflow",
        walltime: _Time = None,
        max_bins: int | None = None,
    ) -> None:
        chosen = not isinstance(bins, str) or bins != "tensorflow"
        left_out(
            "SummaryWriter.add_histogram",
            {"bins": chosen, "max_bins": max_bins, "walltime": walltime},
        )
        run = self._seat.run()
        run.log_histogram(tag, values, whole_step(global_step), context=self._seat.context)

    @_tolerant
    def add_histogram_raw(
        self,
        tag: str,
        min: Any,
        max: Any,
        num: Any,
        sum: Any,
        sum_squares: Any,
        bucket_limits: Any,
        bucket_counts: Any,
        global_step: Any = None,
        walltime: _Time = None,
    ) -> None:
        moments = {"min": min, "max": max, "num": num, "sum": sum, "sum_squares": sum_squares}
        values = {f"{tag}/{name}": value for name, value in moments.items()}
        rows = bin_rows([min, *bucket_limits], bucket_counts)
        self._log({tag: rows, **values}, global_step, walltime)

    @_tolerant
    def add_image(
        self,
        tag: str,
        img_tensor: Any,
        global_step: Any = None,
        walltime: _Time = None,
        dataformats: str = "CHW",
    ) -> None:
        self._log_image(tag, picture(img_tensor, dataformats), global_step, walltime)

    @_tolerant
    def add_images(
        self,
        tag: str,
        img_tensor: Any,
        global_step: Any = None,
        walltime: _Time = None,
        dataformats: str = "NCHW",
    ) -> None:
        self._log_image(tag, picture(img_tensor, dataformats), global_step, walltime)

    @_tolerant
    def add_image_with_boxes(
        self,
        tag: str,
        img_tensor: Any,
        box_tensor: Any,
        global_step: Any = None,
        walltime: _Time = None,
        rescale: float = 1,
        dataformats: str = "CHW",
        labels: Any = None,
    ) -> None:
        """The boxes and their labels are arrays beside the image, not drawn on it."""
        left_out("SummaryWriter.add_image_with_boxes", {"rescale": rescale != 1})
        self._log_image(tag, picture(img_tensor, dataformats), global_step, walltime)
        self._log({f"{tag}/boxes": box_tensor, f"{tag}/labels": labels}, global_step, walltime)

    @_tolerant
    def add_figure(
        self,
        tag: str,
        figure: Any,
        global_step: Any = None,
        close: bool = True,
        walltime: _Time = None,
    ) -> None:
        for each in figure if isinstance(figure, list) else [figure]:
            with warn_on_error("SummaryWriter.add_figure"):
                self._log_image(tag, each, global_step, walltime)
            if close and (pyplot := sys.modules.get("matplotlib.pyplot")):
                pyplot.close(each)

    @_tolerant
    def add_video(
        self,
        tag: str,
        vid_tensor: Any,
        global_step: Any = None,
        fps: float = 4,
        walltime: _Time = None,
    ) -> None:
        unsupported(
            "SummaryWriter.add_video", "Save the video and pass it to provtrack.log_artifact."
        )

    @_tolerant
    def add_audio(
        self,
        tag: str,
        snd_tensor: Any,
        global_step: Any = None,
        sample_rate: int = 44100,
        walltime: _Time = None,
    ) -> None:
        self._log({tag: snd_tensor, f"{tag}/sample_rate": sample_rate}, global_step, walltime)

    @_tolerant
    def add_graph(
        self,
        model: Any,
        input_to_model: Any = None,
        verbose: bool = False,
        use_strict_trace: bool = True,
    ) -> None:
        example = tuple(input_to_model) if isinstance(input_to_model, list) else input_to_model
        if isinstance(example, Mapping):  # one argument here, but keywords to log_model
            example = (example,)
        self._seat.run().log_model(model, example_input=example)

    @_tolerant
    def add_onnx_graph(self, prototxt: str) -> None:
        self._seat.run().log_artifact(prototxt, kind="model")

    @_tolerant
    def add_embedding(
        self,
        mat: Any,
        metadata: Any = None,
        label_img: Any = None,
        global_step: Any = None,
        tag: str = "default",
        metadata_header: Any = None,
    ) -> None:
        if isinstance(metadata, list | tuple) and metadata_header is not None:
            metadata = [[str(cell) for cell in row] for row in metadata]
        values = {tag: mat, f"{tag}/metadata": metadata, f"{tag}/metadata_header": metadata_header}
        self._log(values, global_step, None)
        if label_img is not None:
            self._log_image(f"{tag}/label_img", picture(label_img, "NCHW"), global_step, None)

    @_tolerant
    def add_pr_curve(
        self,
        tag: str,
        labels: Any,
        predictions: Any,
        global_step: Any = None,
        num_thresholds: int = 127,
        weights: Any = None,
        walltime: _Time = None,
    ) -> None:
        """The thresholds run evenly from 0 to 1."""
        import numpy as np

        truth = on_host(labels)
        level = np.floor(on_host(predictions).clip(0, 1) * (num_thresholds - 1)).astype(int)
        weight = 1.0 if weights is None else on_host(weights)
        hits, alarms = (
            np.bincount(level, weight * each, num_thresholds)[::-1].cumsum()[::-1]
            for each in (truth, 1 - truth)
        )
        precision, recall = hits / (hits + alarms).clip(1e-7), hits / max(hits[0], 1e-7)
        counts = hits, alarms, alarms[0] - alarms, hits[0] - hits
        self.add_pr_curve_raw(tag, *counts, precision, recall, global_step, walltime=walltime)

    @_tolerant
    def add_pr_curve_raw(
        self,
        tag: str,
        true_positive_counts: Any,
        false_positive_counts: Any,
        true_negative_counts: Any,
        false_negative_counts: Any,
        precision: Any,
        recall: Any,
        global_step: Any = None,
        num_thresholds: int = 127,
        weights: Any = None,
        walltime: _Time = None,
    ) -> None:
        curve = {
            "true_positives": true_positive_counts,
            "false_positives": false_positive_counts,
            "true_negatives": true_negative_counts,
            "false_negatives": false_negative_counts,
            "precision": precision,
            "recall": recall,
        }
        self._log({tag: curve}, global_step, walltime)

    @_tolerant
    def add_mesh(
        self,
        tag: str,
        vertices: Any,
        colors: Any = None,
        faces: Any = None,
        config_dict: Any = None,
        global_step: Any = None,
        walltime: _Time = None,
    ) -> None:
        left_out("SummaryWriter.add_mesh", {"config_dict": config_dict})
        mesh = {"vertices": vertices, "colors": colors, "faces": faces}
        self._log({tag: mesh}, global_step, walltime)

    @_tolerant
    def add_custom_scalars(self, layout: Any) -> None:
        unsupported("SummaryWriter's layout of custom charts", "The scalars in them are.")

    @_tolerant
    def add_custom_scalars_multilinechart(
        self, tags: Any, category: str = "default", title: str = "untitled"
    ) -> None:
        self.add_custom_scalars({category: {title: ["Multiline", tags]}})

    @_tolerant
    def add_custom_scalars_marginchart(
        self, tags: Any, category: str = "default", title: str = "untitled"
    ) -> None:
        self.add_custom_scalars({category: {title: ["Margin", tags]}})

    @_tolerant
    def flush(self) -> None:
        self._seat.flush()

    @_tolerant
    def close(self) -> None:
        """Writing after this reopens the run, as its next attempt."""
        self._seat.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getattr__(self, name: str) -> Absent:
        """What tensorboardX or a later torch adds."""
        if not name.startswith(("add_", "export_")):
            raise AttributeError(f"'SummaryWriter' object has no attribute {name!r}")
        return Absent(f"SummaryWriter.{name}")

    def _log(self, values: Mapping[str, Any], step: Any, walltime: _Time) -> None:
        run = self._seat.run()
        log_each(run, values, whole_step(step), context=self._seat.context, time=walltime)

    def _log_image(self, tag: str, image: Any, step: Any, walltime: _Time) -> None:
        if walltime is not None:
            unsupported("An image's walltime", "It has the time of the call.")
        run = self._seat.run()
        run.log_image(tag, image, whole_step(step), context=self._seat.context)
