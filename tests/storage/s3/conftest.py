import os
import uuid
from dataclasses import dataclass

import pyarrow.fs
import pytest

from tests.storage.s3.servers import BUCKET, ENVIRONMENT, Relay, seaweedfs


@dataclass
class Prefix:
    name: str
    relay: Relay
    files: pyarrow.fs.S3FileSystem
    direct: str  # the endpoint, past the relay

    @property
    def url(self):
        return f"s3://{BUCKET}/{self.name}"

    def path(self, key):
        return f"{BUCKET}/{self.name}/{key}"

    def sizes(self):
        selector = pyarrow.fs.FileSelector(self.path(""), recursive=True)
        found = self.files.get_file_info(selector)
        return {each.path.removeprefix(self.path("")): each.size for each in found if each.is_file}

    def put(self, key, data):
        with self.files.open_output_stream(self.path(key)) as stream:
            stream.write(data)

    def asked(self, method):
        """The keys of such requests since the last call."""
        keys = [key.removeprefix(f"{self.name}/") for key in self.relay.keys(method)]
        self.relay.requests.clear()
        return keys


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with seaweedfs(tmp_path_factory.mktemp("weed")) as port_and_files:
        yield port_and_files


@pytest.fixture(autouse=True)
def _own_settings(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
        monkeypatch.setenv(name, os.devnull)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def s3(server, monkeypatch):
    port, files = server
    with Relay(port) as relay:
        monkeypatch.setenv("AWS_ENDPOINT_URL", relay.url)
        yield Prefix(f"{uuid.uuid4().hex}/my runs", relay, files, f"http://127.0.0.1:{port}")
