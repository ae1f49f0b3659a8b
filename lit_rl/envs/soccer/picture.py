"""Draws a game of Soccer."""

from functools import cache

import numpy as np

from lit_rl.envs.soccer.rules import FULL_ENERGY, LEFT_GOALS, PITCH, RIGHT_GOALS, SIZE, Cell, Player

CELL_PIXELS = 32  # video encoders want sides that are a multiple of 16

WALL, GRASS, DARK_GRASS = (38, 42, 48), (74, 148, 84), (66, 138, 76)
AGENT, AGENT_GOAL = (30, 90, 230), (150, 180, 245)
OPPONENT, OPPONENT_GOAL = (220, 45, 45), (245, 165, 160)
BALL, ENERGY = (255, 255, 255), (255, 215, 60)


def draw(agent: Player, opponent: Player) -> np.ndarray:
    """`[height, width, 3]` bytes. A goal is a pale shade of its defender, and a bar shows each energy."""
    picture = _empty_pitch().copy()
    for player, colour in ((agent, AGENT), (opponent, OPPONENT)):
        square = _square(picture, player.cell)
        square[_disc(radius=13)] = colour
        if player.has_ball:
            square[_disc(radius=6)] = BALL
        square[-3:, : round(CELL_PIXELS * player.energy / FULL_ENERGY)] = ENERGY
    return picture


@cache
def _empty_pitch() -> np.ndarray:
    picture = np.full((SIZE * CELL_PIXELS, SIZE * CELL_PIXELS, 3), WALL, np.uint8)
    for cell in PITCH:
        _square(picture, cell)[:] = DARK_GRASS if sum(cell) % 2 else GRASS
    for goals, colour in ((LEFT_GOALS, AGENT_GOAL), (RIGHT_GOALS, OPPONENT_GOAL)):
        for cell in goals:
            _square(picture, cell)[:] = colour
    return picture


def _square(picture: np.ndarray, cell: Cell) -> np.ndarray:
    top, left = cell[0] * CELL_PIXELS, cell[1] * CELL_PIXELS
    return picture[top : top + CELL_PIXELS, left : left + CELL_PIXELS]


def _disc(radius: int) -> np.ndarray:
    offsets = np.arange(CELL_PIXELS) - (CELL_PIXELS - 1) / 2
    return np.hypot(offsets[:, None], offsets) <= radius
