import math
import random
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest

import provtrack
from tests.support import ON_LOOPBACK, TORCHRUN, column, latest, rows, run_script, wait_until

torch = pytest.importorskip("torch")


@pytest.fixture
def gpu(monkeypatch):
    from tests.recorder.simulated_gpu import Gpu

    return Gpu(monkeypatch)


def test_a_device_value_is_never_waited_for_and_is_kept_as_it_was_at_the_call(gpu):
    loss, ids = gpu.tensor(0.0), gpu.tensor([0, 1])
    with provtrack.start_run(system_interval=None) as run:
        for step in range(3):
            half = loss.bfloat16()
            run.log(
                {"loss": loss, "lr": 0.5, "n": ids[0], "half": half, "both": [loss, loss]}, step
            )
            run.log_samples(ids, {"loss": ids * 0.5, "host": [7, 8]}, step)
            run.log_image("picture", gpu.tensor(torch.ones(3, 2, 2)), step)
            run.log_histogram("spread", ids, step)
            loss += 1  # as a CUDA graph's replay overwrites its output
            ids += 2
        gpu.catch_up()
    view = latest()
    assert rows(view.metrics("loss"), "step", "value") == [(0, 0), (1, 1), (2, 2)]
    assert column(view.metrics("half")) == [0, 1, 2]
    assert column(view.metrics("n"), "int_value") == [0, 2, 4]
    assert column(view.metrics("loss"), "seq") == column(view.metrics("lr"), "seq")
    assert column(view.arrays("both")) == [[0, 0], [1, 1], [2, 2]]
    assert rows(view.samples("loss"), "sample", "value") == [(n, n / 2) for n in range(6)]
    assert column(view.images(), "width") == [2, 2, 2]
    assert [bins[0] for bins in column(view.arrays("spread"))] == [0, 2, 4]
    assert gpu.callers == {threading.current_thread()}


def values_of(name):
    view = latest()
    return column(view.metrics(name)) if view.metrics().num_rows else []


@pytest.mark.parametrize("flush_interval", [0, 0.1])
def test_what_has_arrived_reaches_the_disk_with_no_further_call(gpu, flush_interval):
    """So a job that hangs keeps its last steps, even while another thread captures a graph."""
    with provtrack.start_run(flush_interval=flush_interval, system_interval=None) as run:
        for step in range(3):
            loss = gpu.tensor(torch.ones((), requires_grad=True)) * step
            alive = weakref.ref(loss)
            run.log({"loss": loss, "row": loss.repeat(3)} if step else {"loss": loss}, step)
            run.log_samples(gpu.tensor([step]), {"loss": loss[None]}, step)
            del loss
            assert alive() is None
        assert values_of("loss") == []
        gpu.catch_up()
        with gpu.capturing():
            wait_until(lambda: latest().samples().num_rows == 3)
        assert values_of("loss") == [0, 1, 2]
        assert column(latest().arrays("row")) == [[1, 1, 1], [2, 2, 2]]
    assert gpu.callers == {threading.current_thread()}


def test_a_stream_that_hangs_holds_up_no_other(gpu):
    with provtrack.start_run(system_interval=None) as run:
        run.log({"x": gpu.tensor(1.0)}, 0)
        gpu.stream = 1
        run.log({"x": gpu.tensor(2.0)}, 1)
        gpu.catch_up(1)
        wait_until(lambda: values_of("x") == [2])
        gpu.catch_up()
    assert values_of("x") == [1, 2]


def test_a_device_error_costs_only_the_values_after_it(gpu):
    with pytest.warns(match="device-side assert|were lost"), provtrack.start_run() as run:  # noqa: PT031
        for step in range(4):
            with run.phase("forward", step=step):
                run.log({"x": gpu.tensor(float(step))}, step)
            if step == 1:
                run.log_samples(gpu.tensor([1]), step=step)
                gpu.catch_up()
        gpu.error = "CUDA error: device-side assert triggered"
        run.log({"x": gpu.tensor(4.0), "lr": 0.5}, 4)
    assert (values_of("x"), values_of("lr")) == ([0, 1], [0.5])
    assert latest().describe()["lost_values"] == 3
    assert column(latest().phases(), "step") == [0, 1, 2, 3]


def test_a_phase_of_a_job_that_hangs_is_kept_with_the_hosts_time(gpu, monkeypatch):
    monkeypatch.setattr("provtrack._recorder.calls.device_times.MAX_WAIT_S", 0.05)
    with provtrack.start_run(system_interval=None) as run:
        with run.phase("backward"):
            gpu.work(5)
        wait_until(lambda: latest().phases().num_rows)
    assert rows(latest().phases(), "name", "device_duration_s") == [("backward", None)]


def test_a_phase_waits_for_its_device_time_for_as_long_as_the_loop_logs(gpu, monkeypatch):
    with provtrack.start_run(system_interval=None) as run:
        with run.phase("epoch"):
            gpu.work(5)
        gpu.catch_up()
        clock = mock.Mock(return_value=time.monotonic())
        monkeypatch.setattr("provtrack._recorder.calls.device_times.monotonic", clock)
        for _ in range(4):
            run.log({"loss": 1.0})
            for _ in range(2):
                run._writer.channel.flusher.write()
            clock.return_value += 20
    assert column(latest().phases(), "device_duration_s") == [0.005]


def test_a_phase_in_another_thread_reads_no_event_while_a_graph_is_captured(gpu, monkeypatch):
    monkeypatch.setattr("provtrack._recorder.calls.device_times._POLL_S", 0)
    with provtrack.start_run(system_interval=None) as run, ThreadPoolExecutor(1) as loader:
        run.phase("forward")(gpu.work)(5)
        with gpu.capturing():
            loader.submit(run.phase("data")(lambda: None)).result()
        gpu.catch_up()
    assert rows(latest().phases(), "name", "device_duration_s") == [("forward", 0.005), ("data", 0)]


def test_a_tensor_that_outgrows_its_plan_or_is_lazily_negated_is_right_and_leaks_nothing(gpu):
    from provtrack._recorder.calls.pinned import pool_for

    free = pool_for(torch.float64, ())._free
    with provtrack.start_run(system_interval=None) as run:
        for step in range(20):
            negated = gpu.tensor(torch.tensor(2j, dtype=torch.complex128).conj().imag)
            run.log({"x": negated, "v": gpu.tensor(torch.ones(1 + step % 2))}, step)
            gpu.catch_up()
            run.flush()
            if step == 3:
                slots = {id(slot) for slot in free}
    assert {id(slot) for slot in free} == slots
    assert values_of("x") == [-2] * 20
    assert column(latest().arrays("v")) == [[1], [1, 1]] * 10


def calls_of_a_repeat(gpu, call):
    """Return the device's calls that `call` makes once it is known, with no slow conversion."""
    for step in range(2):
        call(step)
        gpu.catch_up()
        provtrack.flush()
    gpu.calls.clear()
    with (
        mock.patch("provtrack._recorder.calls.points.flatten", side_effect=SystemExit),
        mock.patch("provtrack._recorder.calls.samples._column", side_effect=SystemExit),
    ):
        call(2)
    calls = gpu.calls.copy()
    gpu.catch_up()
    return calls


def test_a_known_call_is_one_transfer_for_each_type_and_allocates_nothing(gpu):
    ten = {f"m{number}": gpu.tensor(float(number)) for number in range(10)}
    mixed = {"a": ten["m1"], "n": gpu.tensor(7), "cpu": torch.tensor(3.0), "lr": 0.5}
    ids, losses = gpu.tensor([4, 5]), gpu.tensor([0.5, 0.25])

    def phase(step):
        with run.phase("forward", step=step):
            pass

    with provtrack.start_run(system_interval=None) as run:
        expected = {
            lambda step: run.log(ten, step): ["stack", "transfer"],
            lambda step: run.log_metric("one", ten["m2"], step): ["transfer"],
            lambda step: run.log({"boxed": losses[:1]}, step, time=1e9): ["transfer"],
            lambda step: run.log(mixed, step): ["transfer", "transfer"],
            lambda step: run.log_samples(ids, {"loss": losses}, step): ["transfer", "transfer"],
            lambda step: run.log_samples([6, 7], {"other": losses}, step): ["transfer"],
            phase: ["record", "record"],
        }
        for call, calls in expected.items():
            assert calls_of_a_repeat(gpu, call) == calls
    view = latest()
    for name, value in {"m9": 9, "one": 2, "a": 1, "n": 7, "cpu": 3, "lr": 0.5}.items():
        assert rows(view.metrics(name), "step", "value") == [(step, value) for step in range(3)]
    assert rows(view.arrays("boxed"), "value", "shape") == [([0.5], [1])] * 3
    assert rows(view.samples("loss"), "sample", "value") == [(4, 0.5), (5, 0.25)] * 3
    assert rows(view.samples("other"), "sample", "value") == [(6, 0.5), (7, 0.25)] * 3


def test_the_drop_ins_take_the_fast_path_with_tensors_of_one_element(gpu):
    from provtrack.integrations import wandb
    from provtrack.integrations.tensorboard import SummaryWriter

    boxed, plain = gpu.tensor([2.0]), gpu.tensor(3.0)
    with provtrack.start_run(system_interval=None):
        board = SummaryWriter()
        wandb.init()
        assert calls_of_a_repeat(gpu, lambda s: board.add_scalar("a", boxed, s)) == ["transfer"]
        calls = calls_of_a_repeat(gpu, lambda s: wandb.log({"b": boxed, "c": plain}, step=s))
        assert calls.count("transfer") == 1
        wandb.finish()
    assert [values_of(name) for name in "abc"] == [[2, 2, 2], [2, 2, 2], [3, 3, 3]]


def test_random_calls_record_what_the_same_tensors_on_the_cpu_do(gpu):
    """Types and shapes change under the same keys, so that a stale plan would show."""
    numbers = [0.0, -1.5, 1e-3, 3e38, math.inf, math.nan, 2**40 + 1]
    dtypes = [torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.int64]
    dtypes += [torch.int32, torch.uint8, torch.bool]

    def record(name, to_device):
        rng = random.Random(0)

        def tensor(shape):
            number = torch.tensor(rng.choice(numbers), dtype=torch.float64)
            value = number.to(rng.choice(dtypes[: rng.choice([2, 8])])).expand(shape).clone()
            return to_device(value) if rng.random() < 0.85 else value

        with provtrack.start_run(name=name, system_interval=None) as run:
            for step in range(300):
                shapes = rng.choices([(), (1,), (1, 1), (3,)], [12, 2, 1, 1], k=rng.randint(1, 3))
                with torch.inference_mode(rng.random() < 0.2):
                    values = dict(zip("abc", map(tensor, shapes), strict=False))
                    run.log(values | {"lr": rng.choice([0.5, 1, np.float32(0.25)])}, step)
                size = rng.choice([1, 2, 2, 2])
                run.log_samples(to_device(torch.arange(size)), {"v": tensor((size,))}, step)
                if rng.random() < 0.2:
                    gpu.catch_up()
            gpu.catch_up()
        view = provtrack.open_store().run(name)
        assert view.describe()["notices"] == []
        tables = view.metrics(), view.arrays(), view.samples()
        unequal = {"time", "seq", "run_id", "host", "writer"}
        kept = (table.drop_columns(list(unequal & {*table.column_names})) for table in tables)
        return [sorted(map(repr, table.to_pylist())) for table in kept]

    assert record("device", gpu.tensor) == record("host", lambda tensor: tensor)


def test_is_best_sees_a_value_from_the_device(gpu):
    with provtrack.start_run(system_interval=None) as run:
        run.log({"loss": gpu.tensor(5.0)})
        gpu.catch_up()
        run.define_metric("loss", best="min")
        answers = []
        for loss in (3.0, 4.0, 2.0):
            run.log({"loss": gpu.tensor(loss)})
            gpu.catch_up()
            answers.append(run.is_best("loss"))
    assert answers == [True, False, True]


def test_nothing_touches_the_device_during_a_graph_capture(gpu):
    with pytest.warns(match="CUDA graph|were lost"), provtrack.start_run() as run:  # noqa: PT031
        run.log({"x": gpu.tensor(1.0)})
        with gpu.capturing(), run.phase("forward"):
            run.log({"x": gpu.tensor(2.0), "lr": 1.0})
        gpu.catch_up()
    assert (column(latest().metrics("x")), latest().describe()["lost_values"]) == ([1], 1)
    assert column(latest().phases(), "device_duration_s") == [None]


@pytest.mark.slow
def test_a_device_that_hangs_does_not_hang_the_end(gpu, monkeypatch):
    monkeypatch.setattr("provtrack._recorder.writer.FLUSH_TIMEOUT_S", 1.0)
    with pytest.warns(match="did not finish|were lost"), provtrack.start_run() as run:
        run.log({"x": gpu.tensor(1.0), "lr": 1.0})
    assert (latest().status, latest().describe()["lost_values"]) == ("finished", 1)


def test_phases_and_marks_get_the_devices_time(gpu):
    with provtrack.start_run(system_interval=None) as run:
        run.mark("start")
        with run.phase("forward"):
            gpu.work(30)
        gpu.work(5)
        run.mark("step")
        gpu.catch_up()
    timed = rows(latest().phases(), "name", "device_duration_s")
    assert timed == [("start", None), ("forward", 0.03), ("step", 0.035)]


@pytest.mark.slow
def test_a_compiled_step_is_not_compiled_again_and_the_logger_is_not_traced():
    from torch._dynamo.testing import CompileCounter

    counter = CompileCounter()

    def forward(x):
        return (x * 2).sum()

    @torch.compile(backend=counter)
    def step(x, number):
        with run.phase("forward", step=number):
            loss = forward(x)
        provtrack.log({"loss": loss, f"key {number % 10}": 1.0}, step=number)
        run.log_samples([number], step=number)
        return loss.cos()

    with provtrack.start_run() as run:
        for number in range(30):
            step(torch.full([2], float(number)), number)
            if number == 12:
                warm = torch._dynamo.convert_frame.FRAME_COMPILE_COUNTER.total()
    assert torch._dynamo.convert_frame.FRAME_COMPILE_COUNTER.total() == warm
    assert counter.frame_count == 1
    traced = {
        code.co_filename for ref in torch._dynamo.convert_frame.input_codes.seen if (code := ref())
    }
    assert [name for name in traced if "/provtrack/_" in name] == []
    assert column(latest().metrics("loss")) == [4 * number for number in range(30)]
    assert column(latest().phases(), "step") == list(range(30))


def test_autocast_values_and_scaled_gradients_are_logged_true():
    model = torch.nn.Linear(1, 1, bias=False)
    optimiser, scaler = torch.optim.SGD(model.parameters(), 0), torch.amp.GradScaler("cpu")
    with provtrack.start_run() as run:
        run.watch(model)
        with torch.autocast("cpu"):
            loss = model(torch.full([1], 3.0)).sum()
            run.log({"loss": loss})
        scaler.scale(loss).backward()
        scaler.step(optimiser)
    assert loss.dtype == torch.bfloat16
    assert column(latest().metrics("loss", "grad_norm")) == [loss.item(), 3.0]


@pytest.mark.slow
def test_a_dtensor_logs_its_local_part_with_no_collective():
    run_script(
        """
        import torch, torch.distributed as dist, provtrack
        from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh
        whole = distribute_tensor(torch.arange(4.0), init_device_mesh("cpu", (2,)), [Shard(0)])
        partial = whole.sum()
        collectives = dist.group.WORLD._get_sequence_number_for_group()
        with provtrack.start_run() as run:
            run.log({"sum": partial, "shard": whole})
            for _ in range(2):
                run.log({"again": partial})
            run.log_samples([0, 1], {"v": whole})
            run.log_histogram("h", whole)
        assert dist.group.WORLD._get_sequence_number_for_group() == collectives
        dist.destroy_process_group()
        """,
        launcher=[*TORCHRUN, *ON_LOOPBACK, "--nproc-per-node=2"],
    )
    assert column(latest().metrics("sum", reduce="sum")) == [6]
    assert column(latest().metrics("again", reduce="sum")) == [6, 6]
    assert column(latest().arrays("shard")) == [[0, 1], [2, 3]]
