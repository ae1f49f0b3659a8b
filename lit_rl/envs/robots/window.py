"""The square of pixels centred on a robot with its heading up, in which it sees and acts."""

import math
from itertools import pairwise

import numpy as np

from lit_rl.envs.robots.bodies import BODY_RADIUS, Discs
from lit_rl.envs.robots.robot import Robot

SMALLEST_RADIUS = 0.71  # pixels: any disc this large covers the centre of one
DILATION = np.array([0, 1, -1, 1j, -1j])


class Window:
    """Images are flat, `[size * size]`, row by row from the top left."""

    def __init__(self, size: int, pixels_per_metre: float) -> None:
        self.size, self.pixels_per_metre = size, pixels_per_metre
        span = (size / 2 - 0.5 - np.arange(size)) / pixels_per_metre
        self.offsets = (span[:, None] + 1j * span).ravel()  # of each pixel's centre, ahead + i·left
        reach = math.ceil(max(BODY_RADIUS * pixels_per_metre, SMALLEST_RADIUS) - 0.5)
        near = np.arange(-reach, reach + 1)
        self.stencil = (near[:, None] + 1j * near).ravel()

    def points(self, robot: Robot) -> np.ndarray:
        """The place in the room of each pixel's centre."""
        return robot.position + robot.facing * self.offsets

    def draw_discs(self, image: np.ndarray, robot: Robot, discs: Discs, layers: np.ndarray) -> None:
        """Mark the pixels whose centres the discs cover, each disc on its own layer of `image`."""
        centres = self._coordinates(robot, discs.centres)
        nearest = centres.round()
        radii = np.maximum(discs.radii * self.pixels_per_metre, SMALLEST_RADIUS)
        disc, spot = np.nonzero(np.abs((nearest - centres)[:, None] + self.stencil) <= radii[:, None])
        pixels, inside = self._pixels(nearest[disc] + self.stencil[spot])
        disc = disc[inside]
        image[layers[disc], pixels] = discs.marks[disc]

    def draw_path(self, image: np.ndarray, robot: Robot, path: list[complex], fade: float) -> None:
        """Raise `image` to 1 − `fade` × the distance along the path, on it and one pixel around."""
        along = [0.0]
        for start, end in pairwise(path):
            along.append(along[-1] + abs(end - start))
        count = int(1.5 * along[-1] * self.pixels_per_metre) + 1
        distances = np.arange(count + 1) * (along[-1] / count)
        nearest = self._coordinates(robot, np.interp(distances, along, path)).round()
        pixels, inside = self._pixels((nearest[:, None] + DILATION).ravel())
        np.maximum.at(image, pixels, (1 - fade * distances).astype(image.dtype).repeat(len(DILATION))[inside])

    def _coordinates(self, robot: Robot, points: np.ndarray) -> np.ndarray:
        """Row + i·column, whole at the centres of pixels."""
        return (self.size - 1) / 2 * (1 + 1j) - (points - robot.position) * (
            self.pixels_per_metre / robot.facing
        )

    def _pixels(self, coordinates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The numbers of the pixels that are in the window, and which those are."""
        row, column = coordinates.real, coordinates.imag
        inside = (np.minimum(row, column) >= 0) & (np.maximum(row, column) < self.size)
        return (row * self.size + column)[inside].astype(np.intp), inside
