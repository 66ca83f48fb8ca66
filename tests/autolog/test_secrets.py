"""A secret that one part of a command knows is in no record, and nothing else is cut."""

import base64
import contextlib
import json
import re
import zlib
from pathlib import Path

import pyarrow.parquet
import pytest

from tests.autolog.tracked import printed, tracked
from tests.support import only_run

pytestmark = pytest.mark.slow

SECRET = "Zq8vN2xT5mKd7Rw1Lp4Yb9Hc3Fs6Gj0A"


def holds_the_secret(data, depth=2):
    """Search inside base64 and gzip too, in which a report packs its data."""
    if SECRET.encode() in data:
        return True
    for blob in re.findall(rb"[A-Za-z0-9+/]{60,}=*", data) if depth else ():
        with contextlib.suppress(ValueError):
            raw = base64.b64decode(blob)
            with contextlib.suppress(zlib.error):
                raw = zlib.decompress(raw, 47)
            if holds_the_secret(raw, depth - 1):
                return True
    return False


def leaks(*folders):
    def content(path):
        if path.suffix == ".parquet":
            return repr(pyarrow.parquet.read_table(path).to_pylist()).encode()
        return path.read_bytes()

    paths = [path for folder in folders for path in Path(folder).rglob("*") if path.is_file()]
    assert paths
    return [path for path in paths if holds_the_secret(content(path))]


def publish(cli):
    Path("out").mkdir()
    assert cli("export", "--format", "ro-crate", "-o", "out/crate").status == 0
    assert cli("export", "-o", "out/run.json").status == 0
    with contextlib.suppress(ImportError):
        import plotly  # noqa: F401

        assert cli("report", "-o", "out/report.html").status == 0
    return "out"


def test_a_secret_of_a_config_is_in_no_console_line_copy_report_or_crate(store, cli):
    Path("config.json").write_text(json.dumps({"lr": 0.125, "api_key": SECRET}))
    tracked("""
        import json, subprocess
        config = json.load(open("config.json"))
        print("logging in with", config["api_key"], "at rate", config["lr"])
        subprocess.run(["echo", "a child prints", config["api_key"]])
        open("used.txt", "w").write(f"rate {config['lr']} as {config['api_key']}")
    """)
    view = only_run()
    assert "logging in with [REDACTED] at rate 0.125" in printed(view)
    assert "a child prints [REDACTED]" in printed(view)
    assert view.artifact_path("used.txt", redacted=True).read_text() == "rate 0.125 as [REDACTED]"
    assert leaks(store, publish(cli)) == []


def test_a_secret_goes_from_what_was_recorded_before_it_was_known(store, cli):
    source = """
        import sys, time, provtrack
        print("connecting with", sys.argv[2], flush=True)
        while not provtrack.open_store().run("latest").texts().num_rows:
            time.sleep(0.01)
        provtrack.start_run(params={"password": sys.argv[2]})
    """
    tracked(source, "-p", SECRET)
    assert "connecting with [REDACTED]" in printed(only_run())
    assert leaks(store, publish(cli)) == []
    assert cli("verify").status == 0


def test_a_file_of_credentials_is_an_input_with_no_copy(store):
    Path(".env").write_text(f"SERVICE={SECRET}\n")
    tracked("print(len(open('.env').read()))")
    assert only_run().artifacts()["name"].to_pylist() == [".env"]
    assert leaks(store) == []


def test_diff_shows_a_configs_changed_line_and_no_change_of_code_from_redaction(cli, monkeypatch):
    source = f"open('config.yaml').read(); label = {SECRET!r}"
    for name, rate in (("a", 0.125), ("b", 0.375)):
        Path("config.yaml").write_text(f"lr: {rate}\nlang_token: eng_Latn\n")
        tracked(source, options=["--name", name])
        monkeypatch.setenv("HF_TOKEN", SECRET)  # so only the second run's source is redacted
    assert "code" not in {row["section"] for row in cli("diff", "a", "b", "--json").json}
    out = cli("diff", "a", "b").out
    assert re.search(r"-\s*lr: 0.125\n.*\+\s*lr: 0.375", out)
