"""The pitch, and what one pair of simultaneous moves does. Cells are (row, column), from the top left."""

from dataclasses import dataclass
from itertools import product

Cell = tuple[int, int]
Cells = frozenset[Cell]

SIZE = 17
PITCH: Cells = frozenset(product(range(2, 15), range(2, 15)))
UPPER_ROWS, LOWER_ROWS = (2, 3, 4), (12, 13, 14)
LEFT_GOALS: Cells = frozenset(product(UPPER_ROWS + LOWER_ROWS, (0, 1)))
RIGHT_GOALS: Cells = frozenset(product(UPPER_ROWS + LOWER_ROWS, (15, 16)))

_STEPS = ((-1, 0), (0, 1), (1, 0), (0, -1))
_DIAGONAL_DASHES = ((-1, -1), (-1, 1), (1, -1), (1, 1))
_STRAIGHT_DASHES = ((-2, 0), (0, 2), (2, 0), (0, -2))
MOVES = (*_STEPS, (0, 0), *_DIAGONAL_DASHES, *_STRAIGHT_DASHES)
HOLD = 4  # steps come before it, and dashes after it
_WHEN_TIRED = (0, 1, 2, 3, HOLD, HOLD, HOLD, HOLD, HOLD, 0, 1, 2, 3)

FULL_ENERGY = 2.0
DASH_ENERGY = 1.0


@dataclass(slots=True)
class Player:
    cell: Cell
    attacks: Cells
    has_ball: bool
    energy: float = FULL_ENERGY


def kick_off(agent_has_ball: bool) -> tuple[Player, Player]:
    """The agent and its opponent."""
    return Player((8, 2), RIGHT_GOALS, agent_has_ball), Player((8, 14), LEFT_GOALS, not agent_has_ball)


def moved(cell: Cell, action: int) -> Cell:
    down, right = MOVES[action]
    return cell[0] + down, cell[1] + right


def play(carrier: Player, carrier_action: int, chaser: Player, chaser_action: int) -> bool:
    """Moves both players, and tells whether the carrier scored. After a goal only the carrier has moved."""
    carrier_action, carrier_aim = _attempt(carrier, carrier_action)
    if carrier_aim in carrier.attacks:
        carrier.cell = carrier_aim
        return True
    chaser_action, chaser_aim = _attempt(chaser, chaser_action)
    if carrier_aim not in PITCH:
        carrier_action, carrier_aim = HOLD, carrier.cell
    if chaser_aim not in PITCH:
        chaser_action, chaser_aim = HOLD, chaser.cell
    if carrier_aim != chaser_aim:
        carrier.cell, chaser.cell = carrier_aim, chaser_aim
    else:
        carrier.has_ball, chaser.has_ball = False, True
        if chaser_aim != carrier.cell:
            chaser.cell = chaser_aim
    _update_energy(carrier, carrier_action)
    _update_energy(chaser, chaser_action)
    return False


def _attempt(player: Player, action: int) -> tuple[int, Cell]:
    """The action that the player has the energy for, and where it leads."""
    if player.energy < DASH_ENERGY:
        action = _WHEN_TIRED[action]
    return action, moved(player.cell, action)


def _update_energy(player: Player, action: int) -> None:
    if action > HOLD:
        player.energy -= DASH_ENERGY
    else:
        gain = (1.0 if action == HOLD else 0.5) - (0.5 if player.has_ball else 0.0)
        player.energy = min(player.energy + gain, FULL_ENERGY)
