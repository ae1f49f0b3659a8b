"""Real Slurm and Open MPI. `tests/cluster/run` starts the daemons and runs these."""

import subprocess
from pathlib import Path

import pytest

from lit_rl.cli.recipes import FOLDER
from support.commands import LIT_RL, assert_same_run, callback, finish, small, start, summary, wait_until

pytestmark = pytest.mark.cluster


def output_of(*command):
    code, output = finish(start(command))
    assert code == 0, output
    return output.strip()


def submit(tasks_per_node, arguments):
    return output_of(
        "sbatch",
        "--parsable",
        f"--ntasks-per-node={tasks_per_node}",
        "--output=job.log",
        FOLDER / "slurm.sbatch",
        *arguments[1:],
    )


def wait_for_state(job, *states):
    try:
        wait_until(
            lambda: (
                output_of("squeue", "--noheader", "--states=all", "--format=%T", f"--job={job}") in states
            ),
            180,
        )
    finally:
        print(Path("job.log").read_text())


def test_two_nodes_train_requeue_and_resume_exactly():
    flags = {"total_steps": 640, "model__normalise_obs": True}
    output_of("srun", "--nodes=2", "--ntasks=4", *LIT_RL, *small("td3/pendulum", "whole", **flags))

    job = submit(
        2,
        small("td3/pendulum", None, **flags)
        + callback("WaitForSignal", at=320)
        + callback("OneKilowattHour"),
    )
    wait_until(lambda: len(list(Path().glob("waiting-*"))) == 4)
    output_of("scancel", "--signal=USR1", job)
    wait_for_state(job, "PENDING")
    (run,) = Path("runs").iterdir()
    assert summary(run)["env_steps"] == 400
    # Slurm would wait two minutes. A job that restarts within the second of its requeue fails to launch.
    output_of("scontrol", "update", f"job={job}", "StartTime=now+3")
    wait_for_state(job, "COMPLETED")

    assert_same_run("whole", run)
    assert (summary(run)["world_size"], summary(run)["energy_kwh"]) == (4, 4)  # two nodes, twice


@pytest.mark.parametrize(
    ("command", "state"), [("scancel {}", "CANCELLED"), ("scontrol update job={} EndTime=now+1", "PENDING")]
)
def test_a_time_limit_saves_and_requeues_but_scancel_only_saves(command, state):
    job = submit(1, small("ppo/cartpole", total_steps=1e6) + callback("WaitForSignal", at=80))
    try:
        wait_until(lambda: len(list(Path().glob("waiting-*"))) == 2)
        output_of(*command.format(job).split())
        wait_for_state(job, "CANCELLED", "PENDING", "TIMEOUT", "FAILED")
        assert output_of("squeue", "--noheader", "--states=all", "--format=%T", f"--job={job}") == state
        assert summary()["env_steps"] == 120
    finally:
        subprocess.run(["scancel", job], check=False)


def test_mpirun_trains_one_run():
    mpirun = ["mpirun", "-n", "2", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
    mpirun += ["--mca", "btl", "self,vader", "--mca", "oob_tcp_if_include", "lo"]
    output_of(*mpirun, *LIT_RL, *small("sac/pendulum", None))
    (run,) = Path("runs").iterdir()
    assert (summary(run)["world_size"], summary(run)["env_steps"]) == (2, 240)
