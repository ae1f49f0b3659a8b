"""Grid soccer against scripted opponents. Importing this package registers `Soccer-v0` with Gymnasium."""

import gymnasium

from lit_rl.envs.soccer.env import SoccerEnv

__all__ = ["SoccerEnv"]

gymnasium.register("Soccer-v0", entry_point="lit_rl.envs.soccer.env:SoccerEnv")
