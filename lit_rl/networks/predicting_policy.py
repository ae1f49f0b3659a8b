"""A policy that predicts one of its maps from the others."""

import math
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from lit_rl.core import ArraySpec, DiscreteActions, EnvSpec, Obs
from lit_rl.errors import SetupError
from lit_rl.networks.lazy import initialised
from lit_rl.networks.outputs import shaped
from lit_rl.networks.policies import EpsilonGreedyPolicy
from lit_rl.networks.views import Network


class PredictingPolicy(EpsilonGreedyPolicy):
    """The predictor is a second `network`, built as if each pixel of the map `part` were an action.

    Attributes:
        explores_on_predictions: Until this is true, exploration reads the true map. Other play never does.
    """

    explores_on_predictions: Tensor

    def __init__(
        self, spec: EnvSpec, network: Network, obs_clip: float | None, last_epsilon: float, part: str
    ) -> None:
        parts = spec.obs if isinstance(spec.obs, dict) and not spec.has_mask_beside_obs else {}
        if not isinstance(predicted := parts.get(part), ArraySpec) or len(parts) < 2:
            raise SetupError(
                f"The map to predict must be the part {part!r} of a Dict observation, beside others. "
                "For the robots, set separate_intention."
            )
        super().__init__(spec, network, obs_clip, last_epsilon)
        self.part, self.shape = part, predicted.shape
        pixels = DiscreteActions(shape=(), counts=(math.prod(self.shape),), start=(0,))
        others = replace(spec, obs=self._without_part(spec.obs), action=pixels, mask=None)
        self.predictor = initialised(network(others), others)
        self.acting_spec = spec.with_parts(list(self._without_part(spec.obs)))
        self.register_buffer("explores_on_predictions", torch.tensor(False), persistent=False)

    def logits(self, obs: Obs) -> Tensor:
        """Of each pixel of the map, from raw observations with or without it."""
        logits = self.predictor(self.normaliser(self._without_part(obs)))
        pixels = shaped(logits, (*logits.shape[:1], math.prod(self.shape)), "The predictor's output")
        return pixels.unflatten(1, self.shape)

    def explore(self, obs: Any) -> tuple[Tensor, dict[str, Tensor]]:
        seen = torch.where(self.explores_on_predictions, self.logits(obs).sigmoid(), obs[self.part])
        return super().explore(obs | {self.part: seen})

    def greedy(self, obs: Obs) -> Tensor:
        return super().greedy(self._predicted(obs))

    def sampled(self, obs: Obs) -> Tensor:
        return super().sampled(self._predicted(obs))

    def _predicted(self, obs: Any) -> Obs:
        return obs | {self.part: self.logits(obs).sigmoid()}

    def _without_part(self, obs: Any) -> Any:
        return {key: value for key, value in obs.items() if key != self.part}
