"""`FileWriter`, which takes ready-made summaries. Scripts use it to write their hparams."""

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

from provtrack.integrations._adapter import decorate_methods, warn_unsupported
from provtrack.integrations._calls import UnsupportedName, tolerant
from provtrack.integrations.tensorboard._runs import Destination
from provtrack.integrations.tensorboard._sink import Sink, make_folder

# A real library's `hparams` has imported its own one of these.
_HPARAMS_MODULES = (
    "tensorboard.plugins.hparams.plugin_data_pb2",
    "tensorboardX.proto.plugin_hparams_pb2",
)


class HParams(NamedTuple):
    """Stands in for a summary of the hparams plugin."""

    params: dict[str, Any]


@decorate_methods(tolerant("FileWriter"), "add_", "flush", "close")
class FileWriter:
    """Records the scalars and hparams in summaries, as a `SummaryWriter` of its folder would."""

    event_writer = UnsupportedName("FileWriter.event_writer")

    def __init__(self, log_dir: Any = None, *_: Any, logdir: Any = None, **__: Any) -> None:
        self._folder: str = os.fspath(log_dir or logdir)
        make_folder(self._folder)
        self._sink = Sink(Destination(self._folder, None, is_default_folder=False))

    @classmethod
    def _of(cls, sink: Sink, folder: str) -> Self:
        writer = cls.__new__(cls)
        writer._sink, writer._folder = sink, folder
        return writer

    def get_logdir(self) -> str:
        return self._folder

    def add_summary(
        self, summary: Any, global_step: Any = None, walltime: float | None = None
    ) -> None:
        if isinstance(summary, UnsupportedName):  # the call that made it has warned
            return
        if isinstance(summary, HParams):
            self._sink.log_hparams(summary.params, {}, None, global_step)
            return
        for value in summary.value:
            plugin = value.metadata.plugin_data
            if value.HasField("simple_value"):
                self._sink.log({value.tag: value.simple_value}, global_step, walltime)
            elif plugin.plugin_name == "hparams":
                self._sink.log_hparams(_decode_hparams(plugin.content), {}, None, global_step)
            else:
                remedy = "Use the SummaryWriter's method for it."
                warn_unsupported("A ready-made summary other than a scalar or hparams", remedy)

    def add_event(self, event: Any, step: Any = None, walltime: float | None = None) -> None:
        if event.HasField("summary"):
            self.add_summary(event.summary, event.step if step is None else step, walltime)
        else:
            warn_unsupported("An event with no summary")

    def add_graph(self, *args: Any, **kwargs: Any) -> None:
        warn_unsupported("A ready-made graph", "Use the SummaryWriter's method for it.")

    add_onnx_graph = add_openvino_graph = add_graph

    @contextlib.contextmanager
    def use_metadata(
        self, *, global_step: Any = None, walltime: float | None = None
    ) -> Iterator[Self]:
        with self._sink.defaults(global_step, walltime):
            yield self

    def flush(self) -> None:
        self._sink.flush()

    def close(self) -> None:
        self._sink.close()

    def reopen(self) -> None:
        self._sink.run()


def _decode_hparams(content: bytes) -> dict[str, Any]:
    module = next(sys.modules[name] for name in _HPARAMS_MODULES if name in sys.modules)
    hparams = module.HParamsPluginData.FromString(content).session_start_info.hparams
    params = {}
    for name, value in hparams.items():
        plain = getattr(value, value.WhichOneof("kind"))
        is_whole = isinstance(plain, float) and plain.is_integer() and abs(plain) <= 2**53
        params[name] = int(plain) if is_whole else plain  # every number is written as a double
    return params
