import inspect
import re
import subprocess
import sys

import pytest

import provtrack
from tests.manual import BLOCK, check_doctest, check_page
from tests.support import ROOT, members_of, run_script

README, DOCS = ROOT / "README.md", ROOT / "docs"
MANUAL = sorted(DOCS.rglob("*.md"))
HAND_WRITTEN = [README, *(page for page in MANUAL if page.parent.name != "api")]
MAIN_FUNCTIONS = """
    start_run log log_artifact phase autolog open_store validate Store.runs Store.why Store.sync
    Store.import_logs RunView.metrics RunView.summary RunView.export RunView.verify
""".split()  # noqa: SIM905


def text(page):
    return page.read_text(encoding="utf-8")


def name_of(page):
    return str(page.relative_to(ROOT))


def functions_of(module, prefix=""):
    for name in getattr(module, "__all__", ()):
        value = getattr(module, name)
        if inspect.isfunction(value):
            yield prefix + name, value
        elif inspect.isclass(value) and value.__module__.startswith("provtrack"):
            for key, member in members_of(value).items():
                if inspect.isfunction(member) and not key.startswith("_"):
                    yield f"{prefix}{name}.{key}", member


FUNCTIONS = dict(functions_of(provtrack))
# A module function has the same text as the Run method of its name.
WITH_EXAMPLES = {each.__doc__: name for name, each in FUNCTIONS.items() if ">>>" in each.__doc__}


@pytest.mark.slow
@pytest.mark.parametrize("page", [p for p in HAND_WRITTEN if BLOCK.search(text(p))], ids=name_of)
def test_a_pages_examples_run_in_order_and_print_what_it_shows(page, monkeypatch):
    examples = "".join(source for _, source in BLOCK.findall(text(page)))
    for word, package in (("torch", "torch"), ("demo", "torch"), ("pandas", "pandas")):
        if word in examples:
            pytest.importorskip(package)
    monkeypatch.delenv("PROVTRACK_STORE")
    check_page(page)


@pytest.mark.parametrize("name", WITH_EXAMPLES.values())
def test_a_docstrings_example_runs(name):
    if "torch" in FUNCTIONS[name].__doc__.partition(">>>")[2]:
        pytest.importorskip("torch")
    if name != "autolog":
        check_doctest(FUNCTIONS[name].__doc__, name, {"provtrack": provtrack})
        return
    # It hooks its process for good, so it gets one of its own.
    run_script("""
        import doctest, sys, provtrack
        (test,) = doctest.DocTestFinder().find(provtrack.autolog, globs={"provtrack": provtrack})
        sys.exit(doctest.DocTestRunner().run(test).failed)
    """)


def test_the_main_functions_have_an_example():
    assert [name for name in MAIN_FUNCTIONS if ">>>" not in FUNCTIONS[name].__doc__] == []


def undocumented_arguments(function):
    section = re.search(r"^Args:\n((?: .*\n?)+)", inspect.getdoc(function) or "", re.MULTILINE)
    headings = re.findall(r"^    ([*\w][*\w, \n]*):", section[1], re.MULTILINE) if section else []
    documented = set(re.findall(r"\w+", " ".join(headings)))
    return set(inspect.signature(function).parameters) - {"self"} - documented


def test_every_public_function_describes_each_of_its_arguments():
    missing = {name: undocumented_arguments(function) for name, function in FUNCTIONS.items()}
    assert {name: arguments for name, arguments in missing.items() if arguments} == {}


def test_every_function_of_an_integration_that_users_call_describes_its_arguments():
    pytest.importorskip("torch")
    from tools.reference import public_modules

    missing = {}
    for module in public_modules():
        for name, function in functions_of(module, f"{module.__name__}."):
            *_, owner, key = name.split(".")
            bases = getattr(getattr(module, owner, None), "__mro__", ())
            is_hook = any(hasattr(b, key) for b in bases if "provtrack" not in b.__module__)
            if not is_hook and undocumented_arguments(function):
                missing[name] = undocumented_arguments(function)
    assert missing == {}


@pytest.mark.parametrize("page", [README, *MANUAL], ids=name_of)
def test_links_lead_to_files_and_headings_that_exist(page):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text(page)):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", text(path), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_manuals_first_page_leads_to_every_other():
    index = DOCS / "index.md"
    others = [page.relative_to(DOCS).as_posix() for page in MANUAL if page != index]
    assert [page for page in others if f"({page})" not in text(index)] == []


def test_files_that_the_code_and_the_manual_name_exist():
    folders = ("provtrack", "benchmarks", "examples", "tools")
    sources = [path for folder in folders for path in (ROOT / folder).rglob("*.py")]
    named = {name for source in sources for name in re.findall(r"docs/[\w/-]+\.md", text(source))}
    for page in [README, *MANUAL]:
        named.update(re.findall(rf"`((?:{'|'.join(folders)}|tests|schemas)/[\w/.-]*)`", text(page)))
    assert sorted(name for name in named if not (ROOT / name).exists()) == []


@pytest.mark.slow
def test_the_api_reference_is_what_the_docstrings_and_parsers_give(tmp_path):
    pytest.importorskip("griffe")
    pytest.importorskip("torch")
    subprocess.run([sys.executable, ROOT / "tools/reference.py", tmp_path / "api"], check=True)
    written = {page.name: text(page) for page in (tmp_path / "api").iterdir()}
    committed = {page.name: text(page) for page in (DOCS / "api").iterdir()}
    assert written == committed, "run `make reference`"
