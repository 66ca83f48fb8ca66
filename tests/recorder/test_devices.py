import threading
import weakref

import pytest

import provtrack
from tests.support import ON_LOOPBACK, TORCHRUN, column, latest, rows, run_script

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
    assert gpu.asked_by == {threading.current_thread()}


def test_any_later_call_collects_what_has_arrived_and_no_graph_is_held(gpu):
    with provtrack.start_run(flush_interval=0, system_interval=None) as run:
        run.log({"lr": 1.0})
        loss = gpu.tensor(torch.ones((), requires_grad=True)) * 2
        alive = weakref.ref(loss)
        run.log({"loss": loss})
        del loss
        run.log({"lr": 1.0})
        assert (alive(), latest().metrics("loss").num_rows) == (None, 0)
        gpu.catch_up()
        run.log({"lr": 1.0})
        assert column(latest().metrics("loss")) == [2]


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


def test_torchs_own_fake_cuda_tensors_are_never_read_back(gpu):
    """Reading one raises, which would show as a warning before the end."""
    from torch._subclasses.fake_tensor import FakeTensorMode

    with FakeTensorMode(), provtrack.start_run(system_interval=None) as run:
        x = torch.ones(4, device="cuda:0", dtype=torch.bfloat16)
        run.log({"sum": x.sum(), "max": x.max(), "all": x})
        assert len(gpu.queued) == 1
        run._writer.devices._queues.clear()
    assert latest().describe()["notices"] == []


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
            run.log_samples([0, 1], {"v": whole})
            run.log_histogram("h", whole)
        assert dist.group.WORLD._get_sequence_number_for_group() == collectives
        dist.destroy_process_group()
        """,
        launcher=[*TORCHRUN, *ON_LOOPBACK, "--nproc-per-node=2"],
    )
    assert column(latest().metrics("sum", reduce="sum")) == [6]
    assert column(latest().arrays("shard")) == [[0, 1], [2, 3]]


on_a_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


@pytest.mark.gpu
@on_a_gpu
def test_on_a_gpu_logging_returns_while_the_device_is_still_busy():
    x = torch.zeros(8, device="cuda")
    ids = torch.arange(8, device="cuda")

    def step(number):
        with run.phase("forward", step=number), torch.autocast("cuda"):
            torch.cuda._sleep(2_000_000_000 * number)
            run.log({"sum": x.sum(), "first": x[0], "all": x}, number)
            run.log_samples(ids, {"x": x}, number)
            run.log_histogram("h", x, number)
            x.add_(1)

    with provtrack.start_run() as run:
        step(0)  # loads the kernels and allocates pinned memory, which may wait
        run.flush()
        torch.cuda.set_sync_debug_mode("error")
        try:
            step(1)
        finally:
            torch.cuda.set_sync_debug_mode("default")
        assert not torch.cuda.current_stream().query()
    assert column(latest().metrics("sum")) == [0, 8]
    first, second = column(latest().phases(), "device_duration_s")
    assert (first >= 0, second > column(latest().phases(), "duration_s")[1]) == (True, True)


@pytest.mark.gpu
@on_a_gpu
def test_on_a_gpu_a_graph_is_captured_beside_a_run_and_each_replay_is_logged():
    x, graph = torch.zeros((), device="cuda"), torch.cuda.CUDAGraph()
    with provtrack.start_run(system_interval=0.01) as run:
        run.log({"x": x})
        with torch.cuda.graph(graph), run.phase("capture"):
            x.add_(1)
            run.log({"host": 1.0})
        for _ in range(100):
            graph.replay()
            run.log({"x": x})
    assert column(latest().metrics("x")) == list(range(101))
