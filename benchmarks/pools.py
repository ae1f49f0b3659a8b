"""Makes and steps an envpool pool in the quickest way, so that no contender pays for a slower one."""

import os

import envpool
import numpy as np


def make_pool(env_id: str, count: int, **settings):
    """Given enough envs, each core has one thread pinned to it, as in lit_rl."""
    cores = sorted(os.sched_getaffinity(0))
    if count >= len(cores) == cores[-1] - cores[0] + 1:
        settings["thread_affinity_offset"] = cores[0]
    return envpool.make_gymnasium(env_id, num_envs=count, num_threads=min(count, len(cores)), **settings)


def stepper(pool):
    """Gives `step(actions, ids)`. Left to work out the players' ids, envpool is slow."""
    dtype, everyone = pool.spec.action_array_spec["action"].dtype, pool.all_env_ids

    def step(actions: np.ndarray, ids: np.ndarray = everyone) -> tuple:
        ids = ids.astype(np.int32, copy=False)
        return pool.step({"action": actions.astype(dtype), "env_id": ids, "players.env_id": ids})

    return step
