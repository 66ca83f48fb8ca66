import importlib.util
import os
import subprocess
import sys
import types
from pathlib import Path

import pytest

import provtrack
from provtrack._probes.program.sources import MAX_FILE_BYTES, MAX_FILES, project_modules

IMPORT = "from provtrack._probes.program.sources import entry_script\n"
REPORT = IMPORT + "print(entry_script(), flush=True)\n"
SPAWN = """
if __name__ == "__main__":
    import multiprocessing, report
    child = multiprocessing.get_context("spawn").Process(target=report.report)
    child.start()
    child.join()
"""


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def python(directory, *arguments, stdin=""):
    command = [sys.executable, *arguments]
    done = subprocess.run(command, cwd=directory, input=stdin, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


@pytest.fixture
def load(monkeypatch):
    def register(path):
        module = types.ModuleType(str(path))
        module.__file__ = str(path)
        monkeypatch.setitem(sys.modules, module.__name__, module)
        return path

    return register


@pytest.mark.parametrize(
    ("file", "arguments", "reports"),
    [
        ("train.py", ["train.py"], 3),
        ("train", ["train"], 3),
        ("pkg/train.py", ["-m", "pkg.train"], 3),
        ("pkg/__main__.py", ["-m", "pkg"], 2),
    ],
)
def test_a_program_and_its_spawned_child_find_the_entry_script(tmp_path, file, arguments, reports):
    write(tmp_path / "report.py", IMPORT + "def report(): print(entry_script())")
    script = write(tmp_path / file, REPORT + SPAWN)
    assert python(tmp_path, *arguments) == [str(script)] * reports


def test_the_entry_script_is_found_after_chdir_and_in_an_exit_hook(tmp_path):
    code = "import atexit, os; os.chdir('/'); atexit.register(lambda: print(entry_script()))"
    script = write(tmp_path / "train.py", IMPORT + code)
    assert python(tmp_path, "train.py") == [str(script)]


def test_there_is_no_entry_script_for_typed_code_or_a_notebook(tmp_path):
    assert python(tmp_path, "-c", REPORT) == ["None"]
    assert python(tmp_path, "-i", stdin=REPORT) == ["None"]
    assert python(tmp_path, "-", stdin=REPORT) == ["None"]
    # A kernel starts as a script, then gives the cells a `__main__` of their own.
    kernel = "import multiprocessing, sys\nsys.modules['__main__'] = type(sys)('__main__')\n"
    write(tmp_path / "kernel.py", kernel + REPORT)
    assert python(tmp_path, "kernel.py") == ["None"]


def test_only_the_projects_own_imported_files_are_listed(tmp_path, load):
    root = tmp_path / "project"
    entry = load(write(root / "train.py"))
    own = load(write(root / "models/net.py"))
    write(root / "never_imported.py")
    write(root / "env/pyvenv.cfg")
    for foreign in ("env/bin/tool.py", "lib/site-packages/x.py", "fast.so", "../project2/x.py"):
        load(write(root / foreign))
    load(root / "deleted.py")
    load(write(root / "table.py", "#" * (MAX_FILE_BYTES + 1)))
    assert project_modules(root, entry) == [entry, own]


def test_the_standard_library_and_provtrack_are_left_out_unless_the_entry():
    entry = Path(provtrack.__file__)
    files = project_modules(Path("/"), entry)
    assert [file for file in files if file.is_relative_to(entry.parent)] == [entry]
    assert Path(os.__file__).resolve() not in files


def test_a_root_reached_through_a_link_still_holds_its_modules(tmp_path, load):
    load(write(tmp_path / "real/net.py"))
    (tmp_path / "link").symlink_to("real")
    assert project_modules(tmp_path / "link", None) == [tmp_path / "link/net.py"]


def test_lazy_modules_stay_unloaded(tmp_path, monkeypatch):
    path = write(tmp_path / "lazy.py", "raise SystemExit('loaded')")
    spec = importlib.util.spec_from_file_location("lazy", path)
    lazy = importlib.util.module_from_spec(spec)
    importlib.util.LazyLoader(spec.loader).exec_module(lazy)
    hooked = types.ModuleType("hooked")
    hooked.__getattr__ = pytest.fail
    for name, module in {"lazy": lazy, "hooked": hooked, "blocked": None}.items():
        monkeypatch.setitem(sys.modules, name, module)
    assert project_modules(tmp_path, None) == [path]


def test_the_list_is_capped_and_keeps_the_entry(tmp_path, load):
    for index in range(MAX_FILES + 1):
        load(write(tmp_path / f"m{index}.py"))
    entry = write(tmp_path / "z.py")
    files = project_modules(tmp_path, entry)
    assert (len(files), files[0]) == (MAX_FILES, entry)
