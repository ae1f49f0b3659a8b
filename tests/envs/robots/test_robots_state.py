"""The state channels. Staged maps have a centimetre a pixel, and their robot at pixel (47, 47)."""

import math

import numpy as np
import pytest

from lit_rl.envs.robots import RobotsEnv
from lit_rl.envs.robots.bodies import Mark
from lit_rl.envs.robots.chart import Chart

UP = math.pi / 2


def channels(env, agent=None):
    obs = env.observe(agent or env.agent_selection)
    return dict(zip(env.channel_names, [*obs["marks"], *obs["fields"]], strict=True))


@pytest.fixture
def crossing(stage, aim):
    """The second robot is at the origin facing +y. The first drives from its left along y = 0.2."""

    def build(**settings):
        env = stage([(-0.3 + 0.2j, 0), (0, UP)], [-0.4j], **settings)
        env.world.begin(env.robots["rescue_0"], 0.3 + 0.2j, use_tool=False)
        env.agent_selection = "rescue_1"
        return env

    return build


def blank_slate(env):
    for robot in env.world.robots:
        robot.chart = Chart(env.world.floor)
        env.world.look(robot)
    return env


@pytest.mark.parametrize(
    ("settings", "fields"),
    [
        ({}, "robot_distance"),
        ({"team": {"lifting": 2}, "intention": "line"}, "receptacle_distance robot_distance intention"),
        (
            {
                "team": {"pushing": 3},
                "straight_distance": True,
                "history": True,
                "intention_channels": "spatial",
            },
            "receptacle_straight_distance receptacle_distance robot_distance history target_1 target_2",
        ),
        ({"intention_channels": "nonspatial"}, "robot_distance target_right_1 target_ahead_1"),
    ],
)
def test_the_channels_are_derived_from_the_settings(settings, fields):
    env = RobotsEnv(map_size=17, **settings)
    env.reset(seed=0)
    obs, again = env.last()[0], env.last()[0]
    assert env.channel_names == ("overhead", "robots", *fields.split())
    assert obs["fields"].shape == (len(fields.split()), 17, 17)
    assert not any(np.shares_memory(obs[key], again[key]) for key in obs)


def test_the_overhead_and_robot_maps_mark_each_thing(stage):
    poses = [(0.2 + 0.2j, UP), (0.2j, UP), (0.2, UP)]
    env = stage(poses, [0.3 + 0.1j], team={"lifting": 2, "pushing": 1})
    env.robots["lifting_1"].load = env.robots["lifting_1"].tool
    maps = channels(env)
    expected = {
        (47, 47): (5, 4),  # itself, an empty lifter
        (47, 27): (5, 8),  # a lifter with a load
        (39, 27): (Mark.CUBE, 8),  # that load
        (67, 47): (6, 8),  # the second group
        (57, 57): (Mark.CUBE, 0),
        (25, 69): (Mark.RECEPTACLE, 0),
        (47, 90): (Mark.OBSTACLE, 0),
        (80, 20): (Mark.FLOOR, 0),
    }
    assert {pixel: (maps["overhead"][pixel], maps["robots"][pixel]) for pixel in expected} == expected


def test_distance_maps_are_quarter_metres_above_the_windows_least(stage):
    maps = channels(stage([(0.205 + 0.205j, UP)], [0], team={"lifting": 1}, straight_distance=True))
    assert maps["robot_distance"][47, 47] == maps["receptacle_distance"][25, 69] == 0
    assert maps["robot_distance"][87, 47] == pytest.approx(0.25 * 0.4)
    assert maps["robot_distance"][47, 90] == maps["robot_distance"].max()  # in a wall
    assert maps["receptacle_distance"][35, 39] == pytest.approx(0.25 * (0.3 + (math.sqrt(2) - 1) * 0.1))
    assert maps["receptacle_straight_distance"][65, 39] == pytest.approx(0.25 * 0.5)


def test_the_ramp_is_a_half_at_half_a_metre_along_the_path(crossing):
    ramp = channels(crossing(intention="ramp"))["intention"]
    assert ramp[27, [17, 42, 67]] == pytest.approx([1, 0.75, 0.5], abs=0.016)  # dilation borrows a pixel
    assert set(np.nonzero(ramp)[0]) == {26, 27, 28}
    assert set(np.nonzero(ramp)[1]) == set(range(16, 79))


@pytest.mark.parametrize(
    ("intention", "at_corner", "on_chord"),
    [("ramp", 0.8, 0), ("binary", 1, 0), ("line", 0, 1), ("circle", 0, 0)],
)
def test_the_encodings_differ_on_a_bent_path(crossing, intention, at_corner, on_chord):
    env = crossing(intention=intention)
    env.robots["rescue_0"].motion.path = [-0.3 + 0.2j, -0.3 + 0.4j, 0.3 + 0.4j]
    image = channels(env)["intention"]
    at_target = 0.2 if intention == "ramp" else 1
    assert image[[7, 17, 7], [17, 47, 77]] == pytest.approx([at_corner, on_chord, at_target], abs=0.016)


def test_a_blank_intention_map_has_its_channel_and_shows_nothing(crossing):
    blank, ramp = (channels(crossing(intention=name), "rescue_1") for name in ("blank", "ramp"))
    assert list(blank) == list(ramp)
    assert ramp["intention"].any() and not blank["intention"].any()


def test_a_robots_own_path_never_appears(crossing):
    env = crossing(intention="binary", history=True, intention_channels="spatial")
    for name in ("intention", "history", "target_1"):
        assert channels(env, "rescue_1")[name].any() and not channels(env, "rescue_0")[name].any()


def test_history_fades_behind_a_robot_and_intention_ahead_of_it(crossing, aim):
    env = crossing(intention="ramp", history=True)
    env.step(aim(-21))
    env.step(aim(0, 0))
    maps = channels(env, "rescue_1")
    driven = env.robots["rescue_0"].distance
    assert maps["history"][maps["history"] > 0].min() == pytest.approx(1 - driven, abs=0.016)
    assert maps["intention"][maps["intention"] > 0].min() == pytest.approx(0.4 + driven, abs=0.016)
    assert driven > 0.2


def test_intention_channels_go_nearest_first_and_are_zero_for_the_idle(stage, aim):
    def third_robots_channels(kind):
        env = stage([(-0.4, 0), (0.2, UP), (0, UP)], [0.4j], team={"rescue": 3}, intention_channels=kind)
        env.step(aim(20, 10))
        return channels(env, "rescue_2")

    maps = third_robots_channels("spatial")
    assert not maps["target_1"].any() and maps["target_2"].sum() == 5 and maps["target_2"][57, 27] == 1
    maps = third_robots_channels("nonspatial")
    assert not maps["target_right_1"].any()
    np.testing.assert_allclose(maps["target_right_2"], 0.025 * -0.2, rtol=1e-5)
    np.testing.assert_allclose(maps["target_ahead_2"], 0.025 * -0.1, rtol=1e-5)


def test_the_camera_shows_a_right_angle_up_to_a_wall(stage):
    cubes = [0.2, -0.17, 0.4, 0.27 + 0.15j]  # in view, beyond the wall, behind, and too far aside
    env = stage([(0.3, math.pi), (0.45, 0)], cubes, room="small_divider", full_observation=False)
    maps = channels(blank_slate(env))
    assert maps["overhead"][[37, 0, 57, 44], [47, 47, 47, 62]].tolist() == [Mark.CUBE, 0, 0, 0]
    assert Mark.OBSTACLE in maps["overhead"][:37, 47]
    assert (maps["overhead"][62, 47], maps["robots"][62, 47]) == (Mark.UNSEEN, 8)


def test_a_map_is_stale_until_its_robot_looks_again(stage, aim):
    env = blank_slate(stage([(0, 0)], [0.3, -0.4j], team={"rescue": 1}, full_observation=False))
    env.step(aim(-7))
    env.world.cubes.remove(0.3)
    env.step(aim(7))
    assert Mark.CUBE in channels(env)["overhead"][60:]
    env.step(aim(-7))
    assert Mark.CUBE not in channels(env)["overhead"]


def test_the_camera_also_looks_during_an_action(stage, aim):
    # The cube is out of view at both ends of the drive, and in view after 200 steps.
    env = blank_slate(stage([(0.2, 0)], [-0.1 + 0.1j], team={"rescue": 1}, full_observation=False))
    assert Mark.CUBE not in channels(env)["overhead"]
    env.step(aim(-45))
    assert Mark.CUBE in channels(env)["overhead"]
