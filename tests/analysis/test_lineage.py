import hashlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

import provtrack
from provtrack._cli import main
from provtrack._format.events import Artifact, Content, Start
from provtrack._format.lines import encode_event
from provtrack._format.paths import StorePaths, WriterId
from provtrack._storage.liveness import this_process
from tests.support import ROOT, shared


def job(run_id, *calls, **arguments):
    """Each call is `<name` to use a file or `>name` to save one; `=text` writes it first."""
    with provtrack.start_run(run_id=run_id, system_interval=None, **arguments) as run:
        for step, call in enumerate(calls):
            name, is_written, text = call[1:].partition("=")
            if is_written:
                write(name, text)
            run.use_artifact(name) if call[0] == "<" else run.log_artifact(name, step=step)


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def names(lineage, kind):
    return sorted({node["name"] for node in lineage.to_dict()["nodes"] if node["type"] == kind})


def why(target, **options):
    return provtrack.open_store().why(target, **options)


def impact(target, **options):
    return provtrack.open_store().impact(target, **options)


def said(capsys, *argv, status=0):
    capsys.readouterr()
    assert main(list(argv)) == status
    return "".join(capsys.readouterr())


@pytest.mark.slow
def test_the_example_pipeline_is_traced_both_ways_from_a_renamed_copy(capsys):
    pytest.importorskip("torch")
    pytest.importorskip("sklearn")
    subprocess.run([sys.executable, ROOT / "examples/pipeline/run_all.py"], check=True)
    shutil.move("report.json", "mailed.txt")
    tree = said(capsys, "why", "mailed.txt")
    assert "finetune-slow" not in tree
    assert "dataset digits.csv" in tree
    facts = json.loads(said(capsys, "why", "mailed.txt", "--json"))
    saves = {node["name"]: node for node in facts["nodes"] if node["type"] == "save"}
    assert set(saves) == {"report.json", "finetune-fast.pt", "pretrain.pt", "train.npy", "test.npy"}
    tuned = saves["finetune-fast.pt"]
    assert (tuned["run_name"], tuned["step"], tuned["rank"]) == ("finetune-fast", 30, 0)
    assert tuned["params"]["lr"] == 0.02
    assert not any(edge["ambiguous"] for edge in facts["edges"])

    assert len(impact("digits.csv").runs) == 5
    assert names(impact("test.npy"), "save") == ["report.json"]
    assert names(impact(ROOT / "examples/pipeline/evaluate.py"), "save") == ["report.json"]
    assert [len(why("mailed.txt", depth=n).runs) for n in range(4)] == [0, 1, 3, 4]
    assert "past the depth" in said(capsys, "impact", "digits.csv", "--depth", "1")
    said(capsys, "why", "mailed.txt", "-o", "why.svg")
    assert "digits.csv" in "".join(ElementTree.parse("why.svg").getroot().itertext())

    said(capsys, "export", "evaluate", "--lineage", "-o", "all.json")
    from_document = said(capsys, "why", "mailed.txt", "--document", "all.json")
    assert ("digits.csv" in from_document, "finetune-slow" in from_document) == (True, False)


def test_an_input_first_used_after_a_save_is_not_its_source(capsys):
    job("a", "<early=1", ">first=2", "<late=3", ">second=4")
    job("unrelated", "<early", ">other=5")
    assert (why("first").runs, names(why("first"), "input")) == (["a"], ["early"])
    assert names(why("second"), "input") == names(why("a"), "input") == ["early", "late"]
    assert (impact("late").runs, names(impact("late"), "save")) == (["a"], ["second"])
    said(capsys, "export", "a", "-o", "a.json")
    assert "late" not in said(capsys, "why", "first", "--document", "a.json")
    assert "first" not in said(capsys, "impact", "late", "--document", "a.json")


def test_earlier_attempts_count_and_other_ranks_are_only_noted():
    job("r", "<data=1", ">last=2", rank=0, world_size=2)
    job("r", "<shard=3", "<last", ">copy=4", rank=1, world_size=2)
    assert names(why("last"), "input") == ["data"]
    assert "not followed: 2 of other ranks' inputs" in str(why("last"))
    assert names(why("copy"), "input") == ["data", "last", "shard"]
    job("r", ">final=5", resume="allow")
    assert names(why("final"), "input") == ["data", "last", "shard"]


@pytest.mark.parametrize(("step", "is_ambiguous"), [(1, False), (2, True)])
def test_two_names_for_one_steps_save_are_no_rivals(step, is_ambiguous):
    Path("last").write_text("weights")
    with provtrack.start_run() as run:
        run.log_artifact("last", name="epoch", step=1)
        run.log_artifact("last", step=step)
    assert [edge["ambiguous"] for edge in why("last").to_dict()["edges"]] == [is_ambiguous] * 2


def test_equal_bytes_are_ambiguous_and_cycles_end():
    job("copier", "<x=same", ">x")
    assert "made by no run here" in str(why("x"))
    job("there", "<x", ">y=other")
    job("back", "<y", ">x")
    lineage = why("x")
    assert sorted(lineage.runs) == ["back", "copier", "there"]
    assert [edge["ambiguous"] for edge in lineage.to_dict()["edges"][:2]] == [True, True]
    assert ("[ambiguous]" in str(lineage), "(see above)" in str(lineage)) == (True, True)
    assert sorted(impact("y").runs) == ["back", "copier", "there"]


def test_ranks_that_log_one_file_are_one_producer():
    for rank in range(3):
        job("r", ">model=w", rank=rank, world_size=3)
    assert str(why("model")).splitlines()[1:] == [
        "└─ saved as model by default (r), step 0, 3 ranks"
    ]


def test_empty_files_link_nothing():
    job("a", ">done=")
    job("b", "<done", ">model=1")
    assert why("model").runs == ["b"]
    assert (impact("done").runs, impact("a").runs) == ([], ["a"])


@pytest.mark.slow
def test_directories_link_by_containment_and_not_by_a_shared_file(capsys):
    for model in "ab":
        write(f"{model}/tokenizer", "shared")
        write(f"{model}/weights", model)
        job(model, f">{model}")
    job("reader", "<a/weights", ">out=1")
    job("whole", "<b", ">out2=2")
    assert (why("out").runs, why("out2").runs) == (["reader", "a"], ["whole", "b"])
    assert impact("b/weights").runs == ["whole"]
    said(capsys, "export", "reader", "--lineage", "-o", "all.json")
    assert "member of a " in said(capsys, "why", "out", "--document", "all.json")
    assert "generated out" in said(capsys, "impact", "a", "--document", "all.json")
    assert ".svg" in said(capsys, "why", "out", "-o", "why.png", status=2)
    job("p1", ">parts/1=one")
    job("p2", ">parts/2=two")
    assert sorted(why("parts").runs) == ["p1", "p2"]
    assert "ambiguous" not in str(why("parts"))


def test_a_sharded_save_is_found_by_its_folder_and_its_digest():
    for rank in range(2):
        write(f"ckpt/{rank}", str(rank))
        with provtrack.start_run(run_id="r", rank=rank, world_size=2) as run:
            write(f"data{rank}", f"d{rank}")
            run.log_dataset(f"data{rank}")
            run.log_artifact(f"ckpt/{rank}", name="ckpt", step=1, shard=True)
    digest = why("ckpt").to_dict()["nodes"][1]["sha256"]
    for target in ("ckpt", "ckpt/1", digest, f"sha256:{digest[:10]}"):
        assert names(why(target), "input") == ["data0", "data1"]


def test_forks_urls_and_deleted_files_can_be_asked_about():
    with provtrack.start_run(run_id="base") as run:
        run.log_dataset("https://example.org/set")
        write("gone", "1")
        run.log_artifact("gone")
    job("fork", parent="base")
    os.remove("gone")
    assert (why("fork").runs, impact("base").runs) == (["fork", "base"], ["base", "fork"])
    assert names(impact("https://example.org/set"), "save") == ["gone"]
    assert why("gone").runs == ["base"]


def test_an_unknown_target_gets_a_clear_answer(capsys):
    job("a", ">model=1")
    write("model", "edited")
    answer = said(capsys, "why", "model", status=1)
    assert ("saved or used these bytes" in answer, "Run a recorded other bytes" in answer) == (
        True,
        True,
    )
    assert "'nope' is no file" in said(capsys, "impact", "nope", status=2)


@pytest.mark.slow
def test_many_checkpoints_are_folded_and_odd_names_stay_text(capsys):
    job("a", "<da\x1bta=0", *(f">last={n}" for n in range(1, 30)))
    tree = said(capsys, "impact", "da\x1bta")
    assert ("and 27 more like these" in tree, "\x1b" in tree, tree.count("\n")) == (True, False, 5)
    assert len(impact("da\x1bta").to_dict()["nodes"]) == 31


def drawn(lineage):
    """The text of each box in the picture."""
    lineage.export(Path("picture.svg"))
    boxes = ElementTree.parse("picture.svg").iterfind(".//{*}g[@class]")
    return sorted([text.text for text in box.iterfind("{*}text")] for box in boxes)


def test_python_exports_what_the_command_writes(capsys):
    job("a", "<data=1", ">model=2")
    for format in ("tree", "json", "svg", "dot"):
        why("model").export(f"out.{format}")
        written = Path(f"out.{format}").read_text(encoding="utf-8")
        assert written == said(capsys, "why", "model", "--format", format)
    assert written.startswith("digraph")
    with pytest.raises(provtrack.BadValueError, match="tree, json, svg, dot"):
        why("model").export("out", format="png")


def test_a_picture_folds_like_saves_but_not_one_that_was_used():
    job("train", "<raw, clean  data=0", *(f">{n}.pt={n}" for n in range(1, 9)), params={"lr": 0.1})
    job("test", "<5.pt")
    boxes = {title: lines for title, *lines in drawn(impact("raw, clean  data"))}
    assert set(boxes) == {"raw, clean  data", "default", "*.pt", "5.pt"}
    assert boxes["*.pt"] == ["7 files", "1.pt", "2.pt", "3.pt", "4.pt", "and 3 more"]
    assert ["default", "train", "lr = 0.1"] in drawn(why("5.pt"))


def test_a_document_is_traced_and_drawn_from_python():
    records = 'entity(e:x, [prov:label="data"]) used(e:a, e:x, -) wasGeneratedBy(e:y, e:a, -)'
    write("d.provn", f"document prefix e <urn:e:> {records} endDocument")
    document = provtrack.open_document(Path("d.provn"))
    assert str(document.why("e:y", depth=0)).endswith("past the depth that was asked for")
    for lineage in (document.why("e:y"), document.impact("data")):
        assert drawn(lineage) == [["data", "e:x"], ["e:a"], ["e:y"]]
        assert ">generated by<" in Path("picture.svg").read_text()
    with pytest.raises(provtrack.BadValueError, match="depth=-1"):
        document.why("e:y", depth=-1)
    with pytest.raises(provtrack.BadTypeError, match="Cannot trace 3"):
        document.impact(3)


@pytest.mark.slow
@pytest.mark.parametrize("length", [1100, pytest.param(10_000, marks=pytest.mark.long)])
def test_a_long_chain_of_runs_is_walked_and_printed(store, length):
    paths, process = StorePaths(store), this_process()
    paths.create()
    digests = [hashlib.sha256(b"%d" % n).hexdigest() for n in range(length + 1)]
    common = {"experiment": "e", "world_size": 1, "host": "h", "provtrack_version": "0"}
    for n in range(length):
        events = [Start(run_id=f"r{n}", process=process, **common)]
        for role, digest in zip(("input", "output"), digests[n : n + 2], strict=True):
            content = Content(sha256=digest, size_bytes=1)
            events.append(Artifact(role=role, name="f", kind="file", content=content))
        run, writer = paths.run(f"r{n}"), WriterId.new(1, "0" * 10, "r", 0)
        run.events.mkdir(parents=True)
        lines = (encode_event(event, writer, seq, str) for seq, event in enumerate(events))
        run.event_file(writer).write_bytes(b"".join(lines))
    lineage = why(digests[-1])
    assert lineage.runs == [f"r{n}" for n in reversed(range(length))]
    assert max(map(len, str(lineage).splitlines())) < 100
    assert len(json.loads(json.dumps(impact(digests[0]).to_dict()))["runs"]) == length


@pytest.mark.slow
@pytest.mark.parametrize("form", ["json", "provn", "ttl"])
def test_a_workflow_engines_document_is_traced_through_its_steps(form, capsys):
    document = ["--document", str(shared(f"prov-corpus/real/primary.cwlprov.{form}"))]
    source, between = (
        "327fc7aedf4f6b69a42a7c8b808dc5a7aff61376",
        "97fe1b50b4582cebc7d853796ebd62e3e163aa3f",
    )
    result = "b9214658cc453331b62c2282b772a5c063dbd284"
    upstream = said(capsys, "why", result, *document)
    assert (source in upstream, between in upstream) == (True, True)
    assert result in said(capsys, "impact", source, *document)
    assert result not in said(capsys, "why", between, *document)


@pytest.mark.slow
def test_the_prov_primer_is_traced(capsys):
    document = ["--document", str(shared("prov-corpus/real/primer.provn"))]
    upstream = json.loads(said(capsys, "why", "ex:chart1", "--json", *document))
    reached = {node["identifier"].lower() for node in upstream["nodes"]}
    assert ({"ex:dataset1", "ex:compose"} <= reached, "ex:chart2" in reached) == (True, False)
    assert "ex:chart1" in said(capsys, "impact", "ex:regionList", *document)
    assert "Try one of" in said(capsys, "why", "ex:chart9", *document, status=2)
