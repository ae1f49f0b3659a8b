"""The distributions whose KL divergence measures a step."""

import copy
from typing import Literal, get_args

import torch
from torch import Tensor
from torch.distributions import Categorical, Distribution, Independent, Normal, kl_divergence

from lit_rl.core import one_of

ValueFisher = Literal["mse", "gaussian"]


def value_distribution(value: Tensor, fisher: ValueFisher = "mse") -> Normal:
    """A Gaussian around a regression's output, which gives it a Fisher matrix. Its `mean` is `value`.

    Args:
        value: The predictions, one row per sample.
        fisher: `gaussian` is the Fisher of a unit Gaussian. `mse` is that of the squared error under
            unit noise, which is four times as large.
    """
    one_of("fisher", fisher, get_args(ValueFisher))
    return Normal(value, value.new_full((), 0.5 if fisher == "mse" else 1.0), validate_args=False)


def elementary(distribution: Distribution) -> Distribution:
    """The distribution inside any `Independent` wrappers."""
    while isinstance(distribution, Independent):
        distribution = distribution.base_dist
    return distribution


def snapshot(distribution: Distribution) -> Distribution:
    """A copy that has no gradient and stays as it is when the parameters change in place."""
    result = copy.copy(distribution)
    for name, value in vars(distribution).items():
        if isinstance(value, Tensor):
            vars(result)[name] = value.detach().clone()
        elif isinstance(value, Distribution):
            vars(result)[name] = snapshot(value)
    return result


def mean_kl(old: Distribution, new: Distribution) -> Tensor:
    """KL(old || new), averaged over the first axis and summed over the others."""
    old, new = elementary(old), elementary(new)
    if isinstance(old, Categorical) and isinstance(new, Categorical):
        # torch's own formula is infinite as soon as one new probability underflows.
        kl = old.probs * torch.where(old.probs > 0, old.logits - new.logits, 0.0)
    else:
        kl = kl_divergence(old, new)
    return kl.sum() / len(kl)
