#!/usr/bin/env bash
# Makes a virtual environment in the folder $1, on the newest Python that can be had and for which
# every dependency has a wheel. It tries conda-forge's newest, and then those on this machine.
set -euo pipefail
venv=$1

candidates=()
if command -v micromamba >/dev/null &&
    micromamba create --quiet --yes --prefix "$PWD/$venv-python" --channel conda-forge python; then
    candidates+=("$PWD/$venv-python/bin/python")
fi
mapfile -t -O "${#candidates[@]}" candidates < <(
    compgen -c python3. | grep -E '^python3\.[0-9]+$' | sort --unique --reverse --version-sort
)

for python in "${candidates[@]}" python3; do
    if "$python" -m venv --clear "$venv" &&
        "$venv/bin/python" -m pip install --quiet --only-binary :all: --editable '.[test]'; then
        "$venv/bin/python" --version
        exit 0
    fi
done
exit 1
