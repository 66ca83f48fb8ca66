"""Which checkpoint a run started from, and the history that it inherits."""

import shutil
import sys
from pathlib import Path

import pytest

import provtrack
from provtrack import BadTypeError, NotFoundError, ProvtrackWarning
from provtrack._api.forks import fork_status
from tests.support import column, rows, run_script


def save(run, name, step, content=None, kind="checkpoint", **options):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(content or f"{name} of {run.id}, attempt {run.attempt}, step {step}")
    run.log_artifact(name, kind=kind, step=step, **options)


def train(run_id, steps, *, loads=(), saves=None, rewind=None, value=0.0, **options):
    """Log `value + step` as the loss, and save after the steps that `saves` has names for."""
    with provtrack.start_run(run_id=run_id, resume="allow", **options) as run:
        for path in loads:
            run.use_artifact(path)
        if rewind is not None:
            run.rewind(rewind)
        for step in steps:
            run.log({"loss": value + step}, step=step)
            if step in (saves or {}):
                save(run, saves[step], step)
    return view(run_id)


def view(run_id):
    return provtrack.open_store().run(run_id)


def history(run_id, name="loss", inherit=True, **filters):
    table = view(run_id).metrics(name, inherit=inherit, **filters)
    return rows(table, "run_id", "step", "aligned_step")


def part(run_id, steps, shift=0):
    return [(run_id, step, step + shift) for step in steps]


@pytest.fixture
def base():
    return train("base", range(10), saves={4: "early.pt", 7: "late.pt"}, name="pretrain")


def test_a_fork_has_its_parents_points_up_to_the_save_and_none_after(base):
    child = train("child", range(5, 8), loads=["early.pt"], value=100)
    fork = child.fork()
    assert (fork.parent, fork.save, fork.step, fork.input) == ("base", "early.pt", 4, "early.pt")
    assert fork.sha256 == column(base.artifacts(), "sha256")[0]
    assert fork_status(child).message == "Forked from pretrain (base) at step 4 (early.pt)"
    assert history("child") == part("base", range(5)) + part("child", range(5, 8))
    assert column(child.metrics(inherit=True)) == [0, 1, 2, 3, 4, 105, 106, 107]
    assert column(child.metrics()) == [105, 106, 107]
    assert base.fork() is None
    assert fork_status(base) is None


def test_a_step_that_the_child_does_again_is_the_childs(base):
    train("child", range(4, 7), loads=["early.pt"])
    assert history("child") == part("base", range(4)) + part("child", range(4, 7))


def test_along_a_chain_each_start_from_zero_moves_the_earlier_steps_back(base):
    train("longer", range(8, 14), loads=["late.pt"], saves={10: "longer.pt"})
    train("tuned", range(6), loads=["longer.pt"], saves={3: "tuned.pt"})
    train("again", range(2), loads=["tuned.pt"])
    assert history("again") == [
        *part("base", range(8), -13),
        *part("longer", range(8, 11), -13),
        *part("tuned", range(4), -3),
        *part("again", range(2)),
    ]


def test_series_that_are_rare_or_count_epochs_end_at_the_save_and_meet_the_childs():
    def loop(run, n_steps, every):
        for step in range(1, n_steps + 1):
            run.log({"loss": 1.0}, step=step)
            if step == 20 and run.id == "base":
                save(run, "base.pt", step)
            if step % every == 0:
                run.log({"rare": 1.0}, step=step)
                run.log({"by_epoch": 1.0}, step=step // every - 1)

    with provtrack.start_run(run_id="base") as run:
        loop(run, 40, every=10)
    with provtrack.start_run(run_id="child") as run:
        run.use_artifact("base.pt")
        loop(run, 30, every=30)
    assert history("child", "rare") == part("base", [10, 20], -20) + part("child", [30])
    assert history("child", "by_epoch") == part("base", [0, 1], -2) + part("child", [0])


def test_a_save_that_is_logged_late_is_placed_by_its_step():
    with provtrack.start_run(run_id="base") as run:
        for step in range(10):
            run.log({"loss": 1.0}, step=step)
        save(run, "best.pt", 2)
    train("child", range(3, 5), loads=["best.pt"])
    assert history("child") == part("base", range(3)) + part("child", [3, 4])


def test_a_save_that_was_rewound_keeps_the_history_that_led_to_it(base):
    train("base", range(5, 10), loads=["early.pt"], rewind=5, value=50, saves={8: "redone.pt"})
    old, new = train("old", [8, 9], loads=["late.pt"]), train("new", [9, 10], loads=["redone.pt"])
    assert (old.fork().rewound, new.fork().rewound) == (True, False)
    assert str(old.fork()).endswith("at step 7 (late.pt, attempt 1, later rewound)")
    assert column(old.metrics(inherit=True)) == list(range(10))
    assert column(new.metrics(inherit=True)) == [0, 1, 2, 3, 4, 55, 56, 57, 58, 9, 10]


def test_a_runs_own_resume_is_no_fork_and_does_not_hide_one(base):
    assert train("base", range(8, 12), loads=["late.pt"], rewind=8).fork() is None
    train("child", range(5, 9), loads=["early.pt"], saves={6: "own.pt"})
    train("child", [7, 8], loads=["own.pt"], rewind=7)
    assert history("child") == part("base", range(5)) + part("child", range(5, 9))


def test_a_run_that_begins_again_has_the_parent_of_its_new_beginning(base):
    train("child", range(3), loads=["early.pt"])
    assert train("child", range(3), loads=["late.pt"], rewind=0).fork().step == 7


def test_a_save_with_no_step_is_placed_by_when_it_was_logged_and_says_so():
    with provtrack.start_run(run_id="base") as run:
        save(run, "init.ckpt", None, kind="file")
        for step in range(6):
            run.log({"loss": 1.0})
            if step == 3:
                save(run, "best.pt", None, kind="file")
    fork = train("child", range(2), loads=["best.pt"]).fork()
    assert (fork.step, fork.step_inferred) == (3, True)
    assert str(fork) == "Forked from default (base) at step 3 (best.pt, step inferred)"
    assert history("child") == part("base", range(4), -3) + part("child", range(2))

    assert "at an unknown step" in str(train("fresh", range(2), loads=["init.ckpt"]).fork())
    with pytest.warns(ProvtrackWarning, match="not known at which step run base saved init.ckpt"):
        assert history("fresh") == part("fresh", range(2))


def test_of_a_teacher_and_a_student_none_is_guessed_and_either_can_be_named(base, cli):
    train("big", range(30), saves={29: "teacher.pt"})
    child = train("child", range(3), loads=["teacher.pt", "late.pt"])
    both = r"teacher.pt \(saved by big at step 29\), late.pt \(saved by base at step 7\)"
    with pytest.raises(NotFoundError, match=both):
        child.fork()
    assert "--inherit-from" in cli("metrics", "child", "--inherit").refusal
    assert fork_status(child).fork is None
    assert fork_status(child).message.startswith("It is not certain")

    digest = column(base.artifacts(), "sha256")[1][:8]
    for source in ("late.pt", Path("late.pt").absolute(), digest, "base", "pretrain"):
        assert child.fork(source).step == 7
    assert history("child", inherit="late.pt") == part("base", range(8), -7) + part(
        "child", range(3)
    )
    assert len(cli("metrics", "child", "--inherit-from", "big", "--json").json) == 33
    with pytest.raises(NotFoundError, match=r"Its inputs: teacher\.pt, late\.pt"):
        child.fork("lat.pt")
    with pytest.raises(BadTypeError, match="3 names no input"):
        child.metrics(inherit=3)


def test_a_teacher_is_told_apart_by_the_steps_the_declared_parent_or_its_kind(base):
    train("big", range(30), saves={29: "teacher.pt"})
    loads = ["teacher.pt", "late.pt"]
    assert train("goes-on", range(8, 11), loads=loads).fork().parent == "base"
    assert train("declared", range(3), loads=loads, parent="base").fork().parent == "base"
    with provtrack.start_run(run_id="labelled") as run:
        run.use_artifact("teacher.pt", kind="teacher")
        run.use_artifact("late.pt")
        save(run, "out.pt", 1)
    assert view("labelled").fork().parent == "base"


def test_an_uncertain_fork_further_up_ends_the_history_with_a_warning(base):
    train("middle", range(3), loads=["early.pt", "late.pt"], saves={2: "middle.pt"})
    train("child", [3, 4], loads=["middle.pt"])
    with pytest.warns(ProvtrackWarning, match="history before run middle is left out"):
        assert history("child") == part("middle", range(3)) + part("child", [3, 4])


def test_evaluating_a_checkpoint_or_reading_data_is_no_fork(base):
    with provtrack.start_run(run_id="evaluate") as run:
        run.use_artifact("late.pt", kind="checkpoint")
        for batch in range(5):
            run.log({"loss": 1.0}, step=batch, context="test")
            run.log({"batch_accuracy": 1.0}, step=batch)
    with provtrack.start_run(run_id="compare") as run:
        for step in range(3):
            run.log({"loss": 1.0}, step=step)
        run.use_artifact("late.pt", kind="checkpoint")
        save(run, "mine.pt", 2)
    with provtrack.start_run(run_id="prepare") as run:
        run.log({"rows": 100})
        save(run, "data.pt", None, kind="file")
    train("reader", range(3), loads=["data.pt"], saves={2: "reader.pt"})
    for run_id in ("evaluate", "compare", "reader"):
        assert fork_status(view(run_id)) is None
    with pytest.warns(ProvtrackWarning, match="inherits no history: nothing shows that it trained"):
        assert history("evaluate") == part("evaluate", range(5))
    assert view("evaluate").fork("late.pt").step == 7


def test_equal_bytes_are_traced_to_their_maker_or_are_said_to_be_uncertain():
    for run_id, path in (("one", "one/w.pt"), ("twin", "twin/w.pt")):
        with provtrack.start_run(run_id=run_id) as run:
            save(run, path, 5, "the same")
            save(run, f"{run_id}/final.pt", None, "the same")
    with provtrack.start_run(run_id="publish") as run:
        run.use_artifact("one/w.pt")
        save(run, "published.pt", 0, "the same")

    def fork_of(run_id, path):
        return train(run_id, range(2), loads=[path], saves={1: f"{run_id}.pt"})

    assert fork_of("a", "twin/w.pt").fork().parent == "twin"
    assert fork_of("b", "one/final.pt").fork().step == 5
    moved = fork_of("c", "published.pt")
    with pytest.raises(NotFoundError, match=r"by one at step 5\), .* by twin at step 5\)\. "):
        moved.fork()
    assert moved.fork("twin").parent == "twin"


@pytest.mark.parametrize("whole_folder", [True, False])
def test_shards_are_one_checkpoint_and_every_rank_inherits(whole_folder):
    for rank in range(2):
        with provtrack.start_run(run_id="base", rank=rank, world_size=2) as run:
            for step in range(4):
                run.log({"loss": step + rank}, step=step)
                path = Path(f"step{step}/shard{rank}.pt")
                path.parent.mkdir(exist_ok=True)
                path.write_text(str(path))
                run.log_artifact(path, name="state", kind="checkpoint", step=step, shard=True)
    for rank in range(2):
        loads = ["step1" if whole_folder else f"step1/shard{rank}.pt"]
        child = train("child", [2, 3], loads=loads, value=10 + rank, rank=rank, world_size=2)
    assert (child.fork().save, child.fork().step) == ("state", 1)
    assert column(child.metrics(inherit=True, reduce="mean")) == [0.5, 1.5, 12.5, 13.5]
    assert column(child.metrics(inherit=True, rank=1)) == [1, 2, 13, 14]


def test_a_file_that_every_checkpoint_holds_does_not_decide_the_step():
    with provtrack.start_run(run_id="base") as run:
        for step in (10, 20):
            Path(f"at{step}").mkdir()
            Path(f"at{step}/model.safetensors").write_text(str(step))
            Path(f"at{step}/training_args.bin").write_text("arguments")
            Path(f"at{step}/tokenizer.json").write_text("words")
            run.log_artifact(f"at{step}", kind="checkpoint", step=step)
    loads = ["at20/training_args.bin", "at20/model.safetensors"]
    assert train("child", range(2), loads=loads, saves={1: "a.pt"}).fork().step == 20
    assert train("other", range(2), loads=["at20/tokenizer.json"], saves={1: "b.pt"}).fork() is None


def test_a_removed_parent_is_said_to_be_missing_and_no_teacher_takes_its_place(base):
    train("big", range(30), saves={29: "teacher.pt"})
    shutil.copy("late.pt", "student.ckpt")
    child = train("child", range(3), loads=["student.ckpt"])
    taught = train("taught", range(3), loads=["student.ckpt", "teacher.pt"])
    provtrack.open_store().remove("base")
    assert fork_status(child).message == "It loaded student.ckpt, which no run in this store saved"
    with pytest.warns(ProvtrackWarning, match="no run in this store saved student.ckpt"):
        assert history("child") == part("child", range(3))
    with pytest.raises(NotFoundError, match="sync it into this one"):
        child.fork("student.ckpt")
    with pytest.raises(NotFoundError, match=r"student\.ckpt \(saved by no run here\)"):
        taught.fork()


def test_a_run_with_no_checkpoint_among_its_inputs_does_not_read_the_index(base, monkeypatch):
    Path("data.csv").write_text("1,2")
    with provtrack.start_run(run_id="plain") as run:
        run.log_dataset("late.pt")
        run.use_artifact("data.csv")
    child = train("child", range(2), loads=["late.pt"])
    monkeypatch.setattr("provtrack._analysis.lineage.forks.ContentIndex", None)
    assert fork_status(view("plain")) is None
    with pytest.raises(TypeError):
        fork_status(child)


def test_the_command_says_which_run_each_row_is_from(base, cli):
    train("child", range(2), loads=["early.pt"], value=100)
    assert cli("metrics", "child", "--inherit", "loss").rows[1:] == [
        ["run", "step", "loss"],
        *(["base", str(step), str(step)] for step in range(5)),
        ["child", "0", "100"],
        ["child", "1", "101"],
    ]
    first = cli("metrics", "child", "--inherit", "--reduce", "mean", "--json").json[0]
    assert (first["run_id"], first["step"], first["aligned_step"]) == ("base", 0, -4)


PLAIN = """
    import sys
    import torch

    torch.manual_seed(0)
    model = torch.nn.Linear(2, 1)
    optimiser = torch.optim.Adam(model.parameters())
    mode = sys.argv[1]
    if mode in ("go-on", "tune", "evaluate"):
        state = torch.load("at6.pt")
        model.load_state_dict(state["model"])
    if mode == "go-on":
        optimiser.load_state_dict(state["optimiser"])
    for step in range({"base": 10, "evaluate": 0}.get(mode, 3)):
        optimiser.zero_grad()
        model(torch.randn(4, 2)).square().mean().backward()
        optimiser.step()
        if mode == "base" and step == 5:
            torch.save({"model": model.state_dict(), "optimiser": optimiser.state_dict()}, "at6.pt")
    if mode == "compare":
        torch.load("at6.pt")
"""


def run_plain(mode):
    launcher = [sys.executable, "-m", "provtrack", "run", "--name", mode, "--", sys.executable]
    run_script(PLAIN, mode, launcher=launcher)
    return view(mode)


@pytest.mark.slow
def test_a_plain_torch_load_makes_a_fork():
    pytest.importorskip("torch")
    base, child = run_plain("base"), run_plain("go-on")
    assert (child.fork().parent, child.fork().step) == (base.id, 6)
    assert history(child.id) == part(base.id, range(6)) + part(child.id, range(6, 9))


@pytest.mark.slow
@pytest.mark.long
def test_a_plain_script_that_tunes_is_a_fork_and_one_that_evaluates_is_not():
    pytest.importorskip("torch")
    base, tuned = run_plain("base"), run_plain("tune")
    assert history(tuned.id) == part(base.id, range(6), -6) + part(tuned.id, range(3))
    assert fork_status(run_plain("evaluate")) is None
    assert fork_status(run_plain("compare")) is None


@pytest.mark.parametrize(("width", "is_fork"), [(9, True), (2, False)])
def test_a_smaller_model_beside_a_loaded_one_is_not_taken_for_its_fork(width, is_fork):
    torch = pytest.importorskip("torch")
    for run_id, size in (("teacher", 10), ("student", width)):
        with provtrack.start_run(run_id=run_id) as run:
            if run_id == "student":
                run.use_artifact("teacher.ckpt")
            run.log_model(torch.nn.Linear(size, 4))
            for step in range(3):
                run.log({"loss": 1.0}, step=step)
            Path(f"{run_id}.ckpt").write_text(run_id)
            run.log_artifact(f"{run_id}.ckpt", step=3)
    student = provtrack.open_store().run("student")
    if is_fork:
        assert student.fork().parent == "teacher"
    else:
        with pytest.raises(provtrack.NotFoundError, match="a model of another size"):
            student.fork()
