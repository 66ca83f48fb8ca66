import hashlib

import pytest

from tests.exporters.runs import PRINTABLE, awkward, export, pipeline, start, view_of


def test_the_card_states_the_runs_facts_and_what_lies_upstream():
    card = export("card", *pipeline()).decode()
    assert card.startswith("# Model card: `tune`\n")
    for fact in (
        "| attempts | 2 |",
        "| `lr` | `0.005` |",
        "| `accuracy` |  | 0.8 |",
        hashlib.sha256(b"step 7").hexdigest(),
        hashlib.sha256(b"tuned 2").hexdigest(),
        "| `prepare` | `prepare` | finished | `raw.csv` |",
    ):
        assert fact in card
    assert "## Model\n" not in card


def test_the_card_of_a_failed_run_says_so():
    with pytest.raises(ZeroDivisionError), start("r"):
        raise ZeroDivisionError("oops")
    card = export("card", view_of("r")).decode()
    assert "| status | failed |" in card
    assert "ZeroDivisionError: oops" in card


def test_users_text_never_becomes_markup():
    markdown_it = pytest.importorskip("markdown_it")
    blocks = markdown_it.MarkdownIt().enable("table").parse(export("card", awkward()).decode())
    inline = [token for block in blocks for token in block.children or ()]
    assert {token.type for token in inline} == {"text", "code_inline"}
    spans = {token.content for token in inline if token.type == "code_inline"}
    assert spans >= {*PRINTABLE, "two\\nlines\\r", "caf␛dce9", str(2**70), "NaN", "-Infinity"}
