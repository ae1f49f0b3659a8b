"""Plays whole episodes with a greedy policy."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from statistics import fmean, pstdev
from typing import Any

from lit_rl.core import Envs, Episode, Seeds
from lit_rl.engine.random_state import seed_random_state, separate_random_state
from lit_rl.envs import EnvSource
from lit_rl.errors import RunError
from lit_rl.networks import Policy, TeamPolicy

MOST_ENVS = 16
LONGEST_EPISODE = 200_000


def play_episodes(
    policy: Policy | TeamPolicy, source: EnvSource, count: int, seeds: Seeds, **resources: Any
) -> list[Episode]:
    """`count` episodes against each opponent, on new envs. The policy and generators are unchanged."""
    episodes: list[Episode] = []
    for each in source.against_each_opponent() if count else []:
        with greedy_play(policy), closing(each.make(min(count, MOST_ENVS), **resources)) as envs:
            episodes += _play(policy, envs, start_evaluation(envs, seeds), count)
    return episodes


def start_evaluation(envs: Envs, seeds: Seeds) -> Any:
    generators_seed, *env_seeds = seeds.draw("evaluation", 1 + envs.count)
    seed_random_state(generators_seed)
    return envs.reset(env_seeds)


@contextmanager
def greedy_play(policy: Policy | TeamPolicy) -> Iterator[None]:
    modes = [(layer, layer.training) for layer in policy.modules()]
    policy.eval()
    try:
        with separate_random_state(next(policy.parameters()).device):
            yield
    finally:
        for layer, training in modes:
            layer.training = training


def _play(policy: Policy | TeamPolicy, envs: Envs, obs: Any, count: int) -> list[Episode]:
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
    infos, by_opponent = defaultdict(list), defaultdict(list)
    for episode in episodes:
        if episode.opponent is not None:
            by_opponent[episode.opponent].append(episode)
        for name, value in episode.info.items():
            infos[name].append(value)
    return {
        "returns": returns,
        "return_mean": fmean(returns),
        "return_std": pstdev(returns),
        "length_mean": fmean(episode.length for episode in episodes),
        "info_mean": {name: fmean(values) for name, values in infos.items()},
        "opponents": {
            name: summarise([episode._replace(opponent=None) for episode in own])
            for name, own in by_opponent.items()
        },
    }
