"""The six rooms: their walls, their receptacle, and where things start."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lit_rl.envs.robots.bodies import CUBE_RADIUS, PLANNING_RADIUS, REACH

ROOMS = ("small_empty", "small_divider", "large_empty", "large_doors", "large_tunnels", "large_rooms")
RECEPTACLE_SIDE = 0.15
CORNER_RADIUS = 0.1
CORNER_SPAN = CORNER_RADIUS + 0.02  # a rounded corner's claim reaches a little way into its walls
DIAGONALS = (1 + 1j, -1 + 1j, -1 - 1j, 1 - 1j)


class Wall(NamedTuple):
    centre: complex
    half: complex  # half its extent along x, and along y


class Corner(NamedTuple):
    """A concave corner, rounded so that pushed cubes slide through it."""

    centre: complex  # of the arc
    diagonal: complex  # ±1 ± i, from there into the corner

    @classmethod
    def at(cls, point: complex, diagonal: complex) -> Corner:
        return cls(point - CORNER_RADIUS * diagonal, diagonal)


@dataclass(frozen=True)
class Room:
    """A room centred on the origin. Clearances are distances to a wall, and not positive inside one."""

    half: complex
    cube_count: int
    has_receptacle: bool
    walls: tuple[Wall, ...] = ()
    inner_corners: tuple[Corner, ...] = ()
    robot_side: complex = 0j  # the direction from the first wall to where robots start, if they have a side

    @cached_property
    def outer_corners(self) -> tuple[Corner, ...]:
        rounded = DIAGONALS[1:] if self.has_receptacle else DIAGONALS
        return tuple(Corner.at(scaled(self.half, diagonal), diagonal) for diagonal in rounded)

    @property
    def receptacle(self) -> complex:
        return self.half - RECEPTACLE_SIDE / 2 * (1 + 1j)

    def receives(self, cube: complex) -> bool:
        gap = self.half - cube
        return self.has_receptacle and max(gap.real, gap.imag) <= RECEPTACLE_SIDE - CUBE_RADIUS

    def outer_clearance(self, points: np.ndarray) -> np.ndarray:
        # Folded into one quadrant, where the outline is a box with one rounded corner.
        x = np.abs(points.real) - (self.half.real - CORNER_RADIUS)
        y = np.abs(points.imag) - (self.half.imag - CORNER_RADIUS)
        rounded = np.minimum(x, y) > 0
        if self.has_receptacle:
            rounded &= np.minimum(points.real, points.imag) < 0
        return CORNER_RADIUS - np.where(rounded, np.sqrt(x * x + y * y), np.maximum(x, y))

    def inner_clearance(self, points: np.ndarray) -> np.ndarray:
        clearance = np.full(points.shape, math.inf)
        for centre, half in self.walls:
            x = np.maximum(np.abs(points.real - centre.real) - half.real, 0)
            y = np.maximum(np.abs(points.imag - centre.imag) - half.imag, 0)
            clearance = np.minimum(clearance, np.sqrt(x * x + y * y))
        for centre, diagonal in self.inner_corners:
            # Turned so that the corner lies in the first quadrant.
            offset = (points - centre) * ((1 + 1j) / diagonal)
            x, y = offset.real, offset.imag
            inside = (np.minimum(x, y) > 0) & (np.maximum(x, y) < CORNER_SPAN)
            clearance[inside] = np.minimum(clearance[inside], CORNER_RADIUS - np.abs(offset[inside]))
        return clearance

    def clearance(self, points: np.ndarray) -> np.ndarray:
        return np.minimum(self.outer_clearance(points), self.inner_clearance(points))

    def landing(self, start: complex, end: complex) -> complex:
        """Where a cube sent from a clear `start` towards `end` stops."""
        points = start + (end - start) * (np.arange(65) / 64)
        blocked = self.clearance(points) < CUBE_RADIUS
        return complex(points[blocked.argmax() - 1]) if blocked.any() else end

    def spawn(self, robots: int, rng: np.random.Generator) -> tuple[list[complex], list[complex]]:
        """Places for the robots and for the cubes, with nothing touching."""
        places: list[complex] = []
        cubes: list[complex] = []
        while len(places) < robots:
            for point in self._candidates(PLANNING_RADIUS, self.robot_side, rng):
                if len(places) < robots and _apart(point, places, 0.09):
                    places.append(point)
        while len(cubes) < self.cube_count:
            for point in self._candidates(CUBE_RADIUS, -self.robot_side, rng):
                wanted = len(cubes) < self.cube_count and not self.receives(point)
                if wanted and _apart(point, cubes, 2 * CUBE_RADIUS) and _apart(point, places, REACH + 0.015):
                    cubes.append(point)
        return places, cubes

    def _candidates(self, radius: float, side: complex, rng: np.random.Generator) -> list[complex]:
        x, y = rng.uniform(-1, 1, (2, 32))
        points = x * self.half.real + 1j * y * self.half.imag
        keep = self.clearance(points) >= radius
        if side:
            keep &= ((points - self.walls[0].centre) / side).real > 0
        return points[keep].tolist()


def draw_room(name: str, has_receptacle: bool, rng: np.random.Generator) -> Room:
    """One episode's room, with its walls placed at random."""
    half, cubes = (0.5 + 0.25j, 10) if name.startswith("small") else (0.5 + 0.5j, 20)
    if name == "small_divider":
        divider = Wall(complex(rng.uniform(-0.1, 0.1)), complex(0.025, half.imag - 0.16))
        return Room(half, cubes, has_receptacle, (divider,), robot_side=1)
    if name == "large_doors":
        return Room(half, cubes, has_receptacle, *_wall_with_gaps(0.05, 0.1, rng), robot_side=1j)
    if name == "large_tunnels":
        return Room(half, cubes, has_receptacle, *_wall_with_gaps(0.25, 0.05, rng), robot_side=1j)
    if name == "large_rooms":
        return Room(half, cubes, has_receptacle, *_cross(rng))
    return Room(half, cubes, has_receptacle)


def scaled(point: complex, factors: complex) -> complex:
    """Each coordinate times its own factor."""
    return complex(point.real * factors.real, point.imag * factors.imag)


def _wall_with_gaps(
    thickness: float, spread: float, rng: np.random.Generator
) -> tuple[tuple[Wall, ...], tuple[Corner, ...]]:
    y, gap = rng.uniform(-spread, spread), 0.197 + rng.uniform(-0.05, 0.05)
    spans = [(-0.5, -gap - 0.09), (-gap + 0.09, gap - 0.09), (gap + 0.09, 0.5)]
    walls = (Wall(complex((a + b) / 2, y), complex(b - a, thickness) / 2) for a, b in spans)
    corners = (Corner.at(1j * y + scaled(0.5 - 0.5j * thickness, way), way) for way in DIAGONALS)
    return tuple(walls), tuple(corners)


def _cross(rng: np.random.Generator) -> tuple[tuple[Wall, ...], tuple[Corner, ...]]:
    x, y = rng.uniform(-0.05, 0.05, 2).tolist()
    walls = Wall(complex(x, 0), 0.025 + 0.32j), Wall(complex(0, y), 0.32 + 0.025j)
    return walls, tuple(Corner.at(complex(x, y) - 0.025 * way, way) for way in DIAGONALS)


def _apart(point: complex, others: list[complex], distance: float) -> bool:
    return all(abs(point - other) >= distance for other in others)
