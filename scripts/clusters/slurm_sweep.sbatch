#!/usr/bin/env bash
# Runs a sweep as a job array, one task for each run. What follows this file's name goes to proflaunch, with
# `wrap` first for a command that starts its own ranks. --dry-run tells how many runs there are.
#
#   sbatch --array=0-3 --gpus-per-node=8 slurm_sweep.sbatch --points layouts.csv train.py -- --tp {sweep.tp}
#   proflaunch collect profiles/sweep-JOB_ID
#
# To go on with an interrupted array, submit it again with output.name=sweep-JOB_ID.
#
#SBATCH --job-name=proflaunch-sweep
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
set -euo pipefail

point=${SLURM_ARRAY_TASK_ID:?submit this with --array=0-N, where N is the last run of the sweep}
command=(run --nproc-per-node=auto)
if [[ ${1:-} == wrap ]]; then
  command=(wrap)
  shift
fi

# Your own keys come later, and so take priority. With --kill-on-bad-exit, one node's failure would cut short the
# others' uploads.
exec srun --ntasks-per-node=1 --kill-on-bad-exit=0 \
  proflaunch "${command[@]}" --point "$point" "output.name=sweep-$SLURM_ARRAY_JOB_ID" "$@"
