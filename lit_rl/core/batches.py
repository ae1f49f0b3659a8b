"""What datamodules hand to algorithms. Observations are raw: images are bytes and nothing is normalised."""

from typing import NamedTuple

from torch import Tensor

from lit_rl.core.nests import Obs

type Metrics = dict[str, Tensor]
type PolicyState = dict[str, Tensor]  # each `[env, ...]`; empty for a feed-forward policy


class Decision(NamedTuple):
    """What a policy gives for a batch of observations and its state."""

    action: Tensor
    extras: dict[str, Tensor]  # what the learner needs to know of the decision, such as its log-probability
    state: PolicyState


class Rollout(NamedTuple):
    """Consecutive steps of the current policy, all `[time, env, ...]`.

    A team's group has one column, in which its agents' steps lie end to end, each agent's last one truncated.
    """

    obs: Obs
    action: Tensor
    reward: Tensor
    next_obs: Obs  # at an ending, the final observation
    terminated: Tensor
    truncated: Tensor
    running_return: Tensor  # the episode's rewards so far, older ones discounted: the scale of returns
    extras: dict[str, Tensor]
    state: PolicyState = {}  # noqa: RUF012  the policy's, when it saw `obs`
    next_state: PolicyState = {}  # noqa: RUF012  with which it would see `next_obs`


class Transitions(NamedTuple):
    """Replayed steps, all `[batch, ...]`. With n-step returns, each spans up to n steps."""

    obs: Obs
    action: Tensor
    reward: Tensor
    next_obs: Obs
    terminated: Tensor
    discount: Tensor  # γ to the power of the steps spanned
    weight: Tensor  # corrects for prioritised sampling; otherwise 1


class Trajectories(NamedTuple):
    """The observations of whole episodes, each with its final one, laid end to end."""

    obs: Obs
    length: list[int]
