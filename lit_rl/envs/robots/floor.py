"""A room as a grid of cells."""

import math

import numpy as np

from lit_rl.envs.robots.bodies import PLANNING_RADIUS, Mark
from lit_rl.envs.robots.rooms import RECEPTACLE_SIDE, Room
from lit_rl.envs.robots.routes import Routes

MARGIN = 3  # cells of outer wall; the last of them stands for everything beyond


class Floor:
    """The true map. Arrays are `[cell]`, with rows along y and columns along x."""

    def __init__(self, room: Room, pixels_per_metre: float) -> None:
        self.room, self.pixels_per_metre = room, pixels_per_metre
        self.rows = 2 * (math.ceil(room.half.imag * pixels_per_metre) + MARGIN)
        self.columns = 2 * (math.ceil(room.half.real * pixels_per_metre) + MARGIN)
        x, y = (np.arange(count) + 0.5 - count / 2 for count in (self.columns, self.rows))
        self.centres = (x + 1j * y[:, None]).ravel() / pixels_per_metre
        outer, inner = room.outer_clearance(self.centres), room.inner_clearance(self.centres)
        self.inner_wall = inner <= 0
        self.near_inner_wall = inner < PLANNING_RADIUS
        self.solid = self.inner_wall | (outer <= 0)
        self.marks = np.full(self.centres.size, Mark.FLOOR, np.uint8)
        if room.has_receptacle:
            gap = room.half - self.centres
            self.marks[np.maximum(gap.real, gap.imag) < RECEPTACLE_SIDE] = Mark.RECEPTACLE
        self.marks[self.solid] = Mark.OBSTACLE
        self.open_routes = self.routes(outer >= PLANNING_RADIUS)  # as if there were no inner wall

    def routes(self, free: np.ndarray) -> Routes:
        return Routes(free.reshape(self.rows, self.columns), 1 / self.pixels_per_metre)

    def cells(self, points: np.ndarray) -> np.ndarray:
        """The cell under each point. Points beyond the grid take its border."""
        row = np.minimum(np.maximum(points.imag * self.pixels_per_metre + self.rows / 2, 0), self.rows - 1)
        column = np.maximum(points.real * self.pixels_per_metre + self.columns / 2, 0)
        return row.astype(np.intp) * self.columns + np.minimum(column, self.columns - 1).astype(np.intp)

    def inside_border(self) -> np.ndarray:
        """Every cell but those of the border."""
        return np.arange(self.centres.size).reshape(self.rows, self.columns)[1:-1, 1:-1].ravel()

    def around(self, cells: np.ndarray, radius: float) -> np.ndarray:
        """The cells that a wall in any of `cells` could bring within `radius`, with repeats."""
        reach = radius * self.pixels_per_metre + 1.5
        span = np.arange(-int(reach), int(reach) + 1)
        offsets = (span[:, None] * self.columns + span)[np.hypot(span[:, None], span) <= reach]
        return (cells[:, None] + offsets).clip(0, self.centres.size - 1)
