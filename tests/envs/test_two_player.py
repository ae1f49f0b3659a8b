from pathlib import Path
from unittest import mock

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from pettingzoo import AECEnv
from pettingzoo.classic.rps import rps

from lit_rl import load_policy
from lit_rl.envs.two_player import Opponent, TwoPlayerEnv
from lit_rl.errors import SetupError
from support.commands import lit_rl, small

TICTACTOE, CONNECT_FOUR = "pettingzoo.classic.tictactoe_v3", "pettingzoo.classic.connect_four_v3"
RPS = "pettingzoo.classic.rps_v2"
ENV_ID = "lit_rl.envs.two_player:TwoPlayer-v0"
ROCK, PAPER, SCISSORS = range(3)


def first_legal(obs):
    return int(np.flatnonzero(obs["action_mask"])[0])


class Cycle(Opponent):
    def reset(self):
        self.moves = 0

    def act(self, obs, random):
        self.moves += 1
        return (self.moves - 1) % 3


class Pile(AECEnv):
    """Take 1 or 2 stones. Each earns the taker 1 and costs the other 0.25. The mask comes in `info`."""

    def __init__(self, stones, sizes=(6, 6)):
        self.stones, self.possible_agents = stones, ["a", "b", "c"][: len(sizes)]
        self.sizes = dict(zip(self.possible_agents, sizes, strict=True))

    def observation_space(self, agent):
        return spaces.Discrete(self.sizes[agent])

    def action_space(self, agent):
        return spaces.Discrete(2, start=1)

    def observe(self, agent):
        return self.left

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection, self.left = ["a", "b"], "a", self.stones
        self.rewards, self._cumulative_rewards = {"a": 0, "b": 0}, {"a": 0, "b": 0}
        self.announce()

    def step(self, taken):
        if not self.left:
            return self._was_dead_step(taken)
        assert taken <= self.left
        taker, self.agent_selection = self.agent_selection, "b" if self.agent_selection == "a" else "a"
        self.left -= taken
        self.rewards = {taker: taken, self.agent_selection: -taken / 4}
        return self.announce()

    def announce(self):
        self.terminations = dict.fromkeys(self.agents, not self.left)
        self.truncations = dict.fromkeys(self.agents, False)
        self.infos = {agent: {"action_mask": [self.left >= 1, self.left >= 2]} for agent in self.agents}


def play(env, choose=first_legal, seed=0, **options):
    """Every reward, how the game ended, and its result."""
    (obs, _), rewards, terminated, truncated = env.reset(seed=seed, options=options), [], False, False
    while not (terminated or truncated):
        obs, reward, terminated, truncated, info = env.step(choose(obs))
        assert obs in env.observation_space and not (terminated and truncated)
        rewards.append(reward)
    (result,) = [name for name in ("won", "lost", "drawn") if info[name]]
    return rewards, "terminated" if terminated else "truncated", result


@pytest.mark.parametrize("game", [TICTACTOE, CONNECT_FOUR])
def test_the_registered_env_passes_gymnasiums_checker(game):
    check_env(gymnasium.make(ENV_ID, game=game).unwrapped, skip_render_check=True)


def test_filling_tictactoe_in_order_wins_for_the_first_player_at_the_seventh_mark():
    first, second = (TwoPlayerEnv(TICTACTOE, player=f"player_{n}", opponent=first_legal) for n in (1, 2))
    assert play(first) == ([0, 0, 0, 1], "terminated", "won")
    assert play(second) == ([0, 0, -1], "terminated", "lost")


def test_an_illegal_move_loses():
    assert play(TwoPlayerEnv(TICTACTOE, player="player_1"), lambda obs: 4) == ([0, -1], "terminated", "lost")


@pytest.mark.parametrize("player", ["player_0", "player_1"])
def test_a_parallel_game_pays_each_round_once(player):
    env = TwoPlayerEnv(rps.parallel_env(max_cycles=4), player=player, opponent=Cycle())
    assert play(env, lambda obs: ROCK) == ([0, -1, 1, 0], "truncated", "drawn")
    assert play(env, lambda obs: PAPER) == ([1, 0, -1, 1], "truncated", "won")


def test_rewards_from_the_opponents_turns_are_credited_even_before_the_first_move():
    env = TwoPlayerEnv(Pile(5), player="b", opponent=lambda obs, random: min(2, obs["observation"]))
    assert play(env, lambda obs: 1) == ([-0.5 + 1 - 0.5], "terminated", "lost")
    env = TwoPlayerEnv(Pile(5), player="a", opponent=lambda obs: 1)
    assert play(env, lambda obs: 2) == ([2 - 0.25, 2], "terminated", "won")


def test_a_game_that_ends_before_the_first_move_is_delivered_by_one_step():
    env = TwoPlayerEnv(Pile(1), player="b")
    assert env.reset(seed=0)[0]["action_mask"].tolist() == [1, 1]
    assert play(env, lambda obs: 2) == ([-0.25], "terminated", "lost")


def test_a_mask_in_info_moves_into_the_observation_and_binds_the_random_opponent():
    env = TwoPlayerEnv(Pile(3), player="a")
    assert env.observation_space == spaces.Dict(
        observation=spaces.Discrete(6), action_mask=spaces.Box(0, 1, (2,), np.int8)
    )
    for seed in range(20):
        assert play(env, lambda obs: 2, seed) == ([1.75], "terminated", "won")
    obs, info = TwoPlayerEnv(Pile(1), player="a").reset()
    assert (obs["observation"], obs["action_mask"].tolist(), info) == (1, [1, 0], {})


def test_the_random_opponent_picks_evenly_among_legal_moves():
    env, replies = TwoPlayerEnv(TICTACTOE, {"screen_height": 16}, player="player_1"), np.zeros(9)
    for seed in range(400):
        env.reset(seed=seed)
        replies += env.step(4)[0]["observation"][..., 1].ravel()
    assert replies.sum() == 400 and replies[4] == 0
    assert np.all(np.abs(np.delete(replies, 4) - 50) < 25)


def test_the_random_opponent_repeats_in_other_action_spaces():
    class Shares(Pile):
        def action_space(self, agent):
            return spaces.Box(0, 1, ())

        def announce(self):
            super().announce()
            self.infos = {"a": {}, "b": {}}

    env = TwoPlayerEnv(Shares(5), player="b")
    first, other, again = (env.reset(seed=seed)[0] for seed in (0, 1, 0))
    assert 4 < first == again != other


def test_seeds_repeat_sides_and_games():
    def games(seeds):
        env = TwoPlayerEnv(CONNECT_FOUR)
        return {seed: (play(env, seed=seed), env.player) for seed in seeds}

    forwards = games(range(16))
    assert forwards == games(reversed(range(16)))
    assert {player for _, player in forwards.values()} == {"player_0", "player_1"}
    assert len({len(rewards) for (rewards, *_), _ in forwards.values()}) > 2


def test_opponents_by_import_path_last_for_one_game(tmp_path, monkeypatch):
    Path("own_opponents.py").write_text(
        "from lit_rl.envs.two_player import Opponent\n"
        "class Paper(Opponent):\n    def act(self, obs, random):\n        return 1\n"
        "def function(*arguments):\n    raise AssertionError\n"
        "class Other:\n    __init__ = function\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    env = TwoPlayerEnv(RPS, {"max_cycles": 3}, opponent=Cycle)
    for name in ("own_opponents.Paper", "own_opponents:Paper"):
        assert play(env, lambda obs: SCISSORS, opponent=name)[0] == [1, 1, 1]
    assert play(env, lambda obs: SCISSORS)[0] == [-1, 1, 0]
    for name in ("own_opponents:function", "own_opponents.Other", "own_opponents", "runs/absent"):
        with pytest.raises(SetupError, match="There is no opponent"):
            env.reset(options={"opponent": name})


def test_a_trained_policy_is_an_opponent_and_is_loaded_once():
    settings = {"data__env_id": ENV_ID, "data__env_kwargs": {"game": RPS}}
    assert lit_rl(small("dqn/cartpole", total_steps=60, **settings)) == 0
    policy = load_policy("run")
    for path in ("run", Path("run/checkpoints/last.ckpt")):
        with mock.patch("lit_rl.analysis.loading.load_policy", wraps=load_policy) as load:
            env = TwoPlayerEnv(RPS, opponent=path)
            for move in (ROCK, PAPER, SCISSORS):
                env.reset(options={"opponent": path})
                env.step(move)
                assert env.step(ROCK)[0] == policy.act(move)  # each side observes the other's last move
        assert load.call_count == 1
    with pytest.raises(SetupError, match="other observations or actions"):
        TwoPlayerEnv(TICTACTOE, opponent="run")


def test_the_game_draws_the_picture():
    env = gymnasium.make(ENV_ID, game=TICTACTOE, game_kwargs={"screen_height": 64}, render_mode="rgb_array")
    env.reset(seed=0)
    assert env.render().shape == (64, 64, 3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"game": "CartPole-v1"}, "not a PettingZoo game"),
        ({"game": Pile(3, sizes=(6, 6, 6))}, "has 3"),
        ({"game": Pile(3, sizes=(6, 7))}, "set player"),
        ({"game": Pile(3), "player": "c"}, "'a' or 'b'"),
        ({"game": Pile(3), "game_kwargs": {"stones": 4}}, "already made"),
        ({"game": Pile(3), "opponent": 6}, "not 6"),
        ({"game": Pile(3), "opponent": "lit_rl.envs.two_player.Opponent"}, "Cannot make the opponent"),
    ],
)
def test_unusable_settings_are_refused(arguments, message):
    with pytest.raises(SetupError, match=message):
        TwoPlayerEnv(**arguments)
