"""How a pusher shoves cubes: out along each contact's normal, and so along walls and into other cubes."""

import numpy as np

from lit_rl.envs.robots.bodies import BODY_RADIUS, CUBE_RADIUS, TOOL_TIP
from lit_rl.envs.robots.rooms import CORNER_RADIUS, CORNER_SPAN, Room, scaled

SLICE = 5  # simulation steps: 5 mm or 15°, so that nothing jumps over a cube
# To a cube, a pusher is a box whose front is the flat blade.
BOX_CENTRE = (TOOL_TIP - 0.03) / 2
BOX_HALF = complex(TOOL_TIP - BOX_CENTRE, BODY_RADIUS)
SLACK = 1e-6  # a cube that has been moved clear must not count as touching
LONGEST_CHAIN = 4


def shove(cubes: list[complex], positions: np.ndarray, facings: np.ndarray, room: Room) -> list[complex]:
    """Where the cubes lie after a pusher has passed through these poses, one for each step."""
    cubes = list(cubes)
    slices = np.arange(len(positions) - 1, 0, -SLICE)[::-1]
    facings = facings[slices]
    boxes = positions[slices] + BOX_CENTRE * facings
    while (first := _first_contact(cubes, boxes, facings)) is not None:
        for index in range(first, len(boxes)):
            if not _press(cubes, boxes.item(index), facings.item(index), room):
                break
        boxes, facings = boxes[index + 1 :], facings[index + 1 :]
    return cubes


def _first_contact(cubes: list[complex], boxes: np.ndarray, facings: np.ndarray) -> int | None:
    offsets = (np.array(cubes) - boxes[:, None]) * facings.conjugate()[:, None]
    ahead = np.maximum(np.abs(offsets.real) - BOX_HALF.real, 0)
    aside = np.maximum(np.abs(offsets.imag) - BOX_HALF.imag, 0)
    touching = (ahead * ahead + aside * aside < (CUBE_RADIUS - SLACK) ** 2).any(axis=1)
    return int(touching.argmax()) if touching.any() else None


def _press(cubes: list[complex], box: complex, facing: complex, room: Room) -> bool:
    """Move cubes out of the pusher at one pose, and say whether there were any."""
    touched, reach = False, abs(BOX_HALF) + CUBE_RADIUS
    for index, cube in enumerate(cubes):
        if abs(cube - box) < reach and (way_out := _out_of_box((cube - box) / facing, BOX_HALF)):
            touched = True
            _move(cubes, index, way_out * facing, room, ())
    return touched


def _move(cubes: list[complex], index: int, shift: complex, room: Room, behind: tuple[int, ...]) -> None:
    if room.receives(cubes[index]):  # it has left play
        return
    # A cube pinned to a wall is overrun. The cap keeps it from being squeezed through the wall.
    shift *= min(1, 0.9 * CUBE_RADIUS / abs(shift))
    cube = cubes[index] = _out_of_walls(cubes[index] + shift, room)
    if len(behind) + 1 < LONGEST_CHAIN:
        for other, place in enumerate(cubes):
            if 0 < (gap := abs(place - cube)) < 2 * CUBE_RADIUS - SLACK and other not in behind:
                _move(cubes, other, (place - cube) * (2 * CUBE_RADIUS / gap - 1), room, (*behind, index))


def _out_of_box(offset: complex, half: complex) -> complex:
    """The least shift that clears a cube of a box, given its offset from the box's centre."""
    x, y = abs(offset.real) - half.real, abs(offset.imag) - half.imag
    if max(x, y) >= CUBE_RADIUS - SLACK:
        return 0j
    if min(x, y) > 0:  # off a corner
        gap = abs(complex(x, y))
        shift = complex(x, y) * (CUBE_RADIUS / gap - 1) if gap < CUBE_RADIUS - SLACK else 0j
    else:
        shift = complex(CUBE_RADIUS - x, 0) if x > y else complex(0, CUBE_RADIUS - y)
    return scaled(shift, complex(1 if offset.real > 0 else -1, 1 if offset.imag > 0 else -1))


def _out_of_walls(cube: complex, room: Room) -> complex:
    for centre, half in room.walls:
        cube += _out_of_box(cube - centre, half)
    x, y = room.half.real - CUBE_RADIUS, room.half.imag - CUBE_RADIUS
    cube = complex(min(max(cube.real, -x), x), min(max(cube.imag, -y), y))
    for centre, diagonal in room.outer_corners + room.inner_corners:
        if CORNER_RADIUS - CUBE_RADIUS < (distance := abs(cube - centre)) < 2 * CORNER_RADIUS:
            offset = scaled(cube - centre, diagonal)
            if 0 < offset.real < CORNER_SPAN and 0 < offset.imag < CORNER_SPAN:
                cube = centre + (cube - centre) * (CORNER_RADIUS - CUBE_RADIUS) / distance
    return cube
