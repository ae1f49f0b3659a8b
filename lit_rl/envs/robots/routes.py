"""Shortest 8-connected paths over the free cells of a grid."""

import math
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

CELLS_KEPT = 1_500_000  # over all remembered trees, at 12 bytes a cell
MOVES = [(row, column) for row in (-1, 0, 1) for column in (-1, 0, 1) if row or column]


class Tree(NamedTuple):
    """The shortest paths from one cell. Each field is `[cell]`."""

    distances: np.ndarray  # infinite where blocked or unreachable
    filled: np.ndarray  # the same, with the greatest distance in those places
    previous: np.ndarray  # negative at the source, and where there is no path

    def path_to(self, cell: int) -> list[int]:
        """The cells from the source to this one, or none if it cannot be reached."""
        if self.distances[cell] == math.inf:
            return []
        path = [cell]
        while (cell := self.previous.item(cell)) >= 0:
            path.append(cell)
        return path[::-1]


class Routes:
    """Cells are numbered row by row. None on the border of `free` may be free."""

    def __init__(self, free: np.ndarray, cell_size: float) -> None:
        self.free = free.ravel()
        self.free_cells = np.flatnonzero(free)
        self.trees: dict[int, Tree] = {}
        offsets = np.array([row * free.shape[1] + column for row, column in MOVES], np.int32)
        lengths = np.array([math.hypot(*move) * cell_size for move in MOVES])
        # A move into a blocked cell becomes a move to the cell itself, so every free cell has 8 edges.
        cells = self.free_cells.astype(np.int32)[:, None]
        ends = cells + offsets * self.free.take(cells + offsets)
        starts = np.zeros(free.size + 1, np.int32)
        starts[1:] = len(MOVES) * np.cumsum(self.free)
        self.graph = csr_array((np.tile(lengths, len(cells)), ends.ravel(), starts), (free.size, free.size))

    def tree(self, source: int) -> Tree:
        tree = self.trees.pop(source, None) or self._search(source)
        self.trees[source] = tree  # now the most recently used
        if len(self.trees) * self.free.size > CELLS_KEPT:
            del self.trees[next(iter(self.trees))]
        return tree

    def _search(self, source: int) -> Tree:
        distances, previous = dijkstra(self.graph, indices=source, return_predecessors=True)
        distances = distances.astype(np.float32)
        return Tree(distances, np.minimum(distances, distances[distances < math.inf].max()), previous)
