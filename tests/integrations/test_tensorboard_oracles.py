"""The real writers judge the drop-in and the importer. TensorBoard reads what they wrote."""

import contextlib
import io
import itertools
import os
import pickle
import subprocess
import textwrap
import tomllib
from collections import defaultdict
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image

import provtrack
from provtrack.integrations import tensorboard as drop_in
from tests.integrations.trackers import warned
from tests.oracles import offline, python_of, run_offline
from tests.support import ROOT, column, only_run, rows, write_script

pytest.importorskip("torch")
pytest.importorskip("tensorboard")
pytest.importorskip("matplotlib")

import torch
from tensorboard.backend.event_processing import event_accumulator as reader

from tests.integrations import board_programs as programs
from tests.integrations.board_programs import Call, Figure, Program, Restart
from tests.integrations.board_uses import ONLY_OURS, UNSUPPORTED, WORKS

pytestmark = pytest.mark.slow
TORCH, X = "torch.utils.tensorboard", "tensorboardX"
SUPPORT = tomllib.loads((Path(__file__).parent / "support" / "tensorboard.toml").read_text())
WARNS = [name for names in SUPPORT["warns"].values() for name in names]
HPARAMS = {"lr": 0.1, "depth": 3, "net": "mlp é", "bias": True}
T0 = 1_700_000_000


@pytest.fixture(scope="module")
def real():
    """Calls a function of `board_programs` on a real library, in the working directory."""
    command = offline(
        python_of("tensorboardx"), "-c", f"import {programs.__name__} as p; p.serve()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=ROOT, **pipes) as server:

        def call(function, library, *args):
            path = Path(".request").absolute()
            path.write_bytes(pickle.dumps((function, library, args)))
            print(path, file=server.stdin, flush=True)
            assert server.stdout.readline() == "done\n"
            return pickle.loads(path.read_bytes())

        yield call


@contextlib.contextmanager
def inside(folder):
    """Work in a new folder, with a store of its own."""
    Path(folder).mkdir(parents=True)
    with contextlib.chdir(folder), pytest.MonkeyPatch.context() as patch:
        patch.setenv("PROVTRACK_STORE", os.path.abspath(".store"))
        yield


# Programs


@st.composite
def pictures(draw, library, formats):
    axes = draw(st.sampled_from(formats))
    channels = [1, 2, 3, 4] if "N" not in axes else [1, 3] if library == TORCH else [1, 3, 4]
    sizes = {"N": [1, 2, 9], "C": channels, "H": [1, 3, 5], "W": [1, 2, 4]}
    shape = [draw(st.sampled_from(sizes[axis])) for axis in axes]
    dtype = draw(
        st.sampled_from(["uint8", "float16", "float32", "float64", "int64", "int8", "bool"])
    )
    low, high = (-1, 2) if library == TORCH else (0, 1)
    elements = {"f": st.floats(low, high, width=16), "i": st.integers(low, high)}.get(dtype[0])
    pixels = draw(arrays(dtype, shape, elements=elements, fill=st.nothing() | st.just(1)))
    if draw(st.booleans()):
        pixels = torch.from_numpy(pixels)
        if dtype == "float32" and draw(st.booleans()):
            pixels = pixels.bfloat16() if library == TORCH else pixels.requires_grad_()
    return pixels, draw(st.sampled_from([axes, axes.lower()]))


def numbers(library):
    plain = st.floats(width=32) | st.integers(-(2**70), 2**70) | st.booleans()
    small = st.floats(-9, 9, width=16)
    forms = [np.float16, np.array, lambda x: np.full((1, 1), x), lambda x: torch.tensor([x])]
    forms += [lambda x: torch.tensor(x, requires_grad=True)]
    forms += [str, Decimal] if library == TORCH else [lambda x: [x]]
    if library == X:
        plain = plain.filter(lambda x: not isinstance(x, int) or abs(x) < 2**63)
    return plain | st.builds(lambda form, x: form(x), st.sampled_from(forms), small)


def calls(library):
    def call(method, *args, **kwargs):
        arguments = st.tuples(*args), st.fixed_dictionaries(kwargs)
        return st.builds(Call, st.integers(0, 1), st.just(method), *arguments, st.none())

    def image(method, formats):
        return st.builds(
            lambda writer, tag, picture, at: Call(
                writer, method, (tag, picture[0], at, None, picture[1])
            ),
            st.integers(0, 1),
            tags,
            pictures(library, formats),
            steps,
        )

    def orders(axes):
        return ["".join(order) for order in itertools.permutations(axes)]

    tags = st.sampled_from(["loss", "train", "acc/top", "naïve.1"])
    steps = st.builds(
        lambda form, at: form(at),
        st.sampled_from([int, np.int64, torch.tensor, float]),
        st.integers(0, 6),
    )
    times = st.none() | st.integers(T0, T0 + 99)
    keys = st.sampled_from(["train", "val", "a_b", "x/y", "top 5", "rank0"])
    groups = st.dictionaries(keys, numbers(library), max_size=3)
    values = arrays(
        "float32", st.sampled_from([1, 7, (2, 3)]), elements=st.floats(-99, 99, width=16)
    )
    figures = st.builds(Figure, st.sampled_from(["red", (0, 0.5, 1, 0.5)]))
    params = st.lists(st.sampled_from(list(HPARAMS.items())), min_size=1).map(dict)
    scores = st.dictionaries(st.sampled_from(["loss", "hp/best"]), numbers(library))
    names = st.sampled_from([None, "final", "trials/1"])
    odd = st.sampled_from([None, {1}, np.zeros((2, 2, 2, 2, 2)), "?"])
    kinds = [
        call("add_scalar", tags, numbers(library), steps, times),
        call("add_scalars", tags, groups, steps, times),
        call("add_text", tags, st.text(st.characters(codec="utf-8"), max_size=5), steps, times),
        call("add_histogram", tags, values | values.map(torch.from_numpy), steps),
        image("add_image", orders("HW") + orders("CHW")),
        image("add_images", orders("NCHW")),
        call("add_figure", tags, figures | st.lists(figures, min_size=1, max_size=3), steps),
        call("close") | call("flush"),
        st.builds(Restart, st.none() | st.integers(0, 6), st.booleans()),
        call(
            "add_scalars",
            tags,
            st.builds(lambda good, bad: good | {"odd": bad}, groups, odd),
            steps,
        ),
        *(call(method, st.just("odd"), odd, steps) for method in ("add_scalar", "add_image")),
    ]
    if library == TORCH:
        kinds.append(call("add_hparams", params, scores, run_name=names, global_step=steps))
    else:
        kinds += [
            call("add_hparams", params, scores, names, steps),
            call("add_hparams", params, scores, name=names, global_step=steps),
            call("add_scalar", tags, numbers(library)).map(lambda c: c._replace(default_step=4)),
        ]
    return st.one_of(kinds)


def programs_for(library):
    folders = st.sampled_from([("exp",), ("exp/train", "exp/val"), ("a", "b")])
    return st.builds(Program, folders, st.lists(calls(library), min_size=4, max_size=25))


# Records. Each maps (run, context, kind, name) to a list of (step, time, value).


def pixels_of(png):
    return np.array(Image.open(io.BytesIO(png)).convert("RGBA"), int)


def read_with_tensorboard(library, program, *, purges):
    """Return the records. With `purges`, only the main folders are read."""
    places = {}
    for index, folder in enumerate(program.folders):
        run, _, context = folder.partition("/")
        places[Path(folder)] = run, context or None, ""
        for call in program.steps:
            is_here = isinstance(call, Call) and call.writer % len(program.folders) == index
            for key in call.args[1] if is_here and call.method == "add_scalars" else ():
                tag = call.args[0]
                side = f"{tag}/{key}" if library == X else f"{tag.replace('/', '_')}_{key}"
                places[Path(folder, side)] = run, context or None, f"/{key}"
    records = defaultdict(list)
    for folder in sorted({path.parent for path in Path().rglob("*tfevents*")}):
        run, context, suffix = places.get(folder, (folder.parts[0], "hparams", ""))
        if purges and str(folder) not in program.folders:
            continue
        everything = dict.fromkeys(reader.DEFAULT_SIZE_GUIDANCE, 0)
        events = reader.EventAccumulator(
            str(folder), everything, purge_orphaned_data=purges
        ).Reload()
        for kind, group, read, value_of in [
            ("metrics", "scalars", events.Scalars, lambda e: e.value),
            ("arrays", "histograms", events.Histograms, lambda e: e.histogram_value),
            ("images", "images", events.Images, lambda e: pixels_of(e.encoded_image_string)),
            ("texts", "tensors", events.Tensors, lambda e: e.tensor_proto.string_val[0].decode()),
        ]:
            for tag in events.Tags()[group]:
                name = tag.removesuffix("/text_summary") + suffix
                points = [(event.step, event.wall_time, value_of(event)) for event in read(tag)]
                records[run, context, kind, name] += points
    return {key: points for key, points in records.items() if points}


def read_store(history):
    records = defaultdict(list)
    for view in provtrack.open_store().runs():
        for kind in ("metrics", "arrays", "images", "texts"):
            for row in getattr(view, kind)(history=history).to_pylist():
                value = pixels_of(row["value"]) if kind == "images" else row["value"]
                point = row["step"], row["time"].timestamp(), value
                if "odd" not in row["name"]:
                    records[view.name, row["context"], kind, row["name"]].append(point)
    return records


def is_same(kind, theirs, ours):
    (step, time, value), (our_step, our_time, our_value) = theirs, ours
    if step != our_step or (T0 <= time < T0 + 100 and time != our_time):
        return False
    if kind == "images":
        return value.shape == our_value.shape and np.abs(value - our_value).max() <= 1
    if kind == "arrays":  # each has its own bins, which must hold as many and reach as far
        left, right, counts = np.reshape(our_value, (-1, 3)).T
        first, last = np.flatnonzero(counts)[[0, -1]]
        ends = [(first, value.min), (last, value.max)]
        are_held = all(left[at] - 1e-4 <= end <= right[at] + 1e-4 for at, end in ends)
        return counts.sum() == value.num and are_held
    if kind == "metrics":
        return np.array_equal(np.float32(our_value), value, equal_nan=True)
    return value == our_value


def assert_same(theirs, ours):
    assert theirs.keys() == ours.keys()
    for key, points in theirs.items():
        left = list(ours[key])
        for point in points:
            at = next((i for i, other in enumerate(left) if is_same(key[2], point, other)), None)
            assert at is not None, (key, point, left)
            del left[at]
        assert left == [], key


def comparable(records, current):
    """Leave out texts, which this reader never purges, and series that a reopening may replace."""
    repeating = {
        key for key, points in current.items() if len({p[0] for p in points}) < len(points)
    }
    return {k: points for k, points in records.items() if k[2] != "texts" and k not in repeating}


def assert_store_has(everything, current, program):
    assert_same(everything, read_store("all"))
    of_main_folders = {
        (run, context, kind, name): points
        for (run, context, kind, name), points in read_store("current").items()
        if context != "hparams" and name in ("loss", "train", "acc/top", "naïve.1")
    }
    assert_same(comparable(current, current), comparable(of_main_folders, current))


def compare(real, library, program):
    trial = Path(f"trial{len(os.listdir())}").absolute()
    with inside(trial / "real"):
        outcomes = real(programs.play, library, program)
        everything = read_with_tensorboard(library, program, purges=False)
        current = read_with_tensorboard(library, program, purges=True)
        params = {folder.partition("/")[0]: {} for folder in program.folders}
        calls = [step for step in program.steps if isinstance(step, Call)]
        for call in calls:
            if call.method == "add_hparams":
                folder = program.folders[call.writer % len(program.folders)]
                params[folder.partition("/")[0]] |= call.args[0]
        if everything:
            provtrack.open_store(create=True).import_logs(".")
            assert_store_has(everything, current, program)
            imported = {view.name: view.params for view in provtrack.open_store().runs()}
            assert len(imported) == len(provtrack.open_store().runs())
            assert imported == {name: params[name] for name in imported}
    with inside(trial / "ours"), warned() as messages:
        our_outcomes = programs.play(drop_in, program)
        assert_store_has(everything, current, program)
        views = provtrack.open_store().runs()
        assert len(views) == len({view.name for view in views})
        assert {v.name: v.params for v in views} == {v.name: params[v.name] for v in views}
        assert {view.status for view in views} == {"finished"}
    for theirs, ours in zip(outcomes, our_outcomes, strict=True):
        assert ours == theirs or (isinstance(theirs, str) and ours is None)
    assert not messages or any(isinstance(outcome, str) for outcome in outcomes)


@pytest.mark.parametrize("library", [TORCH, X])
@pytest.mark.parametrize(
    "examples", [3, pytest.param(120, marks=[pytest.mark.long, pytest.mark.timeout(900)])]
)
def test_a_program_leaves_what_the_real_writer_leaves_and_so_does_an_import(
    real, library, examples
):
    def losses(*steps, writer=0):
        return [Call(writer, "add_scalar", ("loss", at + writer / 2, at)) for at in steps]

    rollback = [Restart(0, True), *losses(0, 1, 2), *losses(0, 2, writer=1), Restart(1, False)]
    rollback += [*losses(1), *losses(2, writer=1)]

    @settings(
        max_examples=examples,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
        phases=[Phase.explicit, Phase.generate],
    )
    @example(Program(("exp/train", "exp/val"), rollback))
    @example(Program(("exp",), [*losses(0, 1), Restart(1, True)]))
    @given(programs_for(library))
    def check(program):
        compare(real, library, program)

    check()


# Public names


@pytest.mark.parametrize("library", [TORCH, X])
def test_every_public_name_is_in_the_table(real, library):
    names = real(programs.public_names, library)
    assert len(names) > 30
    assert names - {*SUPPORT["works"], *WARNS} == set()
    assert (set(SUPPORT["works"]), set(WARNS)) == (WORKS.keys(), UNSUPPORTED.keys())


@pytest.mark.parametrize("library", [TORCH, X])
def test_what_works_gives_the_real_result_and_is_recorded(real, library):
    names = real(programs.public_names, library) | {"summary.hparams"}
    sources = {name: source for name, source in WORKS.items() if name in names}
    with inside("real"):
        can_run = {name: source for name, source in sources.items() if name not in ONLY_OURS}
        theirs = real(programs.evaluate, library, can_run)
    with inside("ours"), warned() as messages, provtrack.start_run():
        ours = programs.evaluate(drop_in, sources)
        provtrack.end_run()
        view = only_run()
    assert (messages, {name: ours[name] for name in theirs}) == ([], theirs)
    tables = view.metrics(), view.arrays(), view.images(), view.texts(), view.artifacts()
    recorded = {name.partition("/")[0] for table in tables for name in column(table, "name")}
    expected = {name for name, source in sources.items() if "tag" in source}
    assert {*recorded, *view.params} >= expected
    assert len(view.describe()["models"]) == 1


@pytest.mark.parametrize("name", WARNS)
def test_what_is_not_supported_warns_once_and_the_script_goes_on(name):
    source = f"for _ in range(2): {UNSUPPORTED[name]}\nwriter.add_scalar('after', 1)"
    with warned() as messages:
        programs.evaluate(drop_in, {name: source})
    assert (len(messages), column(only_run().metrics(), "name")) == (1, ["after"])


def test_under_provtrack_run_tensorboardx_leaves_what_the_drop_in_leaves():
    source = """
        from {} import SummaryWriter
        with SummaryWriter("logs") as writer, SummaryWriter("off", write_to_disk=False) as off:
            with writer.use_metadata(global_step=3):
                writer.add_scalar("loss", 0.5)
            off.add_scalar("unwanted", 1, 0)
            writer.add_scalars("acc", dict(top=0.25), 4)
            writer.add_hparams(dict(lr=2), dict(best=1), "final", 5)
    """
    python = python_of("tensorboardx")
    script = write_script(source.format(X))
    run_offline(python, "-m", "provtrack", "run", "--", python, script)
    exec(textwrap.dedent(source.format(drop_in.__name__)))
    views = provtrack.open_store().runs()
    points = [("loss", 3, 0.5), ("acc/top", 4, 0.25), ("best", 5, 1)]
    found = [(view.params, rows(view.metrics(), "name", "step", "value")) for view in views]
    assert found == [({"lr": 2}, points)] * 2


def test_an_import_undoes_tensorboardxs_spelling_of_tags_and_ignores_its_suffix(real):
    source = """with library.SummaryWriter("runs/one", filename_suffix=".mine") as writer:
        writer.add_scalars("my loss (%)", {"train": 1, "val": 2}, 0)
        writer.add_hparams({"lr": 2}, {})
    """
    real(programs.evaluate, X, {"source": source})
    provtrack.open_store(create=True).import_logs("runs")
    view = only_run()
    names = ["my loss (%)/train", "my loss (%)/val"]
    assert (view.name, view.params, column(view.metrics(), "name")) == ("one", {"lr": 2}, names)
