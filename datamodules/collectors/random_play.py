"""The random actions of a warm-up."""

from dataclasses import dataclass

from torch import Tensor

from lit_rl.core import EnvSpec, Obs, Seeds
from lit_rl.core.random_state import separate_random_state


@dataclass(frozen=True)
class RandomPlay:
    """Uniform actions, each held for `hold` steps, to get further from the start (Dabney et al., 2021)."""

    hold: int
    seeds: Seeds

    def actions(self, spec: EnvSpec, obs: Obs, step: int) -> Tensor:
        """For the envs' step of this number."""
        if self.hold == 1:
            return spec.random_actions(obs)
        # The draw is held, not the action: it then stays legal under a mask, and a checkpoint needs nothing.
        with separate_random_state(self.seeds.draw("random_play", env_steps=step // self.hold)[0]):
            return spec.random_actions(obs)
