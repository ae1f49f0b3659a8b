"""Decides, from sizes and the budget alone, how each accelerated function and unit is best run."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from torch import nn

from lit_rl.core import SavedState
from lit_rl.tuning.matmuls import CALLS_TO_REPAY_GENERATING, LARGE_IF_GENERATED, LARGE_MATMUL

# Calls that repay a run's first graph, of about 12 s, by saving 1 ms an update, 0.5 ms a step of tensor envs
# or 0.15 ms an action.
UPDATES_TO_REPAY = 12_000
ENV_STEPS_TO_REPAY = 24_000
OTHER_CALLS_TO_REPAY = 75_000
FURTHER_GRAPH = 1 / 3  # of that cost, once the compiler and its headers are loaded
WORTH_WAKING = 2**26  # multiply-adds that repay waking threads for one call, which can take a millisecond
# Below both, a step's copies and launches take a GPU longer than its arithmetic takes a CPU.
WEIGHT_FOR_A_GPU, ENVS_FOR_A_GPU = 2**15, 256

type Period = tuple[int, int]  # so many updates, and an offset


class Key(NamedTuple):
    """`due` has the periods whose branch is taken, and `inputs` the type and shape of each input."""

    name: str
    due: tuple[Period, ...]
    inputs: tuple[tuple[str, tuple[int, ...]], ...]

    @property
    def rows(self) -> int:
        return self.inputs[0][1][0] if self.inputs and self.inputs[0][1] else 0


def suits_a_gpu(module: nn.Module, envs: int) -> bool:
    return _convolves(module) or _largest_weight(module) >= WEIGHT_FOR_A_GPU or envs >= ENVS_FOR_A_GPU


def _largest_weight(module: nn.Module) -> int:
    return max(weight.shape[-2:].numel() for weight in module.parameters())


def _convolves(module: nn.Module) -> bool:
    return any(isinstance(layer, nn.Conv2d) for layer in module.modules())


@dataclass
class Routine:
    """One function at one key. All of this is saved, so that a resumed run rounds alike.

    Attributes:
        most_calls_left: The most calls that the budget has promised it at any time.
        learns, steps_envs: It steps an optimizer, or tensor envs.
        is_pure: An eager call has shown that its Python has no side effects.
        changed: The paths of the Python state that has changed under it.
        variables: Those among them that its graph takes as tensors.
    """

    calls: int = 0
    calls_before_cycle: int = 0
    most_calls_left: float = 0.0
    learns: bool = False
    steps_envs: bool = False
    compile: bool = False
    is_pure: bool = False
    recompilations: int = 0
    changed: list[str] = field(default_factory=list)
    variables: list[str] = field(default_factory=list)


class Routines(dict[Key, Routine]):
    """A module's routines, each added when it is first looked up.

    Attributes:
        periods: By name, the periods that a function has asked about.
    """

    def __init__(self, module: nn.Module, forced: bool, may_generate: bool) -> None:
        self.forced, self.may_generate = forced, may_generate
        self.largest_weight, self.convolves = _largest_weight(module), _convolves(module)
        self.periods: dict[str, list[Period]] = {}

    def __missing__(self, key: Key) -> Routine:
        self[key] = Routine()
        self._force(key)
        return self[key]

    def due(self, name: str, update: int) -> tuple[Period, ...]:
        periods = self.periods.get(name)
        return tuple([each for each in periods if (update + each[1]) % each[0] == 0]) if periods else ()

    def generates_matmuls(self, key: Key) -> bool:
        saving = min(self._largest_matmul(key) / LARGE_MATMUL, 1)
        is_repaid = self[key].most_calls_left * saving >= CALLS_TO_REPAY_GENERATING
        return self.may_generate and (is_repaid or (self.forced and self[key].compile))

    def is_large(self, key: Key) -> bool:
        return self._exceeds(key, LARGE_IF_GENERATED if self.generates_matmuls(key) else LARGE_MATMUL)

    def uses_threads(self, key: Key) -> bool:
        """Updates come in runs, but an action finds the threads asleep, and host envs need the cores next."""
        is_in_a_run = self[key].learns or self[key].steps_envs
        return self.is_large(key) and (is_in_a_run or self._exceeds(key, WORTH_WAKING))

    def plan(self, cycles_left: float) -> None:
        """Marks for compilation those that so many more cycles like the last will call often enough."""
        has_compiled = any(routine.compile for routine in self.values())
        calls_left = {key: (each.calls - each.calls_before_cycle) * cycles_left for key, each in self.items()}
        of_all_branches: Counter[object] = Counter()
        for key, calls in calls_left.items():
            of_all_branches[key.name, key.inputs] += int(calls)
        for key, routine in self.items():
            routine.calls_before_cycle = routine.calls
            routine.most_calls_left = max(routine.most_calls_left, calls_left[key])
            to_repay = ENV_STEPS_TO_REPAY if routine.steps_envs else OTHER_CALLS_TO_REPAY
            to_repay = UPDATES_TO_REPAY if routine.learns else to_repay
            repays_start = has_compiled or of_all_branches[key.name, key.inputs] >= to_repay
            routine.compile |= repays_start and calls_left[key] >= FURTHER_GRAPH * to_repay

    def state_dict(self) -> SavedState:
        routines = {tuple(key): dict(vars(routine)) for key, routine in self.items()}
        return {"routines": routines, "periods": self.periods}

    def load_state_dict(self, state: SavedState) -> None:
        self.clear()
        self.periods = state["periods"]
        for key, saved in state["routines"].items():
            self[Key(*key)] = Routine(**saved)
            self._force(Key(*key))

    def _force(self, key: Key) -> None:
        """`true` compiles each function at its first shapes, but not for, say, a short last rollout."""
        if self.forced and key.inputs == next(known for known in self if known.name == key.name).inputs:
            self[key].compile = True

    def _exceeds(self, key: Key, matmul: int) -> bool:
        return self._largest_matmul(key) > (0 if self.convolves else matmul)

    def _largest_matmul(self, key: Key) -> int:
        """In multiply-adds; 0 for a single row, which is multiplied element by element."""
        return key.rows * self.largest_weight if key.rows > 1 else 0
