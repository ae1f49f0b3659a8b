"""Collects from envs on tensors, with no copy to the host and no read by it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from lit_rl.core import (
    SOLO,
    Decision,
    EpisodeTotals,
    Learner,
    PolicyState,
    Resources,
    SavedState,
    TensorEnvs,
    TensorStep,
    Unit,
)
from lit_rl.core.memory import zeros
from lit_rl.core.nests import assign, map_leaves, to_arrays, to_device
from lit_rl.datamodules.collectors.base import Collector
from lit_rl.datamodules.collectors.explorer import Explorer
from lit_rl.datamodules.collectors.stepper import require_finite
from lit_rl.datamodules.storage.replay import Replay
from lit_rl.datamodules.storage.rollout import RolloutStorage
from lit_rl.datamodules.storage.tensor_buffer import TensorBuffer
from lit_rl.errors import EnvNotFiniteError, NotFiniteError

UNROLLED, MOST_ENVS_TO_UNROLL = 4, 32
OBSERVATION, REWARD, ACTION = 1, 2, 3  # a later one may be the cause of an earlier
SOURCES = {OBSERVATION: "The env's observation", REWARD: "The env's reward", ACTION: "The policy's action"}


class TensorCollector(Collector):
    """For an env in pure torch, acting, stepping and storing are one unit. Any other is stepped eagerly.

    Attributes:
        running: For each env, its episode's score and length, and then the totals of its finished ones.
        failures: For each env, which of `SOURCES` was the first not to be finite, or 0.
    """

    is_deferred = True
    storage: RolloutStorage | Replay

    def __init__(self, envs: TensorEnvs, learner: Learner, resources: Resources) -> None:
        super().__init__(learner, envs.count)
        self.envs, self.device, self.stride = envs, resources.device, envs.count * resources.world_size
        self.explorer = Explorer(learner, envs.spec, envs.count, self.device)
        self.running = [zeros((envs.count,), "float64", self.device) for _ in range(5)]
        self.failures = zeros((envs.count,), "int64", self.device)

    def start(self, seeds: list[int], saved: SavedState | None) -> str | None:
        cause = "the checkpoint does not hold their state" if saved and saved["envs"] is None else None
        if saved and not cause:
            self.envs.restore(saved["envs"])
            obs = saved["obs"]
            self.explorer.load_state_dict(saved["explorer"])
            torch._foreach_copy_(self.running, to_device(saved["running"], self.device))
        else:
            require_finite(to_arrays(obs := self.envs.reset(seeds)), "The env's first observation")
        assign(self.explorer.obs, slice(None), to_device(obs, self.device))
        self.units = {is_random: self._units(is_random) for is_random in (True, False)}
        self._unrolled = replace(
            self.units[False][0], name="steps", function=self._steps, env_steps=UNROLLED * self.stride
        )
        return cause

    def start_step(self) -> Sequence[Unit]:
        return self.units[self._is_random()]

    def steps(self, count: int) -> list[Unit]:
        """The policy's next so many steps. With few envs, calling a graph takes longer than a step in it."""
        single = self.units[False][0]
        if not single.is_traceable or self.count > MOST_ENVS_TO_UNROLL or count % UNROLLED:
            return [single] * count
        return [self._unrolled] * (count // UNROLLED)

    def review(self) -> None:
        self.envs.review()
        if failed := int(self.failures.max()):
            error = NotFiniteError if failed == ACTION else EnvNotFiniteError
            raise error(f"{SOURCES[failed]} held a NaN or an infinity in the cycle that ended")

    def take_episodes(self) -> EpisodeTotals:
        totals = EpisodeTotals(*torch.stack(self.running[2:]).sum(dim=1).tolist())
        torch._foreach_zero_(self.running[2:])
        return totals

    def state(self) -> SavedState:
        own = {"obs": self.explorer.obs, "explorer": self.explorer.state_dict(), "running": self.running}
        return {"envs": self.envs.snapshot(), **own}

    def close(self) -> None:
        self.envs.close()

    def _units(self, is_random: bool) -> list[Unit]:
        holder = self.storage.cursor if isinstance(self.storage, RolloutStorage) else self.storage.uploads
        is_whole = self.envs.traced is not None and self.envs.device == holder.device == self.device
        # Otherwise the policy still compiles, by itself. A warm-up is too short to repay a graph.
        is_traceable = is_whole and not is_random
        step = partial(self._step, is_random)
        return [Unit("step", step, (self.count,), self.stride, 0, is_traceable, watched=(self.envs.traced,))]

    def _steps(self) -> None:
        for _ in range(UNROLLED):
            self._step(is_random=False)

    @torch.no_grad()
    def _step(self, is_random: bool) -> None:
        obs = self.explorer.obs
        state, decision = ({}, self._at_random()) if is_random else self.explorer.decide()
        with torch.autocast(self.device.type, enabled=False):
            step = self.envs.step(decision.action.to(self.envs.device))
            step = self._made_finite(decision.action, step)
            self._store(state, decision, step)
            self._keep_score(step)
        assign(obs, slice(None), step.obs)

    def _at_random(self) -> Decision:
        step = self.learner.clock.env_steps // self.stride
        return Decision(self.random_play.actions(self.envs.spec, self.explorer.obs, step), {}, {})

    def _made_finite(self, action: Tensor, step: TensorStep) -> TensorStep:
        """Zeros keep the weights sound, so that the run can be saved when the failure is seen."""
        failure = torch.zeros_like(self.failures)

        def checked(source: int, values: Tensor) -> Tensor:
            nonlocal failure
            if not (values := values.to(self.device)).is_floating_point():
                return values
            is_finite = values.isfinite()
            failure = torch.where(is_finite.reshape(self.count, -1).all(dim=1), failure, source)
            return torch.where(is_finite, values, 0)

        obs = map_leaves(partial(checked, OBSERVATION), step.obs)
        next_obs = (
            obs if step.next_obs is step.obs else map_leaves(partial(checked, OBSERVATION), step.next_obs)
        )
        reward, _ = checked(REWARD, step.reward), checked(ACTION, action)
        self.failures.copy_(torch.where(self.failures > 0, self.failures, failure))
        terminated, truncated, is_reset = to_device(
            (step.terminated, step.truncated, step.is_reset), self.device
        )
        return TensorStep(next_obs, reward, terminated, truncated, obs, is_reset)

    def _store(self, state: PolicyState, decision: Decision, step: TensorStep) -> None:
        if isinstance(self.storage, RolloutStorage):
            self.storage.add_outcome(self.storage.add_decision(self.explorer.obs, state, decision), step)
            return
        buffer = self.storage.buffers[SOLO]
        assert isinstance(buffer, TensorBuffer)
        buffer.add(*to_device((self.explorer.obs, decision.action, step), buffer.device))

    def _keep_score(self, step: TensorStep) -> None:
        ended = step.terminated | step.truncated
        score, length, episodes, total_score, total_length = self.running
        score += step.reward
        length += 1 if step.is_reset is None else ~step.is_reset
        episodes += ended
        for running, total in ((score, total_score), (length, total_length)):
            total += running * ended
            running *= ~ended
        if self.explorer.state:
            self.explorer.is_first.copy_(ended if step.is_reset is None else ended | step.is_reset)
