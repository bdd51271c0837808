#!/bin/sh
# Runs the GPU tests and then the GPU benchmark from a checkout, with seeded weights and no downloads.
#
# Usage: [PYTHON=python3] [WHEELS=FOLDER] benchmarks/gpu.sh [--device cpu --tiny]
#
# PYTHON needs the dependencies of '.[dev]', but not this project itself. The wheels in WHEELS are added to them for
# this run, which serves a machine that has torch but no network.
set -eu

python=${PYTHON:-python3}
root=$(cd "$(dirname "$0")/.." && pwd)
export PYTHONPATH="$root${PYTHONPATH:+:$PYTHONPATH}" PYTHONUNBUFFERED=1 HF_HUB_OFFLINE=1
unset SPEECH_CORPORA

if [ -n "${WHEELS:-}" ]; then
    site=$(mktemp -d)
    trap 'rm -rf "$site"' EXIT
    "$python" -m pip install --quiet --no-index --no-deps --no-compile --target "$site" "$WHEELS"/*.whl
    PYTHONPATH="$PYTHONPATH:$site"
fi
cd "$root"

case " $* " in
*" --device cpu "* | *" --device=cpu "*) ;;
*) "$python" -c 'import sys, torch
sys.exit(0 if torch.cuda.is_available() else "torch sees no CUDA device. To try the code, add --device cpu --tiny.")' ;;
esac

# Only files with GPU tests are imported. Mimi's published weights would be a download; its seeded ones are tested.
# The benchmark runs even if a test fails, since time on a GPU is scarce.
status=0
# shellcheck disable=SC2046
"$python" -m pytest -q -p no:cacheprovider -m gpu -k 'not (test_codecs.py and mimi)' \
    $(grep -rl --include='test_*.py' 'mark\.gpu' tests) || status=$?
"$python" -m benchmarks.gpu "$@" || status=$?
exit "$status"
