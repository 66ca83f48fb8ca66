from pathlib import Path

import provtrack
from tests.storage.runs import checked_line, fields_of, only, view_of
from tests.support import rows


def test_shards_that_were_saved_on_windows_are_put_together_on_any_system():
    Path("save/part").mkdir(parents=True)
    with provtrack.start_run(system_interval=None) as run:
        for name in ("save/a.pt", "save/part/b.pt"):
            Path(name).write_text(name)
            run.log_artifact(name, name="model", step=1, shard=True)
    ((sha256,),) = rows(view_of(run.path).artifacts(), "sha256")

    events = only(run.path, "events/*.jsonl")
    lines = [fields_of(line) for line in events.read_bytes().splitlines()]
    for fields in lines:
        if fields["type"] == "artifact":
            fields["path"] = "C:" + fields["path"][fields["path"].rindex("/save") :]
            fields["path"] = fields["path"].replace("/", "\\")
    events.write_bytes(b"".join(map(checked_line, lines)))

    view = view_of(run.path)
    assert rows(view.artifacts(), "sha256", "path") == [(sha256, "C:\\save")]
    assert (view.artifact_path("model") / "part" / "b.pt").read_text() == "save/part/b.pt"
