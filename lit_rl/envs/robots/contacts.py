"""The search for the next collision between robots."""

from itertools import combinations, product

import numpy as np

from lit_rl.envs.robots.bodies import BODY_RADIUS, CUBE_RADIUS, REACH
from lit_rl.envs.robots.motion import DRIVE_SPEED, Motion
from lit_rl.envs.robots.robot import Robot

LONGEST_TOUCH = 2 * (REACH + CUBE_RADIUS)  # between the centres of two robots whose cubes meet


def first_collision(moving: dict[Robot, Motion], steps: int) -> tuple[int, set[Robot]]:
    """The step of the first collision within `steps` and the robots in it, or `steps` and no robot."""
    colliding: set[Robot] = set()
    for one, other in combinations(moving, 2):
        if abs(one.position - other.position) > LONGEST_TOUCH + 2 * DRIVE_SPEED * steps:
            continue
        pairs = product(_parts(one, moving[one], steps), _parts(other, moving[other], steps))
        for (track, radius), (other_track, other_radius) in pairs:
            gaps = np.abs(track - other_track)
            # Only while they close in, so that robots which touch can part.
            hits = gaps[1:] < np.minimum(gaps[:-1] - 1e-9, radius + other_radius)
            step = int(hits.argmax()) + 1
            if hits[step - 1] and step <= steps:
                # Of two that touch already, only one that presses is stopped, so the other can get away.
                pressing = {one: _presses(track, other_track), other: _presses(other_track, track)}
                stopped = {robot for robot in pressing if pressing[robot] and step == 1} or {one, other}
                colliding = stopped | (colliding if step == steps else set())
                steps = step
    return steps, colliding


def _presses(track: np.ndarray, other_track: np.ndarray) -> bool:
    return abs(track[1] - other_track[0]) < abs(track[0] - other_track[0]) - 1e-9


def _parts(robot: Robot, motion: Motion, steps: int) -> list[tuple[np.ndarray, float]]:
    coming = motion.coming(steps)
    parts = [(motion.positions[coming], BODY_RADIUS)]
    if robot.load is not None:
        parts.append((motion.positions[coming] + REACH * motion.facings(coming), CUBE_RADIUS))
    return parts
