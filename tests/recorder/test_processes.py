import pickle

import pytest

import provtrack
from tests.support import column, latest, only_run, rows, run_script


@pytest.mark.slow
@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_dataloader_workers_log_to_the_run_and_neither_repeat_nor_end_it(method):
    """The run starts at the top level, which a spawned worker executes again."""
    pytest.importorskip("torch")
    done = run_script(
        f"""
        import provtrack, torch
        run = provtrack.start_run(flush_interval=600)

        class Data(torch.utils.data.Dataset):
            def __init__(self):
                self.run = run
            def __len__(self):
                return 6
            def __getitem__(self, index):
                [self.run, run, provtrack][index % 3].log({{"loaded": index}}, index)
                provtrack.end_run()
                return index

        if __name__ == "__main__":
            run.log({{"before": 1}})
            loader = torch.utils.data.DataLoader(
                Data(), num_workers=2, multiprocessing_context="{method}"
            )
            for index in loader:
                run.log({{"trained": index[0]}})
        """
    )
    view = only_run()
    assert (view.status, view.ranks, view.attempts) == ("finished", 1, 1)
    assert "provtrack" not in done.stderr
    assert column(view.metrics("before")) == [1]
    assert sorted(column(view.metrics("loaded"))) == column(view.metrics("trained")) == [*range(6)]
    assert len(list(view.path.glob("events/*"))) == 3
    assert list(view.path.glob("journal/*")) == []


@pytest.mark.slow
def test_forks_in_the_midst_of_flushing_never_hang_and_leave_no_files():
    run_script(
        """
        import os, signal, sys, provtrack, provtrack._recorder.disk.flusher as flusher
        flusher.SEGMENT_BYTES = 20_000
        with provtrack.start_run(flush_interval=0.002) as run:
            for step in range(20_000):
                run.log({"x": step})
                if step % 500 == 0:
                    if (child := os.fork()) == 0:
                        if step % 1000:
                            signal.raise_signal(signal.SIGTERM)
                        sys.exit(0)  # through the `with`, and the exit hooks
                    assert os.waitpid(child, 0)[1] == (signal.SIGTERM if step % 1000 else 0)
        """
    )
    view = only_run()
    assert (view.status, column(view.metrics())) == ("finished", list(range(20_000)))
    assert len(list(view.path.glob("events/*"))) == 1


@pytest.mark.slow
def test_pool_workers_can_each_run_a_trial_beside_the_parents_run():
    run_script(
        """
        import multiprocessing, provtrack

        def trial(n):
            with provtrack.start_run(name=f"trial {n}"):
                provtrack.log({"x": n})

        with provtrack.start_run(name="sweep"):
            with multiprocessing.get_context("fork").Pool(2) as pool:
                pool.map(trial, range(3))
            provtrack.log({"x": -1})
        """
    )
    runs = provtrack.open_store().runs()
    assert {view.name: (view.status, column(view.metrics())) for view in runs} == {
        "sweep": ("finished", [-1]),
        **{f"trial {n}": ("finished", [n]) for n in range(3)},
    }


@pytest.mark.slow
def test_a_child_that_is_forked_while_a_thread_builds_a_validator_can_record():
    """pydantic builds under one lock, which a child would inherit held."""
    run_script(
        """
        import os, signal, sys, threading, time, provtrack
        from provtrack._format.record import Record

        is_building = threading.Event()

        class Slow(Record):
            @classmethod
            def __get_pydantic_core_schema__(cls, source, handler):
                is_building.set()
                time.sleep(0.3)
                return handler(source)

        threading.Thread(target=Slow).start()
        is_building.wait()
        if os.fork() == 0:
            signal.alarm(60)
            provtrack.start_run().end()
            os._exit(0)
        sys.exit(os.wait()[1] != 0)
        """
    )
    assert only_run().status == "finished"


@pytest.mark.parametrize(
    "call",
    [
        "Slow(read=1)",
        "Slow.model_validate_json(json.dumps({'read': 1}))",
        "Slow(written=1).model_dump()",
        "Slow(written=1).model_dump_json()",
    ],
)
def test_a_fork_waits_for_a_thread_that_is_inside_pydantic(call):
    run_script(
        f"""
        import json, os, sys, threading, time
        from typing import Annotated
        from pydantic import AfterValidator, PlainSerializer
        from provtrack._format.record import Record

        lock, is_inside = threading.Lock(), threading.Event()

        def hold_the_lock(value):
            if value:
                with lock:
                    is_inside.set()
                    time.sleep(0.2)
            return value

        class Slow(Record):
            read: Annotated[int, AfterValidator(hold_the_lock)] = 0
            written: Annotated[int, PlainSerializer(hold_the_lock)] = 0

        threading.Thread(target=lambda: {call}).start()
        is_inside.wait()
        if os.fork() == 0:
            os._exit(lock.locked())
        sys.exit(os.wait()[1] != 0)
        """
    )


def test_a_run_out_of_a_checkpoint_is_inert(tmp_path):
    with provtrack.start_run() as run:
        saved = pickle.dumps(run)
        assert pickle.loads(saved) is run
    (tmp_path / "checkpoint").write_bytes(saved)
    pickle.loads(saved).log({"x": 1})
    run_script(
        f"""
        import pickle
        run = pickle.load(open("checkpoint", "rb"))
        run.log({{"x": 1}}); run.flush(); run.end("failed")
        assert run.id == "{run.id}"
        """
    )
    assert (only_run().status, only_run().metrics().num_rows) == ("finished", 0)


def test_a_pickled_run_names_the_function_that_released_checkpoints_name():
    with provtrack.start_run() as run:
        assert pickle.dumps(run, protocol=2).startswith(b"\x80\x02cprovtrack._write.run\nrejoin\n")


def test_torch_loads_a_run_with_the_released_name_on_its_list_of_safe_globals():
    torch = pytest.importorskip("torch")
    from provtrack._write.run import rejoin

    with provtrack.start_run() as run, torch.serialization.safe_globals([rejoin]):
        torch.save({"run": run}, "checkpoint.pt")
        assert torch.load("checkpoint.pt", weights_only=True)["run"] is run


@pytest.mark.slow
def test_a_notebook_cell_that_failed_leaves_its_run_open_and_apart():
    client = pytest.importorskip("jupyter_client.manager")
    kernel = client.KernelManager(transport="ipc", ip="kernel")
    kernel.start_kernel()
    try:
        cells = kernel.client()
        cells.start_channels()
        cells.wait_for_ready(timeout=120)

        def execute(cell):
            return cells.execute_interactive(cell, output_hook=lambda _: None)["content"]

        cell = "import provtrack; provtrack.start_run(name='%s'); provtrack.log({'x': 1})"
        assert execute(cell % "first" + "; 1 / 0")["ename"] == "ZeroDivisionError"
        assert "provtrack.end_run()" in execute(cell % "second")["evalue"]
        assert execute("provtrack.end_run(); " + cell % "second")["status"] == "ok"
        assert execute("provtrack.log({'x': 2}); provtrack.flush()")["status"] == "ok"
        assert latest().status == "running"
        assert execute("provtrack.end_run()")["status"] == "ok"
        cells.stop_channels()
    finally:
        kernel.shutdown_kernel()
    runs = provtrack.open_store().runs()
    assert [(view.name, view.status, column(view.metrics())) for view in runs] == [
        ("second", "finished", [1, 2]),
        ("first", "finished", [1]),
    ]


@pytest.mark.slow
@pytest.mark.parametrize("count", [40, pytest.param(1000, marks=pytest.mark.long)])
def test_many_runs_in_one_process_leak_no_descriptor_or_thread(count):
    done = run_script(
        f"""
        import os, resource, threading, provtrack
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        for number in range({count}):
            with provtrack.start_run(params={{"n": number}}) as run:
                run.log({{"x": number}})
            if number == 0:
                descriptors = len(os.listdir("/proc/self/fd"))
        for thread in set(threading.enumerate()) - {{threading.main_thread()}}:
            thread.join()
        assert len(os.listdir("/proc/self/fd")) <= descriptors
        assert len(provtrack.open_store().runs()) == {count}
        """
    )
    assert (done.stderr, rows(latest().metrics(), "name", "value")) == ("", [("x", count - 1)])


def test_the_number_of_files_does_not_follow_keys_or_steps():
    counts = []
    for keys, steps in [(1, 1), (500, 500)]:
        with provtrack.start_run() as run:
            for step in range(steps):
                run.log({f"k{key}": 1.0 for key in range(keys)}, step)
        counts.append(len(list(run.path.rglob("*"))))
    assert counts[0] == counts[1]
