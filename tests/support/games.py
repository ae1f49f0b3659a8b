"""Tiny PettingZoo games whose right answers are known."""

from typing import ClassVar

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv


class Scripted(AECEnv):
    """Follows `script`, whose entries are the agent to act, and the rewards that its action pays.

    Every agent observes the number of actions so far. The game ends after the last entry.
    """

    metadata: ClassVar = {}

    def __init__(self, script, truncate=False):
        self.script, self.truncate = script, truncate
        self.possible_agents = sorted({agent for agent, _ in script})

    def observation_space(self, agent):
        return spaces.Box(0, 99, (1,))

    def action_space(self, agent):
        return spaces.Discrete(99)

    def observe(self, agent):
        return np.float32([self.time])

    def reset(self, seed=None, options=None):
        self.agents, self.time, self.agent_selection = list(self.possible_agents), 0, self.script[0][0]
        self.rewards, self._cumulative_rewards = (dict.fromkeys(self.agents, 0) for _ in range(2))
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in range(2))
        self.infos = {agent: {"cubes": 4} for agent in self.agents}

    def step(self, action):
        if self.time == len(self.script):
            return self._was_dead_step(action)
        self._cumulative_rewards[self.agent_selection] = 0
        self.rewards = dict.fromkeys(self.agents, 0) | self.script[self.time][1]
        self._accumulate_rewards()
        self.time += 1
        if self.time < len(self.script):
            self.agent_selection = self.script[self.time][0]
        else:
            (self.truncations if self.truncate else self.terminations).update(
                dict.fromkeys(self.agents, True)
            )
        return None


class Chain(ParallelEnv):
    """Each agent walks three cells. In the last, `near` agents earn 1 for action 0 and `far` ones for 2."""

    metadata: ClassVar = {}
    possible_agents: ClassVar = ["near_0", "near_1", "far_0"]

    def observation_space(self, agent):
        return spaces.Discrete(4)

    def action_space(self, agent):
        return spaces.Discrete(2 if agent.startswith("near") else 3)

    def reset(self, seed=None, options=None):
        self.agents, self.cell = list(self.possible_agents), 0
        return dict.fromkeys(self.agents, 0), {agent: {} for agent in self.agents}

    def step(self, actions):
        self.cell += 1
        ended, agents = self.cell == 3, self.agents
        self.agents = [] if ended else agents
        rewards = {a: float(ended and actions[a] == (0 if a.startswith("near") else 2)) for a in agents}
        flags = dict.fromkeys(agents, ended), dict.fromkeys(agents, False)
        return dict.fromkeys(agents, self.cell), rewards, *flags, {agent: {} for agent in agents}
