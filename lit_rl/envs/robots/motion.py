"""An action laid out in time: a robot's pose at each of its simulation steps."""

import cmath
import math
from itertools import pairwise

import numpy as np

from lit_rl.envs.robots.bodies import BODY_RADIUS, REACH
from lit_rl.envs.robots.rooms import Room

DRIVE_SPEED = 0.001  # metres a step
TURN_SPEED = math.radians(3)
STEP_LIMIT = 3200


class Motion:
    """Turn, then drive, along each leg of `path`, and stop with the tool over its last point.

    The whole drive is known in advance, so that the next contact is found by comparing arrays.
    """

    def __init__(self, path: list[complex], heading: float, room: Room) -> None:
        self.path = path
        self.step = 0
        self.uses_tool = False
        self.leg_ends: list[int] = []
        keys = [(0, path[0], heading)]
        for number, (start, end) in enumerate(pairwise(path), 2):
            turn = math.remainder(cmath.phase(end - start) - heading, math.tau) if end != start else 0.0
            heading += turn
            stop = end - cmath.rect(REACH, heading) if number == len(path) else end
            turned = keys[-1][0] + _steps(turn, TURN_SPEED)
            # At least a step, or one robot could act for ever while the others stand still.
            self.leg_ends.append(turned + max(1, _steps(abs(stop - start), DRIVE_SPEED)))
            keys += [(turned, start, heading), (self.leg_ends[-1], stop, heading)]
        times, positions, headings = zip(*keys, strict=True)
        steps = np.arange(min(times[-1], STEP_LIMIT) + 1.0)
        self.final_pose = positions[-1], heading
        self.positions = np.interp(steps, times, positions)
        self.headings = np.interp(steps, times, headings)
        blocked = room.clearance(self.positions) < BODY_RADIUS
        blocked[0] = False
        self.hits_wall = bool(blocked.any())
        self.arrives = not self.hits_wall and times[-1] <= STEP_LIMIT
        if self.hits_wall:
            contact = int(blocked.argmax())
            self.positions, self.headings = self.positions[: contact + 1], self.headings[: contact + 1]
            self.positions[contact] = self.positions[contact - 1]

    @property
    def steps_left(self) -> int:
        return len(self.positions) - 1 - self.step

    def facings(self, steps: slice = slice(None)) -> np.ndarray:
        return np.exp(1j * self.headings[steps])

    def finish_with_tool(self, steps: int) -> None:
        """Stand for `steps` on arrival, and then use the tool."""
        if self.arrives and len(self.positions) - 1 + steps <= STEP_LIMIT:
            self.uses_tool = True
            self.wait(steps)

    def wait(self, steps: int) -> None:
        """Hold the last pose for `steps` more."""
        self.positions = np.concatenate([self.positions, self.positions[-1:].repeat(steps)])
        self.headings = np.concatenate([self.headings, self.headings[-1:].repeat(steps)])

    def coming(self, steps: int) -> slice:
        """The present pose and the next `steps`."""
        return slice(self.step, self.step + steps + 1)

    def path_ahead(self) -> list[complex]:
        return [self.positions.item(self.step), *self.path[self._leg() + 1 :]]

    def path_behind(self) -> list[complex]:
        return [self.positions.item(self.step), *self.path[self._leg() :: -1]]

    def _leg(self) -> int:
        return sum(end <= self.step for end in self.leg_ends[:-1])


def _steps(amount: float, speed: float) -> int:
    return math.ceil(abs(amount) / speed - 1e-6)  # rounding error must not cost a step
