"""TensorBoard: a `SummaryWriter` with the arguments of torch's and of tensorboardX's.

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
"""

import sys
from types import ModuleType

from provtrack.integrations._calls import UnsupportedName
from provtrack.integrations.tensorboard import global_writer as global_writer
from provtrack.integrations.tensorboard import summary as summary
from provtrack.integrations.tensorboard import writer as writer
from provtrack.integrations.tensorboard._file_writer import FileWriter as FileWriter
from provtrack.integrations.tensorboard._global_writer import (
    GlobalSummaryWriter as GlobalSummaryWriter,
)
from provtrack.integrations.tensorboard._writer import SummaryWriter

__all__ = ["SummaryWriter"]
__version__ = "2.6.5"  # the release of tensorboardX that this is tested against

RecordWriter, TorchVis = UnsupportedName("RecordWriter"), UnsupportedName("TorchVis")


def _add_modules(*names: str) -> None:
    """Make importable the modules with which tensorboardX encodes its files. Their names warn."""
    for name in names:
        module = globals()[name] = sys.modules[f"{__name__}.{name}"] = ModuleType(name)
        vars(module)["__getattr__"] = UnsupportedName(name).__getattr__


_add_modules("comet_utils", "crc32c", "embedding", "event_file_writer", "onnx_graph", "proto")
_add_modules("openvino_graph", "record_writer", "torchvis", "utils", "visdom_writer", "x2num")
