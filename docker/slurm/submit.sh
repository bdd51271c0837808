#!/usr/bin/env bash
# Submits a writer's job as a SLURM array, and its commit after that. Run it again to finish what was left undone.
set -euo pipefail

usage() {
    echo "submit.sh: $1" >&2
    echo "Usage: submit.sh PARTS pack|index SOURCE... --out URL [OPTION...], or submit.sh PARTS add URL OPTION..." >&2
    exit 2
}

[[ ${1:-} =~ ^[1-9][0-9]{0,5}$ ]] || usage "PARTS must be a whole number above 0."
parts=$1
shift

url=
case ${1:-} in
    add) url=${2:-} ;;
    pack | index)
        previous=
        for argument in "$@"; do
            [[ $previous == --out ]] && url=$argument
            [[ $argument == --out=* ]] && url=${argument#--out=}
            previous=$argument
        done
        ;;
    *) usage "The job must be pack, index or add." ;;
esac
[[ $url == [!-]* ]] || usage "The dataset's URL is missing."

job=$(dirname "$0")/job.sbatch
array=$(sbatch --parsable --job-name="speech-$1" --array="0-$((parts - 1))" "$job" "$@" --part "auto/$parts")
array=${array%%;*}  # The cluster's name may follow.
# After any outcome: if a part has failed, the commit names it, where afterok would wait for ever.
commit=$(sbatch --parsable --job-name=speech-commit --dependency="afterany:$array" "$job" commit "$url")
echo "Submitted the array $array, of $parts parts, and its commit ${commit%%;*}"
