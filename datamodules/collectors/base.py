"""What every collector does."""

from collections import defaultdict
from collections.abc import Sequence

from lit_rl.core import Envs, Episode, EpisodeTotals, Learner, SavedState, Unit
from lit_rl.datamodules.collectors.random_play import RandomPlay
from lit_rl.datamodules.storage.replay import Replay
from lit_rl.datamodules.storage.rollout import RolloutStorage
from lit_rl.datamodules.storage.team_rollouts import TeamRollouts


class Collector:
    """Plays `count` envs. A step has two halves, and host envs work between them, while the learner learns.

    Attributes:
        is_deferred: It only lists the units that take its steps, for the caller to run. They move the clock.
    """

    is_deferred = False
    storage: RolloutStorage | TeamRollouts | Replay
    random_play: RandomPlay

    def __init__(self, learner: Learner, count: int) -> None:
        self.learner, self.count = learner, count
        self.episodes: list[Episode] = []
        self.infos: dict[str, tuple[float, int]] = {}  # the total and the count, over the episodes last taken

    def start(self, seeds: list[int], saved: SavedState | None) -> str | None:
        """Restores the saved episodes, or else starts new ones. Returns why restoring failed, if it did."""
        raise NotImplementedError

    def plan(self, steps: int, random_steps: int) -> None:
        """Announces a cycle's steps, the first so many of which take uniformly random actions."""
        self.random_steps = random_steps

    def start_step(self) -> Sequence[Unit]:
        """Acts, and sets the envs going. Returns any units that are left to run for that."""
        raise NotImplementedError

    def finish_step(self) -> None:
        """Waits for the envs, and stores what came of it."""

    def review(self) -> None:
        """Raises what went wrong in steps that could not raise it themselves."""

    def is_starved(self) -> bool:
        """Whether, on some rank, the next step has yet to be played elsewhere, and need not be waited for."""
        return False

    def envs_to_lend(self) -> Envs:
        """Between cycles, for evaluation to play."""
        raise NotImplementedError

    def take_back(self, seeds: list[int]) -> None:
        """Goes on after that with new episodes. Those that were in progress count as truncated."""
        raise NotImplementedError

    def take_episodes(self) -> EpisodeTotals:
        episodes, self.episodes = self.episodes, []
        numbers = defaultdict(list)
        for episode in episodes:
            for name, value in episode.info.items():
                numbers[name].append(value)
        self.infos = {name: (sum(values), len(values)) for name, values in numbers.items()}
        return EpisodeTotals(
            len(episodes), sum(each.score for each in episodes), sum(each.length for each in episodes)
        )

    def take_metrics(self) -> dict[str, float]:
        return {}

    def state(self) -> SavedState:
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError

    def _is_random(self) -> bool:
        """Of the step that is starting."""
        self.random_steps -= 1
        return self.random_steps >= 0
