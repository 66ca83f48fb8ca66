"""Compares the drop-in with the real wandb: what a program gets back, and what it records."""

import contextlib
import io
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import provtrack
from provtrack.integrations import wandb
from tests.integrations.trackers import warned
from tests.integrations.wandb_programs import SUPPORT, comparable, perform, pixels, set_nested
from tests.oracles import offline, run_offline
from tests.support import ROOT, only_run

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def ask_wandb(tmp_path_factory):
    """One process of the real wandb, which answers for every program."""
    pytest.importorskip("wandb.proto")
    folder = tmp_path_factory.mktemp("wandb")
    own = {f"WANDB_{name}_DIR": str(folder / name) for name in ("DATA", "CACHE", "CONFIG")}
    with subprocess.Popen(
        offline(sys.executable, "-m", "tests.integrations.wandb_programs"),
        cwd=folder,
        env=os.environ | own | {"PYTHONPATH": str(ROOT)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as server:

        def ask(request):
            print(json.dumps(request), file=server.stdin, flush=True)
            return json.loads(server.stdout.readline())

        yield ask


def without_nothing(tree):
    """Drop None and empty dicts, which hold no point, and mark a param that was removed."""
    if not isinstance(tree, dict):
        return tree
    items = {key: without_nothing(value) for key, value in tree.items()}
    return {key: value for key, value in items.items() if value is not None and value != {}}


def flat(config, prefix=""):
    for key, value in config.items():
        if isinstance(value, dict) and value:
            yield from flat(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def history_of(view):
    tables = view.metrics(), view.texts(), view.arrays(), view.images()
    points = [row for table in tables for row in table.to_pylist() if row["context"] is None]
    history, images = {}, {}
    for point in sorted(points, key=lambda point: point["seq"]):
        value, step = point["value"], str(point["step"])
        if isinstance(value, bytes):
            earlier = images.setdefault((step, point["name"]), [])
            earlier.append(pixels(io.BytesIO(value)))
            value = earlier
        elif "shape" in point:
            value = np.reshape(value, point["shape"]).tolist()
        elif isinstance(value, str) and value.startswith(("[", "{")):
            value = json.loads(value)
        set_nested(history, [step, *point["name"].split("/")], value)
    return comparable(history)


def files_in(folder):
    paths = [path for path in Path(folder).rglob("*") if path.is_file()]
    return {path.relative_to(folder).as_posix(): path.read_text() for path in paths}


def compare(ask_wandb, lines):
    """Run the lines on both, and then resume ours. Return what wandb's lines gave."""
    lines = [*lines, "run.log({})", "run.config.persist()", "? run.step"]
    has_media = any(name in "".join(lines) for name in ("Image", "Histogram", "Table"))
    lines += [] if has_media else ["? run.summary"]
    theirs, record = ask_wandb(lines)
    # The drop-in does not refuse a change, so it is given only those that wandb made.
    kept = [n for n, line in enumerate(lines) if line[0] == "?" or theirs[n][0] == "returned"]
    with tempfile.TemporaryDirectory(dir=".") as folder, contextlib.chdir(folder):
        with pytest.MonkeyPatch.context() as patch, warned() as messages:
            patch.setenv("PROVTRACK_STORE", os.path.abspath("provruns"))
            with wandb.init(project="p", id="one") as run:
                ours = perform(wandb, run, [lines[n] for n in kept])
            assert list(zip(kept, ours, strict=True)) == [(n, theirs[n]) for n in kept]
            view = provtrack.open_store().run("one")
            params = dict(flat(record["config"]))
            assert without_nothing(comparable(view.params)) == without_nothing(params)
            assert history_of(view) == without_nothing(record["history"])

            # wandb's server gives these back, and offline there is none to ask.
            with wandb.init(project="p", id="one", resume="must") as run:
                assert comparable(run.config) == record["config"]
                if not has_media and "define_metric" not in "".join(lines):
                    summary = without_nothing(comparable(run.summary))
                    assert repr(sorted(flat(summary))) == repr(
                        sorted(flat(without_nothing(theirs[-1][1])))
                    )
                for name, text in record["saved"].items():
                    with run.restore(name, root="restored") as file:
                        assert file.read() == text
                for name, type, files in record["artifacts"]:
                    artifact = run.use_artifact(f"{name}:latest")
                    assert (artifact.type, files_in(artifact.download())) == (type, files)
            outputs = {row["name"] for row in view.artifacts().to_pylist()}
            assert outputs == {*record["saved"], *(each[0] for each in record["artifacts"])}
        assert [each for each in messages if "holds no files" not in each] == []
    return theirs


def filled(template, *parts):
    return st.tuples(*parts).map(lambda texts: template.format(*texts))


def one_of(*texts):
    return st.sampled_from(texts)


def dicts(keys, values):
    pairs = st.dictionaries(keys, values, min_size=1, max_size=3)
    return pairs.map(lambda d: "{" + ", ".join(f"{k}: {v}" for k, v in d.items()) + "}")


def program(*lines):
    """Up to ten of these, each of which may be several lines."""
    return st.lists(st.one_of(*lines), max_size=10).map(lambda p: "\n".join(p).splitlines())


NUMBERS = one_of("0", "3", "-7", "0.25", "1e30", "np.float32(0.5)", "np.int64(4)")
SCALARS = NUMBERS | one_of("True", "'text'", "'é'", "''", "np.bool_(False)")
LISTS = one_of(
    "[1, 2]", "(0.5, 1.5)", "['a', 'b']", "[[1], [2, 3]]", "np.eye(2) + 0.5", "[{'k': 1}]"
)
KEYS = one_of("'a'", "'b'", "'c.d'", "'e/f'", "'values'")
VALUES = st.recursive(SCALARS | LISTS, lambda inner: dicts(KEYS, inner), max_leaves=4)
SETTINGS = VALUES | one_of(
    "None", "{}", "Path('x/y')", "Colour.RED", "Point((1, 2))", "{3}", "b'z'"
)
CONFIG_KEYS = KEYS | one_of("'--flag'", "'wandb'")
CONFIG = program(
    filled("run.config[{}] = {}", CONFIG_KEYS, SETTINGS),
    filled("wandb.config.{} = {}", one_of("a", "b"), SETTINGS),
    filled("run.config.update({}, allow_val_change=True)", dicts(CONFIG_KEYS, SETTINGS)),
    filled("run.config.update(argparse.Namespace(a={}), True)", SETTINGS),
    filled("run.config.setdefaults({})", dicts(CONFIG_KEYS, SETTINGS)),
    filled("own = {{'k': [1]}}; run.config.update({{{}: own}}, True); own['k'] += [2]", KEYS),
    filled("run.config[{}][{}] = {}", KEYS, KEYS, one_of("1", "'text'", "[2]")),
    filled("run.config[{}].append(5)", KEYS),
    filled("copy = dict(run.config); copy[{}] = 9", KEYS),
    filled("? run.config[{0}], {0} in run.config", KEYS),
    filled("? run.config.get({}, 'none')", KEYS),
    one_of("? run.config.a", "? run.config.as_dict()", "? sorted(run.config.keys())"),
    one_of("? {**run.config}", "? dict(run.config_static)"),
)
ROWS = dicts(KEYS, VALUES | one_of("float('nan')", "np.array([2.5])"))
# wandb loses the other keys of a dict that was set in the summary, once one of them is set again.
SET_KEYS = one_of("'s'", "'t.u'")
COMMITTED = "run.log({{}})\n"  # wandb's summary lacks the open row
HISTORY = program(
    filled("run.log({})", ROWS),
    filled("run.log({}, commit={})", ROWS, one_of("True", "False")),
    filled("run.log({}, run.step + {}, {})", ROWS, one_of(0, 1, 5), one_of(True, False, None)),
    filled("own = [1, 2]; run.log({{{}: own}}); own.append(3)", KEYS),
    filled(COMMITTED + "run.summary[{}] = {}", KEYS, SCALARS | LISTS),
    filled(COMMITTED + "run.summary.update({})", dicts(SET_KEYS, VALUES)),
    filled("run.log({{'n': {{'b': 1}}}})\nrun.summary.n[{}] = {}", KEYS, VALUES),
    filled(COMMITTED + "run.log({{{}: None}})", KEYS),
    filled(COMMITTED + "del run.summary[{}]", KEYS | SET_KEYS),
    filled(COMMITTED + "? run.summary[{}]", KEYS | SET_KEYS),
    filled(COMMITTED + "? run.summary.get({0}), {0} in run.summary, run.summary['_step']", KEYS),
    one_of("? run.step"),
)
DEFINITIONS = st.lists(
    filled(
        "? run.define_metric({}, step_metric={}, summary={}).name",
        one_of("'loss'", "'val.acc'", "'val.*'", "'train/*'"),
        one_of("None", "'epoch'"),
        one_of("None", "'min'", "'max'", "'min,max'", "'mean'", "'first,last'"),
    ),
    max_size=3,
    unique_by=lambda line: line.partition(",")[0],
)
DEFINED_ROWS = program(
    filled("run.log({{{}: {}}})", one_of("'loss'", "'epoch'", "'train/a'"), one_of(1, 2, 0.5)),
    filled("run.log({{'val': {{'acc': {}, 'n': 1}}}})", one_of(1, 2, 0.5)),
    one_of("? run.summary"),
).map(lambda lines: ["run.log({'epoch': 0})", *lines])
PATHS = one_of("'a.txt'", "'d/b.txt'", "'d/e/c.txt'")
FILES = ["put('a.txt', 'a'); put('d/b.txt', 'b'); put('d/e/c.txt', 'c'); put('far/f.txt', 'f')"]
FILES += ["os.symlink('../far', 'd/link')"]
REWRITE = filled("put({}, {})", PATHS, one_of("'x'", "'longer'"))
ARTIFACT = program(
    REWRITE,
    filled("art.add_file({}, {})", PATHS, one_of("None", "'n.txt'", "'sub/n.txt'")),
    filled("art.add_file({}, 'n.txt', overwrite=True)", PATHS),
    filled("art.add_dir({}, {}, merge=True)", one_of("'d'", "'d/e'"), one_of("None", "'sub'")),
    filled("art.remove({})", one_of("'a.txt'", "'b.txt'", "'sub'", "'e'", "'sub/n.txt'")),
    one_of("put('t', 't'); art.add_file('t'); os.remove('t')"),
    one_of("with art.new_file('new/made.txt', 'w') as file: file.write('made')"),
    one_of("? sorted(art.manifest.entries), art.size, art.is_draft(), art.state"),
).map(lambda p: [*FILES, "art = wandb.Artifact('set', 'data')", *p, "run.log_artifact(art)"])
SAVES = program(
    REWRITE,
    filled("? len(run.save({}, policy={}))", PATHS, one_of("'live'", "'end'")),
    filled("run.save({}, base_path={})", one_of("'d/*.txt'", "'d/e/*'"), one_of("None", "'d'")),
    filled("run.save(os.path.abspath({}))", one_of("'d/b.txt'", "'d/e/c.txt'")),
).map(lambda p: [*FILES, *p])
LEVELS = "(np.arange({0}).reshape({1}) * {{}} + 2).astype({{}})"
ARRAYS = st.one_of(
    filled(LEVELS.format(np.prod(shape), shape), one_of(1, 3.5, 40), one_of("'u1'", "'f4'", "int"))
    for shape in ((2, 5), (2, 3, 1), (3, 2, 3), (2, 2, 4), (1, 2, 5, 3))
)
MEDIA = program(
    filled("run.log({{'i': wandb.Image({}, mode={})}})", ARRAYS, one_of("None", "'L'")),
    filled("run.log({{'i': [wandb.Image({0}), wandb.Image({0})]}})", ARRAYS),
    filled("own = {}; i = wandb.Image(own); own *= 0; run.log({{'i': i}})", ARRAYS),
    filled("? wandb.Image({}).image.size", ARRAYS),
    one_of("run.log({'i': wandb.Image(PIL.Image.new('RGB', (3, 2), 'teal'))})"),
    filled(
        "h = wandb.Histogram({}, num_bins={}); run.log({{'h': h}})\n? h.histogram, h.bins",
        one_of("[1, 2, 2, 9]", "np.arange(50.0) ** 2", "[3]"),
        one_of(64, 3),
    ),
    filled(
        "t = wandb.Table(['x', 'y'], [[1, 'a']]); {}; run.log({{'t': t}})\n? t.columns, t.data",
        one_of(
            "t.add_data(2, 'é')",
            "t.add_column('z', [0.5])",
            "t.add_computed_columns(lambda n, row: {'z': row['x'] + int(n)})",
        ),
    ),
)
PROGRAMS = {
    "config": CONFIG,
    "history": HISTORY,
    "definitions": st.builds(lambda first, then: first + then, DEFINITIONS, DEFINED_ROWS),
    "artifact": ARTIFACT,
    "saves": SAVES,
    "media": MEDIA,
}


@pytest.mark.parametrize("n_examples", [6, pytest.param(60, marks=pytest.mark.long)])
@pytest.mark.parametrize("kind", PROGRAMS)
def test_a_generated_program_gets_and_records_what_it_does_with_wandb(kind, n_examples, ask_wandb):
    @settings(
        max_examples=n_examples,
        derandomize=True,
        database=None,
        deadline=None,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    @given(PROGRAMS[kind])
    def check(lines):
        compare(ask_wandb, lines)

    check()


@pytest.mark.usefixtures("torch")
def test_tensors_give_what_they_do_with_wandb(ask_wandb):
    lines = [
        "run.config.update({'t': torch.tensor(2), 'u': torch.ones(2)})",
        "t = torch.ones(2); run.log({'t': t, 'one': t[:1], 'in': {'s': t.sum()}}); t += 1",
        "? run.summary['t'], run.summary['one'], run.summary['in']['s']",
        *(
            f"run.log({{'i': wandb.Image((torch.arange({n} * 10).reshape({n}, 2, 5) * 9).{to}())}})"
            for n in (1, 3, 4)
            for to in ("float", "byte", "long")
        ),
    ]
    assert {outcome for outcome, _ in compare(ask_wandb, lines)} == {"returned"}


def test_every_public_name_of_wandb_is_in_one_list(ask_wandb):
    listed = [*SUPPORT["works"], *(name for names in SUPPORT["warns"].values() for name in names)]
    assert len(listed) == len(set(listed))
    assert set(ask_wandb("names")) - set(listed) == set()


def test_provtrack_run_copies_nested_changes_and_labels_from_the_real_wandb(tmp_path):
    pytest.importorskip("wandb.proto")
    Path("train.py").write_text(
        """import wandb
with wandb.init(config={"a": {"b": 1}}, notes="early") as run:
    run.config.a["b"] = 2
    run.log({"val": {"acc": 1}})
    run.summary["val"]["best"] = 3
    run.name, run.tags = "renamed", ["t"]
"""
    )
    own = {f"WANDB_{name}_DIR": str(tmp_path / name) for name in ("DATA", "CACHE", "CONFIG")}
    run_offline(
        sys.executable, "-m", "provtrack", "run", sys.executable, "train.py", env=os.environ | own
    )
    view = only_run()
    assert (view.name, view.tags, view.notes[0].text) == ("renamed", ["t"], "early")
    assert (view.params, view.summary("val/best", context="summary").last) == ({"a.b": 2}, 3)
