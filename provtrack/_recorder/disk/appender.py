"""A numbered series of append-only files, each with one writer."""

import contextlib
import io
import math
import os
from collections.abc import Callable
from pathlib import Path

from provtrack._format.sharing import make_folder, share


class Appender:
    """Appends to one file until it is full or a write fails, and then begins the next."""

    def __init__(
        self,
        next_path: Callable[[], Path],
        on_close: Callable[[Path], None],
        max_bytes: float = math.inf,
        seal: bytes = b"",
    ) -> None:
        self._next_path = next_path
        self._on_close = on_close
        self._max_bytes = max_bytes
        self._seal = seal
        self._file: io.FileIO | None = None
        self.path: Path | None = None
        self.size_bytes = 0

    def append(self, data: bytes) -> None:
        """Hand all of `data` to the OS, or raise OSError."""
        file = self._file or self._open()
        try:
            written = file.write(data)
            while written < len(data):
                written += file.write(data[written:])
        except (OSError, ValueError) as error:  # ValueError: a signal handler has closed it
            if file is self._file:
                # If this fails too, readers skip the torn end and drop what the retry repeats.
                with contextlib.suppress(OSError):
                    file.truncate(self.size_bytes)
                self.close()
            raise OSError(*error.args) from None
        self.size_bytes += written
        if self.size_bytes >= self._max_bytes:
            self.close()

    def is_unlinked(self) -> bool:
        """Return whether the file was deleted. Writes to it would succeed, and go nowhere."""
        try:
            return self._file is not None and os.fstat(self._file.fileno()).st_nlink == 0
        except (OSError, ValueError):
            return False

    def close(self) -> None:
        file, path, size_bytes = self._file, self.path, self.size_bytes
        self._file = self.path = None
        if file is None or path is None:
            return
        if size_bytes and self._seal:
            with contextlib.suppress(OSError):
                if file.write(self._seal) < len(self._seal):
                    file.truncate(size_bytes)
        with contextlib.suppress(OSError):
            file.close()
        if size_bytes:
            self._on_close(path)
        else:  # or each retry on a full disk would leave an empty file
            with contextlib.suppress(OSError):
                path.unlink()

    def disown(self) -> None:
        """In a forked child, let go of the parent's file without writing to it."""
        if self._file is not None:
            self._file.close()

    def _open(self) -> io.FileIO:
        path = self._next_path()
        make_folder(path.parent)
        # FileIO adds the flags that differ between systems, such as O_BINARY on Windows.
        file = io.FileIO(path, "a", opener=lambda _, flags: os.open(path, flags | os.O_EXCL, 0o666))
        share(path)
        self._file, self.path, self.size_bytes = file, path, 0
        return file
