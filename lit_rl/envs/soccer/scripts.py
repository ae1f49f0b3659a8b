"""The scripted opponents. Each attacks the left goals and defends the right ones."""

from bisect import bisect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import accumulate, product

import numpy as np

from lit_rl.envs.soccer.rules import (
    DASH_ENERGY,
    HOLD,
    LEFT_GOALS,
    LOWER_ROWS,
    MOVES,
    PITCH,
    RIGHT_GOALS,
    UPPER_ROWS,
    Cell,
    Cells,
    Player,
    moved,
)
from lit_rl.errors import SetupError

Probabilities = tuple[float, ...]  # one for each action

ACTIONS = range(len(MOVES))
NEAR = 4  # a script dashes and evades only when its rival is this close
TACKLE_RANGE = 2
EVASION_WEIGHT = 1.5

UPPER_MOUTH: Cells = frozenset(product(UPPER_ROWS, [1]))
LOWER_MOUTH: Cells = frozenset(product(LOWER_ROWS, [1]))
OWN_UPPER_MOUTH: Cells = frozenset(product(UPPER_ROWS, [15]))
OWN_LOWER_MOUTH: Cells = frozenset(product(LOWER_ROWS, [15]))
_NOT_WALL = PITCH | LEFT_GOALS | RIGHT_GOALS


class Script:
    """An opponent whose move depends only on both cells, the ball, and whether it has the energy to dash."""

    def probabilities(self, cell: Cell, rival: Cell, has_ball: bool, can_dash: bool) -> Probabilities:
        raise NotImplementedError

    def act(self, player: Player, rival: Player, random: np.random.Generator) -> int:
        bounds = _cumulative(self, player.cell, rival.cell, player.has_ball, player.energy >= DASH_ENERGY)
        return bisect(bounds, random.random() * bounds[-1])


class Uniform(Script):
    def probabilities(self, cell: Cell, rival: Cell, has_ball: bool, can_dash: bool) -> Probabilities:
        return (1 / len(ACTIONS),) * len(ACTIONS)


@dataclass(frozen=True, eq=False)
class Tactic(Script):
    """Heads for a set of target cells, preferring the moves that bring it closest.

    Attributes:
        attack: The target with the ball.
        defend: The target without it, given the rival's cell.
        evades: Whether, with the ball, it also likes moves away from a near rival.
        tackles_from: The first column in which a rival is tackled.
    """

    attack: Cells
    defend: Callable[[Cell], Cells]
    evades: bool = False
    tackles_from: int = 0

    def probabilities(self, cell: Cell, rival: Cell, has_ball: bool, can_dash: bool) -> Probabilities:
        gap = _distance(cell, rival)
        candidates = _candidates(cell, can_dash and gap <= NEAR)
        if has_ball:
            return self._carry(cell, rival, candidates)
        defence = _approach(cell, self.defend(rival), candidates)
        if gap <= TACKLE_RANGE and rival[1] >= self.tackles_from:
            return _tackle(cell, rival, candidates, otherwise=defence)
        return defence

    def _carry(self, cell: Cell, rival: Cell, candidates: tuple[int, ...]) -> Probabilities:
        for action in candidates:
            if moved(cell, action) in LEFT_GOALS:
                return _in_proportion([action], [1.0])
        gap = _distance(cell, rival)
        if not self.evades or gap > NEAR:
            return _approach(cell, self.attack, candidates)
        scores = [
            _progress(cell, action, self.attack)
            + EVASION_WEIGHT * max(0, _distance(moved(cell, action), rival) - gap)
            for action in candidates
        ]
        return _in_proportion(candidates, scores)


def _chase(rival: Cell) -> Cells:
    return frozenset([rival])


def _guard_all_goals(rival: Cell) -> Cells:
    return RIGHT_GOALS


def _guard_nearer_goal(rival: Cell) -> Cells:
    return OWN_UPPER_MOUTH if rival[0] <= 8 else OWN_LOWER_MOUTH


def _guard_then_chase(rival: Cell) -> Cells:
    return _guard_nearer_goal(rival) if rival[1] <= 13 else _chase(rival)


SCRIPTS: dict[int, Script] = {
    -1: Uniform(),
    0: Tactic(LEFT_GOALS, _chase),
    1: Tactic(LEFT_GOALS, _chase, evades=True),
    2: Tactic(LEFT_GOALS, _guard_all_goals, evades=True),
    3: Tactic(LEFT_GOALS, _guard_all_goals),
    4: Tactic(UPPER_MOUTH, _chase),
    5: Tactic(LOWER_MOUTH, _chase),
    6: Tactic(UPPER_MOUTH, _chase),
    7: Tactic(LOWER_MOUTH, _guard_nearer_goal),
    8: Tactic(LOWER_MOUTH, _guard_then_chase, tackles_from=14),
}


def find_script(opponent: int | str) -> Script:
    for number, script in SCRIPTS.items():
        if str(number) == str(opponent):
            return script
    raise SetupError(f"Soccer's opponents are {min(SCRIPTS)} to {max(SCRIPTS)}, not {opponent!r}.")


# A script has about 114,000 states, of which games keep returning to a small share.
@lru_cache(maxsize=2**16)
def _cumulative(script: Script, cell: Cell, rival: Cell, has_ball: bool, can_dash: bool) -> tuple[float, ...]:
    return tuple(accumulate(script.probabilities(cell, rival, has_ball, can_dash)))


def _tackle(cell: Cell, rival: Cell, candidates: tuple[int, ...], otherwise: Probabilities) -> Probabilities:
    """Guesses the rival's move from among the tackler's own candidates, and goes there if any action does."""
    action_to = {moved(cell, action): action for action in ACTIONS}
    tackles, out_of_reach = [0.0] * len(ACTIONS), 0.0
    for guess, chance in enumerate(_approach(rival, RIGHT_GOALS, candidates)):
        if (destination := moved(rival, guess)) in action_to:
            tackles[action_to[destination]] += chance
        else:
            out_of_reach += chance
    return tuple(tackle + out_of_reach * other for tackle, other in zip(tackles, otherwise, strict=True))


@cache
def _candidates(cell: Cell, with_dashes: bool) -> tuple[int, ...]:
    allowed = ACTIONS if with_dashes else range(HOLD + 1)
    return tuple(action for action in allowed if moved(cell, action) in _NOT_WALL)


@cache
def _approach(cell: Cell, target: Cells, candidates: tuple[int, ...]) -> Probabilities:
    return _in_proportion(candidates, [_progress(cell, action, target) for action in candidates])


def _progress(cell: Cell, action: int, target: Cells) -> float:
    return max(0, _remoteness(cell, target) - _remoteness(moved(cell, action), target)) / len(target)


@cache
def _remoteness(cell: Cell, target: Cells) -> int:
    """Nearest + farthest + mean distance, times the number of cells, so that no progress is exactly 0."""
    distances = [_distance(cell, other) for other in target]
    return (min(distances) + max(distances)) * len(distances) + sum(distances)


def _in_proportion(actions: Sequence[int], scores: Sequence[float]) -> Probabilities:
    total, probabilities = sum(scores), [0.0] * len(ACTIONS)
    for action, score in zip(actions, scores, strict=True):
        probabilities[action] = score / total if total else 1 / len(actions)
    return tuple(probabilities)


def _distance(first: Cell, second: Cell) -> int:
    return abs(first[0] - second[0]) + abs(first[1] - second[1])
