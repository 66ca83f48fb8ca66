"""`provtrack run` makes one run of a job, whether it stands before the launcher or after it."""

import pytest

from tests.autolog.tracked import RUN
from tests.launch.checks import MPIRUN, PYTHON, attempts, endings
from tests.support import only_run, write_script

pytestmark = pytest.mark.slow

SCRIPT = "import os; open(f'out{os.getpid()}', 'w').write('made')"


def assert_one_run_of(size):
    view = only_run()
    assert endings(view) == [("finished", size)]
    assert [rank.rank for rank in attempts(view)[0].ranks] == [*range(size)]
    assert sorted(view.artifacts()["rank"].to_pylist()) == [*range(size)]


@pytest.mark.parametrize("is_outside", [True, False], ids=["before", "after"])
def test_mpirun(mpi, is_outside):
    launcher = [*MPIRUN, "-n", 2]
    start = [*RUN, "--", *launcher] if is_outside else [*launcher, *RUN, "--"]
    mpi.run(*start, PYTHON, write_script(SCRIPT))
    assert_one_run_of(2)


@pytest.mark.parametrize("is_outside", [True, False], ids=["before", "after"])
def test_srun(slurm, is_outside):
    start = [*RUN, "--", "srun", "-n2"] if is_outside else ["srun", "-n2", *RUN, "--run-id=a", "--"]
    slurm.run(*start, PYTHON, write_script(SCRIPT))
    assert_one_run_of(2)


def test_torchrun_on_two_nodes(nodes):
    pytest.importorskip("torch")
    torchrun = [PYTHON, "-m", "torch.distributed.run", "--nnodes=2", "--master-addr=node0"]
    script = write_script("import os; open('out' + os.environ['RANK'], 'w').write('made')")
    agents = [
        node.start(*RUN, "--run-id=a", "--", *torchrun, f"--node-rank={number}", script)
        for number, node in enumerate(nodes)
    ]
    for agent in agents:
        agent.finish()
    assert_one_run_of(2)
