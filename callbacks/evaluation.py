"""Greedy evaluation during training."""

from typing import Any

from lightning.pytorch import Callback, Trainer

from lit_rl.analysis.evaluation import play_episodes, summarise
from lit_rl.core import Count, whole

SHORTEST_DEFAULT_PERIOD = 10_000


class Evaluation(Callback):
    """Logs `eval/episode_return` periodically and at the end. The episodes are split over the ranks.

    Args:
        every: The env steps between evaluations. By default, a tenth of the budget, and at least 10,000.
        episodes: The episodes in each evaluation, against each opponent. They have the same seeds every time.
    """

    def __init__(self, every: Count | None = None, episodes: int = 10) -> None:
        self.every = None if every is None else whole("The evaluation period", every)
        self.episodes = whole("The number of evaluation episodes", episodes)
        self.latest: float | None = None

    def on_fit_start(self, trainer: Trainer, algorithm: Any) -> None:
        self.period = self.every or max(algorithm.clock.total_steps // 10, SHORTEST_DEFAULT_PERIOD)
        self.evaluated_at = algorithm.clock.env_steps
        algorithm.clock.alarms.add(self.period)

    def on_train_batch_end(
        self, trainer: Trainer, algorithm: Any, outputs: Any, cycle: Any, index: int
    ) -> None:
        if algorithm.clock.passed(self.period, self.evaluated_at):
            self.evaluate(algorithm)

    def on_train_end(self, trainer: Trainer, algorithm: Any) -> None:
        if algorithm.clock.env_steps > self.evaluated_at and not algorithm.clock.interrupted:
            self.evaluate(algorithm)

    def evaluate(self, algorithm: Any) -> None:
        data, ranks, resources = algorithm.data, algorithm.engine.ranks, algorithm.resources
        using = {"float_type": resources.float_type, "threads": resources.cores, "workers": data.num_workers}
        own_count = len(range(ranks.rank, self.episodes, ranks.size))
        with algorithm.clock.paused():
            own = play_episodes(algorithm.policy, data.source, own_count, algorithm.seeds, **using)
            result = summarise([episode for episodes in ranks.gather(own) for episode in episodes])
        self.evaluated_at, self.latest = algorithm.clock.env_steps, result["return_mean"]
        algorithm.record(
            {
                "eval/episode_return": result["return_mean"],
                "eval/episode_return_std": result["return_std"],
                "eval/episode_length": result["length_mean"],
            }
            | {f"eval/episode_return/{name}": own["return_mean"] for name, own in result["opponents"].items()}
            | {f"eval/info/{name}": value for name, value in result["info_mean"].items()}
        )

    def summary(self) -> dict[str, Any]:
        return {"eval_return": self.latest}

    def state_dict(self) -> dict[str, Any]:
        return {"latest": self.latest}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.latest = state["latest"]
