import os
import socket
import traceback
from pathlib import Path

import pyarrow.fs
import pytest

import provtrack
from tests.storage.s3.runs import save
from tests.storage.s3.servers import ACCESS_KEY, BUCKET, SECRET_KEY, free_ports

WRITES = [
    *(["tag", "r", "t"], ["rm", "r", "--yes"], ["gc"], ["compact"], ["import", "."], ["demo"]),
    *(["run", "--", "true"], ["reproduce", "r", "--execute"]),
]


@pytest.mark.parametrize("command", WRITES, ids=lambda command: command[0])
def test_a_command_that_writes_refuses_a_bucket_and_gives_the_remedy(cli, command):
    if command == ["demo"]:
        pytest.importorskip("torch")
    said = cli("--store", "s3://KEY:hush/hush@lab/runs?region=eu-west-1", *command).refusal
    assert "'s3://lab/runs' is in S3, where only `provtrack sync` writes. Use a directory" in said


@pytest.mark.parametrize("kind", [str, Path])
def test_start_run_refuses_a_bucket_and_makes_no_directory(kind):
    with pytest.raises(provtrack.ProvtrackError, match="provtrack sync") as caught:
        provtrack.start_run(store=kind("s3://KEY:hush@lab/runs"))
    assert ("hush" in str(caught.value), os.listdir()) == (False, [])


@pytest.mark.parametrize(
    ("url", "remedy"),
    [
        ("s3://", "s3://BUCKET/PREFIX"),
        ("s3://KEY:hush@", "s3://BUCKET/PREFIX"),
        ("s3://KEY:hush/lab", "s3://BUCKET/PREFIX"),
        ("s3://lab/a/../b", "plain path"),
        ("s3://lab/a%00", "plain path"),
        ("s3://lab/" + "x" * 701, "Shorten"),
        ("s3://lab?secret_key=hush", "no option 'secret_key'"),
        ("s3://lab?scheme=ftp", "http or https"),
        ("s3://lab?region=a/b", "not a region"),
        ("s3://lab?endpoint_override=http://KEY:hush@127.0.0.1:1", "no keys in it"),
        ("gs://KEY:hush@lab", "not a local path"),
    ],
    ids=lambda value: value[:30],
)
def test_a_url_that_cannot_be_used_is_explained_without_its_secret(cli, url, remedy):
    said = cli("runs", "--store", url).refusal
    assert (remedy in said, "hush" in said) == (True, False)


@pytest.mark.parametrize(("given", "in_force"), [(None, "true"), ("", "true"), ("false", "false")])
def test_the_sdk_looks_up_no_metadata_unless_it_is_told_to(monkeypatch, given, in_force):
    def record(**options):
        raise InterruptedError(os.environ["AWS_EC2_METADATA_DISABLED"])

    monkeypatch.setattr(pyarrow.fs, "S3FileSystem", record)
    monkeypatch.delenv("AWS_EC2_METADATA_DISABLED")
    if given is not None:
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", given)
    with pytest.raises(InterruptedError, match=f"^{in_force}$"):
        provtrack.open_store("s3://lab/runs")
    assert os.environ.get("AWS_EC2_METADATA_DISABLED") == given


@pytest.mark.slow
def test_an_endpoint_that_is_closed_or_silent_is_one_line(cli):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        for port in (*free_ports(1), silent.getsockname()[1]):
            url = f"s3://lab/runs?endpoint_override=127.0.0.1:{port}&scheme=http"
            assert (
                f"http://127.0.0.1:{port} cannot be reached" in cli("runs", "--store", url).refusal
            )


@pytest.mark.slow
@pytest.mark.parametrize("variable", ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"])
def test_wrong_credentials_are_one_line_after_one_request(cli, s3, monkeypatch, variable):
    save("r")
    monkeypatch.setenv(variable, "hush")
    for command in (["sync", s3.url], ["runs", "--store", s3.url]):
        s3.relay.requests.clear()
        said = cli(*command).refusal
        assert ("refused the credentials" in said, len(s3.relay.requests)) == (True, 1)
        assert not any(secret in said for secret in ("hush", ACCESS_KEY, SECRET_KEY))
    with pytest.raises(provtrack.ProvtrackError, match="keys in the URL") as caught:
        provtrack.open_store(s3.url.replace("//", f"//{ACCESS_KEY}:{'sec' + 'ret'}@"))
    assert "secret" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.slow
def test_a_missing_bucket_or_store_and_a_newer_format_are_told_apart(cli, s3):
    save("r")
    for command in (["sync", "s3://absent/runs"], ["runs", "--store", "s3://absent"]):
        assert "has no bucket 'absent'" in cli(*command).refusal
    assert f"no provtrack store at {s3.url}." in cli("runs", "--store", s3.url).refusal
    s3.put("store.json", b'{"format": 99}')
    for command in (["sync", s3.url], ["runs", "--store", s3.url]):
        assert f"{s3.url} is in store format 99" in cli(*command).refusal


@pytest.mark.slow
def test_settings_come_from_the_url_or_from_a_profile(cli, s3, monkeypatch, tmp_path):
    save("r")
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    assert "Set both AWS_ACCESS_KEY_ID and" in cli("sync", s3.url).refusal
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")
    query = f"?endpoint_override={s3.direct.removeprefix('http://')}&scheme=http&region=eu-west-1"
    result = cli("sync", f"s3://{ACCESS_KEY}:{SECRET_KEY}@{BUCKET}/{s3.name}/{query}")
    assert result.out.startswith(f"Synced 1 run to {s3.url}: ")

    keys = f"aws_access_key_id = {ACCESS_KEY}\naws_secret_access_key = {SECRET_KEY}\n"
    (tmp_path / "credentials").write_text(f"[lab]\n{keys}")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    monkeypatch.setenv("AWS_PROFILE", "lab")
    monkeypatch.setenv("PROVTRACK_STORE", s3.url + query)
    assert [run["id"] for run in cli("runs", "--json").json] == ["r"]


def test_a_ca_file_that_an_old_pyarrow_cannot_use_is_refused_and_not_ignored(cli, monkeypatch):
    monkeypatch.setattr(pyarrow, "__version__", "18.0.0")
    url = "s3://lab/runs?endpoint_override=https://127.0.0.1:1&tls_ca_file_path=ca.pem"
    assert "Install pyarrow 21 or later" in cli("runs", "--store", url).refusal
