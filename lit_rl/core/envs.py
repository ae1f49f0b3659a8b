"""The protocols of envs that are stepped together. Adapters map actions to each env's own range."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import torch
from torch import Tensor

from lit_rl.core.nests import HostObs, Obs, SavedState
from lit_rl.core.spec import EnvSpec, TeamSpec
from lit_rl.core.steps import Step, TeamStep, TensorStep, Turn
from lit_rl.errors import SetupError

if TYPE_CHECKING:
    from gymnasium import Space


class HostEnvs[SpecType: EnvSpec | TeamSpec, ObsType, ActionType, StepType](Protocol):
    """Envs on NumPy arrays. An adapter writes `step`, or if its envs step elsewhere, `send` and `receive`.

    Attributes:
        obs_spaces: By group, the space of the stored observations, in the env's own types.
        has_reset_steps: An env that has ended spends its next step on its reset.
        threads: How many of this process's threads work for it between `send` and `receive`.
    """

    spec: SpecType
    count: int
    obs_spaces: Mapping[str, Space]
    has_reset_steps: bool = False
    threads: int = 0
    _sent: ActionType | None = None

    def check(self) -> None:
        """Tries an env out, and raises a `SetupError` if it breaks its own spaces or its interface."""

    def reset(self, seeds: list[int], env_steps: int = 0) -> ObsType:
        """Starts each env from its own seed, at this point of the run, and returns the observations."""

    def step(self, action: ActionType) -> StepType:
        self.send(action)
        return self.receive()

    def send(self, action: ActionType) -> None:
        self._sent = action

    def receive(self) -> StepType:
        assert self._sent is not None
        return self.step(self._sent)

    def snapshot(self) -> list[SavedState] | None:
        """What `restore` needs; None if these envs cannot be restored."""

    def restore(self, snapshot: list[SavedState]) -> ObsType:
        """Brings the envs back to a snapshot, and returns the observations."""

    def lend(self) -> None:
        """Sets training aside, for a caller who resets the envs and plays episodes of its own."""
        raise SetupError(f"{type(self).__name__} cannot be shared with evaluation.")

    def meet(self, opponents: Any) -> None:
        """While the envs are lent, this schedule chooses their opponents."""
        raise SetupError(f"{type(self).__name__} cannot be shared with evaluation.")

    def take_back(self, seeds: list[int]) -> ObsType:
        """Starts the episodes that follow those set aside. `seeds` are for workers' global generators."""
        raise SetupError(f"{type(self).__name__} cannot be shared with evaluation.")

    def close(self) -> None: ...


# These two are base classes, which a `type` alias cannot be.
SingleAgentEnvs = HostEnvs[EnvSpec, HostObs, np.ndarray, Step]
TeamEnvs = HostEnvs[TeamSpec, list[Turn], list[np.ndarray], TeamStep]  # actions for each turn
type Envs = SingleAgentEnvs | TeamEnvs


class TensorEnvs(Protocol):
    """Single-agent envs on one device. What `step` returns is the caller's to keep.

    Attributes:
        traced: The user's env, if `step` is all tensor operations and can be compiled with it.
        info: The last step's, in which each number has an entry for each env.
    """

    spec: EnvSpec
    count: int
    device: torch.device
    obs_spaces: Mapping[str, Space]
    has_reset_steps: bool
    traced: object | None
    info: Mapping[str, object]

    def check(self) -> None: ...

    def reset(self, seeds: list[int]) -> Obs: ...

    def step(self, action: Tensor) -> TensorStep: ...

    def review(self) -> None:
        """Says what the user should know of the steps so far. It may wait for the device."""

    def snapshot(self) -> SavedState | None: ...

    def restore(self, snapshot: SavedState) -> None: ...

    def close(self) -> None: ...
