"""Plays a team's policy against an opponent, in a game of two."""

from collections.abc import Generator
from contextlib import closing

import numpy as np

from lit_rl.core import Episode, Seeds
from lit_rl.core.random_state import seed_random_state
from lit_rl.envs import EnvSource
from lit_rl.envs.adapters.games import numbers_in
from lit_rl.envs.opponents.players import PolicyPlayer
from lit_rl.envs.single import make_one
from lit_rl.envs.two_player import TwoPlayerEnv
from lit_rl.errors import SetupError
from lit_rl.networks import TeamPolicy


def play_matches(
    policy: TeamPolicy, source: EnvSource, rival: str, count: int, seeds: Seeds, sample: bool
) -> Generator[tuple[int, list[Episode]]]:
    """After each move, the game's length so far, and the game if it is over. The seats alternate."""
    if source.choose_backend(1) != "pettingzoo":
        raise SetupError("A team can be given an opponent only in a PettingZoo game of two.")
    generators_seed, *game_seeds = seeds.draw("evaluation", 1 + count)
    seed_random_state(generators_seed)
    with closing(make_one(source, "pettingzoo")) as game:
        envs = [
            TwoPlayerEnv(game, None, agent, rival, opponent_samples=sample) for agent in game.possible_agents
        ]
        for number, seed in enumerate(game_seeds):
            env = envs[(number + seeds.rank) % 2]
            player, random = PolicyPlayer(policy, env.player, sample), np.random.default_rng([seed, 1])
            (obs, _), score, length, is_over = env.reset(seed=seed), 0.0, 0, False
            while not is_over:
                obs, reward, terminated, truncated, info = env.step(player.act(obs, random))
                score, length, is_over = score + reward, length + 1, terminated or truncated
                yield length, [Episode(number, score, length, numbers_in(info), rival)] if is_over else []
