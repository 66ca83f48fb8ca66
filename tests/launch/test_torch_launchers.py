import os
import sys

import pytest

import provtrack
from tests.launch.checks import assert_one_run_of, endings
from tests.support import ON_LOOPBACK, TORCHRUN, only_run, rows, run_script


@pytest.mark.slow
def test_torchrun_ranks_make_one_run_and_none_waits_for_another():
    """Each rank starts only after the one above it has ended, so any waiting would hang."""
    pytest.importorskip("torch")
    run_script(
        """
        import os, pathlib, time, provtrack, torch.distributed
        rank = int(os.environ["RANK"])
        while rank < 3 and not pathlib.Path(f"done{rank + 1}").exists():
            time.sleep(0.01)
        for name in ("first", "second"):
            with provtrack.start_run(name=name) as run:
                run.log({"x": run.rank})
        pathlib.Path(f"done{rank}").touch()
        """,
        launcher=[*TORCHRUN, *ON_LOOPBACK, "--nproc-per-node=4"],
    )
    store = provtrack.open_store()
    assert len(store.runs()) == 2
    for name in ("first", "second"):
        assert_one_run_of(4, "torchrun", store.run(name))


@pytest.mark.slow
def test_elastic_launch_ranks_join_before_or_after_their_process_group():
    pytest.importorskip("torch")
    run_script(
        """
        import os, provtrack, torch.distributed as dist
        from torch.distributed.launcher.api import LaunchConfig, elastic_launch

        def main():
            if os.environ["RANK"] == "0":
                provtrack.start_run()
            dist.init_process_group("gloo")
            if dist.get_rank() == 1:
                provtrack.start_run()
            provtrack.log({"x": dist.get_rank()})
            dist.barrier()
            dist.destroy_process_group()

        if __name__ == "__main__":
            config = LaunchConfig(
                1, 1, 2, rdzv_backend="c10d", rdzv_endpoint="127.0.0.1:0", run_id="none",
                max_restarts=0, local_addr="127.0.0.1",
            )
            elastic_launch(config, main)()
        """
    )
    assert_one_run_of(2, "torchrun", only_run())


@pytest.mark.slow
def test_spawned_ranks_with_file_init_make_one_run_a_launch_with_no_collective():
    pytest.importorskip("torch")
    run_script(
        """
        import os, provtrack, torch.distributed as dist, torch.multiprocessing as mp

        def main(rank, name):
            dist.init_process_group("gloo", f"file://{os.getcwd()}/init", rank=rank, world_size=2)
            collectives = dist.group.WORLD._get_sequence_number_for_group()
            with provtrack.start_run(name=name) as run:
                run.log({"x": rank})
            assert dist.group.WORLD._get_sequence_number_for_group() == collectives
            dist.barrier()
            dist.destroy_process_group()

        if __name__ == "__main__":
            for name in ("first", "second"):
                mp.spawn(main, (name,), nprocs=2)
                if os.path.exists("init"):  # torch leaves it if both ranks close it at once
                    os.remove("init")
        """
    )
    store = provtrack.open_store()
    assert len(store.runs()) == 2
    for name in ("first", "second"):
        assert_one_run_of(2, "process group", store.run(name))


@pytest.mark.slow
def test_sibling_processes_with_explicit_ranks_make_one_run():
    run_script(
        """
        import multiprocessing, provtrack

        def main(rank):
            provtrack.start_run(rank=rank, world_size=2).log({"x": rank})

        if __name__ == "__main__":
            spawn = multiprocessing.get_context("spawn")
            ranks = [spawn.Process(target=main, args=(rank,)) for rank in range(2)]
            [rank.start() for rank in ranks], [rank.join() for rank in ranks]
        """
    )
    assert_one_run_of(2, "multiprocessing", only_run())


def test_ranks_that_cannot_find_one_another_say_so(monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.warns(match="Rank 1 cannot find.*PROVTRACK_RUN_ID"), provtrack.start_run() as run:
        assert run.rank == 1


@pytest.mark.slow
def test_a_run_id_in_the_environment_joins_ranks_of_any_launcher():
    for rank in "10":
        run_script(
            "import provtrack; run = provtrack.start_run(); run.log({'x': run.rank})",
            launcher=[sys.executable, "-W", "error"],
            env=os.environ | {"RANK": rank, "WORLD_SIZE": "2", "PROVTRACK_RUN_ID": "job-7"},
        )
    view = only_run()
    assert (view.id, endings(view), view.gaps) == ("job-7", [("finished", 2)], [])
    assert rows(view.metrics("x"), "rank", "value") == [(0, 0), (1, 1)]
