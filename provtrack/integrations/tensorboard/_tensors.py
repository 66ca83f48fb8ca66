"""The writer's calls whose data is kept as arrays: histograms, curves, sounds and the like."""

import numbers
from typing import Any

from provtrack.integrations._arrays import as_flat_array, histogram_rows, is_tensor
from provtrack.integrations._calls import warn_ignored
from provtrack.integrations.tensorboard._images import as_pixels
from provtrack.integrations.tensorboard._sink import Sink, as_number

_MAX_THRESHOLDS = 127  # as in both real writers


class TensorCalls:
    """The part of `SummaryWriter` that logs arrays."""

    _sink: Sink

    def add_tensor(
        self, tag: str, tensor: Any, global_step: Any = None, walltime: float | None = None
    ) -> None:
        """Log a tensor as an array.

        Args:
            tag, tensor: Its name, and the tensor.
            global_step, walltime: The step, and the time in Unix seconds.
        """
        self._sink.log({tag: tensor}, global_step, walltime)

    def add_histogram(
        self,
        tag: str,
        values: Any,
        global_step: Any = None,
        bins: Any = "tensorflow",
        walltime: float | None = None,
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
        self._sink.log_histogram(tag, values, global_step)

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
        walltime: float | None = None,
    ) -> None:
        """Log a histogram that is already counted, as an array.

        Args:
            tag, bucket_limits, bucket_counts: Its name, and each bin's right edge and count.
            min, max, num, sum, sum_squares: Logged as the metrics `<tag>/min` and so on.
            global_step, walltime: The step, and the time in Unix seconds.
        """
        moments = {"min": min, "max": max, "num": num, "sum": sum, "sum_squares": sum_squares}
        values = {f"{tag}/{name}": as_number(value) for name, value in moments.items()}
        self._sink.log(values, global_step, walltime)
        limits = as_flat_array(bucket_limits)
        first_edge = limits[:1].clip(max=float(as_number(min)))
        rows = histogram_rows([*first_edge, *limits], as_flat_array(bucket_counts))
        self._sink.log({tag: rows}, global_step, walltime)

    def add_audio(
        self,
        tag: str,
        snd_tensor: Any,
        global_step: Any = None,
        sample_rate: int = 44100,
        walltime: float | None = None,
    ) -> None:
        """Log a sound as an array.

        Args:
            tag, snd_tensor: Its name, and its samples.
            sample_rate: Logged as the metric `<tag>/sample_rate`.
            global_step, walltime: The step, and the time in Unix seconds.
        """
        self._sink.log({tag: snd_tensor, f"{tag}/sample_rate": sample_rate}, global_step, walltime)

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
        if isinstance(metadata, list | tuple):
            metadata = _as_labels(metadata, has_columns=metadata_header is not None)
        values = {tag: mat, f"{tag}/metadata": metadata, f"{tag}/metadata_header": metadata_header}
        self._sink.log(values, global_step, None)
        if label_img is not None:
            sprite = as_pixels(label_img, "NCHW")
            self._sink.log_image(f"{tag}/label_img", sprite, global_step, None)

    def add_pr_curve(
        self,
        tag: str,
        labels: Any,
        predictions: Any,
        global_step: Any = None,
        num_thresholds: int = 127,
        weights: Any = None,
        walltime: float | None = None,
    ) -> None:
        """Compute a precision-recall curve, and log it as `add_pr_curve_raw` does.

        Args:
            tag: Its name.
            labels, predictions, weights: Each sample's truth (0 or 1), probability and weight.
            num_thresholds: How many thresholds run evenly from 0 to 1, up to 127.
            global_step, walltime: The step, and the time in Unix seconds.
        """
        curve = _pr_curve(labels, predictions, min(num_thresholds, _MAX_THRESHOLDS), weights)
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
        walltime: float | None = None,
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
        values = {f"{tag}/{name}": array for name, array in curve.items()}
        self._sink.log(values, global_step, walltime)

    def add_mesh(
        self,
        tag: str,
        vertices: Any,
        colors: Any = None,
        faces: Any = None,
        config_dict: Any = None,
        global_step: Any = None,
        walltime: float | None = None,
    ) -> None:
        """Log a mesh as arrays.

        Args:
            tag, vertices, colors, faces: Its name, and the arrays `<tag>/vertices` and so on.
            global_step, walltime: The step, and the time in Unix seconds.
            config_dict: Ignored, with a warning.
        """
        warn_ignored("SummaryWriter.add_mesh", {"config_dict": config_dict})
        mesh = {"vertices": vertices, "colors": colors, "faces": faces}
        values = {f"{tag}/{name}": array for name, array in mesh.items()}
        self._sink.log(values, global_step, walltime)


def _as_labels(metadata: Any, *, has_columns: bool) -> Any:
    """Return labels that one array can hold. The real writers take any object, as its text."""
    if has_columns:
        return [[str(cell) for cell in row] for row in metadata]
    if all(isinstance(label, numbers.Real) or is_tensor(label) for label in metadata):
        return metadata
    return [str(label) for label in metadata]


def _pr_curve(
    labels: Any, predictions: Any, num_thresholds: int, weights: Any
) -> tuple[Any, Any, Any, Any, Any, Any]:
    """Return the six arrays that `add_pr_curve_raw` takes, as TensorBoard computes them."""
    import numpy as np

    # This is in the predictions' own precision, which decides on which side of a threshold one is.
    scaled = (predictions if is_tensor(predictions) else np.asarray(predictions)) * (
        num_thresholds - 1
    )
    bucket = np.floor(as_flat_array(scaled))
    counts = (bucket >= 0) & (bucket < num_thresholds)
    bucket = np.where(counts, bucket, 0).astype(int)
    truth = as_flat_array(labels)
    weight = counts * (1.0 if weights is None else as_flat_array(weights))
    # A prediction is positive at every threshold up to its own bucket.
    true_pos = np.bincount(bucket, weight * truth, num_thresholds)[::-1].cumsum()[::-1]
    false_pos = np.bincount(bucket, weight * (1 - truth), num_thresholds)[::-1].cumsum()[::-1]
    precision = true_pos / (true_pos + false_pos).clip(1e-7)
    recall = true_pos / max(true_pos[0], 1e-7)
    return true_pos, false_pos, false_pos[0] - false_pos, true_pos[0] - true_pos, precision, recall
