"""`SummaryWriter`: its life cycle, and its calls for scalars, texts, hparams and graphs."""

import contextlib
import functools
import json
import os
import socket
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, Self, TypeVar

import provtrack
from provtrack.integrations._adapter import warn_unsupported
from provtrack.integrations._calls import UnsupportedName, integer_step, tolerant, warn_ignored
from provtrack.integrations.tensorboard._file_writer import FileWriter
from provtrack.integrations.tensorboard._images import ImageCalls
from provtrack.integrations.tensorboard._runs import Destination, FixedDestination
from provtrack.integrations.tensorboard._sink import Sink, as_number, make_folder
from provtrack.integrations.tensorboard._tensorboardx import takes_its_arguments
from provtrack.integrations.tensorboard._tensors import TensorCalls

C = TypeVar("C", bound=type)


def _guard_calls(cls: C) -> C:
    """Have each call, inherited or not, take tensorboardX's arguments and warn if it fails."""
    for name in dir(cls):
        if name.startswith(("add_", "flush", "close")):
            setattr(cls, name, takes_its_arguments(tolerant("SummaryWriter")(getattr(cls, name))))
    return cls


@_guard_calls
class SummaryWriter(ImageCalls, TensorCalls):
    """Logs to the active run, else to one that is named after `log_dir`.

    Args:
        log_dir: The folder. The default is `runs/<time>_<host><comment>`.
        comment: The end of the default folder's name.
        purge_step: Resumes the script's newest run of that folder, and rewinds it to this step.
        max_queue, flush_secs, filename_suffix: Ignored.
        write_to_disk: If False, nothing is recorded, as in tensorboardX.
        logdir: tensorboardX's name for `log_dir`.
        comet_config, **more: Ignored, with a warning.
    """

    def __init__(
        self,
        log_dir: str | os.PathLike[str] | None = None,
        comment: str = "",
        purge_step: Any = None,
        max_queue: int = 10,
        flush_secs: float = 120,
        filename_suffix: str = "",
        write_to_disk: bool = True,
        logdir: str | os.PathLike[str] | None = None,
        comet_config: Mapping[str, Any] | None = None,
        **more: Any,
    ) -> None:
        uses_comet = comet_config is not None and not comet_config.get("disabled")
        warn_ignored("SummaryWriter", {"comet_config": uses_comet, **more})
        chosen_dir = log_dir or logdir
        default = f"{time.strftime('%b%d_%H-%M-%S')}_{socket.gethostname()}{comment}"
        self.log_dir = self.logdir = chosen_dir or os.path.join("runs", default)
        self.purge_step, self.max_queue, self.kwargs = purge_step, max_queue, more
        self.flush_secs, self.filename_suffix = flush_secs, filename_suffix
        self._unexported: Counter[str] = Counter()  # the calls of `add_scalars`, by metric
        folder = os.fspath(self.log_dir)
        if write_to_disk:
            make_folder(folder)
            step = integer_step(purge_step)
            self._sink = Sink(Destination(folder, step, is_default_folder=not chosen_dir))
        else:
            self._sink = Sink(FixedDestination(provtrack.Run(), folder))

    @classmethod
    def _of(cls, destination: FixedDestination) -> Self:
        """Return a writer for a run that another adapter has chosen."""
        writer = cls(destination.name, write_to_disk=False)
        writer._sink = Sink(destination)
        make_folder(destination.name)
        return writer

    @property
    def scalar_dict(self) -> dict[str, list[list[Any]]]:
        """The time, step and value of all that `add_scalars` got since the last export."""
        return {
            os.path.join(self.log_dir, name): points
            for name, points in self._sink.read_last(self._unexported).items()
        }

    @scalar_dict.setter
    def scalar_dict(self, _: object) -> None:
        self._unexported.clear()  # scripts assign {}, to free the real writer's memory

    @functools.cached_property
    def default_bins(self) -> list[float]:
        """The edges of the real writers' histograms, which scripts pass to NumPy."""
        edges = [1e-12]
        while edges[-1] * 1.1 < 1e20:
            edges.append(edges[-1] * 1.1)
        return [*(-edge for edge in reversed(edges)), 0, *edges]

    def get_logdir(self) -> str | os.PathLike[str]:
        """Return the writer's folder."""
        return self.log_dir

    def add_scalar(
        self,
        tag: str,
        scalar_value: Any,
        global_step: Any = None,
        walltime: float | None = None,
        new_style: bool = False,
        double_precision: bool = False,
    ) -> None:
        """Log a metric.

        Args:
            tag, scalar_value: Its name, and a number or an array or tensor of one element.
            global_step, walltime: The step, and the time in Unix seconds.
            new_style, double_precision: Ignored.
        """
        self._sink.log({tag: as_number(scalar_value)}, global_step, walltime)

    def add_scalars(
        self,
        main_tag: str,
        tag_scalar_dict: Mapping[str, Any],
        global_step: Any = None,
        walltime: float | None = None,
    ) -> None:
        """Log several metrics, each as `<main_tag>/<tag>`.

        Args:
            main_tag, tag_scalar_dict: The prefix of their names, and their values by tag.
            global_step, walltime: The step, and the time in Unix seconds.
        """
        values = {f"{main_tag}/{tag}": as_number(value) for tag, value in tag_scalar_dict.items()}
        self._sink.log(values, global_step, walltime)
        self._unexported.update(values.keys())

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
            run_name: The end of a child run's name. It is `name` in tensorboardX.
            hparam_domain_discrete: Ignored, with a warning.
        """
        warn_ignored(
            "SummaryWriter.add_hparams", {"hparam_domain_discrete": hparam_domain_discrete}
        )
        self._sink.log_hparams(hparam_dict, metric_dict or {}, run_name, global_step)

    def add_text(
        self, tag: str, text_string: str, global_step: Any = None, walltime: float | None = None
    ) -> None:
        """Log a text.

        Args:
            tag, text_string: Its name, and the text.
            global_step, walltime: The step, and the time in Unix seconds.
        """
        self._sink.log({tag: text_string}, global_step, walltime)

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
        self._sink.run().log_model(model, example_input=example)

    def add_onnx_graph(self, prototxt: str) -> None:
        """Record an ONNX file as an output of the kind `model`.

        Args:
            prototxt: The file's path.
        """
        self._sink.run().log_artifact(prototxt, kind="model")

    def add_openvino_graph(self, xmlname: str) -> None:
        """Record an OpenVINO file as an output of the kind `model`.

        Args:
            xmlname: The file's path.
        """
        self._sink.run().log_artifact(xmlname, kind="model")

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

    @contextlib.contextmanager
    def use_metadata(
        self, *, global_step: Any = None, walltime: float | None = None
    ) -> Iterator[Self]:
        """Give a step and a time to the calls in a `with` block that have none.

        Args:
            global_step, walltime: The step, and the time in Unix seconds.
        """
        with self._sink.defaults(global_step, walltime):
            yield self

    def export_scalars_to_json(self, path: str | os.PathLike[str]) -> None:
        """Write `scalar_dict` to a file, and empty it.

        Args:
            path: The file.
        """
        with open(path, "w", encoding="utf-8") as file:
            json.dump(self.scalar_dict, file)
        self._unexported.clear()

    def flush(self) -> None:
        """Return once everything logged so far is on disk."""
        self._sink.flush()

    def close(self) -> None:
        """Close the writer. If it is the last of a run that writers started, the run ends."""
        self._sink.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getattr__(self, name: str) -> Any:
        """Give the file writers, which scripts may assign, and stand in for any later method."""
        if name in ("file_writer", "all_writers"):
            if self._sink.is_closed:
                return None
            writer = self._get_file_writer()
            return writer if name == "file_writer" else {writer.get_logdir(): writer}
        if not name.startswith(("add_", "export_")):
            raise AttributeError(f"'SummaryWriter' object has no attribute {name!r}")
        return UnsupportedName(f"SummaryWriter.{name}")

    def _get_file_writer(self) -> FileWriter:
        """Scripts and subclasses call this, although it is private in the real writers too."""
        return FileWriter._of(self._sink, str(self.log_dir))
