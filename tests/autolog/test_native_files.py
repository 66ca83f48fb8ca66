"""The files of native code and of child programs, judged by what strace sees."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import provtrack
from tests.autolog import kernels
from tests.autolog.tracked import RUN, files, tracked
from tests.support import only_run, rows, wait_until, write_script

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")]

# The C library stands for any native code that provtrack has never heard of.
NATIVE = """
    import ctypes
    libc = ctypes.CDLL(None)
    libc.fopen.restype = ctypes.c_void_p

    def fopen(path, mode):
        return ctypes.c_void_p(libc.fopen(path.encode(), mode))

    def read(path):
        file = fopen(path, b"r")
        libc.fgetc(file)
        libc.fclose(file)

    def write(path, mode=b"w"):
        file = fopen(path, mode)
        libc.fputs(path.encode(), file)
        libc.fclose(file)
"""
TRAIN = """
    import multiprocessing, os, sqlite3, subprocess, sys
    from native import fopen, libc, read, write

    read("plain.txt")
    read(sys.argv[1])
    read("linked/behind_link.txt")
    held = fopen(os.path.join(os.path.dirname(os.getcwd()), "far", "held.txt"), b"r")
    subprocess.run(["cat", "for_cat.txt"], stdout=subprocess.DEVNULL)
    os.system("gzip -k for_gzip.txt")
    with multiprocessing.get_context("fork").Pool(2) as pool:
        pool.map(read, ["parts/0.txt", "parts/1.txt"])
    os.makedirs("new/deep")
    write("new/deep/made.txt")
    write("renamed.tmp")
    os.rename("renamed.tmp", "renamed.txt")
    write("scratch")
    read("scratch")
    libc.unlink(b"scratch")
    read(".cache/state")
    database = sqlite3.connect("results.db")
    database.execute("create table scores (score)")
    database.close()
    open("model.pt", "w").write("weights")
"""
SCRIPT = f"""
    PARTS=steps
    for part in $PARTS/*.txt; do cat "$part"; done > joined.txt
    gzip -c joined.txt > joined.gz
    {sys.executable} train.py ../outside/argument.txt
    mkdir -p backup/today && cp model.pt backup/today/copy.pt
"""
INPUTS = [
    *("plain.txt", "for_cat.txt", "for_gzip.txt", "parts/0.txt", "parts/1.txt", "steps/a.txt"),
    *("steps/b.txt", "../outside/argument.txt", "../disk/behind_link.txt", "../far/held.txt"),
]
# Each is a rule of exclusion in docs/reference/capture-files.md.
EXCLUDED = re.compile(r"\.(py|sh|pyc(\.\d+)?)$|/\.cache/|-journal$|/scratch$|\.tmp$")


def make(*paths):
    for path in map(Path, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(str(path))


def run(kernel, *command):
    words = [*kernels.prefix(kernel), *RUN, "--", *command]
    return subprocess.run(words, capture_output=True, text=True, timeout=120, check=True)


def upstream(path):
    nodes = provtrack.open_store().why(path).to_dict()["nodes"]
    return {node["name"] for node in nodes[1:] if node["type"] != "save"}


def gaps(view=None):
    return [
        (gap.kind, gap.path and os.path.basename(gap.path)) for gap in (view or only_run()).gaps
    ]


def opened_under_strace(root, *command):
    """Return the role and path of each file under `root` that the untracked command opens."""
    log = root.parent / "strace.log"
    trace = ["strace", "-f", "-y", "-z", "-qq", "-e", "trace=open,openat,creat", "-o", log]
    subprocess.run([*trace, *command], check=True, timeout=120)
    opened = set()
    for flags, path in re.findall(r'", (O_[A-Z_|]+).*= \d+<(.*)>$', log.read_text(), re.MULTILINE):
        if path.startswith(f"{root}/") and not os.path.isdir(path):
            opened.add(("input" if "O_RDONLY" in flags else "output", path))
    return opened


@pytest.mark.parametrize("kernel", kernels.KERNELS)
def test_every_file_that_strace_sees_is_on_record_or_excluded(kernel, tmp_path, monkeypatch):
    if shutil.which("strace") is None:
        pytest.skip("It needs strace.")
    root = tmp_path.resolve() / "root"

    def set_up():
        shutil.rmtree(root, ignore_errors=True)
        (root / "project").mkdir(parents=True)
        monkeypatch.chdir(root / "project")
        make(*INPUTS, "unused.txt", ".cache/state")
        os.symlink("../disk", "linked")
        for source, name in [(NATIVE, "native.py"), (TRAIN, "train.py"), (SCRIPT, "run.sh")]:
            write_script(source, name)

    set_up()
    opened = opened_under_strace(root, "bash", "run.sh")
    expected = {pair for pair in opened if not EXCLUDED.search(pair[1])}
    expected.add(("output", os.path.abspath("renamed.txt")))
    assert {("input", os.path.abspath(path)) for path in INPUTS} < expected
    set_up()
    assert run(kernel, "bash", "run.sh").stderr == ""

    view = only_run()
    recorded = set(rows(view.artifacts(), "role", "path"))
    missed = {(part[:-1], gap.path) for gap in view.gaps for part in gap.affects}
    if kernel == "container":  # there the kernel does not say who opened a file
        assert recorded <= expected <= recorded | missed
        assert {"for_cat.txt", "for_gzip.txt", "held.txt"} <= upstream("model.pt")
    else:
        assert (recorded, view.gaps) == (expected, [])
        read_by_train = {os.path.basename(path) for path in INPUTS if "steps" not in path}
        assert read_by_train <= upstream("model.pt")
    assert {"a.txt", "b.txt"} <= upstream("joined.gz")
    assert "saved as joined.txt" in str(provtrack.open_store().why("joined.gz"))
    for path, sha256 in rows(view.artifacts(), "path", "sha256"):
        assert sha256 == hashlib.sha256(Path(path).read_bytes()).hexdigest()


def test_reads_by_others_in_the_checkout_of_an_imported_package_are_no_gaps(tmp_path_factory):
    checkout = tmp_path_factory.mktemp("checkout")
    files_of_it = [checkout / "LICENSE", checkout / "library" / "table.csv"]
    make(*files_of_it, checkout / "library" / "__init__.py", checkout / "library" / "part.py")
    for module in checkout.glob("library/*.py"):
        module.write_text("")
    write_script("""
        import os, subprocess, sys
        sys.path.append(os.environ["CHECKOUT"])
        import library.part
        busy = subprocess.Popen(["sh", "-c", "while :; do sleep 0.02; done"])
        print(flush=True)
        sys.stdin.readline()
        busy.terminate()
        busy.wait()
    """)
    command = [*kernels.prefix("user"), *RUN, "--", sys.executable, "train.py"]
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=os.environ | {"CHECKOUT": checkout}, **streams) as process:
        process.stdout.readline()
        subprocess.run(["cat", *files_of_it], check=True)
        process.communicate(b"\n", timeout=60)
    assert (process.returncode, only_run().gaps) == (0, [])


@pytest.mark.parametrize("kernel", kernels.KERNELS)
def test_another_programs_files_never_become_the_runs(kernel):
    make("mine.txt", "theirs.txt", "theirs_too.txt")
    write_script("""
        import os, subprocess, sys
        def wait():
            print(flush=True)
            sys.stdin.readline()
        subprocess.run(["cat", "mine.txt"], stdout=subprocess.DEVNULL)
        busy = subprocess.Popen(["sh", "-c", "while :; do sleep 0.02; done"])
        wait()
        busy.terminate()
        busy.wait()
        open("model.pt", "w").write("weights")
    """)
    command = [*kernels.prefix(kernel), *RUN, "--", sys.executable, "train.py"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        Path("theirs.txt").read_text()
        subprocess.run("cp theirs_too.txt their_copy.txt", shell=True, check=True)
        process.communicate(b"\n", timeout=60)
    assert files() == [("input", "mine.txt"), ("output", "model.pt")]
    if kernel != "root":  # root is told that it was the test, if the test's `cp` still lives
        names = ["their_copy.txt", "theirs.txt", "theirs_too.txt"]
        assert sorted(gaps()) == [("unattributed_file", name) for name in names]


def test_two_jobs_in_one_folder_each_have_their_own_files_and_no_gap():
    make("0.txt", "1.txt")
    write_script(NATIVE, "native.py")
    write_script("""
        import os, sys, time
        from native import read, write
        me = int(sys.argv[1])
        def meet(name):
            os.mkdir(f"{name}{me}")
            while not os.path.exists(f"{name}{1 - me}"):
                time.sleep(0.01)
        meet("began")
        time.sleep(2)  # for git, which provtrack runs at the start
        read(f"{me}.txt")
        write(f"{me}.out")
        meet("ended")
    """)
    commands = [
        [*kernels.prefix("user"), *RUN, "--name", name, "--", sys.executable, "train.py", name]
        for name in "01"
    ]
    start_both = f"""
        import subprocess
        jobs = [subprocess.Popen(command) for command in {commands!r}]
        assert [job.wait(120) for job in jobs] == [0, 0]
    """
    # The jobs see only each other, since another test's orphan could have opened any file.
    isolate = ["unshare", "--map-root-user", "--pid", "--fork", "--mount-proc"]
    if not shutil.which("unshare") or subprocess.run([*isolate, "true"]).returncode:
        pytest.skip("cannot make a PID namespace")
    under_init = ["sh", "-c", '"$@"; exit $?', "sh"]  # a child of process 1 counts as an orphan
    subprocess.run(
        [*isolate, *under_init, sys.executable, write_script(start_both, "both.py")], check=True
    )
    for view in provtrack.open_store().runs():
        assert files(view) == [("input", f"{view.name}.txt"), ("output", f"{view.name}.out")]
        assert view.gaps == []


@pytest.mark.parametrize("kernel", ["user", pytest.param("container", marks=pytest.mark.long)])
def test_the_common_libraries_are_seen_in_a_folder_that_is_not_watched(kernel, tmp_path_factory):
    for name in ("h5py", "polars", "cv2", "lmdb"):
        pytest.importorskip(name)
    folder = tmp_path_factory.mktemp("elsewhere")
    write_script(f"""
        import os, sqlite3, sys
        import cv2, h5py, lmdb, numpy, polars, pyarrow, pyarrow.feather
        def at(name):  # each in its own folder, which nothing gives away
            folder = os.path.join({str(folder)[::-1]!r}[::-1], name.partition(".")[2])
            os.makedirs(folder, exist_ok=True)
            return os.path.join(folder, name)
        if sys.argv[1] == "write":
            with h5py.File(at("x.h5"), "w") as file:
                file["x"] = [1.0]
            polars.DataFrame({{"x": [1]}}).write_parquet(at("x.parquet"))
            pyarrow.feather.write_feather(pyarrow.table({{"x": [1]}}), at("x.feather"))
            cv2.imwrite(at("x.png"), numpy.zeros((2, 2), "uint8"))
            with lmdb.open(at("x.lmdb")) as store, store.begin(write=True) as change:
                change.put(b"x", b"1")
            sqlite3.connect(at("x.db")).execute("create table x (x)").connection.close()
        else:
            h5py.File(at("x.h5")).close()
            polars.scan_parquet(at("*.parquet")).collect()
            pyarrow.feather.read_table(at("x.feather"))
            cv2.imread(at("x.png"))
            lmdb.open(at("x.lmdb")).close()
            sqlite3.connect(at("x.db")).execute("select * from x").connection.close()
    """)
    names = ["data.mdb", "x.db", "x.feather", "x.h5", "x.parquet", "x.png"]
    digests = []
    for action, role in [("write", "output"), ("read", "input")]:
        assert run(kernel, sys.executable, "train.py", action).stderr == ""
        view = provtrack.open_store().run("latest")
        assert (sorted(files(view)), view.gaps) == ([(role, name) for name in names], [])
        digests.append(sorted(rows(view.artifacts(), "name", "sha256")))
    assert digests[0] == digests[1]


def test_autolog_gives_each_run_what_native_code_read_while_it_was_open():
    make("shared.txt", "first.txt", "second.txt")
    write_script(NATIVE, "native.py")
    write_script("""
        import provtrack
        from native import read, write
        provtrack.autolog()
        for name in "first", "second":
            with provtrack.start_run(name=name):
                read("shared.txt")
                read(f"{name}.txt")
                write(f"{name}.out")
                print("the log of this script is no output", flush=True)
    """)
    with open("train.log", "w") as log:
        command = [*kernels.prefix("user"), sys.executable, "train.py"]
        subprocess.run(command, stdout=log, check=True, timeout=120)
    views = list(provtrack.open_store().runs())
    assert sorted(view.name for view in views) == ["first", "second"]
    for view in views:
        inputs = [("input", "shared.txt"), ("input", f"{view.name}.txt")]
        assert (files(view), view.gaps) == ([*inputs, ("output", f"{view.name}.out")], [])


def test_a_scripts_steps_add_nothing_to_a_later_model_and_a_pipe_carries_lineage():
    make("a.txt", "b.txt")
    write_script("""
        import sys
        text = open(sys.argv[1]).read()
        open("model.pt", "w").write(text + " learned")
        print(text)
    """)
    train = f"{sys.executable} train.py"
    steps = f"{train} a.txt; cp model.pt a.pt; sleep 2.5; {train} b.txt | gzip > log.gz"
    run("user", "sh", "-c", steps)
    assert upstream("model.pt") == {"b.txt"}
    assert "b.txt" in upstream("log.gz")


def test_what_cannot_be_known_is_a_gap():
    make("updated.txt", "hidden.txt", "gone.txt")
    write_script(NATIVE, "native.py")
    write_script("", "isolated.py")
    write_script("", "cleared.py")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "bare"], check=True)
    write_script("", "other_venv.py")
    write_script("""
        import subprocess, sys
        subprocess.run(f"{sys.executable} -I isolated.py", shell=True)
        subprocess.run([sys.executable, "cleared.py"], env={})
        subprocess.run(["bare/bin/python", "other_venv.py"])
        subprocess.run('read line < "$(echo hidden).txt"', shell=True)
        subprocess.run(["gzip", "gone.txt"])
    """)
    run("user", sys.executable, "train.py")
    view = only_run()
    unfollowed = {gap.message.split()[0] for gap in view.gaps if gap.kind == "process_not_followed"}
    assert unfollowed == {"isolated.py", "cleared.py", "other_venv.py"}
    assert {("unattributed_file", "hidden.txt"), ("no_digest", "gone.txt")} <= set(gaps())
    assert files() == [("input", "gone.txt"), ("output", "gone.txt.gz")]


def test_a_tree_with_too_many_folders_is_a_gap_and_its_top_is_watched():
    from provtrack._autolog.files.native.folders import MAX_FOLDERS

    for number in range(MAX_FOLDERS):
        os.makedirs(f"images/{number % 100}/{number}")
    make("top.txt")
    write_script(NATIVE, "native.py")
    source = """
        import sys, native
        native.read("top.txt")
        sys.stdin.readline()
    """
    command = [*kernels.prefix("user"), *RUN, "--", sys.executable, write_script(source)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert b"at most 8,192 folders are watched" in process.stderr.readline()
        wait_until(lambda: files() == [("input", "top.txt")])
        process.communicate(b"\n", timeout=60)
    assert {kind for kind, _ in gaps()} == {"limit_reached"}


def test_a_changed_file_that_git_reads_is_no_input_and_no_gap():
    make("notes.txt", ".gitignore")
    identity = ["-c", "user.name=a", "-c", "user.email=a@example.org"]
    for words in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "first"]):
        subprocess.run(["git", *words], check=True)
    Path("notes.txt").write_text("changed")
    # The Python program's own capture runs git long after the supervisor's has.
    script = write_script("import time; time.sleep(0.5)")
    busy = "sleep 3.5; (while :; do sleep 0.02; done) &"
    run("user", "sh", "-c", f"{busy} {sys.executable} {script}; kill $!")
    assert (files(), only_run().gaps) == ([], [])


def test_what_a_child_made_with_tempfile_is_no_input_of_its_parent():
    tracked("""
        import subprocess, sys
        child = "import tempfile; f = tempfile.mkdtemp() + '/w'; open(f, 'w').write('1'); print(f)"
        open(subprocess.check_output([sys.executable, "-c", child]).strip()).read()
    """)
    assert (files(), only_run().gaps) == ([], [])


def test_a_file_that_was_written_before_a_read_does_not_come_from_it():
    make("data.txt")
    tracked("""
        import time, provtrack
        open("notes.log", "a").write("began")
        open("data.txt").read()
        while not provtrack.open_store().run("latest").artifacts().num_rows:
            time.sleep(0.05)
        open("model.pt", "w").write("weights")
    """)
    assert (upstream("notes.log"), upstream("model.pt")) == (set(), {"data.txt"})
