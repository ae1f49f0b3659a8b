"""Rooms, shortest paths and planning."""

import math
from itertools import product

import numpy as np
import pytest

from lit_rl.envs.robots import RobotsEnv, routes
from lit_rl.envs.robots.motion import Motion
from lit_rl.envs.robots.rooms import ROOMS, draw_room
from lit_rl.envs.robots.routes import Routes


def relaxed_distances(free, source):
    """Bellman-Ford on the grid itself."""
    distances = np.full(free.shape, math.inf)
    distances[source] = 0
    for _, move in product(range(free.sum()), product((-1, 0, 1), repeat=2)):
        through = np.roll(distances, move, (0, 1)) + math.hypot(*move)
        distances = np.where(free, np.minimum(distances, through), math.inf)
    return distances


def test_open_grid_distances_follow_the_formula():
    tree = Routes(np.pad(np.ones((9, 14), bool), 1), cell_size=0.5).tree(3 * 16 + 5)
    rows, columns = np.abs(np.mgrid[1:10, 1:15] - np.array([3, 5])[:, None, None])
    expected = np.maximum(rows, columns) + (math.sqrt(2) - 1) * np.minimum(rows, columns)
    np.testing.assert_allclose(tree.distances.reshape(11, 16)[1:-1, 1:-1], 0.5 * expected, rtol=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_cluttered_grid_distances_match_bellman_ford(seed):
    free = np.pad(np.random.default_rng(seed).random((10, 13)) > 0.45, 1)
    free[5, 7] = True
    tree, expected = Routes(free, 1).tree(5 * 15 + 7), relaxed_distances(free, (5, 7)).ravel()
    reachable = np.isfinite(expected)
    np.testing.assert_allclose(tree.distances, expected, rtol=1e-6)
    np.testing.assert_allclose(tree.filled[~reachable], expected[reachable].max(), rtol=1e-6)
    for cell in np.flatnonzero(reachable):
        steps = np.diff(np.divmod(tree.path_to(int(cell)), 15))
        assert np.hypot(*steps).sum() == pytest.approx(expected[cell])
    assert tree.path_to(0) == []


def test_only_the_most_recently_used_trees_are_kept(monkeypatch):
    monkeypatch.setattr(routes, "CELLS_KEPT", 2 * 25)
    grid = Routes(np.pad(np.ones((3, 3), bool), 1), 1)
    for source in (6, 7, 6, 8):
        grid.tree(source)
    assert list(grid.trees) == [6, 8]


@pytest.mark.parametrize("room", ROOMS)
def test_every_free_cell_is_reachable_at_the_coarsest_scale(room):
    env = RobotsEnv(room=room, pixels_per_metre=26, team={"lifting": 8})
    for seed in range(10):
        env.reset(seed=seed)
        chart = env.world.true_chart
        assert np.isfinite(chart.tree(env.world.room.receptacle).distances[chart.routes.free]).all()


@pytest.mark.parametrize(("name", "axis"), [("small_divider", "real"), ("large_tunnels", "imag")])
def test_robots_start_on_the_receptacles_side_and_cubes_on_the_other(name, axis):
    rng = np.random.default_rng(0)
    room = draw_room(name, True, rng)
    robots, cubes = (getattr(np.array(places) - room.walls[0].centre, axis) for places in room.spawn(4, rng))
    assert robots.min() > 0 > cubes.max()


def test_every_corner_is_rounded_but_the_receptacles():
    room = draw_room("large_empty", True, np.random.default_rng(0))
    clearance = room.clearance(0.45 * np.array([1 + 1j, -1 + 1j, -1 - 1j, 1 - 1j]))
    assert clearance == pytest.approx([0.05, *[0.1 - 0.05 * math.sqrt(2)] * 3])


@pytest.mark.parametrize("room", ["small_divider", "large_doors", "large_tunnels", "large_rooms"])
def test_planned_drives_between_free_cells_keep_off_the_inner_walls(room):
    env = RobotsEnv(room=room)
    env.reset(seed=0)
    chart, room = env.world.true_chart, env.world.room
    pairs = np.random.default_rng(0).choice(chart.floor.centres[chart.routes.free], (60, 2)).tolist()
    # A nearer point is reached in reverse, and reversing is not planned.
    motions = [Motion(chart.plan(start, end), 0, room) for start, end in pairs if abs(end - start) > 0.074]
    assert all(motion.arrives for motion in motions)
    assert {len(motion.path) > 2 for motion in motions} == {True, False}


def test_a_wall_is_planned_around_only_once_it_has_been_seen(stage):
    env = stage([(0.3, math.pi)], [-0.4], team={"rescue": 1}, room="small_divider", full_observation=False)
    robot = env.robots["rescue_0"]
    robot.chart = type(robot.chart)(env.world.floor)
    assert robot.chart.plan(0.3, -0.3) == [0.3, -0.3]
    env.world.look(robot)
    assert max(abs(point.imag) for point in robot.chart.plan(0.3, -0.3)) > 0.09
