"""What a generated program logs is what the drop-in records, and what the import of the real
library's output gives."""

import hashlib
import json
import math
import tempfile
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st

import provtrack
from tests.integrations.real_prov4ml import raised, run_ours, run_real, start
from tests.integrations.trackers import warned
from tests.support import only_run, rows

pytestmark = pytest.mark.slow
WRITERS = [(1, "csv"), *((v, file_type) for v in (2, 3) for file_type in ("csv", "zarr", "nc"))]
# How each version writes a context, and what it must become.
ENUM = {"p.Context.TRAINING": "train", "p.Context.VALIDATION": "validation"}
CONTEXTS = {
    1: ENUM | {"p.Context.EVALUATION": "test", "'training'": "train"},
    2: ENUM | {"p.Context.TESTING": "test", "None": None},
    3: {"'Training'": "train", "'Probe'": "Probe", "'TESTING'": "test", "None": None},
}
PARAMS = {
    **{source: eval(source) for source in ("3", "-0.5", "1e-05", "True", "None", "2**70", "[]")},
    **{repr(text): text for text in ("adam", "007", "1e5", "true", "a, b", "é\n", "", "f(1)")},
    "[1, [2.5, 'a']]": [1, [2.5, "a"]],
    "(1, 2)": [1, 2],
    "{'lr': 0.1, 'more': {'n': None}}": {"lr": 0.1, "more": {"n": None}},
    "np.float32(0.25)": 0.25,
    "np.int64(7)": 7,
    "torch.tensor(0.5)": 0.5,
    "Path('a/b')": "a/b",
    "inf": math.inf,
}
NUMBERS = {"nan": math.nan, "-inf": -math.inf, "np.float32(0.25)": 0.25, "torch.tensor(2.5)": 2.5}
# Only text files hold these.
OTHERS = {
    "[3, 1, 2]": [3, 1, 2],
    "torch.tensor([0.5, 1.5])": [0.5, 1.5],
    "[True, False]": [1, 0],
    "'a, b'": "a, b",
}

_context = st.integers(0, 3)
_number = st.floats(width=32, allow_nan=False, allow_infinity=False) | st.integers(-999, 999)
_value = _number | st.sampled_from([*NUMBERS, *OTHERS])
_key = st.sampled_from(["loss", "val_top_1", "lr.0"])
_metric = st.tuples(st.just("metric"), _key, _value, _context, st.integers(0, 3))
CALLS = st.lists(
    st.one_of(
        _metric,
        st.tuples(st.just("series"), _key, st.lists(_value, min_size=2, max_size=5), _context),
        st.tuples(
            st.just("param"),
            st.sampled_from(["lr", "level", "run_id", "n_layers", "opt"]),
            st.sampled_from(list(PARAMS)),
            _context,
        ),
        st.tuples(st.just("file"), st.booleans(), _context),
        st.tuples(st.just("model"), st.booleans(), _context),
        st.tuples(st.just("dataset"), st.sampled_from(["data", "loader"])),
        st.tuples(st.just("snapshot")),
    ),
    min_size=6,
    max_size=25,
)
EVERYTHING = [
    *(("param", f"p{n}", source, n % 4) for n, source in enumerate(PARAMS)),
    *(("param", key, "3", 3) for key in ("level", "run_id", "experiment_name")),
    ("dataset", "loader"),
    ("file", False, 3),
    *((kind, flag, 0) for kind in ("file", "model") for flag in (True, False, False)),
    *(("series", "val_top_1", [0.5, 3, *NUMBERS, 1], context) for context in range(4)),
    ("snapshot",),
    *(("series", f"other_{n}", [source] * 2, 1) for n, source in enumerate(OTHERS)),
]


@dataclass
class Program:
    """Statements in one version's words, and what they log."""

    version: int
    file_type: str
    statements: list = field(default_factory=list)
    params: dict = field(default_factory=dict)
    points: dict = field(default_factory=lambda: defaultdict(list))
    files: list = field(default_factory=list)
    first_contexts: dict = field(default_factory=dict)

    def context(self, number):
        return list(CONTEXTS[self.version].items())[number]

    def metric(self, key, value, context, step):
        if value in OTHERS and self.file_type != "csv":
            return
        source, name = self.context(context)
        if self.version == 1 and source.startswith("'"):
            key += "_s"  # It counts this series' points apart from those of the enum's.
        self.statements.append(f"p.log_metric({key!r}, {value}, {source}, step={step})")
        self.points[key, name].append((step, (NUMBERS | OTHERS).get(value, value)))
        if self.version == 1:  # Equal rows in one millisecond look like those of a snapshot.
            self.statements.append("time.sleep(0.002)")

    def series(self, key, values, context):
        for step, value in enumerate(values):
            self.metric(key, value, context, step)

    def param(self, key, source, context):
        value = PARAMS[source]
        context_source, name = self.context(context) if self.version > 1 else (None, None)
        is_repeated = key in self.first_contexts
        # Version 2 refuses tuples, and does not keep the order of a param's values.
        if self.version == 2 and (is_repeated or source == "(1, 2)"):
            return
        if is_repeated and "{" in source + self.first_contexts[key][1]:
            return  # The drop-in adds to a dict's keys, where prov4ml replaces the dict.
        more = f", {context_source}" if context_source else ""
        self.statements.append(f"p.log_param({key!r}, {source}{more})")
        if self.first_contexts.setdefault(key, (name, source))[0] != name:
            key = f"{name or 'run'}.{key}"
        is_dict = isinstance(value, dict)
        self.params |= {f"{key}.lr": 0.1, f"{key}.more.n": None} if is_dict else {key: value}

    def file(self, is_input, context):
        name, source = f"f{len(self.files)}.txt", self.context(context)[0]
        self.statements.append(f"Path({name!r}).write_text({name!r})")
        if self.version == 1:
            is_input = False
            self.statements.append(f"p.log_artifact({name!r}, {source})")
        else:
            call = f"p.log_artifact({name!r}, {name!r}, {source}, is_input={is_input})"
            self.statements.append(call)
        self.files.append((name, "file", "input" if is_input else "output"))

    def model(self, is_input, context):
        source, is_input = self.context(context)[0], is_input and self.version > 1
        if self.version == 1:
            self.statements.append(f"p.save_model_version(model, 'net', {source}, 1)")
        elif is_input:
            self.statements.append(f"p.log_model('base', model, {source}, is_input=True)")
        else:
            self.statements.append(f"p.save_model_version('net', model, {source}, step=1)")
        name, role = ("base", "input") if is_input else ("net", "output")
        self.files.append((name, "checkpoint", role))

    def dataset(self, source):
        label = f"d{len(self.files)}"
        arguments = f"{source}, {label!r}" if self.version == 1 else f"{label!r}, {source}"
        self.statements.append(f"p.log_dataset({arguments})")
        self.files.append((label, "dataset", "input"))

    def snapshot(self):
        # One series of several steps shows the import that version 1 wrote rows again.
        self.series("before", [1, 2, 3], 0)
        owner = "module('functs')" if self.version == 3 else "p"
        self.statements.append(f"paths = {owner}.log_provenance_documents()")
        if self.version < 3:
            self.statements.append("len(paths), Path(paths[0]).exists(), paths[1] is None")


def program_of(version, file_type, calls):
    program = Program(version, file_type)
    for name, *arguments in calls:
        getattr(program, name)(*arguments)
    return program


def comparable(points):
    """Rows in any order, since prov4ml groups them by step. As text, NaN equals NaN."""

    def text(value):
        return (
            value
            if isinstance(value, str)
            else repr(json.loads(json.dumps(value), parse_int=float))
        )

    return {
        key: sorted((step, text(value)) for step, value in row)
        for key, row in points.items()
        if row
    }


def points_of(view):
    points = defaultdict(list)
    for table in (view.metrics(), view.arrays(), view.texts()):
        for name, context, step, value in rows(table, "name", "context", "step", "value"):
            points[name, context].append((step, value))
    return comparable(points)


def files_of(view):
    files = rows(view.artifacts(), "name", "kind", "role")
    return sorted(each for each in files if each[1] != "log" and each[0] != "requirements.txt")


def params_of(view):
    params = {key: value for key, value in view.params.items() if key != "provenance_save_dir"}
    return json.dumps(params, sort_keys=True)  # As text, 1 is neither 1.0 nor True.


def import_run(folder):
    store = provtrack.open_store(folder / "imported", create=True)
    (result,) = store.import_logs(folder / "prov").runs
    assert result.outcome == "added", result
    return store.run(result.id)


def check_ended(version, file_type, calls, folder):
    program = program_of(version, file_type, calls)
    statements = [start(version, file_type, every=4), *program.statements, "_ = p.end_run()"]
    real = run_real(version, statements, folder / "real")
    with warned() as messages:
        ours = run_ours(statements, folder / "ours")
    assert (raised(statements, real), raised(statements, ours), messages) == ([], [], [])
    for statement, theirs, mine in zip(statements, real, ours, strict=True):
        is_entity = statement.startswith(("p.log_artifact", "p.save_model_version"))
        assert mine == (["returned", "prov4ml.ProvEntity"] if is_entity else theirs), statement

    imported, recorded = import_run(folder / "real"), only_run(folder / "ours" / "prov")
    for view in (imported, recorded):
        assert (view.experiment, view.status) == ("my_exp", "finished")
        assert params_of(view) == json.dumps(program.params, sort_keys=True)
        assert points_of(view) == comparable(program.points)
        assert files_of(view) == sorted(program.files)
        if version > 1:  # Version 1 keeps no copy.
            for name, digest in rows(view.artifacts(), "name", "sha256"):
                if name.startswith("f"):
                    assert digest == hashlib.sha256(name.encode()).hexdigest()
    assert imported.verify().ok


def check_killed(version, file_type, calls, folder):
    """Only whole batches of two points are on disk, and there is no document."""
    calls = [("series", "first", [1, 2], 0), *(call for call in calls if call != ("snapshot",))]
    program = program_of(version, file_type, calls)
    statements = [start(version, file_type, every=2), *program.statements, "kill()"]
    assert run_real(version, statements, folder) is None
    view = import_run(folder)
    saved = {key: points[: len(points) // 2 * 2] for key, points in program.points.items()}
    assert (view.experiment, view.status, view.params) == ("my_exp", "interrupted", {})
    assert points_of(view) == comparable(saved)
    assert files_of(view) == [each for each in program.files if each[0] == "net"]


@pytest.mark.filterwarnings("ignore::provtrack.ProvtrackWarning")
@pytest.mark.parametrize(
    ("version", "file_type", "examples"),
    [
        *((1, "csv", 2), (2, "csv", 2), (3, "csv", 2), (2, "zarr", 0), (3, "nc", 0)),
        *(pytest.param(*writer, 30, marks=pytest.mark.long) for writer in WRITERS),
    ],
)
def test_a_program_ended_or_killed_gives_what_it_logged(version, file_type, examples):
    @settings(
        max_examples=examples or 1,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.explicit, Phase.generate] if examples else [Phase.explicit],
        suppress_health_check=list(HealthCheck),
    )
    @given(CALLS)
    @example(EVERYTHING)
    def check(calls):
        with tempfile.TemporaryDirectory(dir=Path.cwd()) as folder:
            check_ended(version, file_type, calls, Path(folder))
            check_killed(version, file_type, calls, Path(folder, "killed"))

    check()
