#!/usr/bin/env bash
# What each job of submit.sh asks for. Edit these lines for your cluster; for a GPU, add --gpus=1.
#SBATCH --cpus-per-task=8
#SBATCH --mem=16G
#SBATCH --time=12:00:00
#SBATCH --requeue
#SBATCH --open-mode=append

# With exec, SLURM's SIGTERM reaches the writer, which stops so that a requeued job resumes.
exec shardwriter "$@" --jobs "${SLURM_CPUS_PER_TASK:-1}"
