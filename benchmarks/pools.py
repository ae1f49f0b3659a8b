"""Steps an envpool pool in the quickest way, so that no contender pays for a slower one."""

import numpy as np


def stepper(pool):
    """Gives `step(actions, ids)`. Left to work out the players' ids, envpool is slow."""
    dtype, everyone = pool.spec.action_array_spec["action"].dtype, pool.all_env_ids

    def step(actions: np.ndarray, ids: np.ndarray = everyone) -> tuple:
        ids = ids.astype(np.int32, copy=False)
        return pool.step({"action": actions.astype(dtype), "env_id": ids, "players.env_id": ids})

    return step
