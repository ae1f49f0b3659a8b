#!/usr/bin/env bash
# sbatch configs/slurm.sbatch --config ppo/atari --run_dir runs/breakout
# Flags before the file go to Slurm and override the lines below; flags after it go to `lit-rl fit`.
#SBATCH --job-name=lit-rl
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --time=04:00:00
# Three minutes before the limit, each rank is told to finish its cycle, save, and requeue the job.
#SBATCH --signal=USR1@180
#SBATCH --requeue
#SBATCH --open-mode=append

# srun does not inherit --cpus-per-task on every Slurm version.
exec srun --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" --kill-on-bad-exit=1 lit-rl fit "$@"
