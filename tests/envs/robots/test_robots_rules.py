"""Tools, collisions and rewards."""

import math

import numpy as np
import pytest

from lit_rl.envs.robots import RobotsEnv, scripted_action
from lit_rl.envs.robots.bodies import CUBE_RADIUS, Mark

UP = math.pi / 2
FAR = -0.4 - 0.4j  # a cube that keeps the episode going


@pytest.mark.parametrize(("map_size", "pixels_per_metre"), [(32, 48), (33, 40), (96, 96)])
@pytest.mark.parametrize("heading", np.linspace(-3, 3, 9))
def test_every_pixel_that_shows_a_cube_grabs_it(stage, heading, map_size, pixels_per_metre):
    settings = {"team": {"rescue": 1}, "map_size": map_size, "pixels_per_metre": pixels_per_metre}
    scene = [(0.03 - 0.02j, heading)], [0.21 + 0.09j]
    pixels = np.flatnonzero(stage(*scene, **settings).last()[0]["marks"][0] == Mark.CUBE)
    assert len(pixels) >= 1
    for pixel in pixels[:: 1 + len(pixels) // 5]:
        env = stage(*scene, **settings)
        env.step(map_size**2 + pixel)
        assert env.last()[1:3] == (1.0, True)


@pytest.mark.parametrize(("ahead", "right", "tool"), [(20, 0, False), (20, 3, True), (15, 0, True)])
def test_a_move_or_a_miss_grabs_nothing(stage, aim, ahead, right, tool):
    env = stage([(0, 0)], [0.2], team={"rescue": 1})
    env.step(aim(ahead, right, tool))
    assert env.last()[1] == 0 and env.world.cubes == [0.2]


def test_a_cube_must_still_be_there_on_arrival(stage, aim):
    env = stage([(-0.3, 0), (-0.1j, UP)], [0, FAR])
    env.step(aim(30, tool=True))
    env.step(aim(10, tool=True))
    env.step(aim(-40))
    assert (env.agent_selection, env.last()[1], env.last()[4]["cubes"]) == ("rescue_0", 0.0, 1)


def test_a_point_nearer_than_the_tool_is_reached_in_reverse(stage, aim):
    env = stage([(0, 0)], [FAR], team={"rescue": 1})
    env.step(aim(2))
    robot = env.robots["rescue_0"]
    assert (robot.position, robot.heading, robot.distance) == pytest.approx((-0.054, 0, 0.054))


def test_robots_that_meet_both_stop_and_pay_and_then_only_one_that_presses_on(stage, aim):
    env = stage([(-0.2005, 0), (0.2, math.pi)], [FAR])
    env.step(aim(40))
    env.step(aim(40))
    assert env.rewards == {"rescue_0": -1, "rescue_1": -1}
    assert env.last()[4]["simulation_steps"] == 161  # they close 320.5 mm at 2 mm a step
    env.step(aim(40))
    env.step(aim(-20))
    assert env.rewards == {"rescue_0": -1, "rescue_1": 0}
    assert env.robots["rescue_1"].motion is not None


def test_a_carried_cube_collides_as_part_of_its_robot(stage, aim):
    env = stage([(-0.2005, 0), (0.2, math.pi)], [FAR], team={"lifting": 2})
    env.robots["lifting_0"].load = env.robots["lifting_0"].tool
    env.step(aim(40))
    env.step(aim(40))
    assert env.last()[4]["simulation_steps"] == 133  # 400.5 - 74 - 22 - 40 mm to close
    assert env.last()[4]["collisions"] == 2


@pytest.mark.parametrize(("ahead", "bonus", "cubes"), [(40, 1.0, 1), (20, -0.25, 0)])
def test_a_drop_takes_30_steps_and_is_judged_by_its_place(stage, aim, ahead, bonus, cubes):
    env = stage([(0.425, UP)], [0.425 + 0.1j, FAR], team={"lifting": 1}, progress="straight")
    env.step(aim(10, tool=True))
    env.step(aim(ahead, tool=True))
    _, reward, _, _, info = env.last()
    cube_y = 0.026 + ahead / 100
    assert reward == pytest.approx(bonus + 2 * (0.325 - abs(0.425 - cube_y)))
    assert (info["cubes"], info["simulation_steps"]) == (cubes, 26 + 10 * ahead - 74 + 30)


@pytest.mark.parametrize("room", ["large_empty", "large_rooms"])
def test_a_carried_cubes_progress_telescopes_whatever_the_robot_hits(stage, aim, room):
    cube = -0.3 - 0.2j
    env = stage([(-0.4 - 0.2j, 0)], [cube], team={"lifting": 1}, room=room, inactivity=None)
    env.step(aim(10, tool=True))
    for action in np.random.default_rng(0).integers(95 * 95, size=40):
        env.step(action)
    robot, goal = env.robots["lifting_0"], env.world.room.receptacle
    gain = robot.chart.distance(goal, cube) - robot.chart.distance(goal, robot.load)
    assert robot.obstacle_collisions > 0 and gain != 0
    assert robot.reward == pytest.approx(2 * gain - 0.25 * robot.obstacle_collisions)


def test_no_progress_is_paid_from_a_place_with_no_known_path(stage, aim):
    env = stage([(0, 0)], [0.1], team={"lifting": 1})
    env.step(aim(10, tool=True))
    chart = env.robots["lifting_0"].chart
    chart._routes = chart.floor.routes(chart.routes.free & (np.abs(chart.floor.centres.real - 0.2) > 0.02))
    env.step(aim(30))
    assert env.last()[1] == 0


def test_a_blade_keeps_an_off_centre_cube_and_pushes_a_row(stage, aim):
    env = stage([(0, 0)], [0.1 + 0.03j, 0.2 + 0.03j], team={"pushing": 1})
    env.step(aim(35))
    assert env.world.cubes == pytest.approx([0.35 + 0.03j, 0.394 + 0.03j])


def test_a_cube_pushed_into_a_wall_slides_along_it_into_the_receptacle(stage, aim):
    env = stage([(0.435 + 0.1j, UP)], [0.476 + 0.2j, FAR], team={"pushing": 1})
    env.step(aim(33, 3))
    assert env.last()[4]["cubes"] == 1 and env.last()[1] > 1.3


def test_pushing_is_credited_by_contact_and_not_by_nearness(stage, aim):
    env = stage([(0.43 + 0.2j, UP), (0.35 + 0.38j, math.pi)], [0.43 + 0.3j, FAR], team={"pushing": 2})
    env.step(aim(20))
    env.step(aim(0, 7))
    while not env.last()[4]["cubes"]:
        env.step(aim(0, 7) if env.robots["pushing_1"].heading > UP else aim(7))
    assert env.robots["pushing_0"].reward > 1 and env.robots["pushing_1"].reward == 0


def test_a_throw_goes_backwards_and_is_stopped_by_a_wall(stage, aim):
    env = stage([(0.3, math.pi)], [0.2], team={"throwing": 1})
    env.step(aim(10, tool=True))
    assert env.last()[4]["simulation_steps"] == 26 + 100
    assert env.world.cubes[0].real == pytest.approx(0.5 - CUBE_RADIUS, abs=0.008)
    assert env.last()[1] > 0


def test_a_throw_into_the_receptacle_scores(stage, aim):
    away = np.exp(1.25j * math.pi)
    env = stage([(0.3 + 0.3j, 1.25 * math.pi)], [0.3 + 0.3j + 0.1 * away], team={"throwing": 1})
    env.step(aim(10, tool=True))
    assert env.last()[1] > 1 and env.last()[2]


@pytest.mark.parametrize("kind", ["rescue", "lifting", "throwing", "pushing"])
def test_the_script_beats_random_play(play, kind):
    env = RobotsEnv(team={kind: 2}, time_limit=5000, inactivity=None)

    def mean_cubes(policy):
        return np.mean([list(play(env, seed, policy, observe=False))[-1][4]["cubes"] for seed in range(2)])

    assert mean_cubes(scripted_action) >= max(4, 3 * mean_cubes(None))


@pytest.mark.parametrize("room", ["small_divider", "large_doors", "large_tunnels", "large_rooms"])
def test_a_scripted_lifter_clears_a_room_with_walls(play, room):
    env = RobotsEnv(team={"lifting": 1}, room=room)
    *_, (_, _, terminated, _, info) = play(env, 0, scripted_action, observe=False)
    assert terminated and info["collisions"] == 0
