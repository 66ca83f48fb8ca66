import pytest

from tests.launch.checks import PYTHON, attempts, endings, failing_once
from tests.support import column, only_run, rows, write_script

pytest.importorskip("torch")
pytestmark = pytest.mark.slow

TORCHRUN = [PYTHON, "-m", "torch.distributed.run", "--nnodes=2"]


def assert_each_node_reported_on_itself(view):
    assert sorted(set(column(view.system("memory_total_bytes"), "host"))) == ["node0", "node1"]


def test_two_nodes_with_a_shared_store_make_one_run(nodes):
    script = write_script(
        """
        import provtrack, torch, torch.distributed as dist
        with provtrack.start_run() as run:
            dist.init_process_group("gloo")
            dist.all_reduce(total := torch.tensor(run.rank))
            run.log({"total": total})
            dist.barrier()
            dist.destroy_process_group()
        """
    )
    options = ["--nproc-per-node=2", "--master-addr=node0"]
    agents = [
        node.start(*TORCHRUN, *options, f"--node-rank={n}", script) for n, node in enumerate(nodes)
    ]
    for agent in agents:
        agent.finish()
    view = only_run()
    assert endings(view) == [("finished", 4)]
    assert [rank.host for rank in attempts(view)[0].ranks] == ["node0", "node0", "node1", "node1"]
    assert rows(view.metrics("total"), "rank", "value") == [(rank, 6) for rank in range(4)]
    assert_each_node_reported_on_itself(view)


@pytest.mark.parametrize("is_shared", [True, False], ids=["shared store", "a store a node"])
def test_two_nodes_continue_one_run_when_only_one_of_them_counts_the_restart(
    nodes, store, is_shared
):
    """The other agent restarts its rank because a node is waiting, which it does not count."""
    count = 'run.log({"count": int(os.environ["TORCHELASTIC_RESTART_COUNT"])})'
    save = """
        (path := pathlib.Path(f"part{run.rank}")).write_text(f"of rank {run.rank}")
        run.log_artifact(path, name="parts", step=1, shard=True)
        path.unlink()
    """
    script = write_script(failing_once(count, save))
    stores = [store if is_shared else node.folder / "store" for node in nodes]
    options = ["--rdzv-backend=c10d", "--rdzv-endpoint=node0", "--max-restarts=1"]
    agents = [
        node.start(*TORCHRUN, *options, script, env={"PROVTRACK_STORE": str(own)})
        for node, own in zip(nodes, stores, strict=True)
    ]
    for agent in agents:
        agent.finish()
    if not is_shared:
        assert [only_run(own).ranks for own in stores] == [1, 1]
        sync = [PYTHON, "-m", "provtrack", "sync", store, "--store"]
        for copy in [node.start(*sync, own) for node, own in zip(nodes, stores, strict=True)]:
            copy.finish()

    view = only_run()
    assert endings(view) == [("failed", 2), ("finished", 2)]
    counts = sorted(rows(view.metrics("count"), "attempt", "rank", "value"))
    assert counts == [(1, 0, 0), (1, 1, 0), (2, 0, 0), (2, 1, 1)]
    parts = {path.name: path.read_text() for path in view.artifact_path("parts").iterdir()}
    assert parts == {"part0": "of rank 0", "part1": "of rank 1"}
    assert_each_node_reported_on_itself(view)
