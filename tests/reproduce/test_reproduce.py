import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import provtrack
from provtrack._reproduce import rebuild
from provtrack._reproduce.timings import is_timing, without_times
from provtrack._reproduce.verdict import _RUN_ID_OR_DATE
from tests.autolog.tracked import tracked
from tests.probes.sensors.stub_nvml import build_stub
from tests.support import ON_LOOPBACK, ROOT, TORCHRUN, latest, run_script, write_script
from tests.verify.forging import with_new_crc


def git(*arguments):
    command = ["git", "-c", "user.name=t", "-c", "user.email=t@example.org", *arguments]
    subprocess.run(command, check=True, capture_output=True)


def commit_all():
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "work"]):
        git(*arguments)


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def snapshot(*folders):
    paths = [path for folder in folders for path in (Path(folder), *Path(folder).rglob("*"))]
    return {p: (p.lstat().st_mtime_ns, p.is_file() and p.read_bytes()) for p in paths}


def obstacle(cli, *options):
    done = cli("reproduce", "latest", "--execute", *options)
    assert done.status == 2, done
    assert "In the way" in done.out
    return done.err.splitlines()[-1]


def states(verdict):
    return {each["path"]: each["state"] for each in verdict["outputs"]}


@pytest.mark.slow
def test_a_checkout_that_has_moved_on_is_rebuilt_and_left_untouched(
    project, tmp_path, store, monkeypatch, reproduce, cli
):
    write("src/lib/__init__.py", "FACTOR = 2\n")
    write("settings.txt", "1".ljust(300_000))  # It is too large to be kept.
    write("unread.txt", "committed")
    write(".gitattributes", "* filter=spy\n")
    (tmp_path / "results").mkdir()
    os.symlink(tmp_path / "results", "linked")
    commit_all()
    write("unread.txt", "uncommitted")
    write("untracked.py", "OFFSET = 5\n")
    write("../data/x.txt", "7")
    os.mkdir("empty")
    monkeypatch.setenv("PYTHONPATH", str(project / "src"))
    script = """
        import os, subprocess, sys, lib, untracked
        from pathlib import Path
        x = int(Path("../data/x.txt").read_text()) + int(Path("settings.txt").read_text())
        unseen = subprocess.check_output(["cat", "unread.txt"], text=True)
        for name in (sys.argv[1].removeprefix("--out="), "empty/a", "linked/b"):
            Path(name).write_text(f"{x * lib.FACTOR + untracked.OFFSET} {unseen}")
    """
    tracked(script, f"--out={tmp_path}/results/my c")
    first = latest()
    for name in ("train.py", "untracked.py", "src/lib/__init__.py", "settings.txt", "unread.txt"):
        write(name, "raise SystemExit(3)")
    commit_all()
    git("config", "filter.spy.smudge", f"touch {tmp_path}/spied; cat")
    write(".git/hooks/post-checkout", f"#!/bin/sh\ntouch {tmp_path}/spied\n")
    os.chmod(".git/hooks/post-checkout", 0o755)
    before = snapshot(project, tmp_path / "results", tmp_path / "data")

    everything = snapshot(tmp_path)
    plan = cli("reproduce", first.id).out
    assert all(
        text in plan for text in ("train.py '--out=", "unread.txt", "from the commit", "--execute")
    )
    assert snapshot(tmp_path) == everything

    verdict = reproduce()
    assert list(states(verdict).values()) == ["identical"] * 3
    assert snapshot(project, tmp_path / "results", tmp_path / "data") == before
    assert (os.listdir(tmp_path / "temporary"), (tmp_path / "spied").exists()) == ([], False)
    again = latest().describe()
    assert (again["id"], again["parent"], again["tags"]) == (
        verdict["run"],
        first.id,
        ["reproduction"],
    )
    assert cli("verify", verdict["run"]).status == 0


@pytest.mark.slow
def test_the_store_is_enough_when_the_checkout_is_gone(
    project, tmp_path, reproduce, cli, monkeypatch
):
    write("helper.py", "def double(text): return text * 2\n")
    commit_all()
    tracked("open('data.txt', 'w').write('ab')", name="prepare.py")
    tracked(
        """
        import helper, os
        os.mkdir("out")
        open("out/model.txt", "w").write(helper.double(open("data.txt").read()))
        open("data.txt", "w").write("used up")
        """
    )
    monkeypatch.chdir(tmp_path)
    shutil.rmtree(project)
    plan = cli("reproduce", "latest", "--json").json["plan"]
    assert [each["origin"] for each in plan["inputs"]] == ["store"]
    assert "is neither in" in plan["caveats"][0]
    assert states(reproduce()) == {"out/model.txt": "identical", "data.txt": "identical"}
    assert not project.exists()


@pytest.mark.slow
def test_an_editable_install_with_a_finder_leads_into_the_scratch(
    project, tmp_path, monkeypatch, reproduce
):
    write("src/lib/__init__.py", "from lib.part import VALUE\n")
    write("src/lib/part.py", "VALUE = 'then'\n")
    finder = f"""
        import importlib.util, sys
        class Finder:
            def find_spec(self, name, path=None, target=None):
                if name == "lib":
                    file = "{project}/src/lib/__init__.py"
                    return importlib.util.spec_from_file_location(name, file)
        sys.meta_path.append(Finder())
    """
    (tmp_path / "site").mkdir()
    write_script(finder, tmp_path / "site/sitecustomize.py")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    tracked("import lib; open('out.txt', 'w').write(lib.VALUE)")
    write("src/lib/part.py", "VALUE = 'now'\n")
    assert states(reproduce()) == {"out.txt": "identical"}


@pytest.mark.slow
def test_the_first_step_that_differs_is_named_with_its_cause(reproduce, cli):
    run_script(
        """
        import random, tempfile, time, numpy as np, provtrack
        with provtrack.start_run(store="../store") as run:
            with tempfile.NamedTemporaryFile(prefix="model-", suffix=".pt") as file:
                run.log_artifact(file.name)
            for step in range(5):
                nan = float("nan")
                run.log({"nan": nan, "v": np.array([nan, 1]), "step_time": time.time()}, step=step)
                run.log({"loss": random.random() * (step > 2), "text": str(time.time())}, step=step)
                run.log({"ids": np.array([random.random() * (step > 3)])}, step=step)
                run.log_samples([1, 2], {"l": [nan, random.random() * (step > 1)]}, step=step)
        """
    )
    first = latest().id
    verdict = reproduce(result="different")
    found = [(each["table"], each["series"], each["step"]) for each in verdict["divergences"]]
    assert found == [("samples", "l", 2), ("metrics", "loss", 3), ("arrays", "ids", 4)]
    assert (verdict["set_aside"], *states(verdict).values()) == (["step_time"], "identical")
    assert verdict["causes"] == ["Python's generator is never seeded. Call random.seed."]
    done = cli("reproduce", first, "--execute", "--ignore=l", "--ignore=lo*", "--ignore=ids")
    assert (done.status, "Verdict: identical" in done.out) == (0, True)
    assert "What is set aside differs" in done.out


@pytest.mark.slow
def test_a_changed_package_is_in_the_plan_and_among_the_causes(
    tmp_path, monkeypatch, cli, reproduce
):
    write("../site/lib.py", "VALUE = 'old'")
    os.mkdir("../site/lib-1.0.dist-info")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    monkeypatch.syspath_prepend(tmp_path / "site")
    tracked("import lib; open('out', 'w').write(lib.VALUE)")
    write("../site/lib.py", "VALUE = 'new'")
    os.rename("../site/lib-1.0.dist-info", "../site/lib-2.0.dist-info")
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    assert ["lib", "1.0", "2.0"] in cli("reproduce", "latest").rows
    assert reproduce(result="different")["causes"] == ["lib was 1.0, and is 2.0 now."]


@pytest.mark.slow
def test_outputs_that_differ_only_in_times_are_set_aside(reproduce):
    tracked(
        """
        import datetime, gzip, json, os, time
        now = datetime.datetime.now()
        json.dump({"acc": 0.5, "elapsed": time.time(), "in": os.getcwd()}, open("a.json", "w"))
        open("b.csv", "w").write(f"loss,wall_time\\n0.5,{time.time()}\\n")
        gzip.GzipFile("c.gz", "wb", mtime=time.time_ns() % 2**31).close()
        open(f"{now:%Y-%m-%d_%H-%M-%S}-{os.urandom(6).hex()}.txt", "w").write("the same")
        open("d.log", "w").write(f"{now} loss={os.getpid()}")
        """
    )
    found = states(reproduce(result="different"))
    assert [found.pop(name) for name in ("a.json", "b.csv", "c.gz")] == ["times only"] * 3
    assert (found.pop("d.log"), *found.values()) == ("differs", "identical")


@pytest.mark.parametrize("date", ["2024-03-14_10-00-59-", "20240314_100059_", "2024-03-14/", ""])
@pytest.mark.parametrize("run_id", ["abcdef012345", "12345abcdef0", "12345678abcd", "123456789012"])
def test_an_outputs_name_is_matched_whatever_its_date_and_id(date, run_id):
    name = _RUN_ID_OR_DATE.sub("", f"model-{date}{run_id}.txt")
    assert name == _RUN_ID_OR_DATE.sub("", f"model-{date.replace('1', '2')}{'f' * 12}.txt")


@pytest.mark.slow
def test_results_that_look_like_timings_are_compared_when_they_are_named(reproduce):
    tracked(
        """
        import os, provtrack
        provtrack.log({"survival_time": os.getpid(), "step_time": os.getpid()}, context="test")
        open("a.json", "w").write(f'{{"survival_time": {os.getpid()}}}')
        open("b.csv", "w").write(f"n,survival_time\\n1,{os.getpid()}")
        for name in ("c.txt", "d.txt"):
            open(name, "w").write(f"step_time={os.getpid()}")
        """
    )
    verdict = reproduce("--compare=survival_*", "--compare=c.txt", result="different")
    assert [each["series"] for each in verdict["divergences"]] == ["test/survival_time"]
    assert verdict["set_aside"] == ["test/step_time"]
    differ = dict.fromkeys(["a.json", "b.csv", "c.txt"], "differs")
    assert states(verdict) == differ | {"d.txt": "times only"}


@pytest.mark.parametrize("name", ["epoch_time", "train/tokens_per_second", "it/s", "peakMemory"])
def test_timings_are_known_by_name(name):
    assert is_timing(name)


@pytest.mark.parametrize("name", ["loss", "time_mse", "timesteps", "items", "lr", "ms_ssim", "eta"])
def test_results_are_not_taken_for_timings(name):
    assert not is_timing(name)
    write("a", f'{{"{name}": 1}}')
    write("b", f'{{"{name}": 2}}')
    assert without_times(Path("a"), {}) != without_times(Path("b"), {})


@pytest.mark.slow
def test_a_changed_input_is_in_the_way_until_it_is_put_back(cli, reproduce, monkeypatch):
    write("data.txt", "a\0b")  # It is no text, and so is not kept.
    tracked("open('out.txt', 'w').write(open('data.txt').read() * 2)")
    write("data.txt", "a\0c")
    assert "data.txt has changed, and the store has no copy" in obstacle(cli)
    os.remove("data.txt")
    assert "data.txt is missing" in obstacle(cli)
    assert len(provtrack.open_store().runs()) == 1
    write("data.txt", "a\0b")
    monkeypatch.setattr(rebuild, "MAX_COPIED_BYTES", 0)
    reproduce("--scratch", "../kept")
    assert next(Path("../kept").rglob("data.txt")).is_symlink()


@pytest.mark.slow
def test_an_input_that_the_run_writes_to_is_never_a_link(reproduce, monkeypatch):
    write("log.txt", "a")
    tracked("text = open('log.txt').read(); open('log.txt', 'a').write(text)")
    write("log.txt", "a")
    monkeypatch.setattr(rebuild, "MAX_COPIED_BYTES", 0)
    assert states(reproduce()) == {"log.txt": "identical"}
    assert Path("log.txt").read_text() == "a"


@pytest.mark.slow
def test_secrets_come_from_the_environment_and_the_checkout(cli, reproduce, monkeypatch):
    script = """
        import hashlib, sys
        password = "in-the-source-123"
        open("out", "w").write(hashlib.sha256((password + sys.argv[2]).encode()).hexdigest())
    """
    tracked(script, "--api-key", "on-the-line-456")
    assert "pass --secret NAME" in obstacle(cli)
    monkeypatch.setenv("MINE", "on-the-line-456")
    assert "on-the-line" not in cli("reproduce", "latest", "--secret=MINE", "--json").out
    first = latest().id
    reproduce("--secret=MINE")
    os.remove("train.py")
    assert "A secret was taken out of train.py" in cli("reproduce", first).out


@pytest.mark.slow
def test_an_output_at_a_fixed_path_is_refused(project, tmp_path, cli, monkeypatch):
    tracked(f"open('{project}' + '/model.txt', 'w').write('x')")
    assert f"wrote {project}/model.txt, and train.py names {project}" in obstacle(cli)
    monkeypatch.setenv("OUT", str(tmp_path / "out.txt"))
    tracked("import os; open(os.environ['OUT'], 'w').write('x')")
    assert "out.txt, which is outside the project" in obstacle(cli)


@pytest.mark.slow
def test_a_script_is_stopped_before_it_writes_to_the_checkout(project, monkeypatch, reproduce):
    monkeypatch.setenv("PROJECT", str(project))
    tracked("import os; open(os.environ['PROJECT'] + '/model.txt', 'w').write('x')")
    before = snapshot(project)
    verdict = reproduce(result="different")
    assert f"stopped before it could change {project}/model.txt" in verdict["causes"][0]
    assert snapshot(project) == before


@pytest.mark.slow
def test_a_shell_script_is_made_again_from_its_named_files(reproduce):
    write("in.txt", "b\na\n")
    write("job.sh", "#!/bin/sh\nsort in.txt > out/sorted.txt\n")
    os.chmod("job.sh", 0o755)
    os.mkdir("out")
    options = ["--input=in.txt", "--output=out/sorted.txt"]
    subprocess.run([sys.executable, "-m", "provtrack", "run", *options, "./job.sh"], check=True)
    os.remove("job.sh")
    assert states(reproduce()) == {"out/sorted.txt": "identical"}


@pytest.mark.slow
def test_files_that_are_not_on_record_are_taken_when_named(reproduce):
    write("named.txt", "1")
    write("hidden.txt", "2")
    script = """
        import sys, provtrack
        with provtrack.start_run(run_id="r") as run:
            run.log({"x": int(open(sys.argv[1]).read()) + int(open("hidden.txt").read())})
    """
    run_script(script, "named.txt")
    causes = reproduce(result="different")["causes"]
    assert ("hidden.txt" in causes[0], "--with PATH" in causes[1]) == (True, True)
    assert reproduce("--with=hidden.txt", run="r")["values"] == 1


@pytest.mark.slow
def test_a_resumed_run_goes_through_and_a_continued_one_is_continued(reproduce):
    script = """
        import os, sys, provtrack
        run = provtrack.start_run(run_id="r", resume="allow", flush_interval=0)
        begin = int(open(run.use_artifact("state")).read()) if os.path.exists("state") else 0
        for step in range(begin, int(sys.argv[1])):
            run.log({"x": step**2}, step=step)
            if step == 2 and "KILL" in os.environ:
                os._exit(9)
            with open("state", "w") as file:
                file.write(str(step + 1))
            run.log_artifact("state", step=step)
    """
    run_script(script, 4, env=os.environ | {"KILL": "1"}, code=9)
    run_script(script, 4)
    run_script(script, 6)
    verdict = reproduce()
    assert (verdict["values"], states(verdict)) == (6, {"state": "identical"})
    assert len(latest().describe()["attempts"]) == 2


@pytest.mark.slow
def test_runs_that_cannot_be_judged_say_so(cli, reproduce):
    run_script("import provtrack\nfor name in 'ab': provtrack.start_run(run_id=name).end()")
    assert "made run a before this one" in obstacle(cli)
    tracked("print('nothing')")
    reproduce(result="inconclusive")
    assert "is not empty" in cli("reproduce", "a", "--execute", "--scratch=.").err


@pytest.mark.slow
def test_paths_on_record_stay_inside_the_scratch(store, tmp_path, reproduce):
    write("helper.py", "")
    tracked("import helper; open('out', 'w').write('x')")
    climbing = f'"{"../" * 40}{tmp_path}/escaped.py"'.encode()
    for path in store.glob("runs/*/events/*.jsonl"):
        lines = path.read_bytes().replace(b'"helper.py"', climbing).splitlines()
        path.write_bytes(b"".join(map(with_new_crc, lines)))
    reproduce("--scratch=../kept", result="different")
    assert [path.is_relative_to(tmp_path / "kept") for path in tmp_path.rglob("escaped.py")] == [
        True
    ]


@pytest.mark.slow
def test_ranks_that_call_start_run_under_torchrun_are_launched_again(tmp_path, cli):
    pytest.importorskip("torch")
    script = f"""
        import provtrack
        with provtrack.start_run(store="{tmp_path}/own") as run:
            run.log({{"x": run.rank}})
    """
    run_script(script, launcher=[*TORCHRUN, *ON_LOOPBACK, "--nproc-per-node=2"])
    shutil.copytree(tmp_path / "own", tmp_path / "copy")
    verdict = cli("--store", tmp_path / "copy", "reproduce", "latest", "--execute", "--json").json
    assert (verdict["verdict"]["result"], verdict["verdict"]["series"]) == ("identical", 2)
    assert [len(os.listdir(tmp_path / name / "runs")) for name in ("own", "copy")] == [1, 2]


@pytest.mark.slow
def test_the_example_traces_verifies_and_reproduces(tmp_path):
    pytest.importorskip("torch")
    pytest.importorskip("sklearn")
    scripts = ROOT / "examples/plain"
    assert not any("provtrack" in path.read_text() for path in scripts.glob("*.py"))
    search = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    environment = os.environ | {"PATH": search, "TMPDIR": str(tmp_path / "temporary")}
    out = subprocess.check_output([scripts / "show.sh", "shown"], env=environment, text=True)
    printed = {part.partition("\n")[0]: part for part in out.split("\n$ ")}
    assert "digits.csv" in printed["provtrack why report.json"]
    assert "is intact" in printed["provtrack verify train"]
    edited = printed["provtrack reproduce train --execute"]
    assert all(s in edited for s in ("edited since  train.py", "Verdict: identical", "1 identical"))
    unseeded = printed["provtrack reproduce unseeded --execute --scratch scratch"]
    assert "autolog/loss at step 0" in unseeded
    assert "torch's generator is never seeded" in unseeded


@pytest.mark.slow
def test_a_shell_script_that_names_the_checkout_is_not_run(cli, project):
    tracked(f"echo made > {project}/out.txt", launcher=["sh"], name="go.sh")
    write("out.txt", "mine")
    done = cli("reproduce", "latest", "--execute")
    assert (done.status, Path("out.txt").read_text()) == (2, "mine")
    assert f"go.sh names {project}/out.txt" in done.err


@pytest.mark.slow
def test_other_printed_lines_are_shown_and_an_appended_file_is_the_cause(reproduce):
    write("log.txt", "earlier\n")
    tracked("import os; print('same'); print(os.getpid()); open('log.txt', 'a').write('now')")
    verdict = reproduce(result="different")
    assert verdict["causes"] == ["The run added to log.txt, which now began empty."]
    assert [line.isdigit() for line in verdict["printed"]] == [True, True]


@pytest.mark.slow
def test_an_identical_reproduction_printed_the_same_and_is_no_rival_in_lineage(reproduce):
    tracked("import sys; print('note', file=sys.stderr); open('out.txt', 'w').write('1')")
    original = latest().id
    assert reproduce()["printed"] is None
    assert provtrack.open_store().why("out.txt").runs == [original]


@pytest.mark.slow
def test_python_gets_the_plan_and_then_the_verdict_from_any_thread(capsys, tmp_path, monkeypatch):
    write("in.txt", "a")
    tracked(
        """
        import os
        open("same.txt", "w").write(open("in.txt").read())
        open("pid.txt", "w").write(str(os.getpid()))
        """
    )
    view = latest()
    monkeypatch.setenv("PROVTRACK_HOOKS", "0")  # The new run must be recorded all the same.
    planned = view.reproduce()
    assert (planned.ok, planned.verdict, planned.plan.source_files) == (True, None, ["train.py"])
    assert [(each.label, each.origin) for each in planned.plan.inputs] == [("in.txt", "disk")]
    assert len(provtrack.open_store().runs()) == 1

    different = view.reproduce(execute=True, scratch=tmp_path / "kept")
    assert (different.ok, Path(different.scratch, "same.txt").read_text()) == (False, "a")
    assert [each.path for each in different.verdict.outputs if each.differs] == ["pid.txt"]
    with ThreadPoolExecutor() as pool:
        same = pool.submit(view.reproduce, execute=True, ignore="pid.txt").result()
    assert (same.ok, same.scratch) == (True, None)
    assert repr(same) == f"<ReproduceResult {view.id}: identical, as {latest().id}>"
    assert capsys.readouterr() == ("", "")


@pytest.mark.slow
def test_python_runs_nothing_with_a_bad_argument_or_an_obstacle():
    write("in.txt", "\0")
    tracked("open('in.txt').read()")
    for keyword in ("scratch", "extra", "secrets", "ignore", "compare"):
        with pytest.raises(provtrack.BadTypeError, match=keyword):
            latest().reproduce(execute=True, **{keyword: [1]})
    os.remove("in.txt")
    assert not latest().reproduce().ok
    with pytest.raises(provtrack.RunStateError, match=r"Nothing was run.*in\.txt is missing"):
        latest().reproduce(execute=True)
    assert len(provtrack.open_store().runs()) == 1


@pytest.mark.slow
def test_another_number_of_cpus_is_a_cause_and_other_memory_is_not(store, monkeypatch, reproduce):
    monkeypatch.delenv("OMP_NUM_THREADS")
    tracked("import os; open('out', 'w').write(str(os.getpid()))")
    for path in store.glob("runs/*/events/*.jsonl"):
        edited = re.sub(rb'("cpu_count"|"memory_bytes"):\d+', rb"\1:9999", path.read_bytes())
        path.write_bytes(b"".join(map(with_new_crc, edited.splitlines())))
    (cause,) = reproduce(result="different")["causes"]
    assert re.fullmatch(r"CPU count was 9999, .* so there is another number of threads\.", cause)


@pytest.mark.slow
def test_a_librarys_numbered_folder_and_a_short_run_id_change_nothing(reproduce, tmp_path):
    (tmp_path / "library").mkdir()
    numbering = """
        import os
        def new_folder():
            folder = f"logs/version_{len(os.listdir('logs')) if os.path.exists('logs') else 0}"
            os.makedirs(folder)
            return folder
    """
    write_script(numbering, tmp_path / "library/numbering.py")
    source = f"""
        import sys
        sys.path.append({str(tmp_path / "library")!r})
        from numbering import new_folder
        open(new_folder() + "/metrics.csv", "w").write("loss")
        print("loss 1 of 10 steps")
    """
    tracked(source, options=["--run-id", "1"])
    assert reproduce()["printed"] is None


@pytest.mark.slow
def test_kernels_are_a_cause_if_the_run_used_a_gpu(reproduce, monkeypatch, tmp_path_factory):
    for name, value in build_stub(tmp_path_factory.mktemp("nvml")).items():
        monkeypatch.setenv(name, value)
    tracked("""
        import os, sys, types
        properties = types.SimpleNamespace(uuid=None)
        cuda = types.SimpleNamespace(
            is_initialized=lambda: True,
            device_count=lambda: 1,
            get_device_properties=lambda ordinal: properties,
            memory_stats_as_nested_dict=lambda ordinal: {},
        )
        native = types.SimpleNamespace(_cuda_hasPrimaryContext=lambda ordinal: True)
        sys.modules["torch"] = types.SimpleNamespace(cuda=cuda, _C=native)
        open("model.bin", "wb").write(os.urandom(8))
    """)
    assert "use_deterministic_algorithms(True)" in reproduce(result="different")["causes"][0]
