import gc
import json
import multiprocessing
import os
import signal
import sys
from pathlib import Path

import psutil
import pytest
from lightning.pytorch import Callback

from lit_rl.cli import sweep as sweeps
from lit_rl.sweeps.allocations import Allocation, divide
from lit_rl.sweeps.seed_process import Command, SeedProcess
from support.commands import assert_same_run, callback, lit_rl, small, summary, wait_until
from support.garbage import finalisers, left_as_garbage


def sweep(seeds, recipe="ppo/cartpole", **flags):
    return ["sweep", *small(recipe, "sweep", **{"total_steps": 40, "seeds": seeds} | flags)[1:]]


class Witness(Callback):
    """Notes where each run trains, and fails for the seed in FAILING_SEED."""

    def on_train_batch_end(self, trainer, algorithm, *_):
        seen = {"pid": os.getpid(), "cores": psutil.Process().cpu_affinity()}
        if not (file := Path(f"seen-{algorithm.seeds.run}")).exists():
            file.write_text(json.dumps(seen))
        if str(algorithm.seeds.run) == os.environ.get("FAILING_SEED"):
            raise ZeroDivisionError("no luck")


@pytest.fixture
def witness(monkeypatch):
    monkeypatch.setitem(sys.modules, "witness", sys.modules[__name__])
    monkeypatch.setattr(Witness, "__module__", "witness")
    return ["--trainer.callbacks+=witness.Witness"]


def test_each_seed_is_the_run_that_fit_gives_and_a_sweep_can_grow(capsys):
    assert lit_rl(sweep(1, seed_everything=7)) == 0
    before = Path("sweep/seed_7/summary.json").stat().st_mtime_ns
    assert lit_rl(["sweep", "--run_dir=sweep", "--seeds=2"]) == 0
    printed = capsys.readouterr().out
    assert "Training 1 of 2 seeds" in printed
    assert [line.split()[:3] for line in printed.splitlines()[-3:-1]] == [
        ["7", "finished", "40"],
        ["8", "finished", "40"],
    ]
    assert Path("sweep/seed_7/summary.json").stat().st_mtime_ns == before
    lit_rl(small("ppo/cartpole", total_steps=40, seed_everything=8))
    assert_same_run("run", "sweep/seed_8")

    assert lit_rl(sweep(1, seed_everything=9, model__clip=0.3)) == 2
    assert "model.clip is 0.2 there and 0.3 here" in capsys.readouterr().err
    assert lit_rl(["compare", "sweep"]) == 0
    score = (summary("sweep/seed_7")["eval_return"] + summary("sweep/seed_8")["eval_return"]) / 2
    row = next(line.split() for line in capsys.readouterr().out.splitlines() if line.startswith("sweep"))
    assert (row[1], float(row[2])) == ("2", pytest.approx(score, rel=1e-3))


def test_a_failed_seed_is_named_while_the_others_finish_on_their_own_cores(witness, monkeypatch, capsys):
    monkeypatch.setenv("FAILING_SEED", "0")
    assert lit_rl(sweep(3, jobs=2) + witness) == 1
    printed = capsys.readouterr().err
    assert "Seed 0 failed: ZeroDivisionError: no luck" in printed
    assert "Not finished: seed 0 (failed)." in printed
    assert "Traceback" in Path("sweep/seed_0/output.log").read_text()
    assert summary("sweep/seed_1")["env_steps"] == summary("sweep/seed_2")["env_steps"] == 40
    first, second = (set(json.loads(Path(f"seen-{seed}").read_text())["cores"]) for seed in (0, 1))
    assert first.isdisjoint(second) or len(psutil.Process().cpu_affinity()) == 1


def test_a_run_does_not_finalise_the_garbage_of_the_program_that_sweeps():
    def collect(*_):
        gc.collect()

    allocation = Allocation(tuple(psutil.Process().cpu_affinity()))
    with left_as_garbage():
        SeedProcess(Command(collect, []), allocation, Path("log"), Callback()).process.join()
    assert finalisers() == ["parent"]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_signal_lets_every_run_save_and_leaves_no_process(stop, witness):
    arguments = sweep(3, jobs=2, total_steps=1e8, data__num_workers=1) + witness
    parent = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(lit_rl(arguments)))
    parent.start()
    try:
        wait_until(lambda: len(list(Path().glob("seen-*"))) == 2)
        children = psutil.Process(parent.pid).children(recursive=True)
    finally:
        os.kill(parent.pid, stop)
        parent.join(60)
    assert parent.exitcode == (130 if stop == signal.SIGINT else -stop)
    assert len(children) == 4
    if stop == signal.SIGKILL:  # the runs notice by themselves
        wait_until(lambda: all(map(has_ended, children)))
    assert all(map(has_ended, children))
    for run in ("sweep/seed_0", "sweep/seed_1"):
        assert summary(run)["env_steps"] > 0
        assert Path(run, "checkpoints/last.ckpt").exists()
    assert not Path("sweep/seed_2").exists()


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"data__env_kwargs": {"wind": 1}}, "'wind'"),
        ({"model__clip": -1}, "clip must be above 0"),
        ({"jobs": 0}, "--jobs must be a whole number"),
        ({"ckpt_path": "any.ckpt"}, "There is no checkpoint"),
    ],
)
def test_a_mistake_is_reported_once_and_leaves_nothing(flags, message, capfd):
    assert lit_rl(sweep(3, **flags)) == 2
    printed = capfd.readouterr()
    assert (printed.out, printed.err.count("\n")) == ("", 1)
    assert message in printed.err
    assert not Path("sweep").exists()


def test_a_replay_that_is_still_empty_counts_against_the_memory(monkeypatch, caplog):
    needs, rehearse = [], sweeps._rehearse
    monkeypatch.setattr(sweeps, "_rehearse", lambda *given: needs.append(rehearse(*given)) or needs[-1])
    # Room for two runs as large as the first, whose replay is tiny, whatever this process itself takes.
    monkeypatch.setattr(sweeps, "available_bytes", lambda: 2 * needs[0] + 800_000_000)
    monkeypatch.setattr("lit_rl.cli.sweep.usable_cores", lambda: [0, 1])
    monkeypatch.setattr(Allocation, "take", lambda self: None)
    started = []
    monkeypatch.setattr("lit_rl.cli.sweep.SeedQueue.run", lambda self, shares: started.append(shares))
    for capacity in (100, 3e7):
        lit_rl(sweep(2, "td3/pendulum", data__capacity=capacity))
    assert started == [[Allocation((0,)), Allocation((1,))], [Allocation((0, 1))]]
    assert "memory holds 1 at a time" in caplog.text


def test_cores_and_gpus_are_divided_equally():
    assert divide([0, 4, 1, 5, 2], [], jobs=2) == [Allocation((0, 4)), Allocation((1, 5))]
    assert divide([0, 1], ["a", "b"], jobs=3) == [
        Allocation((0,), ("a",), 2),
        Allocation((1,), ("b",), 1),
        Allocation((0,), ("a",), 2),
    ]
    assert [share.gpus for share in divide([0], list("abcd"), jobs=2, ranks=2)] == [("a", "b"), ("c", "d")]


def test_an_array_task_trains_its_own_seed_and_requeues_only_itself(monkeypatch, capsys):
    Path("scontrol").write_text('#!/bin/sh\necho "$@" >> calls\n')
    Path("scontrol").chmod(0o755)
    monkeypatch.setenv("PATH", str(Path.cwd()), prepend=os.pathsep)
    for name, value in {"JOB_ID": "50", "ARRAY_JOB_ID": "50", "ARRAY_TASK_ID": "2"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    arguments = sweep(None, total_steps=60) + callback("Signal", at=20, name="SIGUSR1")
    assert lit_rl(arguments) == 128 + signal.SIGUSR1
    assert Path("calls").read_text().splitlines()[-1] == "requeue 50_2"
    assert lit_rl(arguments) == 0
    assert [(run.name, summary(run)["env_steps"]) for run in Path("sweep").iterdir()] == [("seed_2", 60)]
    assert lit_rl([*arguments, "--seeds=2"]) == 2
    assert "--array=0-1" in capsys.readouterr().err
