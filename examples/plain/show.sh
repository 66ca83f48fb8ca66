#!/bin/sh
# Tracks three scripts that never import provtrack, and then proves the result.
# Usage: show.sh NEW_DIRECTORY. It needs torch and scikit-learn.
set -eu
scripts=$(cd "$(dirname "$0")" && pwd)
mkdir "${1:?Name a new directory to work in.}"
cd "$1"
cp "$scripts"/*.py .
export PROVTRACK_STORE="$PWD/provruns"

say() {
    printf '\n$ %s\n' "$*"
    "$@"
}
two_ranks="torchrun --nproc-per-node=2 --rdzv-backend=c10d --rdzv-endpoint=127.0.0.1:0 --local-addr=127.0.0.1"

python -c "
import numpy, sklearn.datasets
rows = numpy.column_stack(sklearn.datasets.load_digits(return_X_y=True))
numpy.savetxt('digits.csv', rows, fmt='%d', delimiter=',')"

say provtrack run -- python prepare.py digits.csv
say provtrack run -- $two_ranks train.py --seed 0
say provtrack run -- python evaluate.py

# The report leads back to the raw data, and the training run has a digest to cite.
say provtrack why report.json
say provtrack verify train

# The script moves on. The run can still be made again, to the bit.
say sed -i.old 's/lr=0.01/lr=0.5/' train.py
say provtrack reproduce train --execute
mv train.py.old train.py

# With no seed it cannot, and the verdict says where and why.
say provtrack run --name unseeded -- $two_ranks train.py --out unseeded.pt
say provtrack reproduce unseeded --execute --scratch scratch || test $? -eq 1
