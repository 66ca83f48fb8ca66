"""Which paths a command is taken to name."""

import os

import pytest

from provtrack._autolog.files.native.mentions import Mentions


def covers(line, use, path):
    mentions = Mentions(["sh", "-c", line], os.getcwd())
    return mentions.covers(use, os.path.realpath(path), lambda folder: folder == os.getcwd())


@pytest.mark.parametrize(
    ("line", "use", "path"),
    [
        ("cat 'a b.txt'", "read", "a b.txt"),
        ("sort <in>out", "read", "in"),
        ("sort <in>out", "write", "out"),
        ("dd if=in of=out", "write", "out"),
        ("gzip data.csv", "write", "data.csv.gz"),
        ("gunzip data.csv.gz", "write", "data.csv"),
        ("tar cf all.tar data", "read", "data/deep/x"),
        ("ffmpeg -i a.mp4 frames/%04d.png", "write", "frames/0001.png"),
        ('D=data\nfor f in "${D}"/*.csv; do wc $f; done', "read", "data/x.csv"),
        ("cat ${UNSET_NAME:-default}.txt", "read", "default.txt"),
        ("cd work && cat x", "read", "work/x"),
        ("timeout 9 bash -c 'cat x'", "read", "x"),
        ("cat \\\n  x # not y", "read", "x"),
        ("python train.py > log", "write", "log"),
        ("cat x; echo 'never closed", "read", "x"),
    ],
)
def test_a_path_that_a_step_may_open_is_named(line, use, path):
    assert covers(line, use, path)


@pytest.mark.parametrize(
    ("line", "use", "path"),
    [
        ("cat x # not y", "read", "y"),
        ("sort < in", "write", "in"),
        ("echo x; ls x; rm x", "read", "x"),
        ("srun python train.py --out results", "write", "results/x"),
        ("tar cf all.tar .", "read", "x"),
        ("cat *", "read", "x"),
        ("cat *.csv", "read", "deep/x.csv"),
        ("cat $UNSET_NAME", "read", "x"),
    ],
)
def test_a_path_that_no_step_would_open_is_not(line, use, path):
    assert not covers(line, use, path)
