"""A sweep as an array on real Slurm. `tests/cluster/run` starts the daemons and runs this."""

import time
from pathlib import Path

import pytest

from lit_rl.cli.recipes import FOLDER
from support.commands import callback, finish, small, start, summary, wait_until

pytestmark = pytest.mark.cluster


def output_of(*command):
    code, output = finish(start(command))
    assert code == 0, output
    return output.strip()


def test_each_task_of_an_array_trains_its_seed_and_requeues_alone():
    arguments = small("ppo/cartpole", "sweep")[1:] + callback("WaitForSignal", at=80)
    job = output_of("sbatch", "--parsable", "--array=0-1", FOLDER / "sweep.sbatch", *arguments)

    def states():
        listed = output_of("squeue", "--noheader", "--array", "--states=all", "--format=%i %T").splitlines()
        return [line.split()[1] for line in sorted(listed) if line.startswith(f"{job}_")]

    def is_waiting(seed):
        metrics = Path(f"sweep/seed_{seed}/metrics.csv")
        return metrics.exists() and "\n80," in metrics.read_text()

    def has_completed_when_hurried():
        time.sleep(2)  # Slurm revokes a job's credentials by the second
        if states()[1] == "PENDING":  # it would wait two minutes
            finish(start(["scontrol", "update", f"job={job}_1", "StartTime=now"]))
        return states()[1] == "COMPLETED"

    try:
        wait_until(lambda: is_waiting(0) and is_waiting(1))
        output_of("scancel", "--signal=USR1", f"{job}_1")  # the last task, whose plain id is the array's
        wait_until(lambda: states()[1] == "PENDING")
        assert (states()[0], summary("sweep/seed_1")["env_steps"]) == ("RUNNING", 100)
        wait_until(has_completed_when_hurried, 90)
        assert summary("sweep/seed_1")["env_steps"] == 240
    finally:
        print(output_of("scontrol", "show", "job", job))
        output_of("scancel", job)
        print(*(log.read_text() for log in Path().glob("slurm-*.out")))
