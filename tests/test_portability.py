"""Recording and reading work in a Python that lacks what only POSIX has, as on Windows.

This removes names. It cannot show how Windows treats open files, paths or signals.
"""

import json
import os

import pytest

from tests.support import column, latest, run_script

# As `sitecustomize`, it also applies to every process that the first one starts.
WITHOUT_POSIX = """
import sys

# These decide at import, by `os.name` or `sys.platform`, to use POSIX names. On Windows they would
# choose otherwise, so they are imported first, and keep the names that they need.
import asyncio, ctypes, mmap, multiprocessing.connection, os, select, shutil, signal, socket
import subprocess, tempfile, time, types, uuid, psutil

for name, module in list(sys.modules.items()):
    if name.partition(".")[0] in ("psutil", "shutil", "subprocess", "tempfile"):
        for used in (os, select, signal):
            if getattr(module, used.__name__, None) is used:
                setattr(module, used.__name__, types.SimpleNamespace(**vars(used)))

POSIX_ONLY = {
    os: '''
        fork forkpty register_at_fork getuid geteuid getgid getegid getgroups getpgid getpgrp getsid
        setsid setpgid killpg nice getpriority wait wait3 wait4 waitid WNOHANG WIFSIGNALED WTERMSIG
        WIFEXITED WEXITSTATUS O_NOFOLLOW O_DIRECTORY O_CLOEXEC O_NONBLOCK O_NOCTTY O_SYNC O_DSYNC
        O_PATH O_TMPFILE O_NOATIME O_DIRECT pread pwrite preadv pwritev readv writev fdatasync sync
        sendfile copy_file_range posix_fadvise posix_fallocate posix_spawn lockf pipe2 mkfifo mknod
        chown fchown lchown fchmod fchdir fwalk statvfs fstatvfs sysconf confstr pathconf uname
        getloadavg sched_getaffinity sched_setaffinity sched_yield openpty ttyname tcgetpgrp
        getxattr listxattr major minor makedev environb getenvb get_blocking set_blocking
    ''',
    signal: '''
        SIGKILL SIGHUP SIGPIPE SIGQUIT SIGALRM SIGCHLD SIGUSR1 SIGUSR2 SIGWINCH SIGSTOP SIGCONT
        SIGTSTP SIGBUS SIG_BLOCK SIG_UNBLOCK SIG_SETMASK pthread_sigmask pthread_kill alarm pause
        setitimer siginterrupt sigwait sigpending
    ''',
    select: "poll epoll POLLIN POLLOUT PIPE_BUF",
    socket: "AF_UNIX SO_PASSCRED SCM_RIGHTS CMSG_SPACE CMSG_LEN MSG_NOSIGNAL MSG_DONTWAIT",
    time: "tzset clock_gettime clock_gettime_ns CLOCK_MONOTONIC",
    mmap: "PROT_READ MAP_SHARED MAP_PRIVATE",
}
socket.socketpair = lambda real=socket.socketpair, family=socket.AF_UNIX: real(family)
for module, names in POSIX_ONLY.items():
    for name in names.split():
        vars(module).pop(name, None)
for name in "fcntl grp pty pwd readline resource syslog termios tty".split():
    sys.modules[name] = None
"""

RECORD = """
import pathlib, sys, time, provtrack

assert sys.modules["fcntl"] is None
pathlib.Path("data").mkdir()
pathlib.Path("data/rows.csv").write_bytes(b"a,b\\r\\n1,2\\n\\x1a")
with provtrack.start_run("port", run_id="r", params={"lr": 0.1}, system_interval=0.05) as run:
    run.log_dataset("data")
    run.define_metric("loss", best="min")
    for step in range(3):
        with run.phase("step", step=step), run.phase("forward"):
            run.log({"loss": 3 - step, "note": "hi", "ids": [step]}, step)
            run.log_samples([step], {"loss": [0.5]}, step)
    for step in range(45_000):  # a little over one segment
        run.log({f"m{n}": 0.5 for n in range(10)}, step)
    assert run.flush()
    while not list(run.path.glob("metrics/*.parquet")):
        time.sleep(0.01)
    while not provtrack.open_store().run("r").system("memory_total_bytes").num_rows:
        time.sleep(0.01)
    assert provtrack.open_store().run("r").status == "running"
    pathlib.Path("best.pt").write_bytes(b"weights\\n")
    run.log_artifact("best.pt", kind="checkpoint", step=2)
    run.log_artifact("data", name="reference", copy=False)

run = provtrack.start_run("port", run_id="r", resume="allow", flush_interval=0)
run.rewind(45_000)
run.log({"loss": 0.5}, 45_000)
run.define_metric("loss", best="min")
assert run.is_best("loss")
"""


@pytest.fixture(scope="module")
def without_posix(tmp_path_factory):
    """Record a run without POSIX, and give the options that run another script in the same way."""
    folder = tmp_path_factory.mktemp("portable")
    (folder / "site").mkdir()
    (folder / "site/sitecustomize.py").write_text(WITHOUT_POSIX)
    # With none of these variables, the user's name is looked up through `pwd`.
    left_out = ("PROVTRACK_", "SLURM_", "LOGNAME", "USER", "LNAME")
    environment = {name: v for name, v in os.environ.items() if not name.startswith(left_out)}
    environment["PYTHONPATH"] = str(folder / "site")
    environment["NUMPY_MADVISE_HUGEPAGE"] = "0"  # or, on Linux, NumPy calls os.uname
    options = {"env": environment, "cwd": folder, "name": folder / "script.py"}
    done = run_script(RECORD, **options)
    assert done.stderr == ""
    return options


@pytest.mark.slow
def test_a_run_is_recorded_and_resumed(without_posix):
    view = latest(without_posix["cwd"] / "provruns")
    about = view.describe()
    assert (view.status, view.attempts, view.params) == ("finished", 2, {"lr": 0.1})
    assert (about["notices"], about["damage"], about["lost_values"]) == ([], [], 0)
    assert column(view.metrics("loss")) == [3, 2, 1, 0.5]
    assert column(view.metrics("m9"), "step") == list(range(45_000))
    assert column(view.phases(), "name") == ["step", "forward"] * 3
    assert None not in column(view.artifacts(), "sha256")
    assert {"memory_rss_bytes", "store_disk_free_bytes"} <= set(column(view.system(), "name"))
    assert (view.path / "provenance.json").exists()
    assert list(view.path.glob("journal/*")) == []


@pytest.mark.slow
def test_python_reads_the_run(without_posix):
    script = """
        import json, provtrack
        (view,) = provtrack.open_store().runs()
        tables = view.metrics("loss"), view.texts(), view.arrays(), view.phases(), view.samples()
        print(json.dumps([table.num_rows for table in tables]))
        assert view.artifact_path("best.pt").read_bytes() == b"weights\\n"
        assert view.summary("loss").best == 0.5
        assert view.system().num_rows and view.prov().get_records()
    """
    done = run_script(script, **without_posix)
    assert (json.loads(done.stdout), done.stderr) == ([4, 3, 3, 6, 3], "")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["runs"], "finished"),
        (["runs", "--where", "params.lr > 0.01"], "finished"),
        (["show", "r"], "best.pt"),
        (["why", "best.pt"], "data"),
        (["export", "r"], '"pt:status": "finished"'),
        (["export", "r", "-o", "run.provn"], ""),
        (["verify", "r"], ""),
        (["sql", "select count(*) * 11 from metrics where name = 'loss'"], "44"),
    ],
    ids=lambda value: " ".join(value[:3]) if isinstance(value, list) else "",
)
def test_a_command_reads_the_run(without_posix, arguments, expected):
    script = "import runpy; runpy.run_module('provtrack', run_name='__main__')"
    done = run_script(script, *arguments, **without_posix)
    assert expected in done.stdout
    assert "Warning" not in done.stderr


@pytest.mark.slow
def test_an_uncaught_exception_is_a_failed_run(without_posix, store):
    script = "import sys, provtrack; provtrack.start_run(store=sys.argv[1]).log({'x': 1}); 1 / 0"
    run_script(script, store, code=1, **without_posix)
    assert (latest().status, column(latest().metrics())) == ("failed", [1])
