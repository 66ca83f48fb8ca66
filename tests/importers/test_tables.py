import math
import shutil
from pathlib import Path

import pytest

import provtrack
from provtrack._cli import main
from tests.importers.looks import notices, outcomes, points
from tests.support import column, rows

CLEAN = "step,loss,café\n1,0.5,\n2,1.234,1500\n"
SAVED = {
    "clean": CLEAN.encode(),
    "mark and CRLF": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "CR": CLEAN.replace("\n", "\r").encode(),
    "UTF-16 and tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "UTF-16 with no mark": CLEAN.encode("utf-16-le"),
    "big-endian UTF-16 with no mark": CLEAN.encode("utf-16-be"),
    "UTF-32": CLEAN.encode("utf-32"),
    "Windows and Ctrl-Z": CLEAN.encode("cp1252") + b"\x1a",
    "Windows and zeros after a crash": CLEAN.encode("cp1252") + bytes(4096),
    "Windows": CLEAN.encode("cp1252"),
    "decimal commas": "sep=;\nstep;loss;café\n1;0,5;\n2;1,234;1.500\n".encode(),
    "thousands": 'step,loss,café\n1,0.5,N/A\n2,1.234,"1,500"\n'.encode(),
    "full width": CLEAN.replace("0.5", "\uff10.\uff15").replace("1500", "1\xa0500").encode(),
    "title": f"Results, May\n,,\n{CLEAN},,\n\n".encode(),
    "case and spaces": CLEAN.replace("step", " STEP ").replace(",", " , ").encode(),
    "index": ",step,loss,café\n0,1.0,0.5,\n1,2.0,1.234,1500.0\n".encode(),
    "header again": "step,loss,café\n1,0.5\nstep,loss,café\n2,1.234,1500\n".encode(),
    "long": "Metric,Step,Value\nloss,1,0.5\nloss,2,1.234\ncafé,2,1500\n".encode(),
}


def put(content, name="log.csv"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


@pytest.mark.parametrize("form", SAVED)
def test_a_csv_as_people_save_it_reads_like_a_clean_one(imported, form):
    found = rows(imported(put(SAVED[form])).metrics(), "name", "step", "value")
    assert found == [("loss", 1, 0.5), ("loss", 2, 1.234), ("café", 2, 1500)]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("name", ["µs", "R²", "€", "ÀÉÎ", "°C", "größe", "“best”"])
def test_a_tiny_file_is_not_taken_for_another_encoding(imported, name, encoding):
    view = imported(put(f"step,{name}\n1,0.5\n".encode(encoding)))
    assert column(view.metrics(), "name") == [name]


@pytest.mark.slow
@pytest.mark.parametrize("filler", ["a", "see it", "entity(e:a1)", "é", "€"])
def test_utf_8_is_known_whatever_its_first_mebibyte_holds_and_wherever_that_ends(imported, filler):
    lines = [f"{step},1,{filler * 10_001}\n" for step in range(110)]
    view = imported(put("step,loss,note\n" + "".join(lines) + "110,1,café\n"))
    assert set(column(view.texts())) == {filler * 10_001, "café"}


def test_a_printed_line_with_colour_codes_does_not_make_a_log_binary(imported):
    assert points(imported(put('{"step": 1, "loss": 2}\n\x1b[31mslow\x1b[0m\n', "a.jsonl"))) == [
        (1, 2)
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("step;loss\n1;1,234\n", "Line 2: 1,234 could be 1234 or 1.234"),
        ("step,loss\n1,0,5\n", "Line 2 has a value under no heading"),
        ("step,loss\n1.5,2\n", "Line 2: The step 1.5 is not a whole number"),
        (f"step,loss\n{2**70},2\n", "out of range"),
        ("step,loss,time\n1,2,01/02/2024\n", "'01/02/2024' is ambiguous"),
        ("1,0.5\n2,0.4\n", "no header row"),
        ("step,a,a\n1,2,3\n", "Two columns are named 'a'"),
        ("step,loss\n", "no numbers"),
        ("PK\3\4", "workbook"),
        ("\1\2\0\3\4\5\0\0\6" * 9, "It is not text"),
    ],
)
def test_an_unclear_csv_is_refused_with_its_cause(bring, store, text, cause):
    assert cause in bring(put(text), status=2)
    assert list(store.glob("runs/*")) == []


@pytest.mark.parametrize("time", ["14 Mar 2024 10:00 UTC", "14.03.2024 11:00+01:00", "1710410400"])
@pytest.mark.parametrize("loss", ["(0.5)", "0.5-", "-50%"])
def test_times_and_signs_have_several_spellings(imported, time, loss):
    (point,) = imported(put(f"step,time,loss\n1,{time},{loss}\n")).metrics().to_pylist()
    assert (point["time"].timestamp(), point["value"]) == (1710410400, -0.5)


@pytest.mark.parametrize(
    ("name", "text", "steps", "line"),
    [
        ("a.csv", "loss,step\n0.5,10\n0.4,\n0.3,30\n", [10, 10, 30], 3),
        ("a.csv", "loss,step\n0.5,\n0.4,7\n", [0, 7], 2),
        ("a.csv", "rank,step,loss\n0,5,1\n1,9,1\n0,,1\n", [5, 5, 9], 4),
        ("a.jsonl", '{"step": 5, "loss": 1}\n{"eval": 3}\n', [5, 5], 2),
    ],
)
def test_a_row_with_no_step_takes_that_of_the_row_before(imported, name, text, steps, line):
    view = imported(put(text, name))
    assert sorted(column(view.metrics(), "step")) == steps
    assert f"take that of the row before, or 0: {line}." in notices(view)


@pytest.mark.parametrize(
    "text",
    [
        "epoch,loss\n1,0.6\n2,0.4\nmean,0.5\n",
        "step,loss\n1,0.6\n2,0.4\nMittel,0.5\nmin,0.4\nmax,0.6",
        "note,step,loss\n,1,0.6\n,2,0.4\nAverage:,,0.5\n",
    ],
)
def test_a_footer_is_left_out_with_a_warning(imported, text):
    view = imported(put(text))
    assert points(view) == [(1, 0.6), (2, 0.4)]
    assert "are left out: 4" in notices(view)


def test_a_search_names_the_fault_of_a_log_that_has_steps(bring):
    put("step,loss,loss\n0,1,2\n", "logs/twice.csv")
    assert "Two columns are named 'loss'" in bring("logs", status=2)


def test_a_warning_is_said_once_for_all_its_files_and_before_the_rare_ones(capsys):
    put("step,loss\n0,9\n,8\n", "logs/0.csv")
    for n in range(1, 6):
        put(f"step,loss\n0,{n}\n", f"logs/{n}.csv")
    assert main(["import", "logs"]) == 0
    common, rare = capsys.readouterr().err.split("warning: ")[1:]
    assert "2.csv and 3 more: It has no times" in common
    assert "0.csv: Lines with no step" in rare


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ("nope", "nope). Check the path."),
        ("log.xlsx", "It is a workbook"),
        ("log.csv.gz", "Unpack it with gunzip"),
    ],
)
def test_what_cannot_be_imported_is_told_apart(bring, given, said):
    put(b"PK\3\4", "log.xlsx")
    put(b"\x1f\x8b", "log.csv.gz")
    assert said in bring(given, status=2)


@pytest.mark.parametrize(
    "line", ['{"epoch": "1", "loss": "0.5"},', '{"step": "1", "loss": "0.5", "ids": [1]}']
)
def test_json_numbers_in_quotes_are_numbers(imported, line):
    assert points(imported(put(f"{line}\n", "log.jsonl"))) == [(1, 0.5)]


def test_a_time_that_is_cut_short_costs_only_its_row(imported):
    view = imported(put("step,loss,time\n1,0.5,2024-03-14T10:00Z\n2,0.4,2024-0"))
    assert (points(view), view.status) == ([(1, 0.5)], "interrupted")


def test_a_row_that_is_cut_short_is_left_out(imported):
    view = imported(put("step,loss,acc\n1,0.5,0.25\n2,0.4"))
    assert points(view) == [(1, 0.5), (1, 0.25)]
    assert "cut short at line 3" in notices(view)


def test_a_last_value_that_was_still_being_written_is_put_right(imported):
    view = imported(put("step,loss\n1,0.5\n2,0.1"))
    assert imported(put("step,loss\n1,0.5\n2,0.125\n")) == view
    assert points(view) == [(1, 0.5), (2, 0.125)]


def test_json_lines_keep_types_times_and_lists(imported):
    lines = [
        '{"_step": 1, "_timestamp": 1700000000.5, "train": {"loss": NaN}, "ids": [1, 2]}',
        "a line that the program printed",
        f'{{"_step": 2, "_timestamp": 1700000002500, "tokens": {2**62 + 1}, "said": "hi"}}',
        '{"_step": 3, "tok',
    ]
    view = imported(put("\n".join(lines), "history.jsonl"))
    assert math.isnan(view.summary("train/loss").last)
    assert rows(view.metrics("tokens"), "step", "int_value") == [(2, 2**62 + 1)]
    assert (column(view.arrays(), "int_value"), column(view.texts())) == ([[1, 2]], ["hi"])
    assert view.describe()["duration_s"] == 2
    assert "left out: 2." in notices(view)
    assert "cut short at line 4" in notices(view)


def test_a_long_log_of_several_runs_gives_each_its_own(bring):
    line = '{{"run": "{}", "key": "loss", "value": {}, "step": 0, "split": "dev"}}\n'.format
    assert outcomes(bring(put(line("a", 1) + line("b", 2), "all.jsonl"))) == ["added"] * 2
    put(line("a", 1) + line("b", 2) + line("b", 3), "all.jsonl")
    assert outcomes(bring("all.jsonl")) == ["unchanged", "updated"]
    assert column(provtrack.open_store().run("b").metrics(context="dev")) == [2, 3]


def test_lightnings_log_is_followed_as_it_gains_columns(imported):
    logger = pytest.importorskip("lightning.pytorch.loggers").CSVLogger("logs")
    logger.log_hyperparams({"lr": 1e-5, "sizes": (8, 4), "data": Path("d"), "opt": {"n": 2}})
    logger.log_metrics({"loss": 0.1, "epoch": 0}, step=0)
    logger.save()
    view = imported("logs")
    assert (view.experiment, view.name) == ("lightning_logs", "version_0")
    assert view.params == {"lr": 1e-5, "sizes": [8, 4], "data": ["d"], "opt.n": 2}
    logger.log_metrics({"accuracy": 0.5, "epoch": 0}, step=9)
    logger.save()
    assert imported("logs") == view
    assert points(view, "loss", "accuracy") == [(0, 0.1), (9, 0.5)]


def test_logs_that_only_begin_alike_are_runs_of_their_own(bring):
    put("step,loss\n0,1\n1,0.5\n", "logs/short.csv")
    put("step,loss\n0,1\n1,0.5\n2,0.25\n", "logs/two_epochs.csv")
    put("step,loss\n0,1\n1,0.75\n", "logs/x.csv")
    put("pixel,label\n0,1\n", "logs/data.csv")
    assert outcomes(bring("logs")) == ["added"] * 3
    shutil.move("logs", "moved")
    put("step;loss\r\n0;1\r\n1;0,75\r\n", "moved/x from Excel.csv")
    assert outcomes(bring("moved")) == ["unchanged"] * 4


def test_an_export_comes_back(imported):
    with provtrack.start_run(system_interval=None) as run:
        run.log({"=sum": 0.1, "'x": math.inf, "caf\udce9": 2**62 + 1, "007": math.nan}, step=3)
        run.log({"true": True}, context="-dev")
    assert main(["export", run.id, "-o", "out.csv"]) == 0
    names = "name", "context", "step", "value", "int_value", "rank", "attempt", "time"
    back = imported("out.csv")
    assert repr(rows(back.metrics(), *names)) == repr(
        rows(provtrack.open_store().run(run.id).metrics(), *names)
    )
    assert notices(back) == ""


def test_runs_of_one_table_stay_apart_when_their_numbers_are_equal(bring):
    put("run_name,step,accuracy\n0.01,0,0.9\n0.10,0,0.9\n")
    assert [(each["outcome"], each["name"]) for each in bring("log.csv")] == [
        ("added", "0.01"),
        ("added", "0.10"),
    ]


def test_a_total_below_a_long_table_is_no_run(imported):
    view = imported(put("run_id,name,step,value\na,loss,1,0.5\na,loss,2,0.25\nTotal,,3,0.75\n"))
    assert points(view) == [(1, 0.5), (2, 0.25)]
    assert "no name are left out: 4" in notices(view)


@pytest.mark.parametrize("order", [("short", "long"), ("long", "short")])
def test_a_table_that_is_the_start_of_another_folders_is_a_run_of_its_own(bring, order):
    for folder, text in {"short": "0,0.1\n", "long": "0,0.1\n1,0.8\n"}.items():
        Path(folder).mkdir()
        Path(folder, "m.csv").write_text(f"epoch,acc\n{text}")
    first = {folder: bring(folder)[0] for folder in order}
    assert outcomes(first.values()) == ["added", "added"]
    Path("short/m.csv").write_text("epoch,acc\n0,0.1\n1,0.8\n2,0.9\n")
    short, long = bring("short", "long")
    assert (short["outcome"], short["id"]) == ("updated", first["short"]["id"])
    assert (long["outcome"], long["id"]) == ("unchanged", first["long"]["id"])


def test_a_later_export_of_named_runs_updates_them_from_any_file(bring):
    Path("a.csv").write_text("run_id,step,loss\nx,0,0.9\n")
    Path("b.csv").write_text("run_id,step,loss\nx,0,0.9\nx,1,0.5\n")
    assert outcomes(bring("a.csv", "b.csv")) == ["added", "updated"]


def test_equal_rows_that_were_saved_in_two_ways_settle_as_one_run(bring):
    Path("a.csv").write_bytes(b"epoch,loss\n0,.9\n1,.5")
    Path("b.csv").write_bytes(b"epoch,loss\r\n0,.9\r\n1,.5\r\n")
    assert len({result["id"] for result in bring("a.csv", "b.csv")}) == 1
    assert outcomes(bring("a.csv", "b.csv")) == ["unchanged", "unchanged"]


def test_a_loss_that_was_written_with_its_graph_is_a_number(imported):
    Path("a.csv").write_text('epoch,loss\n0,"tensor(0.9000, grad_fn=<MeanBackward0>)"\n')
    assert points(imported("a.csv")) == [(0, 0.9)]


def test_several_models_in_one_table_are_pointed_out(imported):
    Path("a.csv").write_text("model,epoch,loss\nresnet,0,.9\nresnet,1,.5\nvit,0,1.2\nvit,1,.8\n")
    assert "where 'model' changes" in notices(imported("a.csv"))
    Path("b.csv").write_text("model,epoch,loss\nvit,0,.7\nvit,1,.5\nvit,0,1.2\n")
    assert "changes" not in notices(imported("b.csv"))
