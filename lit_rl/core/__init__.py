"""The vocabulary that every other layer shares."""

from lit_rl.core.batches import Cycle, Metrics, Obs, Rollout, Transitions
from lit_rl.core.clock import Clock
from lit_rl.core.contracts import Envs, Episode, Experience, Link, Resources, Step
from lit_rl.core.seeds import Seeds
from lit_rl.core.settings import Count, at_least, below_one, between, one_of, positive, whole
from lit_rl.core.spec import ArraySpec, BoxActions, DiscreteActions, EnvSpec, ObsSpec

__all__ = [
    "ArraySpec",
    "BoxActions",
    "Clock",
    "Count",
    "Cycle",
    "DiscreteActions",
    "EnvSpec",
    "Envs",
    "Episode",
    "Experience",
    "Link",
    "Metrics",
    "Obs",
    "ObsSpec",
    "Resources",
    "Rollout",
    "Seeds",
    "Step",
    "Transitions",
    "at_least",
    "below_one",
    "between",
    "one_of",
    "positive",
    "whole",
]
