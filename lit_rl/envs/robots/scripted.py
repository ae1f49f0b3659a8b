"""A scripted policy to compare learning with. It reads the simulator's true state."""

import copy
import math
from collections.abc import Iterator
from itertools import chain

import numpy as np

from lit_rl.envs.robots.bodies import BODY_RADIUS, CUBE_RADIUS, REACH
from lit_rl.envs.robots.contacts import first_collision
from lit_rl.envs.robots.env import RobotsEnv
from lit_rl.envs.robots.motion import Motion
from lit_rl.envs.robots.pushing import shove
from lit_rl.envs.robots.robot import Robot
from lit_rl.envs.robots.world import THROW_RANGE, World

CUBES_TRIED = 4
RANDOM_MOVES = 24


def scripted_action(env: RobotsEnv) -> int:
    """The awaiting robot's action. It depends on the state alone, and leaves the env as it was."""
    env = env.unwrapped
    robot = env.robots[env.agent_selection]
    return Planner(env.world, robot, env.window.points(robot)).choose()


class Planner:
    """Lists useful actions, best first, and takes the first that it foresees no collision for."""

    def __init__(self, world: World, robot: Robot, points: np.ndarray) -> None:
        self.world, self.robot, self.points = world, robot, points
        self.chart = world.true_chart
        self.rng = np.random.default_rng(world.decisions)  # random moves break deadlocks

    def choose(self) -> int:
        useful = {"pushing": self._pushes, "throwing": self._throws}.get(self.robot.kind, self._fetches)()
        for action in chain(useful, self._random_moves()):
            if self._is_safe(self._motion(action)):
                break
        return action

    def _fetches(self) -> Iterator[int]:
        if self.robot.load is None:
            for cube in self._nearest_cubes():
                yield self._use_tool_on(cube)
        else:
            for offset in (0, 0.03 - 0.03j, -0.03 + 0.03j):
                yield self._use_tool_on(self.world.room.receptacle + offset)

    def _use_tool_on(self, place: complex) -> int:
        """The tool's action if the place is in the window, and otherwise a move towards it."""
        pixel = self._pixel(place)
        return (
            len(self.points) + pixel
            if abs(self.points[pixel] - place) < CUBE_RADIUS
            else self._towards(place)
        )

    def _pixel(self, place: complex) -> int:
        return int(np.abs(self.points - place).argmin())

    def _towards(self, place: complex) -> int:
        return int(self.chart.tree(place).distances[self.world.floor.cells(self.points)].argmin())

    def _stand_at(self, place: complex) -> int:
        """The move that brings the robot's centre, not its tool, to a place or towards it."""
        target = place + REACH * np.exp(1j * np.angle(place - self.robot.position))
        pixel = self._pixel(target)
        return pixel if abs(self.points[pixel] - target) < CUBE_RADIUS else self._towards(place)

    def _nearest_cubes(self) -> list[complex]:
        claimed = [other.motion.path[-1] for other in self.world.robots if other.motion]

        def cost(cube: complex) -> float:
            is_claimed = any(abs(cube - target) < 0.1 for target in claimed)
            return self.chart.distance(self.robot.position, cube) + is_claimed

        return sorted(self.world.cubes, key=cost)[:CUBES_TRIED]

    def _throws(self) -> Iterator[int]:
        """Throw a cube if that helps, and otherwise get between it and the receptacle."""
        for cube in self._nearest_cubes():
            action = self._use_tool_on(cube)
            position, heading = self._motion(action).final_pose
            flight = np.mean(THROW_RANGE) * np.exp(1j * heading)
            landing = self.world.room.landing(position, position - flight)
            if action < len(self.points) or self._gain(cube, landing) > 0.2:
                yield action
            elif self._is_open(place := cube + 0.09 * self._way_home(cube)):
                yield self._stand_at(place) if abs(place - self.robot.position) > 0.02 else action
            else:
                yield action

    def _pushes(self) -> Iterator[int]:
        """Push the way that gains most, and otherwise get behind a cube."""
        cubes, position = self._nearest_cubes(), self.robot.position
        targets = [
            cube + length * np.exp(1j * (np.angle(cube - position) + turn))
            for cube in cubes
            for length in (0.06, 0.15, 0.3)
            for turn in (-0.25, 0, 0.25)
        ]
        gains = {pixel: self._push_gain(pixel) for pixel in map(self._pixel, targets)}
        yield from sorted((pixel for pixel in gains if gains[pixel] > 0.03), key=lambda pixel: -gains[pixel])
        for cube in cubes:
            places = cube - 0.11 * self._way_home(cube) * np.exp(1j * np.array([0, 0.4, -0.4, 0.8, -0.8]))
            for place in filter(self._is_open, places):
                if abs(place - position) > 0.03 and self._push_gain(action := self._stand_at(place)) > -0.03:
                    yield action

    def _push_gain(self, pixel: int) -> float:
        motion, cubes = self._motion(pixel), self.world.cubes
        moved = shove(cubes, motion.positions, motion.facings(), self.world.room)
        return sum(self._gain(old, new) for old, new in zip(cubes, moved, strict=True) if old != new)

    def _gain(self, before: complex, after: complex) -> float:
        """Metres nearer to the receptacle, and one more for getting in."""
        room, distance = self.world.room, self.chart.distance
        return distance(room.receptacle, before) - distance(room.receptacle, after) + room.receives(after)

    def _way_home(self, cube: complex) -> complex:
        """The direction in which a cube's path to the receptacle sets out."""
        return np.exp(1j * np.angle(self.chart.plan(cube, self.world.room.receptacle)[1] - cube))

    def _is_open(self, place: complex) -> bool:
        return self.world.room.clearance(np.array([place]))[0] > BODY_RADIUS

    def _random_moves(self) -> Iterator[int]:
        lengths, angles = self.rng.uniform((0.02, 0), (0.25, math.tau), (RANDOM_MOVES, 2)).T
        return map(self._pixel, self.robot.position + lengths * np.exp(1j * angles))

    def _motion(self, action: int) -> Motion:
        robot, target = self.robot, self.points.item(action % len(self.points))
        return Motion(robot.chart.plan(robot.position, target), robot.heading, self.world.room)

    def _is_safe(self, motion: Motion) -> bool:
        if motion.hits_wall:
            return False
        room = self.world.room
        for other in self.world.robots:
            if other is not self.robot:
                # Suppose that it stands still once its action is over.
                theirs = copy.copy(other.motion or Motion([other.position, other.tool], other.heading, room))
                theirs.wait(motion.steps_left)
                pair = {self.robot: motion, other: theirs}
                if first_collision(pair, motion.steps_left)[1]:
                    return False
        return True
