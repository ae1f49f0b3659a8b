#!/usr/bin/env bash
# sbatch --array=0-9 configs/sweep.sbatch --config sac/mujoco --run_dir runs/sac
# Task N trains seed N. Flags before the file go to Slurm; flags after it go to `lit-rl sweep`.
#SBATCH --job-name=lit-rl-sweep
#SBATCH --array=0-4
#SBATCH --ntasks-per-node=1
#SBATCH --time=04:00:00
# Three minutes before the limit, a task is told to finish its cycle, save, and requeue itself.
#SBATCH --signal=USR1@180
#SBATCH --requeue
#SBATCH --open-mode=append

# srun does not inherit --cpus-per-task on every Slurm version.
exec srun --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" --kill-on-bad-exit=1 lit-rl sweep "$@"
