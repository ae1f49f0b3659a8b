import multiprocessing
import re
import signal
from pathlib import Path

import psutil
import pytest
import torch

from lit_rl.callbacks.carbon import Carbon, Meter
from lit_rl.datamodules import Actors
from lit_rl.errors import SetupError
from support.commands import assert_identical, checkpoint, lit_rl, small, summary, wait_until
from support.training import ALGORITHMS, Watch, fit, small_data


def numbered(actors, **settings):
    defaults = {"env_kwargs": {"log": "sent"}, "check_env": False, "random_steps": 0, "updates_per_step": 0.1}
    return small_data("dqn", "Numbered-v0", actors=actors, **defaults | settings)


@pytest.mark.parametrize(
    ("actors", "envs", "steps"), [(Actors(2), 1, 100), (Actors(3, chunk_steps=2, queue=3), 2, 158)]
)
def test_every_transition_sent_arrives_exactly_once(actors, envs, steps):
    fit(ALGORITHMS["dqn"](), data := numbered(actors, num_envs=envs, total_steps=steps))
    sent = sorted(tuple(map(int, line.split())) for line in Path("sent").read_text().splitlines())
    held = data.samplers[""].gather(torch.arange(steps), torch.ones(steps))
    obs, action, _, next_obs = (field.numpy() for field in held[:4])
    assert sorted(zip(*next_obs.T, action, strict=True)) == sent
    assert len(set(sent)) == steps
    assert len({name for name, *_ in sent}) == actors.count * envs
    assert (next_obs - obs == [0, 1]).all()
    assert not multiprocessing.active_children()


def test_a_slow_free_actor_holds_up_neither_the_others_nor_the_learner():
    def run(count, steps):
        Path("slow").unlink(missing_ok=True)
        data = numbered(Actors(count, 2, free=True), env_kwargs={"fail": "one is slow"}, total_steps=steps)
        fit(module := ALGORITHMS["dqn"](), data)
        return module.clock.updates, data.samplers[""].gather(torch.arange(steps), torch.ones(steps)).obs

    assert run(count=1, steps=6)[0] > 6  # updates_per_step alone would give none
    _, obs = run(count=2, steps=200)
    assert (obs[:, 0] == int(Path("slow").readlink().name)).sum() < 50
    for name in obs[:, 0].unique():
        counts = obs[obs[:, 0] == name, 1].tolist()
        assert counts == list(range(len(counts)))


def test_free_actors_need_processes():
    with pytest.raises(SetupError, match="need processes"):
        Actors(free=True, processes=False)


def test_actors_wait_for_a_slow_learner_and_the_ratio_holds():
    module, ahead = ALGORITHMS["dqn"](), []
    module.learn = lambda batch: (
        ahead.append(len(Path("sent").read_text().splitlines()) - module.clock.env_steps) or {}
    )
    # In this process an actor plays the moment that it may, as one far quicker than the learner would.
    actors = Actors(2, chunk_steps=5, queue=2, processes=False)
    fit(module, numbered(actors, total_steps=200, cycle_steps=200, updates_per_step=1))
    assert (len(ahead), max(ahead), ahead[-1]) == (200, 2 * 5 * 2 - 1, 0)


@pytest.mark.parametrize("name", ["dqn", "sac", "td3"])
def test_processes_give_the_same_run_as_playing_in_this_one(name):
    states = []
    for processes in (True, False):
        data = small_data(name, actors=Actors(2, chunk_steps=4, processes=processes), updates_per_step=0.5)
        fit(module := ALGORITHMS[name](normalise_obs=True), data)
        states.append((module.state_dict(), data.replay.buffers[""].state_dict()))
    assert module.clock.updates == 30
    assert_identical(*states)


@pytest.mark.parametrize(("publish_every", "lag", "first_new_step"), [(1, 5, 26), (20, 20, 26), (99, 45, 51)])
def test_actors_get_new_weights_and_the_lag_is_logged(publish_every, lag, first_new_step):
    """The greedy action turns from 0 to 1 at update 20, and a chunk is ordered 5 steps before it is used."""
    module, watch = ALGORITHMS["dqn"](epsilon_start=0, epsilon_end=0), Watch()

    def prefer(action):
        output = module.policy.network.layers[-1].layer
        output.weight.data.zero_(), output.bias.data.zero_()
        output.bias.data[action] = 1

    module.start_cycle = lambda: prefer(int(module.clock.updates >= 20))
    module.learn = lambda batch: prefer(int(module.clock.updates >= 19)) or {}
    actors = Actors(1, chunk_steps=5, publish_every=publish_every)
    fit(module, numbered(actors, total_steps=100, cycle_steps=50, updates_per_step=1), watch)
    actions = [line[-1] for line in Path("sent").read_text().splitlines()]
    assert actions == ["0"] * (first_new_step - 1) + ["1"] * (101 - first_new_step)
    assert watch.seen[0]["actors/policy_lag_max"] == lag


def test_actors_follow_the_epsilon_schedule():
    module = ALGORITHMS["dqn"](epsilon_start=1, epsilon_end=0, epsilon_fraction=0.5)
    module.learn = lambda batch: {}
    fit(module, numbered(Actors(1), total_steps=200))
    actions = [line[-1] for line in Path("sent").read_text().splitlines()]
    assert (len(set(actions[:40])), len(set(actions[100:]))) == (2, 1)


def test_actors_are_forked_before_the_energy_meter_starts_its_subprocesses(monkeypatch):
    seen = []
    monkeypatch.setattr(Meter, "start", lambda self: seen.append(len(multiprocessing.active_children())))
    monkeypatch.setattr(Meter, "stop", lambda self: None)
    fit(ALGORITHMS["dqn"](), numbered(Actors(2)), carbon := Carbon())
    assert (seen[0], carbon.meter._starting.ident) == (2, None)


def failing(fail, **flags):
    env = {"data__env_id": "support.envs:Numbered-v0", "data__env_kwargs": {"fail": fail, "at": 35}}
    return small("sac/apex_cartpole", data__num_envs=1, eval_episodes=0, **env | flags)


@pytest.mark.parametrize(
    ("fail", "message"),
    [("raise", "the motor is on fire"), ("die", "exit code -9"), ("hang", "no answer in 1 s")],
)
def test_a_failed_free_actor_is_named_and_the_run_goes_on(fail, message, capsys, caplog):
    flags = {"data__actors__free": True, "data__actors__timeout": 1 if fail == "hang" else 60}
    assert lit_rl(failing(fail, **flags, data__actors__chunk_steps=4, total_steps=100)) == 1
    assert re.search(f"Actor [01] .*{message}", capsys.readouterr().err, re.DOTALL)
    assert 32 <= (steps := checkpoint()["lit_rl"]["clock"]["env_steps"]) <= 64
    assert lit_rl(["fit", "--run_dir=run", f"--total_steps={steps + 8}"]) == 0
    assert "Episodes restart" in caplog.text
    assert not multiprocessing.active_children()


@pytest.mark.parametrize(
    ("fail", "message"),
    [("raise", "the motor is on fire"), ("die", "exit code -9"), ("hang", "no answer in 1 s")],
)
def test_a_failed_actor_is_named_after_a_checkpoint_from_which_the_run_goes_on(fail, message, capsys, caplog):
    assert lit_rl(failing(fail, data__actors__timeout=1 if fail == "hang" else 60, total_steps=100)) == 1
    error = capsys.readouterr().err
    assert error.startswith("lit-rl: Actor 0 ")
    assert message in error
    assert checkpoint()["lit_rl"]["clock"]["env_steps"] == 60
    assert not multiprocessing.active_children()
    assert lit_rl(["fit", "--run_dir=run"]) == 0
    assert summary()["env_steps"] == 100
    assert "Episodes restart" in caplog.text


def test_no_process_or_shared_memory_outlives_a_killed_learner_even_if_its_actors_hang():
    memory = set(Path("/dev/shm").iterdir())
    learner = multiprocessing.get_context("fork").Process(target=lit_rl, args=(failing("hang"),))
    learner.start()
    wait_until(Path("hanging").exists)
    actors = psutil.Process(learner.pid).children()
    assert len(actors) == 2
    assert not {str(path) for path in set(Path("/dev/shm").iterdir()) - memory} & {
        region.path for region in actors[0].memory_maps()
    }
    psutil.Process(learner.pid).send_signal(signal.SIGKILL)
    wait_until(
        lambda: not any(each.is_running() and each.status() != "zombie" for each in actors), timeout=20
    )
    learner.join()
