"""The logging calls on a real GPU."""

import signal
import subprocess
import sys

import pytest

import provtrack
from tests.support import column, latest, rows, run_script, wait_until, write_script

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.gpu


def test_logging_returns_while_the_device_is_still_busy():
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


def test_a_graph_is_captured_beside_a_run_and_each_replay_is_logged():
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


def test_each_type_arrives_exactly_from_any_stream():
    dtypes = [torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.int64]
    dtypes += [torch.int32, torch.bool]
    expected = torch.arange(2000) % 251
    numbers, streams = expected.cuda(), [torch.cuda.Stream() for _ in range(3)]
    torch.cuda.synchronize()
    with provtrack.start_run() as run:
        for step in range(len(numbers)):
            with torch.cuda.stream(streams[step % 3]):
                values = {str(dtype): numbers[step].to(dtype) for dtype in dtypes}
                run.log(values | {"twin": values["torch.float64"] + 1}, step)
    for dtype in dtypes:
        assert column(latest().metrics(str(dtype))) == expected.to(dtype).tolist()
    assert column(latest().metrics("twin")) == (expected + 1).tolist()


def test_a_job_that_hangs_on_the_device_and_is_killed_keeps_its_last_steps():
    script = write_script("""
        import torch, provtrack
        run, x = provtrack.start_run(), torch.zeros((), device="cuda")
        torch.cuda._sleep(1)
        run.log({"x": x}, 0)
        torch.cuda._sleep(10**9)  # so that the values arrive only after the last call
        for step in range(1, 10):
            run.log({"x": x.add_(1)}, step)
        torch.cuda._sleep(10**11)
        print(flush=True)
        torch.cuda.synchronize()
    """)
    with subprocess.Popen([sys.executable, script], stdout=subprocess.PIPE) as job:
        try:
            job.stdout.readline()
            wait_until(lambda: latest().metrics().num_rows == 10, 20)
        finally:
            job.send_signal(signal.SIGKILL)
    assert rows(latest().metrics("x"), "step", "value") == [(step, step) for step in range(10)]


@pytest.mark.parametrize(
    ("fault", "message", "n_out_of_memory"),
    [
        ("torch.empty(2**42, device='cuda')", "out of memory", 1),
        ("held[torch.tensor([2**30], device='cuda')].sum().item()", "device-side assert", 0),
    ],
    ids=["out of memory", "assert"],
)
def test_a_failure_of_the_device_keeps_the_good_values_and_the_allocators_figures(
    fault, message, n_out_of_memory
):
    source = f"""
        import torch, provtrack
        run, held = provtrack.start_run(), torch.ones(2**24, device="cuda")
        for step in range(5):
            with run.phase("forward", step=step):
                run.log({{"x": held[0] * step}}, step)
                run.log_samples([0, 1], {{"v": held[:2]}}, step)
                run.log_histogram("h", held[:9], step)
        {fault}
    """
    run_script(source, code=1)
    view = latest()
    assert (view.status, column(view.metrics("x"))) == ("failed", [0, 1, 2, 3, 4])
    assert message in str(view.describe()["attempts"])
    assert column(view.system("torch_memory_peak_allocated_bytes"))[-1] >= 2**26
    assert column(view.system("torch_out_of_memory_count"))[-1] == n_out_of_memory
    assert view.phases().num_rows == 5


def test_a_replica_that_parts_on_the_device_is_found():
    for rank in range(3):
        with provtrack.start_run(run_id="job", rank=rank, world_size=3):
            torch.manual_seed(0)
            model = torch.nn.Linear(4, 1).cuda()
            optimiser = torch.optim.SGD(model.parameters(), lr=0.01)
            for step in range(12):
                model.bias.data += 0.1 * (rank == 1 and step == 5)
                model(torch.ones(4, device="cuda")).backward()
                optimiser.step()
    assert [(each.kind, each.ranks) for each in latest().diagnose()] == [("replica_drift", [1])]
