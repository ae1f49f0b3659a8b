"""The room from above, as an RGB picture."""

import math
from functools import lru_cache
from itertools import pairwise

import numpy as np

from lit_rl.envs.robots.bodies import BODY_RADIUS, CUBE_RADIUS, TOOL_TIP
from lit_rl.envs.robots.robot import Robot
from lit_rl.envs.robots.rooms import RECEPTACLE_SIDE, Room
from lit_rl.envs.robots.world import World

Colour = tuple[float, float, float]

SCALE = 448  # pixels a metre; with the border, both sizes of room give sides that are multiples of 16
BORDER = 16
FLOOR, WALL, RECEPTACLE = (245, 243, 238), (62, 68, 80), (176, 220, 184)
CUBE, CUBE_EDGE = (250, 196, 60), (150, 105, 10)
ROBOTS = {
    "lifting": (40, 110, 200),
    "pushing": (130, 80, 180),
    "throwing": (20, 150, 140),
    "rescue": (214, 70, 60),
}


def picture(world: World) -> np.ndarray:
    """`[height, width, 3]` bytes, with +y up. Lines show where each robot is going."""
    points, background = _background(world.room)
    canvas = Canvas(background.copy(), points)
    for robot in world.robots:
        if robot.motion:
            red, green, blue = ((part + 255) / 2 for part in ROBOTS[robot.kind])
            path = robot.motion.path_ahead()
            for start, end in pairwise(path):
                canvas.stroke(start, end, 0.003, (red, green, blue))
            canvas.disc(path[-1], 0.009, ROBOTS[robot.kind])
    for robot in world.robots:
        _draw_robot(canvas, robot)
    for cube in world.cubes + [robot.tool for robot in world.robots if robot.load is not None]:
        canvas.disc(cube, CUBE_RADIUS, CUBE_EDGE)
        canvas.disc(cube, CUBE_RADIUS - 0.003, CUBE)
    return canvas.image


class Canvas:
    """An image, and the place in the room of each of its pixels."""

    def __init__(self, image: np.ndarray, points: np.ndarray) -> None:
        self.image, self.points = image, points

    def disc(self, centre: complex, radius: float, colour: Colour) -> None:
        self.stroke(centre, centre, radius, colour)

    def stroke(self, start: complex, end: complex, radius: float, colour: Colour) -> None:
        ends = (np.array([start, end]) - self.points[0, 0]) * SCALE
        pad = math.ceil(radius * SCALE) + 2
        rows, columns = (
            slice(max(0, int(along.min()) - pad), max(0, int(along.max()) + pad))
            for along in (-ends.imag, ends.real)
        )
        offsets = self.points[rows, columns] - start
        if end != start:
            offsets -= (end - start) * (offsets / (end - start)).real.clip(0, 1)
        _blend(self.image[rows, columns], radius - np.abs(offsets), colour)


def _draw_robot(canvas: Canvas, robot: Robot) -> None:
    tip = robot.position + (TOOL_TIP - 0.005) * robot.facing
    half_width = 1j * robot.facing * (BODY_RADIUS - 0.005 if robot.kind == "pushing" else 0.012)
    canvas.stroke(robot.position, tip, 0.005, WALL)
    canvas.stroke(tip - half_width, tip + half_width, 0.005, WALL)
    canvas.disc(robot.position, BODY_RADIUS, ROBOTS[robot.kind])
    canvas.disc(robot.position + 0.02 * robot.facing, 0.008, FLOOR)


@lru_cache(maxsize=2)
def _background(room: Room) -> tuple[np.ndarray, np.ndarray]:
    width, height = (round(2 * half * SCALE) + 2 * BORDER for half in (room.half.real, room.half.imag))
    x, y = np.arange(width) + 0.5 - width / 2, height / 2 - 0.5 - np.arange(height)
    points = (x + 1j * y[:, None]) / SCALE
    image = np.full((height, width, 3), FLOOR, np.uint8)
    if room.has_receptacle:
        gap = room.half - points
        _blend(image, RECEPTACLE_SIDE - np.maximum(gap.real, gap.imag), RECEPTACLE)
    _blend(image, 0.5 / SCALE - room.clearance(points), WALL)
    return points, image


def _blend(image: np.ndarray, depth: np.ndarray, colour: Colour) -> None:
    """Paint a shape with a smooth edge, given how far inside it each pixel is."""
    cover = (depth * SCALE + 0.5).clip(0, 1)[..., None]
    image[:] = (image + cover * (np.array(colour) - image)).round()
