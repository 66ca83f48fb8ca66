"""SeaweedFS on loopback, and a relay in front of it that sees requests and can cut them off."""

import contextlib
import http.client
import http.server
import itertools
import json
import os
import random
import shutil
import socket
import subprocess
import threading
from pathlib import Path
from urllib.parse import unquote

import pyarrow.fs
import pytest

from tests.support import ROOT, wait_until

ACCESS_KEY, SECRET_KEY = "TESTACCESSKEY", "test/secret+key"
BUCKET = "lab"
HAS_PYARROW_21 = int(pyarrow.__version__.partition(".")[0]) >= 21
ENVIRONMENT = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ACCESS_KEY_ID": ACCESS_KEY,
    "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
    "AWS_REGION": "us-east-1",
}


def free_ports(count):
    """Below those that the system hands out, so that none is taken while the server starts."""

    def is_free(port):
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return True
        return False

    start = random.SystemRandom().randrange(20_000, 29_000)
    return list(itertools.islice(filter(is_free, itertools.count(start)), count))


@contextlib.contextmanager
def seaweedfs(folder):
    """Yields its S3 port, and a filesystem that reaches it directly."""
    weed = shutil.which("weed") or shutil.which("weed", path=ROOT / ".venv-s3" / "bin")
    if weed is None:
        pytest.skip("needs `weed`: micromamba create -y -p .venv-s3 -c conda-forge seaweedfs")
    credentials = [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]
    identity = {"name": "test", "credentials": credentials, "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    parts = ("master", "volume", "filer", "s3")
    names = [f"{part}.port{kind}" for part in parts for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = [
        *(weed, "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"),
        *("-master.telemetry=false", "-master.volumeSizeLimitMB=256", "-volume.max=40"),
        *("-s3", "-s3.config=s3.json", "-s3.port.iceberg=0"),
        *("-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock"),
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        files = pyarrow.fs.S3FileSystem(
            access_key=ACCESS_KEY,
            secret_key=SECRET_KEY,
            region="us-east-1",
            endpoint_override=f"http://127.0.0.1:{ports['s3.port']}",
            allow_bucket_creation=True,
            **({"allow_delayed_open": True} if HAS_PYARROW_21 else {}),
        )
    with open(folder / "log", "wb") as log:
        environment = {"PATH": os.defpath, "HOME": str(folder)}
        server = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)

    def takes_a_file():
        assert server.poll() is None, (folder / "log").read_text()
        with contextlib.suppress(OSError):
            files.create_dir(BUCKET)
            with files.open_output_stream(f"{BUCKET}/ready") as stream:
                stream.write(b"yes")
            return True
        return False

    try:
        wait_until(takes_a_file, 120)
        yield ports["s3.port"], files
    finally:
        server.kill()
        server.wait()
        for part in parts:  # it has no option to put these anywhere else
            port = ports[f"{part}.port.grpc"]
            Path(f"/tmp/seaweedfs-{part}-grpc-{port}.sock").unlink(missing_ok=True)


class Relay(http.server.ThreadingHTTPServer):
    """`before(method, key)` runs ahead of each request. If it returns true, that is dropped."""

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream, self.requests = port, []
        self.before = lambda method, key: False
        self.url = f"http://127.0.0.1:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def keys(self, method):
        return [key for each, key in self.requests if each == method and key]


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        body = self.body()
        key = unquote(self.path.partition("?")[0]).removeprefix(f"/{BUCKET}").strip("/")
        self.server.requests.append((self.command, key))
        if body is None or self.server.before(self.command, key):
            self.close_connection = True
            return
        upstream = http.client.HTTPConnection("127.0.0.1", self.server.upstream)
        with contextlib.closing(upstream), contextlib.suppress(ConnectionError):
            upstream.request(self.command, self.path, body, dict(self.headers))
            answer = upstream.getresponse()
            data = answer.read()
            self.send_response_only(answer.status)
            headers = {name.lower(): value for name, value in answer.getheaders()}
            headers.pop("transfer-encoding", None)
            for name, value in ({"content-length": len(data)} | headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(data)

    def body(self):
        """As it was sent, chunk marks included. None if the sender died first."""
        if self.headers["Transfer-Encoding"] != "chunked":
            data = self.rfile.read(size := int(self.headers["Content-Length"] or 0))
            return data if len(data) == size else None
        parts = []
        while line := self.rfile.readline():
            parts += [line, self.rfile.read((size := int(line, 16)) + 2)]
            if size == 0:
                return b"".join(parts)
        return None

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def log_message(self, *_):
        pass
