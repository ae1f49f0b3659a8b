"""The simulator behind PettingZoo's turn-based interface."""

import copy
import inspect
import operator
from collections.abc import Callable, Mapping
from itertools import chain
from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv

from lit_rl.envs.robots import checks
from lit_rl.envs.robots.bodies import ACTION_CHANNELS
from lit_rl.envs.robots.floor import Floor
from lit_rl.envs.robots.picture import picture
from lit_rl.envs.robots.robot import Robot
from lit_rl.envs.robots.rooms import ROOMS, draw_room
from lit_rl.envs.robots.state import FULL_MARK, INTENTIONS, MARK_NAMES, PLANES_PER_ROBOT, StateChannels
from lit_rl.envs.robots.window import Window
from lit_rl.envs.robots.world import World
from lit_rl.errors import SetupError, suggestion

STEPS_PER_FRAME = 20  # 2 cm of driving
FRAME_RATE = 25  # frames a second


class RobotsEnv(AECEnv):
    """Robots that gather cubes. The first idle one decides, while the others are in mid-action.

    Args:
        team: How many robots there are of each type, in order. Two rescue robots unless given.
        room: Which of the six rooms they work in.
        map_size: The side, in pixels, of the maps in which a robot sees and acts.
        pixels_per_metre: The scale of those maps, and of the grid on which paths are planned.
        full_observation: Whether robots see the whole room, or only what their cameras have shown.
        intention: How the map of the other robots' remaining paths is drawn, if there is one.
        intention_channels: How each other robot's target gets channels of its own, if it does.
        separate_intention: Whether the intention map is an array of its own, as it must be to be predicted.
        history: Whether there is a map of the paths that the other robots have just driven.
        straight_distance: Whether there is a map of the straight-line distance to the receptacle.
        progress: Whether progress towards the receptacle is measured by "path" or "straight".
        inactivity: Decisions per robot with no cube gathered, after which an episode is truncated.
        time_limit: Simulation steps after which an episode is truncated.
        render_mode: "rgb_array" for a picture from above.
    """

    metadata = {  # noqa: RUF012
        "name": "robots_v0",
        "render_modes": ["rgb_array"],
        "render_fps": 4,
        "is_parallelizable": False,
    }
    world: World
    agent_selection: str

    def __init__(
        self,
        *,
        team: Mapping[str, int] | None = None,
        room: str = "small_empty",
        map_size: int = 32,
        pixels_per_metre: float = 48,
        full_observation: bool = True,
        intention: str | None = None,
        intention_channels: str | None = None,
        separate_intention: bool = False,
        history: bool = False,
        straight_distance: bool = False,
        progress: str = "path",
        inactivity: int | None = 25,
        time_limit: int | None = None,
        render_mode: str | None = None,
        **unknown: Any,
    ) -> None:
        super().__init__()
        for name in unknown:
            known = inspect.signature(RobotsEnv).parameters.keys() - {"unknown"}
            raise SetupError(f"The robot simulator has no setting {name!r}.{suggestion(name, known)}")
        self.team = checks.team({"rescue": 2} if team is None else team)
        self.room = checks.choice("room", room, ROOMS)
        self.window = Window(checks.map_size(map_size), checks.resolution(pixels_per_metre, room))
        self.full_observation = checks.switch("full_observation", full_observation)
        self.progress = checks.choice("progress", progress, ("path", "straight"))
        self.inactivity = None if inactivity is None else checks.count("inactivity", inactivity)
        self.time_limit = None if time_limit is None else checks.count("time_limit", time_limit)
        self.render_mode = checks.choice("render_mode", render_mode, ("rgb_array", None))
        self.channels = StateChannels(
            self.window,
            robot_count=sum(self.team.values()),
            has_receptacle="rescue" not in self.team,
            straight_distance=checks.switch("straight_distance", straight_distance),
            history=checks.switch("history", history),
            intention=checks.choice("intention", intention, (*INTENTIONS, None)),
            intention_channels=checks.choice(
                "intention_channels", intention_channels, (*PLANES_PER_ROBOT, None)
            ),
            separate_intention=checks.switch("separate_intention", separate_intention),
        )
        if separate_intention and intention is None:
            raise SetupError("separate_intention needs an intention map, such as `intention: ramp`.")
        if straight_distance and not self.channels.has_receptacle:
            raise SetupError("straight_distance needs a receptacle, and a rescue team has none.")
        self.channel_names = (*MARK_NAMES, *chain(*self.channels.parts.values()))
        self._declare_agents()
        self._rng = np.random.default_rng()
        self._floor: Floor | None = None
        self._on_frame: Callable[[], None] | None = None

    def observation_space(self, agent: str) -> spaces.Space:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> None:
        if seed is not None:
            self._rng = np.random.default_rng(seed)
        room = draw_room(self.room, self.channels.has_receptacle, self._rng)
        if self._floor is None or self._floor.room != room:  # the same room keeps its shortest paths
            self._floor = Floor(room, self.window.pixels_per_metre)
        self.world = World(self._floor, self.team, self.full_observation, self.progress, self._rng)
        self.agents = list(self.possible_agents)
        self.robots = dict(zip(self.agents, self.world.robots, strict=True))
        self.rewards = dict.fromkeys(self.agents, 0.0)
        self._cumulative_rewards = dict.fromkeys(self.agents, 0.0)
        self.terminations = dict.fromkeys(self.agents, False)
        self.truncations = dict.fromkeys(self.agents, False)
        self.infos = self._infos()
        self._select(self.world.robots[0])

    def observe(self, agent: str) -> dict[str, np.ndarray]:
        return self.channels.observe(self.world, self.robots[agent])

    def step(self, action: Any) -> None:
        agent, world = self.agent_selection, self.world
        if self.terminations[agent] or self.truncations[agent]:
            self._was_dead_step(action)
            return
        robot, actions = self.robots[agent], self.action_spaces[agent].n
        if not 0 <= operator.index(action) < actions:
            raise ValueError(f"The action of {agent} must be from 0 to {actions - 1}, not {action}.")
        channel, pixel = divmod(int(action), self.window.size**2)
        earned = [one.reward for one in world.robots]
        world.begin(robot, robot.position + robot.facing * self.window.offsets.item(pixel), channel == 1)
        self._let_time_pass()
        if world.cleared or self._is_cut_short():
            world.halt()
            (self.terminations if world.cleared else self.truncations).update(
                dict.fromkeys(self.agents, True)
            )
            self.agent_selection = self.agents[0]
        elif idle := world.first_idle():
            self._select(idle)
        for (name, one), before in zip(self.robots.items(), earned, strict=True):
            self.rewards[name] = one.reward - before
        self._cumulative_rewards[agent] = 0.0
        self._accumulate_rewards()
        self.infos = self._infos()

    def render(self) -> np.ndarray | None:
        return picture(self.world) if self.render_mode else None

    def record(self, on_frame: Callable[[], None]) -> float:
        """From now on, calls `on_frame` at even steps of simulated time. Returns the frames a second."""
        self._on_frame = on_frame
        return FRAME_RATE

    def close(self) -> None:
        self._floor = None

    def _let_time_pass(self) -> None:
        world = self.world
        if self._on_frame is None:
            world.run(self.time_limit)
            return
        # Pushed cubes end up a little elsewhere if time passes in pieces, so a double is what gets recorded.
        shared = (world.floor, world.room, *(robot.chart for robot in world.robots))
        double = copy.deepcopy(world, {id(part): part for part in shared})
        double.full_observation = True  # it must not draw on the charts
        first_frame = (world.time // STEPS_PER_FRAME + 1) * STEPS_PER_FRAME
        world.run(self.time_limit)
        self.world = double
        try:
            for time in range(first_frame, world.time + 1, STEPS_PER_FRAME):
                double.run(time)
                self._on_frame()
        finally:
            self.world = world

    def _declare_agents(self) -> None:
        size = self.window.size
        kinds = {f"{kind}_{number}": kind for kind, count in self.team.items() for number in range(count)}
        self.possible_agents = list(kinds)
        self.action_spaces: dict[str, Any] = {
            agent: spaces.Discrete(ACTION_CHANNELS[kind] * size * size) for agent, kind in kinds.items()
        }
        self.observation_spaces = {agent: self._observation_space() for agent in kinds}

    def _observation_space(self) -> spaces.Dict:
        sides = self.window.size, self.window.size
        parts: dict[str, spaces.Space] = {
            "marks": spaces.Box(0, FULL_MARK, (len(MARK_NAMES), *sides), np.uint8)
        }
        for part, names in self.channels.parts.items():
            parts[part] = spaces.Box(-1, 8, (len(names), *sides), np.float32)
        return spaces.Dict(list(parts.items()))

    def _select(self, robot: Robot) -> None:
        self.agent_selection = self.possible_agents[self.world.robots.index(robot)]
        self.world.look(robot)

    def _is_cut_short(self) -> bool:
        world = self.world
        stalled = self.inactivity and world.fruitless_decisions >= self.inactivity * len(world.robots)
        return bool(stalled) or world.time == self.time_limit

    def _infos(self) -> dict[str, dict[str, float]]:
        world = self.world
        team = {
            "cubes": world.gathered,
            "simulation_steps": world.time,
            "decisions": world.decisions,
            "distance": sum(robot.distance for robot in world.robots),
            "collisions": sum(robot.obstacle_collisions + robot.robot_collisions for robot in world.robots),
        }
        return {
            agent: {
                **team,
                "own_cubes": robot.cubes,
                "own_distance": robot.distance,
                "own_reward": robot.reward,
                "own_obstacle_collisions": robot.obstacle_collisions,
                "own_robot_collisions": robot.robot_collisions,
            }
            for agent, robot in self.robots.items()
        }
