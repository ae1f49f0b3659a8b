"""Plays whole episodes with a policy, greedily or by sampling."""

import sys
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from statistics import fmean, pstdev
from typing import Any

from tqdm import tqdm

from lit_rl.analysis.matches import play_matches
from lit_rl.core import Envs, Episode, Seeds
from lit_rl.core.random_state import seed_random_state, separate_random_state
from lit_rl.envs import EnvSource
from lit_rl.errors import RunError
from lit_rl.networks import Policy, TeamPolicy
from lit_rl.networks.acting import Acting
from lit_rl.networks.modes import evaluating

MOST_ENVS = 16
LONGEST_EPISODE = 200_000


class StoppedError(Exception):
    """The caller no longer wants the episodes."""


def play_episodes(
    policy: Policy | TeamPolicy,
    source: EnvSource,
    count: int,
    seeds: Seeds,
    shows_progress: bool = False,
    should_stop: Callable[[], bool] = bool,
    sample: bool = False,
    watch: Callable[[Any], object] = id,
    lent: Envs | None = None,
    **resources: Any,
) -> list[Episode]:
    """`count` episodes against each opponent, in `lent` or else in new envs.

    The policy and generators are unchanged. `watch` is shown each observation that is acted on.
    """
    source, episodes = source.for_play(policy.acting_spec), []
    if isinstance(policy, TeamPolicy) and source.rivals:
        plays = [play_matches(policy, source, rival, count, seeds, sample) for rival in source.rivals]
    else:
        plays = [
            _play(
                policy,
                _opened(each, min(count, MOST_ENVS), seeds, lent, resources),
                count,
                seeds,
                sample,
                watch,
            )
            for each in source.against_each_opponent()
        ]
    with _episodes_bar(count * len(plays), shows_progress) as bar, greedy_play(policy):
        for play in plays if count else []:
            own: list[Episode] = []
            with closing(play):
                for longest, ended in play:
                    if should_stop():
                        raise StoppedError
                    if longest >= LONGEST_EPISODE:
                        raise _endless()
                    own += ended
                    bar.update(len(ended))
            episodes += sorted(own, key=lambda episode: episode.env)
    return episodes


def evaluation_envs(source: EnvSource, count: int, seeds: Seeds, **resources: Any) -> Envs:
    return source.make(count, seeds=seeds.draw("making_evaluation_envs", count), **resources)


@contextmanager
def _opened(
    source: EnvSource, count: int, seeds: Seeds, lent: Envs | None, resources: dict[str, Any]
) -> Iterator[Envs]:
    if lent is None:
        with closing(evaluation_envs(source, count, seeds, **resources)) as envs:
            yield envs
    else:
        lent.meet(source.opponents)
        yield lent


def _episodes_bar(total: int, is_shown: bool) -> tqdm:
    """It appears only once an evaluation has proved slow."""
    interval = 0.5 if sys.stderr.isatty() else 10  # a job's log file keeps every redraw
    layout = "Evaluating: {n_fmt}/{total_fmt} episodes, {elapsed}"
    return tqdm(
        total=total,
        disable=not is_shown,
        delay=2,
        mininterval=interval,
        miniters=0,
        leave=False,
        bar_format=layout,
    )


def start_evaluation(envs: Envs, seeds: Seeds) -> Any:
    generators_seed, *env_seeds = seeds.draw("evaluation", 1 + envs.count)
    seed_random_state(generators_seed)
    return envs.reset(env_seeds)


@contextmanager
def greedy_play(policy: Policy | TeamPolicy) -> Iterator[None]:
    with evaluating(policy), separate_random_state():
        yield


def _play(
    policy: Policy | TeamPolicy,
    opened: AbstractContextManager[Any],
    count: int,
    seeds: Seeds,
    sample: bool,
    watch: Callable[[Any], object],
) -> Generator[tuple[int, list[Episode]]]:
    """After each step, the length of the longest episode in progress, and the episodes that it ended."""
    with opened as envs:
        obs, acting = start_evaluation(envs, seeds), Acting(policy, envs.count, sample)
        # Each env owes a fixed number. Taking the first `count` to end would favour short episodes.
        owed = [len(range(env, count, envs.count)) for env in range(envs.count)]
        lengths = [0] * envs.count
        while any(owed):
            watch(obs)
            acting.follow(step := envs.step(acting.actions(obs)))
            obs, lengths = (
                step.obs,
                [length + 1 if left else 0 for length, left in zip(lengths, owed, strict=True)],
            )
            ended = [episode for episode in step.episodes if owed[episode.env]]
            for episode in ended:
                owed[episode.env] -= 1
                lengths[episode.env] = 0
            yield max(lengths), ended


def _endless() -> RunError:
    return RunError(
        f"An evaluation episode had not ended after {LONGEST_EPISODE:,} steps. "
        "Give the env a time limit, such as `max_episode_steps` in env_kwargs."
    )


def summarise(episodes: list[Episode]) -> dict[str, Any]:
    returns = [episode.score for episode in episodes]
    infos, by_opponent = defaultdict(list), defaultdict(list)
    for episode in episodes:
        if episode.variant is not None:
            by_opponent[episode.variant].append(episode)
        for name, value in episode.info.items():
            infos[name].append(value)
    return {
        "returns": returns,
        "return_mean": fmean(returns),
        "return_std": pstdev(returns),
        "length_mean": fmean(episode.length for episode in episodes),
        "info_mean": {name: fmean(values) for name, values in infos.items()},
        "opponents": {
            name: summarise([episode._replace(variant=None) for episode in own])
            for name, own in by_opponent.items()
        },
    }
