"""TensorBoard through PyTorch's `SummaryWriter`, which takes one value at a time.

It is read through the Rust data server, as the `tensorboard` command reads by default.
"""

import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

from torch.utils.tensorboard import SummaryWriter

from benchmarks.workload import Series

_POLL_S = 0.001  # TensorBoard's own launcher sleeps for half a second, which is not the server's
_TIMEOUT_S = 60
_ALL_POINTS = 2**31 - 1


class Tracker:
    stored_as = "float32"

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        # The default queue of ten makes nearly every call wait for the writing thread.
        self._writer = SummaryWriter(str(folder), max_queue=10_000_000)
        self.log_one = self._writer.add_scalar

    def log(self, values: dict[str, float], step: int) -> None:
        for name, value in values.items():
            self._writer.add_scalar(name, value, step)

    def finish(self) -> None:
        self._writer.close()

    def read(self, name: str) -> Series:
        """Start a server that keeps every point, wait for its first load, and ask for a series."""
        import tensorboard_data_server

        with tempfile.TemporaryDirectory() as scratch:
            port_file = Path(scratch, "port")
            command = [
                tensorboard_data_server.server_binary(),
                *(f"--logdir={self._folder}", "--reload=once", "--samples-per-plugin=scalars=all"),
                *("--host=127.0.0.1", "--port=0", f"--port-file={port_file}"),
                *("--die-after-stdin", "--verbose"),
            ]
            pipes: Any = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
            with subprocess.Popen(command, text=True, **pipes) as server:
                try:
                    # Until then it answers with as much as it has loaded.
                    if not any("Finished load cycle" in line for line in server.stderr):
                        raise RuntimeError("The data server ended before it had loaded the run.")
                    return _ask(_port(port_file), name)
                finally:
                    server.kill()


def _port(file: Path) -> int:
    deadline = time.monotonic() + _TIMEOUT_S
    while not (file.exists() and file.read_text().endswith("\n")):
        if time.monotonic() > deadline:
            raise RuntimeError(f"The data server gave no port within {_TIMEOUT_S} s.")
        time.sleep(_POLL_S)
    return int(file.read_text())


def _ask(port: int, name: str) -> Series:
    """The request of TensorBoard's own client, without the object that it makes of each point."""
    import grpc
    from tensorboard.data import grpc_provider
    from tensorboard.data.proto import data_provider_pb2

    request = data_provider_pb2.ReadScalarsRequest()
    request.plugin_filter.plugin_name = "scalars"
    request.run_tag_filter.tags.names.append(name)
    request.downsample.num_points = _ALL_POINTS
    options = [("grpc.max_receive_message_length", -1)]
    with grpc.insecure_channel(f"127.0.0.1:{port}", options) as channel:
        (run,) = grpc_provider.make_stub(channel).ReadScalars(request).runs
    (tag,) = run.tags
    return list(tag.data.step), list(tag.data.value)
