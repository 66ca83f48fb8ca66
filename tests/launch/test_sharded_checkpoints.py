import shutil

import pytest

import provtrack
from tests.support import ON_LOOPBACK, TORCHRUN, only_run, rows, run_script


@pytest.mark.slow
def test_an_fsdp2_checkpoint_is_one_artifact_with_its_directorys_digest_and_loads_back():
    pytest.importorskip("torch")
    run_script(
        """
        import pathlib, provtrack, torch, torch.distributed as dist
        import torch.distributed.checkpoint as dcp
        from torch.distributed.fsdp import fully_shard

        dist.init_process_group("gloo")
        mesh = dist.init_device_mesh("cpu", (2,))
        model = fully_shard(torch.nn.Linear(8, 4), mesh=mesh)
        optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
        with provtrack.start_run() as run:
            model(torch.randn(2, 8)).sum().backward()
            optimiser.step()
            for name in ("own", "whole"):
                dcp.save(model.state_dict(), checkpoint_id=name)
            mine = [*pathlib.Path("own").glob(f"__{run.rank}_*")]
            for path in mine + [pathlib.Path("own/.metadata")] * (run.rank == 0):
                run.log_artifact(path, name="own", kind="checkpoint", step=1, shard=True)
            run.log_artifact("whole", kind="checkpoint", step=1, shard=True)
        torch.save(model.weight.detach().full_tensor(), f"weight{dist.get_rank()}.pt")
        dist.barrier()
        dist.destroy_process_group()
        """,
        launcher=[*TORCHRUN, *ON_LOOPBACK, "--nproc-per-node=2"],
    )
    view = only_run()
    with provtrack.start_run() as run:
        run.use_artifact("own")
        run.use_artifact("whole")
    used = provtrack.open_store().run(run.id).artifacts()
    columns = ("name", "sha256", "size_bytes", "n_files")
    assert sorted(rows(view.artifacts(), *columns)) == rows(used, *columns)
    assert rows(used, "n_files") == [(3,), (3,)]

    shutil.rmtree("own")
    shutil.rmtree("whole")
    loaded = run_script(
        """
        import sys, torch, torch.distributed.checkpoint as dcp
        for path in sys.argv[1:]:
            dcp.load(state := torch.nn.Linear(8, 4).state_dict(), checkpoint_id=path, no_dist=True)
            print(torch.equal(state["weight"], torch.load("weight0.pt")))
        """,
        view.artifact_path("own"),
        view.artifact_path("whole", step=1),
    )
    assert loaded.stdout.split() == ["True", "True"]
