import itertools
import threading
import time

import numpy as np
import pytest

import provtrack
from provtrack._recorder.calls import phases
from provtrack._recorder.disk import flusher
from tests.support import column, latest, rows


@pytest.fixture
def clock(monkeypatch):
    """A clock that moves only when it is told to."""
    now = [0]
    monkeypatch.setattr(phases, "perf_counter_ns", lambda: now[0])
    return lambda seconds: now.__setitem__(0, now[0] + seconds * 10**9)


def test_one_phase_may_be_open_within_itself_and_on_two_threads(clock):
    def on_another_thread():
        with phase:
            clock(4)

    with provtrack.start_run() as run:
        phase = run.phase("load")
        with phase:
            clock(1)
            with phase:
                clock(2)
                thread = threading.Thread(target=on_another_thread)
                thread.start()
                thread.join()
    assert rows(latest().phases(), "duration_s", "parent") == [(7, None), (6, "load"), (4, None)]


def test_phases_nest_decorate_and_survive_exceptions(clock):
    @provtrack.phase("forward")
    def forward(depth):
        clock(1)
        return depth and forward(depth - 1)

    with provtrack.start_run() as run:
        with run.phase("step", step=7, context="train"):
            forward(1)
            with pytest.raises(KeyError), provtrack.phase("backward", step=8):  # noqa: PT012
                clock(3)
                raise KeyError
        forward(0), forward(0)
    assert rows(latest().phases(), "name", "step", "context", "parent", "duration_s") == [
        ("step", 7, "train", None, 5),
        ("forward", 7, "train", "step", 2),
        ("forward", 7, "train", "forward", 1),
        ("backward", 8, "train", "step", 3),
        ("forward", 0, None, None, 1),
        ("forward", 1, None, None, 1),
    ]


def test_a_decorator_never_keeps_its_function_from_running():
    def batches():
        yield 1

    with pytest.raises(TypeError, match=r'@phase\("name"\)'):
        provtrack.phase(batches)
    with pytest.raises(TypeError, match="inside it"):
        provtrack.phase("data")(batches)
    with provtrack.start_run() as run:
        bound, free = run.phase("a")(abs), provtrack.phase("b")(abs)
    assert (bound(-1), free(-2), latest().phases().num_rows) == (1, 2, 0)


def test_a_mark_names_the_time_since_the_last(clock):
    with provtrack.start_run() as run:
        for step, (name, seconds) in itertools.product((0, 1), [("data", 2), ("forward", 3)]):
            clock(seconds)
            run.mark(name, step=step)
    assert rows(latest().phases(), "name", "step", "duration_s") == [
        ("data", 0, 2),
        ("forward", 0, 3),
        ("data", 1, 2),
        ("forward", 1, 3),
    ]


def test_a_phase_measures_real_time_and_refuses_a_bad_step():
    with provtrack.start_run() as run:
        with pytest.raises(TypeError, match=r"1\.5"), run.phase("a", step=1.5):
            pass
        with pytest.raises(TypeError, match="not 3"):
            run.mark(3)
        with run.phase("sleep"):
            time.sleep(0.05)
    ((name, parent, seconds),) = rows(latest().phases(), "name", "parent", "duration_s")
    assert (name, parent, seconds >= 0.05) == ("sleep", None, True)


def test_samples_say_what_a_step_saw_and_when_a_sample_was_seen():
    torch = pytest.importorskip("torch")
    for rank in (0, 1):
        with provtrack.start_run(run_id="r", rank=rank, world_size=2) as run:
            for step in range(4):
                ids = torch.tensor([0, 1]) + 2 * rank + 4 * (step % 2)
                losses = (ids * torch.ones(2, requires_grad=True)).bfloat16()
                run.log_samples(ids, {"loss": losses, "right": np.array([True, False])}, step)
    view = latest()
    assert rows(view.samples("loss", step=1), "rank", "sample", "value") == [
        (0, 4, 4),
        (0, 5, 5),
        (1, 6, 6),
        (1, 7, 7),
    ]
    assert rows(view.samples(sample=6), "step", "rank", "name", "value") == [
        (step, 1, *value) for step in (1, 3) for value in [("loss", 6), ("right", 1)]
    ]


def test_ids_may_be_strings_and_need_no_values_or_step(monkeypatch):
    monkeypatch.setattr(flusher, "SEGMENT_BYTES", 1)
    with provtrack.start_run() as run:
        run.log_samples(["a.png", "λ.png"], context="test")
        run.log_samples([], context="test")
        run.flush()
        run.log_samples((2**62, -1), context="train")
        run.log_samples(np.array(["b.png"]), {"loss": [0.5]}, context="test")
    view = latest()
    assert rows(view.samples(context="test"), "step", "sample", "name", "value") == [
        (0, "a.png", None, None),
        (0, "λ.png", None, None),
        (1, "b.png", "loss", 0.5),
    ]
    assert column(view.samples(context="train"), "sample") == [2**62, -1]
    assert column(view.samples(sample="b.png"), "step") == [1]
    assert column(view.samples("loss"), "step") == [1]
    assert view.samples(sample=5).num_rows == 0


def test_replayed_samples_are_hidden():
    for attempt, steps in enumerate([range(4), range(2, 3)]):
        with provtrack.start_run(run_id="r", resume="allow") as run:
            run.rewind(steps[0])
            for step in steps:
                run.log_samples([10 * attempt + step] * 2, step=step)
    assert column(latest().samples(), "sample") == [0, 0, 1, 1, 12, 12]
    assert latest().samples(history="all").num_rows == 10


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, 2], {"loss": np.array(0.5)}), 'reduction="none"'),
        (([1, 2], {"loss": [0.5]}), "1 values for 2 samples"),
        (([1, 2], {"loss": ["a", "b"]}), r"\['a', 'b'\]"),
        (([1, 2], [0.5, 0.5]), r'\{"loss": losses\}'),
        (([0.5],), r"\[0\.5\].*indices"),
        (([1, "a"],), "all int64 or all strings"),
        (("abc",), "'abc'"),
        ((np.zeros((2, 2)),), "Flatten"),
        (([1], None, 0.5), r"int\(step\)"),
    ],
)
@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_bad_samples_are_refused_with_the_remedy(arguments, message, library):
    as_array = pytest.importorskip(library).asarray

    def convert(value):
        if isinstance(value, dict):
            return {name: convert(column) for name, column in value.items()}
        return as_array(value) if isinstance(value, np.ndarray) else value

    ids, values, step = [*map(convert, arguments), None, None][:3]
    with provtrack.start_run() as run:
        for good in (None, {"loss": as_array([1.0, 1.0])}):
            run.log_samples([1, 2], good, 0)
        with pytest.raises(provtrack.ProvtrackError, match=message):
            run.log_samples(ids, values, step or 1)
    assert latest().samples().num_rows == 4
