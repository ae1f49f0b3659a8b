"""Plays whole episodes with a greedy policy."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import closing
from statistics import fmean, pstdev
from typing import Any

import torch

from lit_rl.core import Envs, Episode, Seeds
from lit_rl.engine.random_state import seed_random_state, separate_random_state
from lit_rl.errors import RunError
from lit_rl.networks import Policy

MOST_ENVS = 16
LONGEST_EPISODE = 200_000


def play_episodes(
    policy: Policy, make_envs: Callable[[int], Envs], count: int, seeds: Seeds
) -> list[Episode]:
    """`count` episodes, side by side on envs of their own. The policy and generators are unchanged."""
    if count == 0:
        return []
    modes = [(layer, layer.training) for layer in policy.modules()]
    policy.eval()
    try:
        device: torch.device = next(policy.parameters()).device
        with separate_random_state(device), closing(make_envs(min(count, MOST_ENVS))) as envs:
            generators_seed, *env_seeds = seeds.draw("evaluation", 1 + envs.count)
            seed_random_state(generators_seed)
            return _play(policy, envs, envs.reset(env_seeds), count)
    finally:
        for layer, training in modes:
            layer.training = training


def _play(policy: Policy, envs: Envs, obs: Any, count: int) -> list[Episode]:
    # Each env owes a fixed number. Taking the first `count` to end would favour short episodes.
    owed = [len(range(env, count, envs.count)) for env in range(envs.count)]
    episodes: list[Episode] = []
    for _ in range(LONGEST_EPISODE * max(owed)):
        step = envs.step(policy.greedy_array(obs))
        obs = step.obs
        for episode in step.episodes:
            if owed[episode.env]:
                owed[episode.env] -= 1
                episodes.append(episode)
        if not any(owed):
            return sorted(episodes, key=lambda episode: episode.env)
    raise RunError(
        f"An evaluation episode had not ended after {LONGEST_EPISODE:,} steps. "
        "Give the env a time limit, such as `max_episode_steps` in env_kwargs."
    )


def summarise(episodes: list[Episode]) -> dict[str, Any]:
    returns = [episode.score for episode in episodes]
    infos = defaultdict(list)
    for episode in episodes:
        for name, value in episode.info.items():
            infos[name].append(value)
    return {
        "returns": returns,
        "return_mean": fmean(returns),
        "return_std": pstdev(returns),
        "length_mean": fmean(episode.length for episode in episodes),
        "info_mean": {name: fmean(values) for name, values in infos.items()},
    }
