"""What a robot's forward camera takes in: a 90° fan of rays that stop at walls."""

import numpy as np

from lit_rl.envs.robots.floor import Floor

RANGE = 1.0
RAYS = 96
STRIDE = 0.02  # less than the thinnest wall
# Evenly spaced in left / ahead, so that the ray through a point is found without trigonometry.
SLOPES = 1 + 1j * np.linspace(-1, 1, RAYS)
DEPTHS = np.arange(1, round(RANGE / STRIDE) + 1) * STRIDE
FAN = ((SLOPES / np.abs(SLOPES))[:, None] * DEPTHS).astype(np.complex64)


class View:
    def __init__(self, floor: Floor, position: complex, facing: complex) -> None:
        self.position, self.facing = position, facing
        stopped = floor.solid.take(floor.cells(position + facing * FAN))
        stopped[:, -1] = True
        # Half a cell further, so that the face of a wall is itself seen.
        self.depths = np.minimum(DEPTHS[stopped.argmax(axis=1)] + 0.5 / floor.pixels_per_metre, RANGE)

    def shows(self, points: np.ndarray) -> np.ndarray:
        offsets = (points - self.position) * self.facing.conjugate()
        shown = offsets.real > np.abs(offsets.imag)
        offsets = offsets[shown]
        rays = ((offsets.imag / offsets.real + 1) * ((RAYS - 1) / 2) + 0.5).astype(np.intp)
        shown[shown] = np.abs(offsets) <= self.depths[rays]
        return shown
