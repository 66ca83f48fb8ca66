import ast
import re
import shlex
import subprocess
import sys

import pytest

import provtrack
from provtrack._cli import main
from provtrack._cli.parsing import COMMANDS
from tests.support import ROOT, run_script

README, DOCS = ROOT / "README.md", ROOT / "docs"
PAGES = [README, *sorted(DOCS.glob("*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
SHELL = re.compile(r"^```(?:sh|console)\n(.*?)^```", re.DOTALL | re.MULTILINE)
COMMAND = re.compile(r"^(?:\$ )?provtrack (.*)", re.MULTILINE)


def text(page):
    return page.read_text(encoding="utf-8")


def run_examples(page):
    return run_script("\n".join(EXAMPLE.findall(text(page))))


def run_command(arguments):
    """The viewer never ends, so it is stopped once it has printed its link."""
    command = [sys.executable, "-m", "provtrack", *arguments]
    if arguments[0] != "ui":
        assert subprocess.run(command, timeout=600).returncode == 0, arguments
        return
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as viewer:
        try:
            assert any("http://127.0.0.1:" in line for line in viewer.stdout)
        finally:
            viewer.terminate()


def missing(names, manual):
    return sorted(n for n in names if n[0] != "_" and not re.search(rf"[`.]{n}\b", manual))


@pytest.mark.parametrize(
    "page", [p for p in PAGES if EXAMPLE.search(text(p))], ids=lambda p: p.name
)
def test_a_pages_examples_run_in_order_without_a_warning(page):
    assert run_examples(page).stderr == ""


@pytest.mark.parametrize(
    "page",
    [README, pytest.param(DOCS / "getting-started.md", marks=pytest.mark.slow)],
    ids=lambda page: page.name,
)
def test_a_newcomers_commands_work_in_order_after_the_pages_examples(page):
    run_examples(page)
    lines = COMMAND.findall("".join(SHELL.findall(text(page))))
    assert lines
    for line in lines:
        run_command(shlex.split(line, comments=True))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings_that_exist(page):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text(page)):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", text(path), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_readme_leads_to_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in text(README)] == []


def test_pages_that_the_code_names_exist():
    sources = [
        p for top in ("provtrack", "benchmarks", "examples") for p in (ROOT / top).rglob("*.py")
    ]
    named = {name for source in sources for name in re.findall(r"docs/([\w-]+\.md)", text(source))}
    assert named <= {page.name for page in PAGES}


def test_every_public_name_is_in_the_manual():
    exported = [getattr(provtrack, name) for name in provtrack.__all__]
    classes = [each for each in exported if isinstance(each, type)]
    members = {name for each in classes for name in vars(each)}
    assert missing({*provtrack.__all__, *members}, "".join(map(text, PAGES))) == []


def test_every_public_name_of_an_integration_is_on_its_page():
    """`__all__` is read from the source, since importing every framework is slow."""
    folder = ROOT / "provtrack/integrations"
    names = set()
    for source in folder.rglob("*.py"):
        for node in ast.parse(text(source)).body:
            if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__":
                names.update(ast.literal_eval(node.value))
    assert "SummaryWriter" in names
    assert missing(names, text(DOCS / "integrations.md")) == []


@pytest.mark.parametrize("command", COMMANDS)
def test_a_commands_row_in_the_manual_has_exactly_its_options(command, capsys):
    assert main([command, "--help"]) == 0
    options = set(
        re.findall(r"^  (?:-\w[^,\n]*, )?(--[\w-]+)", capsys.readouterr().out, re.MULTILINE)
    )
    (row,) = re.findall(rf"^\| \[?`{command}\b.*", text(DOCS / "command-line.md"), re.MULTILINE)
    assert set(re.findall(r"--[\w-]+", row)) == options - {"--help", "--store", "--json"}
