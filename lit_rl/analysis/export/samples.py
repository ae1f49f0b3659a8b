"""Observations on which to trace and check an export, in the env's own types."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from typing import Any

import numpy as np
from gymnasium import spaces

from lit_rl.analysis.evaluation import greedy_play, start_evaluation
from lit_rl.analysis.export.deployed import Inputs, state_names
from lit_rl.core import ObsSpec, Seeds, Turn
from lit_rl.core.nests import leaf_name, leaves_by_name
from lit_rl.core.spec import ACTION_MASK, SOLO
from lit_rl.envs import EnvSource
from lit_rl.errors import SetupError
from lit_rl.networks import Policy, TeamPolicy
from lit_rl.networks.acting import Acting
from lit_rl.networks.team_policy import policies_by_group

ROWS = 32  # of each kind, real and random
LONGEST_WAIT = 1_000  # steps, for a group that seldom has a turn


def sample_inputs(
    policy: Policy | TeamPolicy, source: EnvSource, seeds: Seeds, float_type: str
) -> dict[str, Inputs]:
    """For each group, observations from greedy play and then random ones."""
    members = policies_by_group(policy)
    real: dict[str, list[Inputs]] = {group: [] for group in members}
    obs_spaces: Mapping[str, spaces.Space] = {
        group: _space_of(member.acting_spec.stored_obs) for group, member in members.items()
    }
    if not source.is_lost:
        with greedy_play(policy), closing(source.for_play(policy.acting_spec).make(1, float_type)) as envs:
            real, obs_spaces = _play(policy, envs, start_evaluation(envs, seeds)), envs.obs_spaces
    random = np.random.default_rng(seeds.draw("diagnostics"))
    return {group: _inputs(members[group], obs_spaces[group], seen, random) for group, seen in real.items()}


def _play(policy: Policy | TeamPolicy, envs: Any, obs: Any) -> dict[str, list[Inputs]]:
    seen: dict[str, list[Inputs]] = {group: [] for group in policy.spec.groups}
    acting = Acting(policy, 1)
    for _ in range(LONGEST_WAIT):
        for turn in obs if isinstance(policy, TeamPolicy) else [Turn(SOLO, obs, acting.slots)]:
            if len(seen[turn.group]) < ROWS:
                seen[turn.group].append(leaves_by_name(turn.obs))
        if all(len(rows) == ROWS for rows in seen.values()):
            break
        acting.follow(step := envs.step(acting.actions(obs)))
        obs = step.obs
    return seen


def _inputs(policy: Policy, space: spaces.Space, seen: list[Inputs], random: np.random.Generator) -> Inputs:
    inputs: Inputs = {}
    needed, state, names = (
        leaves_by_name(policy.acting_spec.stored_obs),
        policy.acting_state(1),
        state_names(policy),
    )
    for name, part in _parts(space):
        if name in inputs or name in names:
            raise SetupError(f"Two parts of the observation would both become the input {name!r}.")
        if name in needed:
            real = np.array([row[name][0] for row in seen], part.dtype).reshape(-1, *part.shape)
            inputs[name] = np.concatenate([real, _random_rows(part, real, random).astype(part.dtype)])
    for name, key in names.items():
        like = state[key].numpy()
        inputs[name] = random.uniform(-1, 1, (len(seen) + ROWS, *like.shape[1:])).astype(like.dtype)
    return inputs


def _space_of(spec: ObsSpec, name: str = "") -> spaces.Space:
    """For an env that cannot be made again: as the observations were stored."""
    if isinstance(spec, dict):
        return spaces.Dict({key: _space_of(part, key) for key, part in spec.items()})
    if spec.categories:
        counts, start = (np.reshape(values, spec.shape) for values in (spec.categories, spec.start))
        return spaces.Box(start, start + counts - 1, spec.shape, np.int64)
    if spec.dtype == "uint8":
        return spaces.Box(0, 1 if name == ACTION_MASK else 255, spec.shape, np.uint8)
    return spaces.Box(-np.inf, np.inf, spec.shape, np.dtype(spec.dtype).type)


def _parts(space: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[str, Any]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _parts(part, (*path, key))
    else:
        yield leaf_name(path), space


def _random_rows(space: Any, real: np.ndarray, random: np.random.Generator) -> np.ndarray:
    if len(real) and np.issubdtype(space.dtype, np.floating):
        # Around the real ones: bounds are often infinite or vast, where every network saturates.
        rows = random.normal(real.mean(axis=0), 2 * real.std(axis=0) + 0.1, (ROWS, *space.shape))
        return rows.clip(space.low, space.high)
    space.seed(int(random.integers(2**31)))
    return np.array([space.sample() for _ in range(ROWS)])
