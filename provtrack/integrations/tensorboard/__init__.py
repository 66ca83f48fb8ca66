"""TensorBoard: a `SummaryWriter` with the arguments of the one in `torch.utils.tensorboard`.

A writer's run is named after `log_dir`, and its experiment after the script. The folder is made,
since scripts save their files there, but gets no event files. TensorBoard has no call for
checkpoints, so add `provtrack.log_artifact` and `provtrack.use_artifact`. Under `mp.spawn`, make
the writer after `init_process_group`.

- **Writers share a run** if they are for one folder, for splits in it such as `train` and `val`,
  or open together with one folder inside the other. The last `close` ends it. The split is the
  context, as is the folder of any further writer. A suffix such as `rank3` is left out.
- **A writer for any other folder**, on any thread, has a run of its own. `provtrack.log` and the
  like act on the first that the thread has open.
- **Inside a run** that you or `provtrack run` started, writers log to that run, with a context for
  each further folder.
- **Writing after `close`**, or with a new writer for that folder in the same process, is the run's
  next attempt.
- Scalars are metrics, images and figures are images, and a graph is `log_model`. Tensors, audio,
  embeddings, meshes, PR curves and raw histograms are arrays, under the tag.

Not supported: videos, layouts of custom charts, a histogram's choice of bins, and the `walltime` of
an image or a histogram. A fractional step is cut to an integer.
"""

import contextlib
import os
import socket
import sys
import time
from collections.abc import Mapping
from typing import Any, Self

from provtrack.integrations._adapter import (
    decorate_methods,
    log_each,
    warn_on_error,
    warn_unsupported,
)
from provtrack.integrations._arrays import as_flat_array, as_image, as_scalar, histogram_rows
from provtrack.integrations._calls import UnsupportedName, integer_step, tolerant, warn_ignored
from provtrack.integrations.tensorboard._runs import Destination

__all__ = ["SummaryWriter"]

_Time = float | None


@decorate_methods(tolerant("SummaryWriter"), "add_", "flush", "close")
class SummaryWriter:
    """Logs to the active run, else to one that is named after `log_dir`.

    Args:
        log_dir: The folder. The default is `runs/<time>_<host><comment>`.
        comment: The end of the default folder's name.
        purge_step: Resumes the script's newest run of that folder, and rewinds it to this step.
        max_queue, flush_secs, filename_suffix: Ignored.
        **more: `logdir` is tensorboardX's name for `log_dir`. Any other is ignored, with a warning.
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
        chosen_dir = log_dir or more.pop("logdir", None)  # as tensorboardX spells it
        warn_ignored("SummaryWriter", more)
        default = f"{time.strftime('%b%d_%H-%M-%S')}_{socket.gethostname()}{comment}"
        self.log_dir = chosen_dir or os.path.join("runs", default)
        self.purge_step, self.max_queue = purge_step, max_queue
        self.flush_secs, self.filename_suffix = flush_secs, filename_suffix
        folder = os.fspath(self.log_dir)
        if "://" not in folder:
            with contextlib.suppress(OSError):
                os.makedirs(folder, exist_ok=True)
        self._destination = Destination(
            folder, integer_step(purge_step), is_default_folder=not chosen_dir
        )

    def get_logdir(self) -> str | os.PathLike[str]:
        """Return the writer's folder."""
        return self.log_dir

    def add_scalar(
        self,
        tag: str,
        scalar_value: Any,
        global_step: Any = None,
        walltime: _Time = None,
        new_style: bool = False,
        double_precision: bool = False,
    ) -> None:
        """Log a metric.

        Args:
            tag, scalar_value: Its name, and a number or an array or tensor of one element.
            global_step, walltime: The step, and the time in Unix seconds.
            new_style, double_precision: Ignored.
        """
        self._log({tag: as_scalar(scalar_value)}, global_step, walltime)

    def add_scalars(
        self,
        main_tag: str,
        tag_scalar_dict: Mapping[str, Any],
        global_step: Any = None,
        walltime: _Time = None,
    ) -> None:
        """Log several metrics, each as `<main_tag>/<tag>`.

        Args:
            main_tag, tag_scalar_dict: The prefix of their names, and their values by tag.
            global_step, walltime: The step, and the time in Unix seconds.
        """
        values = {f"{main_tag}/{tag}": as_scalar(value) for tag, value in tag_scalar_dict.items()}
        self._log(values, global_step, walltime)

    def add_hparams(
        self,
        hparam_dict: Mapping[str, Any],
        metric_dict: Mapping[str, Any],
        hparam_domain_discrete: Any = None,
        run_name: str | None = None,
        global_step: Any = None,
    ) -> None:
        """Log params and metrics. A further call with other params makes a child run.

        Args:
            hparam_dict: The params.
            metric_dict, global_step: Metrics for the context `hparams`, and their step.
            run_name: The end of a child run's name.
            hparam_domain_discrete: Ignored, with a warning.
        """
        warn_ignored(
            "SummaryWriter.add_hparams", {"hparam_domain_discrete": hparam_domain_discrete}
        )
        with self._destination.log_hparams(hparam_dict, run_name) as run:
            # These get their own context, because they often repeat a tag of add_scalar.
            values = {name: as_scalar(value) for name, value in metric_dict.items()}
            log_each(run, values, integer_step(global_step), context="hparams")

    def add_text(
        self, tag: str, text_string: str, global_step: Any = None, walltime: _Time = None
    ) -> None:
        """Log a text.

        Args:
            tag, text_string: Its name, and the text.
            global_step, walltime: The step, and the time in Unix seconds.
        """
        self._log({tag: text_string}, global_step, walltime)

    def add_tensor(
        self, tag: str, tensor: Any, global_step: Any = None, walltime: _Time = None
    ) -> None:
        """Log a tensor as an array.

        Args:
            tag, tensor: Its name, and the tensor.
            global_step, walltime: The step, and the time in Unix seconds.
        """
        self._log({tag: tensor}, global_step, walltime)

    def add_histogram(
        self,
        tag: str,
        values: Any,
        global_step: Any = None,
        bins: Any = "tensorflow",
        walltime: _Time = None,
        max_bins: int | None = None,
    ) -> None:
        """Log a histogram, as `log_histogram` does.

        Args:
            tag, values, global_step: Its name, the values to count, and the step.
            bins, walltime, max_bins: Ignored, with a warning.
        """
        has_bins = not isinstance(bins, str) or bins != "tensorflow"
        ignored = {"bins": has_bins, "max_bins": max_bins, "walltime": walltime}
        warn_ignored("SummaryWriter.add_histogram", ignored)
        run = self._destination.run()
        run.log_histogram(tag, values, integer_step(global_step), context=self._destination.context)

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
        """Log a histogram that is already counted, as an array.

        Args:
            tag, bucket_limits, bucket_counts: Its name, and each bin's right edge and count.
            min, max, num, sum, sum_squares: Logged as the metrics `<tag>/min` and so on.
            global_step, walltime: The step, and the time in Unix seconds.
        """
        moments = {"min": min, "max": max, "num": num, "sum": sum, "sum_squares": sum_squares}
        values = {f"{tag}/{name}": value for name, value in moments.items()}
        rows = histogram_rows([min, *bucket_limits], bucket_counts)
        self._log({tag: rows, **values}, global_step, walltime)

    def add_image(
        self,
        tag: str,
        img_tensor: Any,
        global_step: Any = None,
        walltime: _Time = None,
        dataformats: str = "CHW",
    ) -> None:
        """Log an image.

        Args:
            tag, img_tensor, global_step: Its name, its pixels, and the step.
            dataformats: The order of its axes.
            walltime: Ignored, with a warning.
        """
        self._log_image(tag, as_image(img_tensor, dataformats), global_step, walltime)

    def add_images(
        self,
        tag: str,
        img_tensor: Any,
        global_step: Any = None,
        walltime: _Time = None,
        dataformats: str = "NCHW",
    ) -> None:
        """Log a batch of images as one grid.

        Args:
            tag, img_tensor, global_step, walltime, dataformats: As for `add_image`.
        """
        self._log_image(tag, as_image(img_tensor, dataformats), global_step, walltime)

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
        """Log an image, with its boxes as arrays beside it. They are not drawn on it.

        Args:
            tag, img_tensor, global_step, walltime, dataformats: As for `add_image`.
            box_tensor, labels: Logged as `<tag>/boxes` and `<tag>/labels`.
            rescale: Ignored, with a warning.
        """
        warn_ignored("SummaryWriter.add_image_with_boxes", {"rescale": rescale != 1})
        self._log_image(tag, as_image(img_tensor, dataformats), global_step, walltime)
        self._log({f"{tag}/boxes": box_tensor, f"{tag}/labels": labels}, global_step, walltime)

    def add_figure(
        self,
        tag: str,
        figure: Any,
        global_step: Any = None,
        close: bool = True,
        walltime: _Time = None,
    ) -> None:
        """Log a Matplotlib figure, or each in a list, as an image.

        Args:
            tag, figure, global_step, walltime: As for `add_image`.
            close: Whether to close the figure afterwards.
        """
        pyplot = sys.modules.get("matplotlib.pyplot")
        figures = figure if isinstance(figure, list) else [figure]
        for one_figure in figures:
            with warn_on_error("SummaryWriter.add_figure"):
                self._log_image(tag, one_figure, global_step, walltime)
            if close and pyplot:
                pyplot.close(one_figure)

    def add_video(
        self,
        tag: str,
        vid_tensor: Any,
        global_step: Any = None,
        fps: float = 4,
        walltime: _Time = None,
    ) -> None:
        """Warn that videos are not recorded.

        Args:
            tag, vid_tensor, global_step, fps, walltime: Ignored.
        """
        remedy = "Save the video and pass it to provtrack.log_artifact."
        warn_unsupported("SummaryWriter.add_video", remedy)

    def add_audio(
        self,
        tag: str,
        snd_tensor: Any,
        global_step: Any = None,
        sample_rate: int = 44100,
        walltime: _Time = None,
    ) -> None:
        """Log a sound as an array.

        Args:
            tag, snd_tensor: Its name, and its samples.
            sample_rate: Logged as the metric `<tag>/sample_rate`.
            global_step, walltime: The step, and the time in Unix seconds.
        """
        self._log({tag: snd_tensor, f"{tag}/sample_rate": sample_rate}, global_step, walltime)

    def add_graph(
        self,
        model: Any,
        input_to_model: Any = None,
        verbose: bool = False,
        use_strict_trace: bool = True,
    ) -> None:
        """Record a model's architecture, as `log_model` does.

        Args:
            model, input_to_model: The model, and an example input with which to count its FLOPs.
            verbose, use_strict_trace: Ignored.
        """
        example = tuple(input_to_model) if isinstance(input_to_model, list) else input_to_model
        if isinstance(example, Mapping):  # one argument here, but keywords to log_model
            example = (example,)
        self._destination.run().log_model(model, example_input=example)

    def add_onnx_graph(self, prototxt: str) -> None:
        """Record an ONNX file as an output of the kind `model`.

        Args:
            prototxt: The file's path.
        """
        self._destination.run().log_artifact(prototxt, kind="model")

    def add_embedding(
        self,
        mat: Any,
        metadata: Any = None,
        label_img: Any = None,
        global_step: Any = None,
        tag: str = "default",
        metadata_header: Any = None,
    ) -> None:
        """Log embeddings as an array.

        Args:
            tag, mat, global_step: Its name, the vectors, and the step.
            metadata, metadata_header, label_img: Logged as `<tag>/metadata` and so on.
        """
        if isinstance(metadata, list | tuple) and metadata_header is not None:
            metadata = [[str(cell) for cell in row] for row in metadata]
        values = {tag: mat, f"{tag}/metadata": metadata, f"{tag}/metadata_header": metadata_header}
        self._log(values, global_step, None)
        if label_img is not None:
            self._log_image(f"{tag}/label_img", as_image(label_img, "NCHW"), global_step, None)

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
        """Compute a precision-recall curve, and log it as `add_pr_curve_raw` does.

        Args:
            tag: Its name.
            labels, predictions, weights: Each sample's truth (0 or 1), probability and weight.
            num_thresholds: How many thresholds run evenly from 0 to 1.
            global_step, walltime: The step, and the time in Unix seconds.
        """
        curve = _pr_curve(labels, predictions, num_thresholds, weights)
        self.add_pr_curve_raw(tag, *curve, global_step, walltime=walltime)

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
        """Log a precision-recall curve as six arrays.

        Args:
            tag, precision, recall: Its name, and the arrays `<tag>/precision` and `<tag>/recall`.
            true_positive_counts, false_positive_counts: `<tag>/true_positives` and so on.
            true_negative_counts, false_negative_counts: `<tag>/true_negatives` and so on.
            global_step, walltime: The step, and the time in Unix seconds.
            num_thresholds, weights: Ignored.
        """
        curve = {
            "true_positives": true_positive_counts,
            "false_positives": false_positive_counts,
            "true_negatives": true_negative_counts,
            "false_negatives": false_negative_counts,
            "precision": precision,
            "recall": recall,
        }
        self._log({tag: curve}, global_step, walltime)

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
        """Log a mesh as arrays.

        Args:
            tag, vertices, colors, faces: Its name, and the arrays `<tag>/vertices` and so on.
            global_step, walltime: The step, and the time in Unix seconds.
            config_dict: Ignored, with a warning.
        """
        warn_ignored("SummaryWriter.add_mesh", {"config_dict": config_dict})
        mesh = {"vertices": vertices, "colors": colors, "faces": faces}
        self._log({tag: mesh}, global_step, walltime)

    def add_custom_scalars(self, layout: Any) -> None:
        """Warn that layouts of charts are not recorded.

        Args:
            layout: Ignored.
        """
        warn_unsupported("SummaryWriter's layout of custom charts", "The scalars in them are.")

    def add_custom_scalars_multilinechart(
        self, tags: Any, category: str = "default", title: str = "untitled"
    ) -> None:
        """Warn that layouts of charts are not recorded.

        Args:
            tags, category, title: Ignored.
        """
        self.add_custom_scalars({category: {title: ["Multiline", tags]}})

    def add_custom_scalars_marginchart(
        self, tags: Any, category: str = "default", title: str = "untitled"
    ) -> None:
        """Warn that layouts of charts are not recorded.

        Args:
            tags, category, title: Ignored.
        """
        self.add_custom_scalars({category: {title: ["Margin", tags]}})

    def flush(self) -> None:
        """Return once everything logged so far is on disk."""
        self._destination.flush()

    def close(self) -> None:
        """Close the writer. If it is the last of a run that writers started, the run ends."""
        self._destination.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getattr__(self, name: str) -> UnsupportedName:
        """Stand in for the methods that tensorboardX or a later torch adds."""
        if not name.startswith(("add_", "export_")):
            raise AttributeError(f"'SummaryWriter' object has no attribute {name!r}")
        return UnsupportedName(f"SummaryWriter.{name}")

    def _log(self, values: Mapping[str, Any], step: Any, walltime: _Time) -> None:
        run = self._destination.run()
        log_each(run, values, integer_step(step), context=self._destination.context, time=walltime)

    def _log_image(self, tag: str, image: Any, step: Any, walltime: _Time) -> None:
        if walltime is not None:
            warn_unsupported("An image's walltime", "It has the time of the call.")
        run = self._destination.run()
        run.log_image(tag, image, integer_step(step), context=self._destination.context)


def _pr_curve(
    labels: Any, predictions: Any, num_thresholds: int, weights: Any
) -> tuple[Any, Any, Any, Any, Any, Any]:
    """Return the six arrays that `add_pr_curve_raw` takes, as TensorBoard computes them."""
    import numpy as np

    truth = as_flat_array(labels)
    weight = 1.0 if weights is None else as_flat_array(weights)
    bucket = np.floor(as_flat_array(predictions).clip(0, 1) * (num_thresholds - 1)).astype(int)
    # A prediction is positive at every threshold up to its own bucket.
    true_pos = np.bincount(bucket, weight * truth, num_thresholds)[::-1].cumsum()[::-1]
    false_pos = np.bincount(bucket, weight * (1 - truth), num_thresholds)[::-1].cumsum()[::-1]
    precision = true_pos / (true_pos + false_pos).clip(1e-7)
    recall = true_pos / max(true_pos[0], 1e-7)
    return true_pos, false_pos, false_pos[0] - false_pos, true_pos[0] - true_pos, precision, recall
