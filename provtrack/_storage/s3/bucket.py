"""The keys under one prefix, through pyarrow's S3 filesystem."""

import contextlib
import os
import posixpath
import re
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from typing import BinaryIO, NamedTuple, TypeVar

import pyarrow.fs

from provtrack._errors import ProvtrackError
from provtrack._storage.s3.address import Address

T = TypeVar("T")

MAX_BYTES = 10_000 * (10 << 20)  # S3 takes 10,000 parts, and pyarrow's are 10 MiB
_CHUNK_BYTES = 40 << 20
_FOOTER_GUESS_BYTES = 64 << 10
_THREADS = 8
_POLL_S = 0.05
_NO_METADATA = "AWS_EC2_METADATA_DISABLED"
_KEY_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
_ENVIRONMENT_LOCK = threading.Lock()
_REFUSALS = ("ACCESS_DENIED", "SIGNATURE", "ACCESS_KEY", "TOKEN", "status 401", "status 403")
_UNEXPLAINED = re.compile(r"AWS Error (ACCESS_DENIED|.*status 40[03]\)) during HeadObject")
_RENEW = "Renew the keys and AWS_SESSION_TOKEN, or log in again, as by `aws sso login`."


class BucketError(ProvtrackError):
    """A request failed. It is no `OSError`, which readers take for one damaged file and skip."""


class MissingKeyError(FileNotFoundError):
    """The bucket has no such key."""


class KeyVersion(NamedTuple):
    """Tells the versions of a key apart."""

    size_bytes: int
    modified_s: int


class Bucket:
    """Lists, reads and writes keys, which are given relative to the store's prefix."""

    def __init__(self, address: Address) -> None:
        self.address = address
        self._files = _connect(address, attempts=4, timeout_s=30)

    def top_level(self) -> set[str]:
        """List the names under the prefix. It tries only once, so a wrong setting fails fast."""
        files = _connect(self.address, attempts=1, timeout_s=5)
        # Nothing is asked about the bucket itself, since the keys may be limited to the prefix.
        with self._translate_errors("list"):
            try:
                infos = files.get_file_info(pyarrow.fs.FileSelector(self.address.base))
            except FileNotFoundError:
                return set()
        return {info.base_name for info in infos}

    def list(self, folder: str) -> dict[str, KeyVersion]:
        """List every key below the folder."""
        selector = pyarrow.fs.FileSelector(self._path(folder), allow_not_found=True, recursive=True)
        with self._translate_errors("list"):
            infos = self._files.get_file_info(selector)
        start = len(self._path(""))
        return {info.path[start:]: _stamp(info) for info in infos if info.is_file}

    def stamp(self, key: str) -> KeyVersion | None:
        with contextlib.suppress(MissingKeyError), self._translate_errors("read", key):
            info = self._files.get_file_info(self._path(key))
            return _stamp(info) if info.is_file else None
        return None

    def read(self, key: str) -> Iterator[bytearray]:
        with (
            self._translate_errors("read", key),
            self._files.open_input_file(self._path(key)) as file,
        ):
            size_bytes = file.size()
            for start in range(0, size_bytes, _CHUNK_BYTES):
                # If the key has gone or shrunk since it was opened, pyarrow fails obscurely when
                # the server's answer overflows the buffer, or else leaves zeros at its end.
                chunk = bytearray(min(size_bytes - start, _CHUNK_BYTES))
                try:
                    file.readinto(chunk)
                except OSError:
                    self._check_not_shrunk(key, size_bytes)
                    raise
                if chunk[-1] == 0:
                    self._check_not_shrunk(key, size_bytes)
                yield chunk

    def read_bytes(self, key: str) -> bytes:
        return b"".join(self.read(key))

    def read_parquet_footer(self, key: str) -> bytes | None:
        """Read the end of a Parquet file, from its footer on. None if it ends like no such file."""
        with (
            self._translate_errors("read", key),
            self._files.open_input_file(self._path(key)) as file,
        ):
            size_bytes = file.size()
            start = max(size_bytes - _FOOTER_GUESS_BYTES, 0)
            tail: bytes = file.read_at(size_bytes - start, start)
            length = int.from_bytes(tail[-8:-4], "little") + 8
            if not tail.endswith(b"PAR1") or length > size_bytes:
                return None
            if length > len(tail):
                tail = file.read_at(length - len(tail), size_bytes - length) + tail
            return tail[-length:]

    def write(self, key: str, source: BinaryIO, on_bytes: Callable[[int], None]) -> None:
        """Upload a key, which appears whole or not at all. `on_bytes` may raise to give up."""
        chunk = source.read(_CHUNK_BYTES)
        with self._translate_errors("write to"):
            stream = self._files.open_output_stream(self._path(key), compression=None)
        while True:
            with self._translate_errors("write to"):
                stream.write(chunk)
                stream.flush()  # or the whole file would queue up in memory
            try:
                size_bytes, chunk = len(chunk), source.read(_CHUNK_BYTES)
                if not chunk:
                    break
                on_bytes(size_bytes)
            except BaseException:
                # pyarrow cannot abort: a stream that is dropped publishes what it has so far.
                with contextlib.suppress(OSError):
                    stream.close()
                    self._files.delete_file(self._path(key))
                raise
        with self._translate_errors("write to"):
            stream.close()
        on_bytes(size_bytes)

    def delete(self, key: str) -> None:
        with contextlib.suppress(MissingKeyError), self._translate_errors("delete from", key):
            self._files.delete_file(self._path(key))

    def _check_not_shrunk(self, key: str, size_bytes: int) -> None:
        stamp = self.stamp(key)
        if stamp is None or stamp.size_bytes < size_bytes:
            raise FileNotFoundError(key)

    def _path(self, key: str) -> str:
        return f"{self.address.base}/{key}"

    @contextlib.contextmanager
    def _translate_errors(self, verb: str, key: str | None = None) -> Iterator[None]:
        """Give the `key` if the block begins by asking for it with HEAD."""
        try:
            yield
        except OSError as error:
            # NO_SUCH_KEY is the error if the key was deleted after it was opened.
            is_missing = isinstance(error, FileNotFoundError) or "NO_SUCH_KEY" in str(error)
            if key is not None and _UNEXPLAINED.search(str(error)):
                # An answer to HEAD gives no reason, but one to a listing does. And AWS refuses a
                # missing key to those who may list only a prefix.
                is_missing = key not in self.list(posixpath.dirname(key))
            if is_missing:
                raise MissingKeyError(f"A file of {self.address} has gone. Try again.") from None
            reason = _reason(self.address, str(error))
            raise BucketError(f"Cannot {verb} {self.address}: {reason}") from None


def in_parallel(
    job: Callable[[T], object], items: Iterable[T], on_failure: Callable[[], None] = lambda: None
) -> None:
    """Run jobs on threads, to hide their latency. After a failure or Ctrl-C, none is begun."""
    pool = ThreadPoolExecutor(_THREADS, thread_name_prefix="provtrack-s3")
    try:
        for future in [pool.submit(job, item) for item in items]:
            # A Ctrl-C that one of Arrow's threads takes would not end a wait without a limit.
            while not future.done():
                wait([future], _POLL_S)
            future.result()
    except BaseException:
        on_failure()
        raise
    finally:
        pool.shutdown(cancel_futures=True)


def _connect(address: Address, *, attempts: int, timeout_s: float) -> pyarrow.fs.FileSystem:
    if not hasattr(pyarrow.fs, "S3FileSystem"):
        raise BucketError("This build of pyarrow has no S3. Install the one from PyPI.")
    access_key, secret_key = address.keys or (None, None)
    options: dict[str, object] = {}
    if int(pyarrow.__version__.partition(".")[0]) >= 21:
        options["tls_ca_file_path"] = address.ca_file
        options["allow_delayed_open"] = True  # one request for a small file, not three
    elif address.ca_file is not None and address.scheme == "https":
        raise BucketError(
            f"pyarrow {pyarrow.__version__} cannot be given the CA file {address.ca_file!r}. "
            "Install pyarrow 21 or later, or name the file in SSL_CERT_FILE instead."
        )
    with _metadata_off_by_default():
        return pyarrow.fs.S3FileSystem(
            access_key=access_key,
            secret_key=secret_key,
            region=address.region,
            scheme=address.scheme,
            endpoint_override=address.endpoint,
            connect_timeout=timeout_s,
            request_timeout=timeout_s,
            retry_strategy=pyarrow.fs.AwsStandardS3RetryStrategy(attempts),
            **options,
        )


@contextlib.contextmanager
def _metadata_off_by_default() -> Iterator[None]:
    """The SDK decides, as a client is made, whether to ask EC2's metadata address for keys."""
    with _ENVIRONMENT_LOCK:
        given = os.environ.get(_NO_METADATA)
        if (given or "").lower() != "false":
            os.environ[_NO_METADATA] = "true"
        try:
            yield
        finally:
            if given is None:
                del os.environ[_NO_METADATA]
            else:
                os.environ[_NO_METADATA] = given


def _stamp(info: pyarrow.fs.FileInfo) -> KeyVersion:
    return KeyVersion(info.size, (info.mtime_ns or 0) // 10**9)


def _reason(address: Address, error: str) -> str:
    """Explain an error from its code alone, since a server's own words may repeat the keys."""
    match = re.search(r"AWS Error (\w+(?: \(HTTP status \d+\))?)", error)
    code = match[1] if match else "UNKNOWN"
    region = re.search(r"bucket is located in '([\w-]+)'", error)
    if region:
        return f"the bucket is in {region[1]}. Set AWS_REGION to that."
    if "NO_SUCH_BUCKET" in error:
        return f"{address.server} has no bucket {address.bucket!r}. Check the name, or create it."
    if re.search("ExpiredToken|TokenRefreshRequired", error):
        return f"{address.server} says that the session token has expired (ExpiredToken). {_RENEW}"
    if "InvalidToken" in error:
        return f"{address.server} says that the session token is not valid (InvalidToken). {_RENEW}"
    if code == "REQUEST_TIME_TOO_SKEWED":
        return f"this machine's clock differs too much from that of {address.server}. Set it."
    if any(refusal in code for refusal in _REFUSALS):
        keys = "the keys in the URL" if address.keys else " and ".join(_KEY_VARIABLES)
        refused = f"{address.server} refused the credentials ({code})."
        if address.keys or all(map(os.environ.get, _KEY_VARIABLES)):
            return f"{refused} Check {keys}, and their rights."
        profile = os.environ.get("AWS_PROFILE") or "default"
        return f"{refused} Set both {keys}, or check the AWS profile {profile!r}."
    if code in ("NETWORK_CONNECTION", "REQUEST_TIMEOUT"):
        cause = re.search(r"curlCode: \d+, ([\w' -]+)", error)
        detail = f" ({cause[1].strip()})" if cause else ""
        return (
            f"{address.server} cannot be reached{detail}. "
            "Check the network, and AWS_ENDPOINT_URL or endpoint_override."
        )
    return f"{address.server} answered {code}. Check that it is an S3 endpoint, and try again."
