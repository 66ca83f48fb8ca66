"""Launchers that give their ranks no id of the job, and processes that only look like ranks."""

import shutil
import sys
from pathlib import Path

import pytest

import provtrack
from tests.autolog.tracked import RUN, tracked
from tests.launch.checks import LOG_RANK, LOG_RANK_IN_A_GROUP, PYTHON, assert_one_run_of, endings
from tests.launch.machines import Machine, require
from tests.launch.slurm import Slurm
from tests.support import ON_LOOPBACK, TORCHRUN, only_run, rows, write_script

pytestmark = pytest.mark.slow


@pytest.fixture
def host(folder):
    with Machine("host", folder) as machine:
        machine.boot()
        yield machine


def program(name):
    return shutil.which(name, path=Path(sys.executable).parent)


def test_the_deepspeed_launcher_makes_one_run(host):
    pytest.importorskip("deepspeed")
    world = "eyJsb2NhbGhvc3QiOiBbMCwgMV19"  # {"localhost": [0, 1]}, as `deepspeed` passes it on
    launcher = [PYTHON, "-m", "deepspeed.launcher.launch", f"--world_info={world}"]
    host.run(*launcher, "--no_local_rank", write_script(LOG_RANK))
    assert_one_run_of(2, "deepspeed", only_run())


def test_accelerate_launch_makes_one_run(host):
    pytest.importorskip("accelerate")
    options = ["--multi_gpu", "--num_processes=2", "--num_machines=1"]
    host.run(program("accelerate"), "launch", *options, write_script(LOG_RANK))
    assert_one_run_of(2, "torchrun", only_run())


@pytest.mark.parametrize(("cluster", "launcher"), [("local", "submitit"), ("slurm", "slurm")])
def test_the_tasks_of_a_submitit_job_make_one_run(request, cluster, launcher):
    pytest.importorskip("submitit")
    script = write_script(f"""
        import submitit

        def task():
            import provtrack
            with provtrack.start_run() as run:
                run.log({{"x": run.rank}})

        executor = submitit.AutoExecutor("logs", cluster="{cluster}")
        executor.update_parameters(tasks_per_node=2, timeout_min=5)
        executor.submit(task).results()
    """)
    request.getfixturevalue("slurm" if cluster == "slurm" else "host").run(PYTHON, script)
    assert_one_run_of(2, launcher, only_run())


def test_each_job_of_mpich_is_one_run(host):
    require("mpiexec.hydra")
    for _ in range(2):
        assert host.run("mpiexec.hydra", "-n", 2, PYTHON, "-Werror", write_script(LOG_RANK)) == ""
    first, second = provtrack.open_store().runs()
    for view in (first, second):
        assert_one_run_of(2, "mpirun", view)


def test_the_components_of_a_heterogeneous_step_make_one_run(folder):
    pytest.importorskip("torch")
    script = write_script(LOG_RANK_IN_A_GROUP)
    task = [PYTHON, script, "SLURM_PROCID", "SLURM_NTASKS"]
    with Slurm(folder) as slurm:
        slurm.boot(n_nodes=2)
        slurm.run("srun", "-n1", *task, ":", "-n1", *task)
    view = only_run()
    assert endings(view) == [("finished", 2)]
    assert rows(view.metrics("x"), "rank", "value") == [(0, 0), (1, 1)]


def start_pods(nodes, stores):
    """Start a rank on each node, with the variables that Kubeflow's PyTorchJob sets."""
    job = {"WORLD_SIZE": "2", "MASTER_ADDR": "node0", "MASTER_PORT": "23456"}
    script = write_script(LOG_RANK)
    pods = [
        node.start(PYTHON, script, env=job | {"RANK": str(rank), "PROVTRACK_STORE": str(store)})
        for rank, (node, store) in enumerate(zip(nodes, stores, strict=True))
    ]
    return [pod.finish() for pod in pods]


def test_the_pods_of_each_job_meet_in_their_store(nodes, store):
    for _ in range(2):
        start_pods(nodes, [store, store])
    first, second = provtrack.open_store().runs()
    for view in (first, second):
        assert (endings(view), view.gaps) == ([("finished", 2)], [])
        assert rows(view.metrics("x"), "rank", "value") == [(0, 0), (1, 1)]


def test_pods_with_stores_of_their_own_warn_and_have_a_gap(nodes):
    for rank, output in enumerate(start_pods(nodes, ["store0", "store1"])):
        assert f"only rank {rank} of a job of 2" in output
        assert "PROVTRACK_RUN_ID" in output
        assert [gap.kind for gap in only_run(f"store{rank}").gaps] == ["ranks_apart"]


def test_ranks_join_before_their_group_though_torchrun_shares_no_store(host):
    """torch 2.4 behaves so with c10d. Later releases do when this variable is set."""
    pytest.importorskip("torch")
    command = [*TORCHRUN, *ON_LOOPBACK, "--nproc-per-node=2", write_script(LOG_RANK)]
    host.run(*command, env={"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"})
    assert_one_run_of(2, "torchrun", only_run())


def test_tasks_that_each_have_a_supervisor_say_that_they_are_apart(slurm):
    pytest.importorskip("torch")
    script = write_script("""
        import os, torch.distributed as dist
        rank = int(os.environ["SLURM_PROCID"])
        dist.init_process_group("gloo", "tcp://127.0.0.1:29500", rank=rank, world_size=2)
        dist.barrier()
    """)
    slurm.run("srun", "-n2", *RUN, "--", PYTHON, script)
    first, second = provtrack.open_store().runs()
    for view in (first, second):
        assert "ranks_apart" in [gap.kind for gap in view.gaps]


def test_the_process_of_an_asynchronous_save_is_no_rank():
    pytest.importorskip("torch")
    source = """
        import torch, torch.distributed as dist, torch.distributed.checkpoint as checkpoint
        from torch.distributed.checkpoint.state_dict_saver import AsyncCheckpointerType

        if __name__ == "__main__":
            dist.init_process_group("gloo")
            model = torch.nn.Linear(2, 2)
            optimiser = torch.optim.SGD(model.parameters(), 0.1)
            model(torch.ones(2)).sum().backward()
            optimiser.step()
            how = {"async_checkpointer_type": AsyncCheckpointerType.PROCESS}
            checkpoint.async_save(model.state_dict(), checkpoint_id="save", **how).result()
            dist.destroy_process_group()
    """
    tracked(source, launcher=[*TORCHRUN, *ON_LOOPBACK, "--nproc-per-node=2"])
    view = only_run()
    assert (endings(view), view.gaps) == ([("finished", 2)], [])
    saved = {Path(path).name for (path,) in rows(view.artifacts(), "path")}
    assert saved == {path.name for path in Path("save").iterdir()}
