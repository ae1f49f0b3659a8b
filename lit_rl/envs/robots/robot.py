"""One robot's pose, load and running totals."""

import cmath
from dataclasses import dataclass

from lit_rl.envs.robots.bodies import BLADED, CUBE_RADIUS, NOSED, REACH
from lit_rl.envs.robots.chart import Chart
from lit_rl.envs.robots.motion import Motion


@dataclass(eq=False)
class Robot:
    kind: str
    mark: int  # its group's, on the overhead map
    position: complex
    heading: float  # radians anticlockwise from +x
    chart: Chart
    motion: Motion | None = None  # None while it is idle
    load: complex | None = None  # where its carried cube was when progress was last paid
    reward: float = 0.0
    cubes: int = 0
    distance: float = 0.0
    obstacle_collisions: int = 0
    robot_collisions: int = 0

    @property
    def facing(self) -> complex:
        return cmath.rect(1, self.heading)

    @property
    def tool(self) -> complex:
        return self.position + REACH * self.facing

    def footprint(self, mark: int, load_mark: int) -> list[tuple[complex, float, int]]:
        facing, shape = self.facing, BLADED if self.kind == "pushing" else NOSED
        discs = [(self.position + offset * facing, radius, mark) for offset, radius in shape]
        return discs if self.load is None else [*discs, (self.tool, CUBE_RADIUS, load_mark)]
