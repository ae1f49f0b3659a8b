"""Several ranks, on loopback."""

import contextlib
import signal
import sys
from pathlib import Path

import optree
import psutil
import pytest
import torch

from support.commands import (
    LIT_RL,
    assert_identical,
    assert_same_run,
    callback,
    checkpoint,
    finish,
    lit_rl,
    rows,
    small,
    start,
    summary,
    wait_until,
)
from support.two_ranks import RUNS, UPDATES, first_update

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
TORCHRUN += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    with contextlib.chdir(folder := tmp_path_factory.mktemp("two_ranks")):
        code, output = finish(start([*TORCHRUN, "-m", "support.two_ranks"]), timeout=600)
    assert code == 0, output
    assert output.count("Stopped by SIGTERM and saved at env step 200") == len(RUNS)
    (folder / "output").write_text(output)
    return folder


@pytest.mark.parametrize("name", RUNS)
def test_ranks_on_different_data_hold_equal_weights_targets_normalisers_and_optimizers(trained, name):
    first, second = (torch.load(trained / name / "whole" / f"rank{rank}.pt") for rank in range(2))
    with pytest.raises(AssertionError):
        assert_identical(first["own"], second["own"])
    assert_identical(first["shared"], second["shared"])
    result = summary(trained / name / "whole")
    assert (result["world_size"], result["env_steps"], bool(result["compiled"])) == (
        2,
        320,
        name == "compiled",
    )
    assert result["updates"] > 0


@pytest.mark.parametrize("name", RUNS)
def test_a_signal_to_one_rank_stops_both_and_they_resume_exactly(trained, name):
    assert_same_run(trained / name / "whole", trained / name / "parts")


@pytest.mark.parametrize("case", UPDATES)
def test_an_update_of_two_ranks_equals_one_process_on_both_batches(trained, case):
    (before, batch, after), (_, other_batch, _) = (
        torch.load(trained / f"{case}-{rank}.pt", weights_only=False) for rank in range(2)
    )

    def join(module, _):
        module.load_state_dict(before)
        axis = batch.reward.ndim - 1  # rollouts join along their envs
        return optree.tree_map(lambda *parts: torch.cat(parts, dim=axis), batch, other_batch)

    *_, expected = first_update(case, replace=join)
    assert not torch.equal(batch.obs, other_batch.obs)
    assert max((after[name] - before[name]).abs().max() for name in after) > 5e-5
    torch.testing.assert_close(after, expected, rtol=1e-6, atol=1e-7)


def test_ranks_with_free_actors_take_their_extra_updates_together(trained):
    first, second = (torch.load(trained / "free_actors" / f"rank{rank}.pt") for rank in range(2))
    assert_identical(first["shared"], second["shared"])
    assert summary(trained / "free_actors")["env_steps"] == 240


def test_one_ranks_dead_actor_stops_both_after_a_checkpoint(trained):
    output = (trained / "output").read_text()
    assert output.count("exit code 1") == 2
    assert "Actor 0 of rank 1 died" in output
    assert checkpoint(trained / "dead_actor")["lit_rl"]["clock"]["env_steps"] == 120


def test_another_number_of_ranks_is_refused(trained, capsys):
    run = trained / "td3-pendulum" / "parts"
    before = rows(run), (run / "config.yaml").read_text()
    assert lit_rl(["fit", f"--run_dir={run}", "--total_steps=400"]) == 2
    assert "was written by 2 rank(s)" in capsys.readouterr().err
    assert (rows(run), (run / "config.yaml").read_text()) == before


def test_trainer_devices_starts_the_ranks_which_share_one_new_folder_and_one_meter():
    code, output = finish(
        start([*LIT_RL, *small("sac/pendulum", None, trainer__devices=2), *callback("OneKilowattHour")])
    )
    assert code == 0, output
    (run,) = Path("runs").iterdir()
    assert (summary(run)["world_size"], summary(run)["energy_kwh"]) == (2, 1)
    assert len(output.splitlines()) == 1, output


@pytest.mark.parametrize("victim", [0, 1])
def test_a_dead_rank_ends_the_job(victim):
    memory = set(Path("/dev/shm").glob("lit-rl-*"))
    job = start([*LIT_RL, *small("ppo/cartpole", total_steps=1e9, trainer__devices=2, data__num_workers=1)])
    wait_until(Path("run/metrics.csv").exists)
    first = psutil.Process(job.pid)
    everyone = first.children(recursive=True)
    second = next(child for child in first.children() if child.children())
    [first, second][victim].send_signal(signal.SIGKILL)
    code, output = finish(job, timeout=60)  # the output ends only when every process has
    assert code != 0
    assert "lost contact" in output or "terminated with code -9" in output
    wait_until(
        lambda: not any(each.is_running() and each.status() != "zombie" for each in everyone), timeout=10
    )
    assert set(Path("/dev/shm").glob("lit-rl-*")) <= memory


SRUN = {"SLURM_STEP_NUM_TASKS": "4", "SLURM_STEP_TASKS_PER_NODE": "2(x2)"}


@pytest.mark.parametrize(
    ("variables", "flags", "message"),
    [
        (SRUN, {"trainer__devices": 1}, "srun started 2 process(es) on each of 2 node(s)"),
        (SRUN, {"trainer__num_nodes": 3}, "num_nodes=3"),
        (SRUN | {"SLURM_STEP_TASKS_PER_NODE": "3,1"}, {}, "unevenly"),
        ({}, {"trainer__num_nodes": 2}, "this is a single process"),
        ({}, {"trainer__devices": 2, "trainer__strategy": "ddp_spawn"}, "Only the strategies"),
    ],
)
def test_settings_that_contradict_the_launcher_are_refused(variables, flags, message, monkeypatch, capsys):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert lit_rl(small("ppo/cartpole", **flags)) == 2
    assert message in capsys.readouterr().err
    assert not Path("run").exists()
