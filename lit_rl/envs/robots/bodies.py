"""The sizes of robots and cubes, and the marks that stand for them on a map.

Throughout the package, lengths are in metres and a point is a complex number x + iy. Multiplying by
a robot's `facing` then turns an offset in its own frame, ahead + i·left, into the room's.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

CUBE_RADIUS = 0.022
BODY_RADIUS = 0.04
PLANNING_RADIUS = 0.06  # how far planned paths keep from walls
TOOL_TIP = 0.052  # ahead of the robot's centre
REACH = TOOL_TIP + CUBE_RADIUS  # where a cube on the tool has its centre

ACTION_CHANNELS = {"lifting": 2, "pushing": 1, "throwing": 2, "rescue": 2}

# Drawn shapes, as (offset, radius) of discs. The tool shows which way a robot faces.
NOSED = ((0j, BODY_RADIUS), (TOOL_TIP - 0.016 + 0j, 0.016))
BLADED = ((0j, BODY_RADIUS), *((complex(TOOL_TIP - 0.016, left), 0.016) for left in (-0.024, 0.0, 0.024)))


class Mark(IntEnum):
    """What a pixel of the overhead map shows, in eighths. Later groups of robots count upwards."""

    UNSEEN = 0
    FLOOR = 1
    OBSTACLE = 2
    RECEPTACLE = 3
    CUBE = 4
    FIRST_GROUP = 5


class Discs(NamedTuple):
    """Things to draw, in drawing order. Each field is `[disc]`."""

    centres: np.ndarray
    radii: np.ndarray
    marks: np.ndarray

    @classmethod
    def of(cls, rows: list[tuple[complex, float, int]]) -> Discs:
        centres, radii, marks = zip(*rows, strict=True) if rows else ((), (), ())
        return cls(np.array(centres, complex), np.array(radii, float), np.array(marks, np.uint8))

    def where(self, keep: np.ndarray) -> Discs:
        return Discs(*(field[keep] for field in self))

    def followed_by(self, other: Discs) -> Discs:
        return Discs(*map(np.concatenate, zip(self, other, strict=True)))
