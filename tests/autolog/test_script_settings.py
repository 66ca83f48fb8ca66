"""The settings of a script that has no parser for them."""

import pytest

from tests.autolog.tracked import tracked
from tests.support import only_run

pytestmark = pytest.mark.slow


def test_a_word_that_overrides_a_global_brings_in_the_scripts_constants():
    source = """
        import sys, time
        depth, name = 2, "base"
        rate: float = 1 / 4
        version = "1"
        api_key = "a-secret-in-the-source"
        began = time.time()
        done = best = _private = 0
        def improve():
            global best
            best = 5
        for word in sys.argv[1:3]:
            key, text = word[2:].split("=")
            globals()[key] = type(globals()[key])(text)
            done += 1
        improve()
    """
    tracked(source, "--depth=3", "--version=2", "--drop-out=0.5", "plain", "--flag")
    params = only_run().params
    assert "a-secret" not in params.pop("api_key")
    assert params == {"depth": 3, "name": "base", "rate": 0.25, "version": "2", "drop_out": 0.5}


def test_a_script_with_a_parser_gains_only_the_words_that_it_left():
    source = """
        import argparse
        size = 4
        parser = argparse.ArgumentParser()
        parser.add_argument("--learning-rate", dest="lr", type=float)
        parser.parse_known_args()
    """
    tracked(source, "--learning-rate=0.5", "--model.depth=3")
    assert only_run().params == {"lr": 0.5, "model.depth": 3}
