"""One robot's knowledge of the room, and the paths that it plans from that."""

import math

import numpy as np

from lit_rl.envs.robots.bodies import BODY_RADIUS, PLANNING_RADIUS, REACH, Discs
from lit_rl.envs.robots.camera import View
from lit_rl.envs.robots.floor import Floor
from lit_rl.envs.robots.routes import Routes, Tree

WALL_MARGIN = BODY_RADIUS + 0.006  # what a straight leg leaves between the robot's centre and a wall
WAYPOINT_SPACING = 0.03


class Chart:
    """Blank until it is shown something. The room's outline and the receptacle's place are always known."""

    def __init__(self, floor: Floor) -> None:
        self.floor = floor
        self.marks = np.zeros_like(floor.marks)
        self.sightings = Discs.of([])  # cubes and other robots, where they were last seen
        self.unseen = floor.inside_border()
        self.near_seen_wall = np.zeros_like(floor.solid)
        self.knows_a_wall = False
        self._routes: Routes | None = floor.open_routes

    def reveal_all(self) -> None:
        self._reveal(np.arange(self.marks.size))

    def record(self, view: View, things: Discs) -> None:
        shown = view.shows(self.floor.centres[self.unseen])
        self._reveal(self.unseen[shown])
        self.unseen = self.unseen[~shown]
        both = self.sightings.followed_by(things)
        is_current = np.arange(len(both.centres)) >= len(self.sightings.centres)
        self.sightings = both.where(view.shows(both.centres) == is_current)

    @property
    def routes(self) -> Routes:
        if self._routes is None:
            blocked = self.near_seen_wall & self.floor.near_inner_wall
            self._routes = self.floor.routes(self.floor.open_routes.free & ~blocked)
        return self._routes

    def free_cell(self, point: complex) -> int:
        """The free cell nearest to a point."""
        floor, routes = self.floor, self.routes
        row = math.floor(point.imag * floor.pixels_per_metre + floor.rows / 2)
        column = math.floor(point.real * floor.pixels_per_metre + floor.columns / 2)
        cell = row * floor.columns + column
        if 0 <= row < floor.rows and 0 <= column < floor.columns and routes.free[cell]:
            return cell
        return routes.free_cells.item(np.abs(floor.centres[routes.free_cells] - point).argmin())

    def tree(self, source: complex) -> Tree:
        return self.routes.tree(self.free_cell(source))

    def distance(self, source: complex, point: complex) -> float:
        """Along the shortest path, and infinite if there is none."""
        return self.tree(source).distances.item(self.free_cell(point))

    def plan(self, start: complex, target: complex) -> list[complex]:
        """The points to turn at, from `start` to `target` inclusive."""
        if not self.knows_a_wall or self._can_finish(np.array([start]), target)[0]:
            return [start, target]
        cells = self.tree(start).path_to(self.free_cell(target))
        if not cells:
            return [start, target]
        stride = max(1, int(WAYPOINT_SPACING * self.floor.pixels_per_metre))
        ahead = self.floor.centres[[*cells[:-1:stride], cells[-1]]]
        can_finish = self._can_finish(ahead, target)
        if can_finish.any():
            ahead = ahead[: can_finish.argmax() + 1]
        waypoints = [start]
        while len(ahead):  # pull the path taut
            in_sight = np.flatnonzero(self._is_clear(np.array(waypoints[-1:]), ahead))
            furthest = in_sight[-1] if len(in_sight) else 0
            waypoints.append(complex(ahead[furthest]))
            ahead = ahead[furthest + 1 :]
        return [*waypoints, target]

    def _reveal(self, cells: np.ndarray) -> None:
        floor = self.floor
        self.marks[cells] = floor.marks[cells]
        walls = cells[floor.inner_wall[cells]]
        if len(walls):
            around = floor.around(walls, PLANNING_RADIUS)
            if (floor.near_inner_wall[around] & ~self.near_seen_wall[around]).any():
                self._routes = None
            self.near_seen_wall[around] = self.knows_a_wall = True

    def _can_finish(self, starts: np.ndarray, target: complex) -> np.ndarray:
        return self._is_clear(starts, target - REACH * np.exp(1j * np.angle(target - starts)))

    def _is_clear(self, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """Whether each straight leg keeps off the known inner walls, or at least gets no nearer to them."""
        legs = ends - starts
        count = int(np.abs(legs).max() / WAYPOINT_SPACING) + 2
        points = starts[:, None] + legs[:, None] * (np.arange(count + 1) / count)
        clearance = self.floor.room.inner_clearance(points)
        too_near = clearance < np.minimum(clearance[:, :1] - 1e-9, WALL_MARGIN)
        return ~(too_near & self.near_seen_wall[self.floor.cells(points)]).any(axis=1)
