#!/usr/bin/env bash
# Runs tests with Python for Windows under Wine: tools/test_under_wine.sh FOLDER [pytest's arguments]
#
# It needs wine (64-bit), micromamba and pip. The first run fills FOLDER with conda-forge's Python,
# the wheels for Windows and a Wine prefix.
set -euo pipefail
mkdir -p "$1"
folder=$(cd "$1" && pwd)
shift
cd "$(dirname "$0")/.."
version=3.12

if [ ! -e "$folder/python/python.exe" ]; then
  micromamba create --quiet --yes --prefix "$folder/python" --platform win-64 \
    --channel conda-forge "python=$version"
fi
# Wine's answers to this module's queries crash `platform`, which does without it.
rm -f "$folder/python/DLLs/_wmi.pyd"
if [ ! -d "$folder/site" ]; then
  python3 tools/requirements.py >"$folder/requirements.txt"
  python3 -m pip install --quiet --no-compile --only-binary=:all: --target "$folder/site" \
    --platform win_amd64 --python-version "$version" \
    --requirement "$folder/requirements.txt" colorama mpmath pytest
fi

export WINEPREFIX=$folder/prefix WINEDEBUG=-all
# Wine's own C runtime lacks functions that NumPy needs. Its Mono and Gecko are not wanted.
export WINEDLLOVERRIDES="ucrtbase=n,b;mscoree,mshtml="
[ -d "$WINEPREFIX" ] || wine winecfg -v win10 </dev/null
export WINEPATH="Z:$folder/python" PYTHONPATH="Z:$PWD/src;Z:$PWD;Z:$folder/site"
# Python cannot use a terminal or a file that Wine passes on, so the standard streams are pipes.
true | wine "$folder/python/python.exe" -m pytest -p no:cacheprovider "$@" 2>&1 | cat
