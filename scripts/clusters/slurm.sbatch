#!/usr/bin/env bash
# Profiles a job on every node of a Slurm allocation. What follows this file's name goes to `proflaunch run`:
#
#   sbatch --nodes=4 --gpus-per-node=8 slurm.sbatch train.py output.dir=s3://bucket/profiles -- --lr 1e-4
#
#SBATCH --job-name=proflaunch
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
set -euo pipefail

# If one node alone refused to start, the others would wait ten minutes for it.
srun --ntasks-per-node=1 --label proflaunch doctor --nproc-per-node=auto "$@" | sed -n '/FAILED/p'

# One proflaunch on each node, which starts one rank for each accelerator. Slurm tells it the rest.
# With --kill-on-bad-exit, one node's failure would cut short the others' uploads.
exec srun --ntasks-per-node=1 --kill-on-bad-exit=0 proflaunch --nproc-per-node=auto "$@"
