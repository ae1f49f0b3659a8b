"""Collects from single-agent envs on NumPy arrays."""

from collections.abc import Sequence

import torch

from lit_rl.core import Learner, Resources, SavedState, SingleAgentEnvs, SlotTransitions, Step, Unit
from lit_rl.core.memory import zeros
from lit_rl.core.nests import CPU, assign, to_tensors
from lit_rl.datamodules.collectors.base import Collector
from lit_rl.datamodules.collectors.explorer import Explorer
from lit_rl.datamodules.collectors.stepper import Stepper
from lit_rl.datamodules.storage.replay import Replay
from lit_rl.datamodules.storage.rollout import RolloutStorage
from lit_rl.datamodules.storage.uploads import Uploads


class HostCollector(Collector):
    """With a GPU, a step costs one copy in, which carries all that is to be stored too, and one copy out."""

    storage: RolloutStorage | Replay

    def __init__(
        self,
        envs: SingleAgentEnvs,
        learner: Learner,
        resources: Resources,
        uploads: Uploads,
        number: int = 0,
    ) -> None:
        super().__init__(learner, envs.count)
        self.envs, self.stepper, self.uploads = envs, Stepper(envs), uploads
        self.explorer = Explorer(learner, envs.spec, envs.count, resources.device)
        self._obs, self._is_first = uploads.writer((self.explorer.obs, self.explorer.is_first))
        shape, dtype = envs.spec.action.layout(resources.float_type)
        self.action = zeros((envs.count, *shape), dtype, resources.device)
        self._shares_cores = resources.device == CPU and envs.threads >= resources.cores
        self._received: tuple[Step, list[SlotTransitions]] | None = None
        self.act = [Unit("act" + " the second half" * number, self._act, (envs.count,))]

    def start(self, seeds: list[int], saved: SavedState | None) -> str | None:
        cause = self.stepper.start(seeds, self.learner.clock.env_steps, saved)
        if saved and not cause and "explorer" in saved:
            self.explorer.load_state_dict(saved["explorer"])
        assign(self._obs, slice(None), self.stepper.obs)
        return cause

    def plan(self, steps: int, random_steps: int) -> None:
        super().plan(steps, random_steps)
        self.row = 0
        # Between cycles, torch has the threads of an update. They and the envs' would stall each other.
        self._takes_turns = (
            self._shares_cores and isinstance(self.storage, Replay) and torch.get_num_threads() > 1
        )

    def start_step(self) -> Sequence[Unit]:
        self.uploads.flush()
        if self._is_random():
            obs = to_tensors(self.stepper.obs, CPU)
            action = self.random_play.actions(self.envs.spec, obs, self.random_steps).numpy()
        else:
            self.learner.run_units(self.act)
            action = self.action.numpy(force=True)
        self.stepper.send(action)
        if self._takes_turns:
            self._received = self.stepper.receive()
        return ()

    def finish_step(self) -> None:
        (step, transitions), self._received = self._received or self.stepper.receive(), None
        self.episodes += step.episodes
        if isinstance(self.storage, RolloutStorage):
            self.storage.add_outcome(self.row, step)
            self.row += 1
        else:
            self.storage.add(transitions)
        assign(self._obs, slice(None), step.obs)
        if self.explorer.state:
            self._is_first[:] = step.starts_episode

    def envs_to_lend(self) -> SingleAgentEnvs:
        return self.envs

    def take_back(self, seeds: list[int]) -> None:
        self.storage.cut_episodes()
        self.stepper.take_back(seeds)
        assign(self._obs, slice(None), self.stepper.obs)
        self._is_first[:] = True

    def state(self) -> SavedState:
        self.uploads.flush()
        return self.stepper.state() | {"explorer": self.explorer.state_dict()}

    def close(self) -> None:
        self.stepper.close()

    @torch.no_grad()
    def _act(self) -> None:
        state, decision = self.explorer.decide()
        self.action.copy_(decision.action)
        if isinstance(self.storage, RolloutStorage):
            self.storage.add_decision(self.explorer.obs, state, decision)
