"""The rules: what actions do, how time passes, and who is rewarded."""

import cmath
import math
from functools import cached_property

import numpy as np

from lit_rl.envs.robots.bodies import CUBE_RADIUS, REACH, Discs, Mark
from lit_rl.envs.robots.camera import View
from lit_rl.envs.robots.chart import Chart
from lit_rl.envs.robots.contacts import first_collision
from lit_rl.envs.robots.floor import Floor
from lit_rl.envs.robots.motion import Motion
from lit_rl.envs.robots.pushing import shove
from lit_rl.envs.robots.robot import Robot

SUCCESS_REWARD = 1.0
PROGRESS_REWARD = 2.0  # a metre
OBSTACLE_PENALTY = 0.25
ROBOT_PENALTY = 1.0
DROP_PENALTY = 0.25

DROP_STEPS = 30
THROW_STEPS = 100
THROW_RANGE = (0.3, 0.5)  # behind the thrower's centre
THROW_SCATTER = 0.1  # radians, as a standard deviation
LOOK_PERIOD = 200


class World:
    """One episode. `cubes` holds the loose ones: a cube is loose, carried, or counted in `gathered`."""

    def __init__(
        self,
        floor: Floor,
        team: dict[str, int],
        full_observation: bool,
        progress: str,
        rng: np.random.Generator,
    ) -> None:
        self.floor, self.room, self.rng = floor, floor.room, rng
        self.full_observation, self.progress = full_observation, progress
        self.time = self.decisions = self.fruitless_decisions = self.gathered = 0
        places, self.cubes = self.room.spawn(sum(team.values()), rng)
        self.robots: list[Robot] = []
        for mark, (kind, count) in enumerate(team.items(), Mark.FIRST_GROUP):
            for _ in range(count):
                chart = self.true_chart if full_observation else Chart(floor)
                self.robots.append(Robot(kind, mark, places.pop(), rng.uniform(-math.pi, math.pi), chart))

    @cached_property
    def true_chart(self) -> Chart:
        chart = Chart(self.floor)
        chart.reveal_all()
        return chart

    @property
    def cleared(self) -> bool:
        return not self.cubes and all(robot.load is None for robot in self.robots)

    def first_idle(self) -> Robot | None:
        return next((robot for robot in self.robots if robot.motion is None), None)

    def begin(self, robot: Robot, target: complex, use_tool: bool) -> None:
        self.decisions += 1
        self.fruitless_decisions += 1
        motion = robot.motion = Motion(robot.chart.plan(robot.position, target), robot.heading, self.room)
        if use_tool and robot.load is not None:
            motion.finish_with_tool(DROP_STEPS)
        elif use_tool and self._cube_on_ray(*motion.final_pose) is not None:
            motion.finish_with_tool(THROW_STEPS if robot.kind == "throwing" else 0)

    def run(self, deadline: int | None) -> None:
        """Let time pass until a robot is idle, the room is clear or the deadline has come."""
        while self.first_idle() is None and not self.cleared and self.time != deadline:
            moving = {robot: robot.motion for robot in self.robots if robot.motion}
            steps = min(motion.steps_left for motion in moving.values())
            if deadline is not None:
                steps = min(steps, deadline - self.time)
            if not self.full_observation:
                steps = min(steps, *(LOOK_PERIOD - motion.step % LOOK_PERIOD for motion in moving.values()))
            steps, colliding = first_collision(moving, steps)
            self.time += steps
            for robot, motion in moving.items():
                self._drive(robot, motion, steps - (robot in colliding))  # stop just short of touching
            for robot, motion in moving.items():
                if robot in colliding or not motion.steps_left:
                    self._finish(robot, motion, robot in colliding)
                elif motion.step % LOOK_PERIOD == 0:
                    self.look(robot)

    def halt(self) -> None:
        """End the episode. Robots in mid-action are paid for the way so far, and use no tool."""
        for robot in self.robots:
            self._pay_for_carrying(robot)
            self.look(robot)

    def look(self, robot: Robot) -> None:
        if not self.full_observation:
            view = View(self.floor, robot.position, robot.facing)
            robot.chart.record(view, self.things([other for other in self.robots if other is not robot]))

    def things(self, robots: list[Robot]) -> Discs:
        """These robots and, over them, the loose cubes."""
        cube_mark = int(Mark.CUBE)
        rows = [disc for robot in robots for disc in robot.footprint(robot.mark, cube_mark)]
        return Discs.of(rows + [(cube, CUBE_RADIUS, cube_mark) for cube in self.cubes])

    def _drive(self, robot: Robot, motion: Motion, steps: int) -> None:
        coming = motion.coming(steps)
        track = motion.positions[coming]
        if robot.kind == "pushing":
            before, self.cubes = self.cubes, []
            for old, new in zip(before, shove(before, track, motion.facings(coming), self.room), strict=True):
                self._pay_progress(robot, old, new)
                self._put(robot, new)
        motion.step += steps
        robot.distance += float(np.abs(track[1:] - track[:-1]).sum())
        robot.position, robot.heading = track.item(-1), motion.headings.item(motion.step)

    def _finish(self, robot: Robot, motion: Motion, hit_robot: bool) -> None:
        robot.motion = None
        self._pay_for_carrying(robot)
        if hit_robot:
            robot.robot_collisions += 1
            robot.reward -= ROBOT_PENALTY
        elif motion.hits_wall:
            robot.obstacle_collisions += 1
            robot.reward -= OBSTACLE_PENALTY
        elif motion.uses_tool:
            self._use_tool(robot)

    def _use_tool(self, robot: Robot) -> None:
        if robot.load is not None:
            if not self._put(robot, robot.load):
                robot.reward -= DROP_PENALTY
            robot.load = None
        elif (index := self._cube_on_ray(robot.position, robot.heading)) is not None:
            cube = self.cubes.pop(index)
            if robot.kind == "rescue":
                self._score(robot)
            elif robot.kind == "lifting":
                robot.load = cube
                self._pay_for_carrying(robot)
            else:
                self._throw(robot, cube)

    def _throw(self, robot: Robot, cube: complex) -> None:
        flight = cmath.rect(self.rng.uniform(*THROW_RANGE), self.rng.normal(robot.heading, THROW_SCATTER))
        landing = self.room.landing(robot.position, robot.position - flight)
        self._pay_progress(robot, cube, landing)
        self._put(robot, landing)

    def _cube_on_ray(self, position: complex, heading: float) -> int | None:
        """The nearest loose cube that meets the ray from the tool's tip, one cube's width long."""
        facing = cmath.rect(1, heading)
        middle = position + REACH * facing
        met = []
        for index, cube in enumerate(self.cubes):
            if abs(cube - middle) <= 2 * CUBE_RADIUS:
                offset = (cube - middle) / facing
                if math.hypot(max(abs(offset.real) - CUBE_RADIUS, 0), offset.imag) <= CUBE_RADIUS:
                    met.append((abs(offset), index))
        return min(met)[1] if met else None

    def _put(self, robot: Robot, cube: complex) -> bool:
        """Leave a cube on the floor or in the receptacle, and say whether it was the receptacle."""
        received = self.room.receives(cube)
        if received:
            self._score(robot)
        else:
            self.cubes.append(cube)
        return received

    def _score(self, robot: Robot) -> None:
        self.gathered += 1
        self.fruitless_decisions = 0
        robot.cubes += 1
        robot.reward += SUCCESS_REWARD

    def _pay_for_carrying(self, robot: Robot) -> None:
        if robot.load is not None:
            # A carried cube may overhang a wall, so it counts as being where it would be set down.
            place = self.room.landing(robot.position, robot.tool)
            self._pay_progress(robot, robot.load, place)
            robot.load = place

    def _pay_progress(self, robot: Robot, before: complex, after: complex) -> None:
        if before == after:
            return
        goal = self.room.receptacle
        if self.progress == "straight":
            gain = abs(before - goal) - abs(after - goal)
        else:
            gain = robot.chart.distance(goal, before) - robot.chart.distance(goal, after)
        if math.isfinite(gain):  # a place with no known path has no distance to compare
            robot.reward += PROGRESS_REWARD * gain
