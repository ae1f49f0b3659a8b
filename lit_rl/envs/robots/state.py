"""The state channels: what a robot is shown when it decides."""

from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np

from lit_rl.envs.robots.bodies import Discs, Mark
from lit_rl.envs.robots.motion import Motion
from lit_rl.envs.robots.robot import Robot
from lit_rl.envs.robots.window import Window
from lit_rl.envs.robots.world import World

MARK_NAMES = ("overhead", "robots")
FULL_MARK = 8
DISTANCE_SCALE = 0.25
OFFSET_SCALE = 0.025
INTENTIONS = ("ramp", "binary", "line", "circle", "blank")
PLANES_PER_ROBOT = {"spatial": ("target",), "nonspatial": ("target_right", "target_ahead")}


@dataclass(frozen=True)
class StateChannels:
    window: Window
    robot_count: int
    has_receptacle: bool
    straight_distance: bool
    history: bool
    intention: str | None
    intention_channels: str | None
    separate_intention: bool

    @cached_property
    def field_names(self) -> tuple[str, ...]:
        present = {
            "receptacle_straight_distance": self.straight_distance,
            "receptacle_distance": self.has_receptacle,
            "robot_distance": True,
            "history": self.history,
            "intention": self.intention is not None and not self.separate_intention,
        }
        planes = PLANES_PER_ROBOT[self.intention_channels] if self.intention_channels else ()
        per_robot = [f"{plane}_{rank}" for rank in range(1, self.robot_count) for plane in planes]
        return (*(name for name, wanted in present.items() if wanted), *per_robot)

    @cached_property
    def parts(self) -> dict[str, tuple[str, ...]]:
        """The channels of each array of real numbers."""
        return {"fields": self.field_names} | (
            {"intention": ("intention",)} if self.separate_intention else {}
        )

    def observe(self, world: World, robot: Robot) -> dict[str, np.ndarray]:
        size, points = self.window.size, self.window.points(robot)
        cells = world.floor.cells(points)
        arrays = {part: np.zeros((len(names), size * size), np.float32) for part, names in self.parts.items()}
        planes = dict(zip(chain(*self.parts.values()), chain(*arrays.values()), strict=True))
        goal, chart = world.room.receptacle, robot.chart
        if self.straight_distance:
            _draw_distances(planes["receptacle_straight_distance"], np.abs(points - goal))
        if self.has_receptacle:
            _draw_distances(planes["receptacle_distance"], chart.tree(goal).filled.take(cells))
        _draw_distances(planes["robot_distance"], chart.tree(robot.position).filled.take(cells))
        others = [other for other in world.robots if other is not robot]
        for rank, other in enumerate(sorted(others, key=lambda one: abs(one.position - robot.position)), 1):
            if other.motion:
                self._draw_motion(planes, robot, other.motion, rank)
        arrays = {"marks": self._marks(world, robot, cells), **arrays}
        return {part: array.reshape(-1, size, size) for part, array in arrays.items()}

    def _marks(self, world: World, robot: Robot, cells: np.ndarray) -> np.ndarray:
        marks = np.zeros((len(MARK_NAMES), len(cells)), np.uint8)
        marks[0] = robot.chart.marks.take(cells)
        if world.full_observation:
            overhead = world.things(world.robots)
        else:
            overhead = Discs.of(robot.footprint(robot.mark, Mark.CUBE)).followed_by(robot.chart.sightings)
        footprints = []
        for other in world.robots:
            is_empty_lifter = other.kind == "lifting" and other.load is None
            footprints += other.footprint(FULL_MARK // 2 if is_empty_lifter else FULL_MARK, FULL_MARK)
        discs = overhead.followed_by(Discs.of(footprints))
        layers = (np.arange(len(discs.marks)) >= len(overhead.marks)).astype(np.intp)
        self.window.draw_discs(marks, robot, discs, layers)
        return marks

    def _draw_motion(self, planes: dict[str, np.ndarray], robot: Robot, motion: Motion, rank: int) -> None:
        """Show `robot` what its `rank`th nearest teammate is doing."""
        draw, ahead, target = self.window.draw_path, motion.path_ahead(), motion.path[-1]
        if self.history:
            draw(planes["history"], robot, motion.path_behind(), fade=1)
        if self.intention not in (None, "blank"):
            path = {"line": [ahead[0], target], "circle": [target]}.get(self.intention, ahead)
            draw(planes["intention"], robot, path, fade=1 if self.intention == "ramp" else 0)
        if self.intention_channels == "spatial":
            draw(planes[f"target_{rank}"], robot, [target], fade=0)
        elif self.intention_channels == "nonspatial":
            offset = OFFSET_SCALE * (target - robot.position) / robot.facing
            planes[f"target_right_{rank}"][:], planes[f"target_ahead_{rank}"][:] = -offset.imag, offset.real


def _draw_distances(plane: np.ndarray, distances: np.ndarray) -> None:
    plane[:] = DISTANCE_SCALE * (distances - distances.min())
