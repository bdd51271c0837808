#!/bin/sh
# Tests and measures the GPU path from a checkout, in stages, with seeded weights and no downloads.
#
# Usage: [PYTHON=python3] [WHEELS=FOLDER] benchmarks/gpu.sh [STAGE...] [--cpu]
#
# Without a stage, all run in turn. Each is stopped before it has taken 8 minutes. --cpu runs them at a tiny size without
# a GPU, which shows only that they run. PYTHON needs the dependencies of '.[dev]', but not this project itself.
# The wheels in WHEELS, which benchmarks/gpu_wheels.py gathers, are added to them for this run.
set -eu

all="codec-tests loader-tests encodec mimi pack trainer kernel"
stages="" options=""
for word in "$@"; do
    case " $all --cpu " in
    *" $word "*) ;;
    *) echo "gpu.sh: $word is not a stage. Give --cpu, or any of: $all" >&2 && exit 2 ;;
    esac
    if [ "$word" = --cpu ]; then options="--device cpu --tiny"; else stages="$stages $word"; fi
done

python=${PYTHON:-python3}
root=$(cd "$(dirname "$0")/.." && pwd)
export PYTHONPATH="$root${PYTHONPATH:+:$PYTHONPATH}" PYTHONUNBUFFERED=1 PIP_ROOT_USER_ACTION=ignore
export HF_HUB_OFFLINE=1 HF_HUB_DISABLE_PROGRESS_BARS=1 ORT_DISABLE_TELEMETRY=1
unset SPEECH_CORPORA

# A stage that is stopped may leave its files, so they go here too.
TMPDIR=$(mktemp -d)
export TMPDIR
trap 'rm -rf "$TMPDIR"' EXIT
trap 'exit 130' INT
if [ -n "${WHEELS:-}" ]; then
    "$python" -m pip install --quiet --no-index --no-deps --no-compile --target "$TMPDIR/site" "$WHEELS"/*.whl
    PYTHONPATH="$PYTHONPATH:$TMPDIR/site"
fi
if [ -z "$options" ]; then
    "$python" -c 'import sys, torch
sys.exit(0 if torch.cuda.is_available() else "torch sees no CUDA device. To try the code, add --cpu.")'
fi
python=$("$python" -c 'import sys; print(sys.executable)')
cd "$root"

# With an interrupt, after which pytest still reports its failures.
in_time() {
    timeout --foreground --signal INT --kill-after 15 440 "$python" "$@"
}

# Only files with GPU tests are imported. Mimi's published weights would be a download; its seeded ones are tested.
gpu_tests() {
    # shellcheck disable=SC2046
    in_time -m pytest -v --no-header --tb short --continue-on-collection-errors -p no:cacheprovider \
        -m gpu -k 'not (test_codecs.py and mimi)' $(grep -rl --include='test_*.py' 'mark\.gpu' "$1" | sort)
}

# A stage runs even if the one before it failed, since time on a GPU is scarce.
failed=""
for stage in ${stages:-$all}; do
    echo "# $stage"
    began=$(date +%s) status=0
    # shellcheck disable=SC2086
    case $stage in
    codec-tests) gpu_tests tests/shardwriter ;;
    loader-tests) gpu_tests tests/stream ;;
    *) in_time -m benchmarks.gpu "$stage" $options ;;
    esac || status=$?
    case $status in
    0) outcome="done" ;;
    124) outcome="STOPPED at its time limit" ;;
    *) outcome="FAILED with status $status" ;;
    esac
    echo "# $stage: $outcome after $(($(date +%s) - began)) s"
    [ "$status" = 0 ] || failed="$failed $stage"
done
[ -z "$failed" ] || { echo "gpu.sh: these stages didn't pass:$failed" >&2 && exit 1; }
