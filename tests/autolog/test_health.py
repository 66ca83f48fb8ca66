"""What `autolog` records for `diagnose`: samples, norms, evaluations, saves and collections."""

import json
from pathlib import Path

import pytest

import provtrack
from tests.support import ON_LOOPBACK, TORCHRUN, column, rows, run_script

pytestmark = pytest.mark.slow

LOOPS = """
    import gc, json, torch, provtrack
    from torch.utils.data import DataLoader

    provtrack.autolog()
    truth = {}

    class Data(torch.utils.data.Dataset):
        def __len__(self):
            return 24
        def __getitem__(self, index):
            return torch.full((2,), float(index))

    def ahead(batches):
        batches = iter(batches)
        held = next(batches)
        for batch in batches:
            yield held
            held = batch
        yield held

    def train(name, loader, wrap=iter, passes=1, clip=None):
        model = torch.nn.Linear(2, 1)
        optimiser = torch.optim.SGD(model.parameters(), lr=1e-4)
        ids, norms, seen = [], [], []
        with provtrack.start_run(name):
            for epoch in range(2):
                for number, x in enumerate(wrap(loader), 1):
                    model(x).square().mean().backward()
                    seen += x[:, 0].int().tolist()
                    if number % passes == 0:
                        flat = torch.cat([p.grad.flatten() for p in model.parameters()])
                        norms.append(flat.norm().item())
                        if clip:
                            clip(model.parameters(), 0.5)
                        optimiser.step()
                        optimiser.zero_grad()
                        ids.append(seen)
                        seen = []
                model.eval()
                with torch.no_grad():
                    for x in DataLoader(Data(), 24):
                        model(x)
                model.train()
                torch.save(model.state_dict(), f"{name}.pt")
                gc.collect()
        truth[name] = ids, norms

    def loader(**options):
        return DataLoader(Data(), 4, shuffle=True, **options)

    train("plain", loader())
    train("accumulated", loader(), passes=2, clip=torch.nn.utils.clip_grad_norm_)
    train("workers", loader(num_workers=2, persistent_workers=True, multiprocessing_context="fork"))
    train("ahead", loader(), ahead)
    train("skipping", loader(), lambda batches: (x for i, x in enumerate(batches) if i != 3))
    from accelerate import Accelerator
    accelerator = Accelerator(cpu=True)
    train("accelerate", accelerator.prepare(loader()), clip=accelerator.clip_grad_norm_)
    json.dump(truth, open("truth.json", "w"))
"""


def ids_by_step(view):
    steps = {}
    for step, sample in rows(view.samples(), "step", "sample"):
        steps.setdefault(step, []).append(sample)
    return steps


def test_sample_ids_and_norms_are_the_loops_own_or_are_left_out():
    pytest.importorskip("accelerate")
    run_script(LOOPS)
    truth, store = json.loads(Path("truth.json").read_text()), provtrack.open_store()
    for name in ("plain", "accumulated", "workers", "accelerate"):
        assert ids_by_step(store.run(name)) == dict(enumerate(truth[name][0])), name
    assert ids_by_step(store.run("ahead")) == {}
    before_each_skip = {step: truth["skipping"][0][step] for step in (0, 1, 2, 5, 6, 7)}
    assert ids_by_step(store.run("skipping")) == before_each_skip

    for name in ("accumulated", "accelerate"):
        before_clipping = column(store.run(name).metrics("grad_norm"))
        assert before_clipping == pytest.approx(truth[name][1], rel=1e-5)
    view = store.run("plain")
    sampled = dict(rows(view.metrics("grad_norm"), "step", "value"))
    assert list(sampled) == [0, 1, 2, 3, 4, 6, 8, 11]
    assert sampled == pytest.approx({step: truth["plain"][1][step] for step in sampled}, rel=1e-5)
    assert sorted(rows(view.phases("evaluation", "checkpoint"), "name", "step")) == [
        (name, step) for name in ("checkpoint", "evaluation") for step in (6, 12)
    ]
    assert view.system("gc_pause_s").num_rows >= 2
    assert view.outliers(1).num_rows == 1


def test_two_ranks_show_their_mesh_and_a_bypassed_ddp_and_a_compiled_step_stays_one_graph():
    pytest.importorskip("torch")
    script = """
        import torch, provtrack
        from torch.distributed.device_mesh import init_device_mesh

        mesh = init_device_mesh("cpu", (2,), mesh_dim_names=("pp",))
        model = torch.nn.Linear(2, 1)
        optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
        model(torch.ones(2)).backward()

        def count_breaks():
            return torch._dynamo.explain(lambda: optimiser.step())().graph_break_count

        bare = count_breaks()
        with provtrack.start_run():
            assert count_breaks() == bare
        wrapper = torch.nn.parallel.DistributedDataParallel(model)
        with provtrack.start_run("bypassed", mesh={"dp": mesh.get_rank()}) as run:
            for _ in range(3):
                wrapper.module(torch.ones(2) * run.rank).backward()
                optimiser.step()
        torch.distributed.destroy_process_group()
    """
    run_script(script, launcher=[*TORCHRUN, *ON_LOOPBACK, "--nproc-per-node=2"])
    (drift,) = provtrack.open_store().run("bypassed").diagnose()
    assert (drift.kind, drift.severity) == ("replica_drift", "error")
    lines = [
        json.loads(line)
        for path in sorted(provtrack.open_store().run("default").path.glob("events/*.jsonl"))
        for line in path.read_text().splitlines()
    ]
    assert [line["coordinates"] for line in lines if line["type"] == "mesh"] == [
        {"pp": 0},
        {"pp": 1},
    ]


def test_timing_collections_swallows_no_ctrl_c_and_leaves_no_callback():
    run_script("""
        import gc, signal, provtrack

        signal.signal(signal.SIGALRM, signal.default_int_handler)
        held, n_interrupts = [[] for _ in range(300_000)], 0
        with provtrack.start_run():
            provtrack.flush()
            for _ in range(5):
                gc.collect()
                try:
                    signal.setitimer(signal.ITIMER_REAL, 0.002)
                    for _ in range(50):
                        gc.collect()
                except KeyboardInterrupt:
                    n_interrupts += 1
        assert (n_interrupts, gc.callbacks) == (5, [])
    """)
