import json
import shutil
import sys

import pytest

from tests.oracles import ROOT, run_offline

pytestmark = pytest.mark.slow


def test_a_mailed_report_and_the_server_work_in_firefox(full_store, report, tmp_path):
    pytest.importorskip("marionette_driver")
    if not (shutil.which("firefox-esr") or shutil.which("firefox")):
        pytest.skip("there is no firefox on PATH")
    command = [sys.executable, "-m", "tests.viewer.firefox", full_store, report, tmp_path]
    found = json.loads(run_offline(*command, cwd=ROOT).stdout)
    for seen in (found["report"], found["link"]):
        assert seen.pop("CSV").splitlines()[1] == "a1,train/loss,0,0,11,,,,"
        assert "<svg" in seen.pop("SVG")
        assert seen.pop("PNG").startswith("\x89PNG")
        assert seen == {
            "alerts": [],
            "filtered": ["a1", "a0"],
            "lines": [[11, 10, 9, 8, 7], [10, 9, 8, 7, 6]],
            "tooltip": ["step 2", "9", "8"],
            "mean": [10.5, 9.5, 8.5, 7.5, 6.5],
            "brushed": ["a1"],
            "upstream": ["evaluate", "train", "step-150.pt", "raw.csv"],
            "log": ["one", "", "three", "careful"],
            "image": 7,
            "file": "{}",
            "themes": 2,
            "problems": [],
        }
