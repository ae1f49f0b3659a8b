"""A 2-D simulator of robot teams that gather cubes, after Wu et al. (2021), "Spatial Intention Maps"."""

from lit_rl.envs.robots.env import RobotsEnv
from lit_rl.envs.robots.scripted import scripted_action

__all__ = ["RobotsEnv", "scripted_action"]
