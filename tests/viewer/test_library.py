"""What a browser is given of plotly.js."""

import re

from provtrack._viewer.library import library_path, library_script, lines_and_bars


def test_only_lines_and_bars_are_loaded_and_the_licences_stay():
    script, whole = library_script(), library_path().read_bytes()
    assert re.findall(rb'moduleType:"trace",name:"(\w+)"', script) == [b"scatter", b"bar"]
    assert script.startswith(whole[: whole.index(b"*/")])
    assert whole[whole.rindex(b"/*! Bundled license") : whole.rindex(b"*/")] in script


def test_a_release_that_is_laid_out_otherwise_is_left_whole():
    for old, new in ((b".register([", b".add(["), (b'name:"bar"', b'name:"pie"')):
        other = library_path().read_bytes().replace(old, new)
        assert lines_and_bars(other) == other
