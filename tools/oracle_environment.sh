#!/usr/bin/env bash
# Makes the environment $2 for the real tool that the requirements $1 name. It also sees the
# packages of the environment $3, torch among them, unless the file asks for another Python.
set -euo pipefail
requirements=$1 venv=$2 borrowed=$3

version=$(sed -n 's/^# python //p' "$requirements")
if [[ -n $version ]]; then
    if ! command -v micromamba >/dev/null; then
        echo "Python $version needs micromamba, so the tests of $requirements will skip." >&2
        exit 0
    fi
    rm -rf "$venv"
    micromamba create --quiet --yes --prefix "$PWD/$venv" --channel conda-forge "python=$version" pip
else
    "$borrowed/bin/python" -m venv --clear --without-pip "$venv"
    packages='import sysconfig; print(sysconfig.get_path("purelib"))'
    # Without the standard library, or pip would hide it from the packages that it builds.
    search='import sys; print(*filter(None, sys.path), sep="\n")'
    "$borrowed/bin/python" -c "$search" | grep -vxFf <("$venv/bin/python" -c "$search") \
        >"$venv/borrowed.pth"
    mv "$venv/borrowed.pth" "$("$venv/bin/python" -c "$packages")"
fi
options=(--quiet --constraint constraints.txt --requirement "$requirements")
if grep -q '^# no-deps' "$requirements"; then
    options+=(--no-deps)
fi
"$venv/bin/python" -m pip install "${options[@]}"
touch "$venv/.ready"
