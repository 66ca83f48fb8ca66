import itertools
import random
import shutil
import subprocess
from xml.etree import ElementTree

import pytest

from provtrack._exporters.pictures.layout import lay_out
from provtrack._exporters.pictures.run_boxes import run_boxes
from provtrack._exporters.pictures.svg import Arrow, Box, draw_svg
from tests.exporters.runs import (
    NAMES,
    PRINTABLE,
    awkward,
    export,
    pipeline,
    records,
    start,
    view_of,
    write,
)

SVG = "{http://www.w3.org/2000/svg}"


def texts(svg):
    return [each.text for each in ElementTree.fromstring(svg).iter(f"{SVG}text")]


def test_users_text_is_drawn_as_text():
    svg = draw_svg([Box(name, name) for name in NAMES], [Arrow(NAMES[0], NAMES[1], NAMES[1])])
    spelt = ["two\\nlines\\r", "\\x1b[0m\\x00\\ufffe", "␛001b", "caf␛dce9"]
    assert texts(svg.encode()) == [NAMES[1], *PRINTABLE, *spelt]


def test_a_long_title_is_cut_but_whole_in_the_tooltip():
    svg = draw_svg([Box("a", "x" * 500)], [])
    assert len(texts(svg)[0]) < 50
    assert ElementTree.fromstring(svg).find(f".//{SVG}title").text == "x" * 500


def test_every_arrow_of_a_cycle_is_drawn():
    svg = draw_svg([], [Arrow(a, b, a + b) for a, b in ("ab", "bc", "ca", "ba", "aa")])
    assert sorted(texts(svg)) == ["a", "aa", "ab", "b", "ba", "bc", "c", "ca"]
    assert svg.count("marker-end") == 5


@pytest.mark.slow
def test_a_chain_of_ten_thousand_that_share_an_input_is_drawn(monkeypatch):
    monkeypatch.setattr("provtrack._exporters.pictures.layout._MAX_SLOTS", 100)
    arrows = [Arrow(str(n), str(n + 1)) for n in range(10_000)]
    arrows += [Arrow(str(n), "data") for n in range(0, 10_000, 100)]
    assert draw_svg([], arrows).count("marker-end") == 10_100


@pytest.mark.parametrize("seed", range(5))
def test_nothing_overlaps_or_leaves_the_page(seed):
    draw = random.Random(seed).randrange
    sizes = [(draw(40, 200), draw(20, 90)) for _ in range(25)]
    layout = lay_out(sizes, [(draw(25), draw(25)) for _ in range(35)], [(50, 14)] * 35)
    slots = [*layout.nodes, *itertools.chain(*layout.routes)]
    for a, b in itertools.combinations(slots, 2):
        assert 2 * abs(a.x - b.x) > a.width + b.width or 2 * abs(a.y - b.y) > a.height + b.height
    assert all(s.width / 2 - 0.01 <= s.x <= layout.width - s.width / 2 + 0.01 for s in slots)


def test_a_big_run_folds_into_a_few_boxes():
    for rank in range(4):
        with start("r", rank=rank, world_size=4, params={f"p{n}": n for n in range(50)}) as run:
            run.log({f"m{n}": n for n in range(50)})
            for n in range(7):
                run.log_artifact(write(f"{n}.pt", str(n)), kind="checkpoint")
    boxes = {box.title: box.lines for box in run_boxes(records([view_of("r")]))[0]}
    assert len(boxes) <= 12
    assert boxes["params"][-1] == boxes["metrics"][-1] == "and 45 more"
    assert {"4 ranks", "7 checkpoint artifacts"} <= set(boxes)


@pytest.mark.slow
def test_a_lineage_links_each_input_to_the_save_of_its_bytes():
    boxes, arrows = run_boxes(records(pipeline()))
    titles = {box.id: box.title for box in boxes}
    drawn = {(titles[arrow.source], arrow.label, titles[arrow.target]) for arrow in arrows}
    assert drawn >= {
        ("tune", "wasInformedBy", "pretrain"),
        ("tune", "used", "last.pt"),
        ("last.pt", "same bytes", "last.pt"),
        ("train.csv", "a file of", "data"),
        ("data", "wasGeneratedBy", "prepare"),
    }
    assert [box.title for box in boxes if box.shape == "activity"] == [
        "tune",
        "pretrain",
        "prepare",
    ]


@pytest.mark.slow
def test_names_survive_in_svg():
    assert set(PRINTABLE[:4]) <= set(texts(export("svg", awkward(PRINTABLE[:4]))))
    assert NAMES[0] in texts(export("svg", awkward(run_id="all")))


def test_dot_quotes_users_text():
    dot = export("dot", awkward(['a "b"\\', "&lt;\n"])).decode()
    assert r'label="a \"b\"\\\n' in dot
    assert r'label="&amp;lt;\\n\n' in dot


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
@pytest.mark.parametrize("names", [NAMES[:4], NAMES[4:8], NAMES[8:]])
def test_graphviz_reads_the_same_words_as_the_svg_has(names):
    view = awkward(names)
    drawn = subprocess.check_output(["dot", "-Tsvg"], input=export("dot", view))
    words = [[" ".join(t.split()) for t in texts(svg)] for svg in (drawn, export("svg", view))]
    assert sorted(words[0]) == sorted(words[1])
