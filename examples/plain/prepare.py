"""Splits a CSV file of handwritten digits into a training set and a test set."""

import argparse
from pathlib import Path

import numpy as np

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("raw")
parser.add_argument("--test-share", type=float, default=0.2)
args = parser.parse_args()

rows = np.random.default_rng(0).permutation(np.loadtxt(args.raw, delimiter=",", dtype="f4"))
test, train = np.split(rows, [int(len(rows) * args.test_share)])
Path("data").mkdir(exist_ok=True)
np.save("data/train.npy", train)
np.save("data/test.npy", test)
