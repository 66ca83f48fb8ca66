"""Keys that are limited to a prefix, or that expire, against a mock that answers as AWS does."""

import http.server
import threading
from urllib.parse import parse_qs, unquote, urlsplit

import pytest

import provtrack
from provtrack._storage.s3.address import Address
from provtrack._storage.s3.bucket import Bucket, MissingKeyError
from tests.storage.s3.runs import save
from tests.storage.s3.servers import HAS_PYARROW_21, _Handler
from tests.support import only_run

pytestmark = pytest.mark.skipif(not HAS_PYARROW_21, reason="the mock takes no upload in parts")
PREFIX = "home/team/"
URL = f"s3://lab/{PREFIX}"


class Handler(_Handler):
    """Allows what is under the prefix. With such a policy, a missing key is refused."""

    def answer(self):
        url, body, keys = urlsplit(self.path), self.body(), self.server.keys
        key, query = unquote(url.path).removeprefix("/lab").lstrip("/"), parse_qs(url.query)
        prefix = query.get("prefix", [""])[0]
        if self.server.has_expired:
            self.refuse(400, "ExpiredToken")
        elif "list-type" in query and prefix.startswith(PREFIX):
            self.send(200, self.listing(prefix, is_flat="delimiter" in query))
        elif self.command == "PUT" and key.startswith(PREFIX):
            is_chunked = "aws-chunked" in (self.headers["Content-Encoding"] or "")
            for _ in range(is_chunked + (self.headers["Transfer-Encoding"] == "chunked")):
                body = without_chunk_marks(body)
            keys[key] = body
            self.send(200)
        elif key not in keys:
            self.refuse(403, "AccessDenied")
        elif self.command == "DELETE":
            del keys[key]
            self.send(204)
        else:
            self.send(200, keys[key])

    def listing(self, prefix, *, is_flat):
        entries = set()
        for key, data in self.server.keys.copy().items():
            folder, slash, _ = key.removeprefix(prefix).partition("/")
            if key.startswith(prefix) and is_flat and slash:
                entries.add(f"<CommonPrefixes><Prefix>{prefix}{folder}/</Prefix></CommonPrefixes>")
            elif key.startswith(prefix):
                entries.add(f"<Contents><Key>{key}</Key><Size>{len(data)}</Size></Contents>")
        return f"<ListBucketResult>{''.join(sorted(entries))}</ListBucketResult>".encode()

    def refuse(self, status, code):
        self.send(status, f"<Error><Code>{code}</Code><Message>No.</Message></Error>".encode())

    def send(self, status, body=b""):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_GET = do_HEAD = do_PUT = do_DELETE = answer


def without_chunk_marks(body):
    data = b""
    while True:
        mark, _, body = body.partition(b"\r\n")
        size = int(mark.partition(b";")[0], 16)
        if not size:
            return data
        data, body = data + body[:size], body[size + 2 :]


@pytest.fixture
def aws(monkeypatch):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.keys, server.has_expired = {}, False
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        yield server
        server.shutdown()


def test_keys_that_are_limited_to_a_prefix_sync_and_read(cli, aws):
    save("r")
    assert cli("sync", URL).out.startswith("Synced 1 run")
    assert only_run(URL).metrics().equals(only_run().metrics())
    bucket = Bucket(Address.parse(URL))
    bucket.delete("runs/r/gone")
    assert bucket.stamp("runs/r/gone") is None
    with pytest.raises(MissingKeyError):
        bucket.read_bytes("runs/r/gone")
    assert "refused the credentials" in cli("sync", "s3://lab/home/other").refusal


def test_an_expired_token_is_named_at_the_start_and_midway(cli, aws):
    save("r")
    assert cli("sync", URL).status == 0
    view = only_run(URL)
    aws.has_expired = True
    for command in ["sync", URL], ["runs", "--store", URL]:
        assert "the session token has expired" in cli(*command).refusal
    with pytest.raises(provtrack.ProvtrackError, match="the session token has expired"):
        view.metrics()
    with pytest.raises(provtrack.ProvtrackError, match="the session token has expired"):
        Bucket(Address.parse(URL)).read_bytes("store.json")
