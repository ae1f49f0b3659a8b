"""Evaluation during training."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from lightning.pytorch import Callback, Trainer

from lit_rl.algorithms import Algorithm
from lit_rl.algorithms.lifecycle import Saver
from lit_rl.analysis.evaluation import StoppedError, play_episodes, summarise
from lit_rl.analysis.spike_counts import SpikeCounts
from lit_rl.core import Count, Cycle, Episode, SavedState, whole
from lit_rl.datamodules import EnvDataModule
from lit_rl.errors import RunError, SetupError

SHORTEST_DEFAULT_PERIOD = 10_000


class Evaluation(Callback):
    """Logs `eval/episode_return` periodically and at the end. The episodes are split over the ranks.

    The last evaluation plays them again with sampled actions, for `eval/sampled_return`.

    Args:
        every: The env steps between evaluations. By default, a tenth of the budget, and at least 10,000.
        episodes: The episodes in each evaluation, against each opponent. They have the same seeds every time.
    """

    evaluates = True

    def __init__(self, every: Count | None = None, episodes: int = 10) -> None:
        self.every = None if every is None else whole("The evaluation period", every)
        self.episodes = whole("The number of evaluation episodes", episodes)
        self.latest: float | None = None
        self.spiking: dict[str, float] = {}
        self._saved_evaluation: int | None = None

    def on_fit_start(self, trainer: Trainer, algorithm: Algorithm) -> None:
        self.period = self.every or max(algorithm.clock.total_steps // 10, SHORTEST_DEFAULT_PERIOD)
        self.evaluated_at = (
            algorithm.clock.env_steps if self._saved_evaluation is None else self._saved_evaluation
        )
        self._saved_evaluation, self._has_worked = None, False
        algorithm.clock.alarms.add(self.period)

    def on_train_batch_start(self, trainer: Trainer, algorithm: Algorithm, cycle: Cycle, index: int) -> None:
        self._evaluate_if_due(algorithm)  # which it is only if a stop or a failure came in between

    def on_train_batch_end(
        self, trainer: Trainer, algorithm: Algorithm, outputs: object, cycle: Cycle, index: int
    ) -> None:
        self._evaluate_if_due(algorithm)

    def on_train_end(self, trainer: Trainer, algorithm: Algorithm) -> None:
        if algorithm.clock.env_steps > self.evaluated_at and not algorithm.clock.interrupted:
            self.evaluate(algorithm, is_last=True)

    def evaluate(self, algorithm: Algorithm, is_last: bool = False) -> None:
        """A signal ends it early, and it is then owed when the run goes on."""
        trainer, clock = algorithm.trainer, algorithm.clock
        for saver in trainer.checkpoint_callbacks if not self._has_worked else []:
            if isinstance(saver, Saver):  # a second instance of a simulator may crash the process
                saver.secure(trainer, algorithm)
        results, spikes = [], SpikeCounts(algorithm.policy)
        for sample in (False, True) if is_last or clock.finished else (False,):
            with clock.paused():
                played = algorithm.engine.ranks.gather(
                    self._play(algorithm, sample, id if sample else spikes.see)
                )
            if None in played:
                trainer.should_stop = clock.interrupted = True
                return
            results.append(summarise([episode for episodes in played for episode in episodes or ()]))
        self._has_worked, (result, *sampled) = True, results
        self.evaluated_at, self.latest = algorithm.clock.env_steps, result["return_mean"]
        with clock.paused():
            self.spiking = algorithm.engine.ranks.gather(spikes.means())[0] if spikes.members else {}
        algorithm.record(
            {
                "eval/episode_return": result["return_mean"],
                "eval/episode_return_std": result["return_std"],
                "eval/episode_length": result["length_mean"],
            }
            | {f"eval/episode_return/{name}": own["return_mean"] for name, own in result["opponents"].items()}
            | {f"eval/info/{name}": value for name, value in result["info_mean"].items()}
            | {f"eval/spiking/{name}": value for name, value in self.spiking.items()}
            | ({"eval/sampled_return": sampled[0]["return_mean"]} if sampled else {})
        )

    def _evaluate_if_due(self, algorithm: Algorithm) -> None:
        if algorithm.clock.passed(self.period, self.evaluated_at) and not algorithm.clock.interrupted:
            self.evaluate(algorithm)

    def _play(
        self, algorithm: Algorithm, sample: bool, watch: Callable[[object], object]
    ) -> list[Episode] | None:
        data, ranks, resources = algorithm.data, algorithm.engine.ranks, algorithm.resources
        assert isinstance(data, EnvDataModule)
        using: dict[str, Any] = {
            "float_type": resources.float_type,
            "threads": resources.cores,
            "workers": data.num_workers,
        }
        own_count = len(range(ranks.rank, self.episodes, ranks.size))
        is_shown = ranks.rank == 0 and algorithm.trainer.progress_bar_callback is not None
        try:
            with data.lending_envs() as lent, suppress(StoppedError):
                return play_episodes(
                    algorithm.policy,
                    data.source,
                    own_count,
                    algorithm.seeds,
                    is_shown,
                    lambda: algorithm.clock.is_signalled,
                    sample,
                    watch,
                    lent,
                    **using,
                )
            return None
        except Exception as error:
            advice = "Set data.share_envs to evaluate in the training envs, or eval_episodes to 0 to skip it."
            if isinstance(error, SetupError | RunError):
                raise RunError(f"Evaluation failed: {error}\n{advice}") from error
            error.add_note(f"This was in evaluation. {advice}")
            raise

    def summary(self) -> SavedState:
        return {"eval_return": self.latest} | ({"spiking": self.spiking} if self.spiking else {})

    def state_dict(self) -> SavedState:
        return {"latest": self.latest, "evaluated_at": self.evaluated_at, "spiking": self.spiking}

    def load_state_dict(self, state: SavedState) -> None:
        self.latest, self._saved_evaluation = state["latest"], state.get("evaluated_at")
        self.spiking = state.get("spiking", {})
