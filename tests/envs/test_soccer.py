import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from lit_rl.envs.soccer import SoccerEnv, picture
from lit_rl.envs.soccer.rules import LEFT_GOALS, MOVES, RIGHT_GOALS, Player, play
from lit_rl.envs.soccer.scripts import SCRIPTS
from lit_rl.errors import SetupError

UP, RIGHT, DOWN, LEFT, HOLD, UP_LEFT, UP_RIGHT, DOWN_LEFT, DOWN_RIGHT, UP_2, RIGHT_2, DOWN_2, LEFT_2 = range(
    13
)


def players(carrier_cell, chaser_cell, energy=1.0):
    return Player(carrier_cell, RIGHT_GOALS, True, energy), Player(chaser_cell, LEFT_GOALS, False, energy)


@pytest.mark.parametrize(
    ("action", "energy", "cell", "carrier_energy", "chaser_energy"),
    [
        (UP, 1, (7, 8), 1, 1.5),
        (RIGHT, 1, (8, 9), 1, 1.5),
        (DOWN, 1, (9, 8), 1, 1.5),
        (LEFT, 1, (8, 7), 1, 1.5),
        (HOLD, 1, (8, 8), 1.5, 2),
        (HOLD, 1.5, (8, 8), 2, 2),
        (UP_LEFT, 1, (7, 7), 0, 0),
        (UP_RIGHT, 1, (7, 9), 0, 0),
        (DOWN_LEFT, 1, (9, 7), 0, 0),
        (DOWN_RIGHT, 1, (9, 9), 0, 0),
        (UP_2, 2, (6, 8), 1, 1),
        (RIGHT_2, 2, (8, 10), 1, 1),
        (DOWN_2, 2, (10, 8), 1, 1),
        (LEFT_2, 2, (8, 6), 1, 1),
        (LEFT_2, 0.5, (8, 7), 0.5, 1),
        (UP_2, 0.5, (7, 8), 0.5, 1),
        (UP_LEFT, 0.5, (8, 8), 1, 1.5),
    ],
)
def test_where_an_action_leads_and_what_it_costs(action, energy, cell, carrier_energy, chaser_energy):
    carrier, far_away = players((8, 8), (2, 2), energy)
    play(carrier, action, far_away, HOLD)
    assert (carrier.cell, carrier.energy) == (cell, carrier_energy)
    far_away, chaser = players((2, 2), (8, 8), energy)
    play(far_away, HOLD, chaser, action)
    assert (chaser.cell, chaser.energy) == (cell, chaser_energy)


@pytest.mark.parametrize(
    ("cells", "actions", "after", "stolen", "energies"),
    [
        pytest.param([(8, 7), (8, 9)], [RIGHT, LEFT], [(8, 7), (8, 8)], True, [1.5, 1], id="same free cell"),
        pytest.param([(8, 7), (8, 8)], [HOLD, LEFT], [(8, 7), (8, 8)], True, [2, 1], id="carrier stands"),
        pytest.param([(8, 7), (8, 8)], [RIGHT, HOLD], [(8, 7), (8, 8)], True, [1.5, 1.5], id="chaser stands"),
        pytest.param([(2, 7), (3, 7)], [UP, UP], [(2, 7), (3, 7)], True, [2, 1], id="held by the wall"),
        pytest.param([(8, 7), (8, 8)], [RIGHT, LEFT], [(8, 8), (8, 7)], False, [1, 1.5], id="swap"),
        pytest.param([(8, 7), (8, 8)], [RIGHT_2, HOLD], [(8, 9), (8, 8)], False, [0, 2], id="jump"),
        pytest.param([(8, 14), (3, 8)], [RIGHT, UP_2], [(8, 14), (3, 8)], False, [1.5, 2], id="walls"),
        pytest.param([(3, 2), (13, 2)], [LEFT, LEFT], [(3, 2), (13, 2)], False, [1.5, 2], id="no own goal"),
    ],
)
def test_collisions_and_walls(cells, actions, after, stolen, energies):
    carrier, chaser = players(*cells)
    assert not play(carrier, actions[0], chaser, actions[1])
    assert [carrier.cell, chaser.cell] == after
    assert (carrier.has_ball, chaser.has_ball) == (not stolen, stolen)
    assert [carrier.energy, chaser.energy] == energies


@pytest.mark.parametrize(
    ("cell", "action", "energy", "scores"),
    [
        ((4, 14), RIGHT, 0, True),
        ((5, 14), RIGHT, 0, False),
        ((5, 14), UP_RIGHT, 1, True),
        ((12, 13), RIGHT_2, 1, True),
        ((12, 14), RIGHT_2, 1, True),
        ((12, 13), RIGHT_2, 0.5, False),
    ],
)
def test_goals(cell, action, energy, scores):
    carrier, chaser = players(cell, (8, 8), energy)
    assert play(carrier, action, chaser, HOLD) == scores


@pytest.mark.parametrize(
    ("opponent", "cell", "rival", "has_ball", "can_dash", "scores"),
    [
        # Up and left both bring each of the mouth's cells 1 nearer. The rival is too far for dashes.
        (6, (8, 8), (8, 3), True, True, {UP: 3, LEFT: 3}),
        (4, (8, 8), (8, 3), True, True, {UP: 3, LEFT: 3}),
        (5, (8, 8), (8, 3), True, True, {DOWN: 3, LEFT: 3}),
        (7, (8, 8), (8, 4), True, False, {DOWN: 3, LEFT: 3}),
        (8, (8, 8), (8, 4), True, True, {DOWN: 3, LEFT: 3, DOWN_LEFT: 6, DOWN_2: 6, LEFT_2: 6}),
        # Midway between the goals, a step up or down gains on one what it loses on the other.
        (0, (8, 8), (8, 4), True, False, {LEFT: 3}),
        (3, (8, 8), (8, 4), True, False, {LEFT: 3}),
        (1, (8, 8), (8, 4), True, False, {LEFT: 3, UP: 1.5, DOWN: 1.5, RIGHT: 1.5}),
        (2, (8, 8), (8, 12), True, False, {LEFT: 4.5, UP: 1.5, DOWN: 1.5}),
        (1, (8, 8), (8, 3), True, False, {LEFT: 3}),
        # The lowest-numbered way to score, even in the other goal.
        (7, (3, 2), (4, 4), True, True, {LEFT: 1}),
        (6, (5, 2), (6, 4), True, True, {UP_LEFT: 1}),
        (0, (8, 8), (3, 3), False, True, {UP: 3, LEFT: 3}),
        (2, (8, 8), (3, 3), False, True, {RIGHT: 3}),
        (7, (8, 10), (8, 3), False, True, {UP: 3, RIGHT: 3}),
        (7, (8, 10), (9, 3), False, True, {DOWN: 3, RIGHT: 3}),
        # The rival is expected one cell to the right, which even a tired tackler aims for with a dash.
        (6, (7, 10), (8, 10), False, False, {DOWN_RIGHT: 1}),
        (7, (8, 12), (8, 10), False, False, {LEFT: 1}),
        # Three cells away is out of reach, so the script chases.
        (6, (8, 8), (8, 10), False, False, {RIGHT: 3}),
        (8, (8, 12), (8, 10), False, False, {UP: 3, RIGHT: 3}),
        (8, (8, 10), (5, 14), False, False, {UP: 3, RIGHT: 3}),
        (8, (8, 14), (11, 14), False, False, {DOWN: 3}),
        (-1, (2, 2), (8, 8), False, False, dict.fromkeys(range(13), 1)),
    ],
)
def test_scripts_choose_in_proportion_to_scores(opponent, cell, rival, has_ball, can_dash, scores):
    expected = [scores.get(action, 0) / sum(scores.values()) for action in range(13)]
    assert SCRIPTS[opponent].probabilities(cell, rival, has_ball, can_dash) == pytest.approx(expected)


def move_of_script(number, env, random):
    """What a script would do on the agent's side, by mirroring the pitch."""
    agent, rival = (
        Player((each.cell[0], 16 - each.cell[1]), each.attacks, each.has_ball, each.energy)
        for each in (env.agent, env.rival)
    )
    down, right = MOVES[SCRIPTS[number].act(agent, rival, random)]
    return MOVES.index((down, -right))


@pytest.mark.parametrize(
    ("agent", "opponent", "original_counts", "original_length"),
    [(-1, 6, (0, 0, 100), 22), (-1, 7, (0, 52, 48), 61), (1, 6, (21, 0, 79), 28)],
)
def test_results_match_100_games_of_the_original(agent, opponent, original_counts, original_length):
    env, random, games, results = SoccerEnv(opponent), np.random.default_rng(0), 400, []
    for seed in range(1, games + 1):
        _, info = env.reset(seed=seed)
        while not info:
            info = env.step(move_of_script(agent, env, random))[4]
        results.append((info["won"], info["drawn"], info["lost"], env.steps))
    print(f"{agent} against {opponent}: won, drawn, lost, steps = {np.mean(results, axis=0).tolist()}")
    original = [*np.divide(original_counts, 100), original_length]
    standard_error = np.std(results, axis=0) * np.sqrt(1 / 100 + 1 / games)
    assert np.all(np.abs(np.mean(results, axis=0) - original) <= 3 * standard_error)


def test_the_registered_env_passes_gymnasiums_checker():
    check_env(gymnasium.make("lit_rl.envs.soccer:Soccer-v0").unwrapped)


def test_the_first_observation_and_the_coin():
    env = SoccerEnv()
    first = np.array([env.reset(seed=seed)[0] for seed in range(400)])
    assert np.allclose(first[:, :6], [8 / 17, 2 / 17, 1, 8 / 17, 14 / 17, 1])
    assert set(first[:, 6]) == {0, 1} and 0.4 < first[:, 6].mean() < 0.6


@pytest.mark.parametrize(
    ("agent", "rival", "has_ball", "reward", "result"),
    [
        ((3, 14), (8, 8), True, 5, "won"),
        ((8, 8), (3, 2), False, -5, "lost"),
        ((8, 2), (8, 14), True, 0, "drawn"),
    ],
)
def test_step_100_is_a_truncation_unless_it_brings_a_goal(agent, rival, has_ball, reward, result):
    env = SoccerEnv()
    first_obs, _ = env.reset(seed=0)
    env.steps = 98
    assert env.step(HOLD)[1:] == (0, False, False, {})
    env.agent, env.rival = Player(agent, RIGHT_GOALS, has_ball), Player(rival, LEFT_GOALS, not has_ball)
    info = {"won": 0, "lost": 0, "drawn": 0, "started_with_ball": first_obs[6], result: 1}
    assert env.step(RIGHT)[1:] == (reward, reward != 0, reward == 0, info)


def game(env, seed=3, **options):
    frames, info = [env.reset(seed=seed, options=options)[0].tolist()], {}
    while not info:
        obs, *_, info = env.step(len(frames) % 13)
        frames.append(obs.tolist())
    return frames


@pytest.mark.parametrize("opponent", range(-1, 9))
def test_a_seed_repeats_a_game(opponent):
    env = SoccerEnv(opponent)
    assert game(env, seed=1) != game(env, seed=2) == game(SoccerEnv(opponent), seed=2)


def test_an_opponent_given_at_reset_lasts_for_one_game():
    env = SoccerEnv()
    assert game(env, opponent=7) == game(env, opponent="7") == game(SoccerEnv(7))
    assert game(env) == game(SoccerEnv("6")) != game(SoccerEnv(7))
    assert game(env, opponent=0) == game(SoccerEnv(0))


@pytest.mark.parametrize("opponent", [9, -2, 6.5, True, "Toothless", [6]])
def test_unknown_opponents_are_refused(opponent):
    with pytest.raises(SetupError, match="-1 to 8"):
        SoccerEnv(opponent)
    with pytest.raises(SetupError, match="-1 to 8"):
        SoccerEnv().reset(options={"opponent": opponent})


@pytest.mark.parametrize("action", [-1, 13])
def test_unknown_actions_are_refused(action):
    with pytest.raises(ValueError, match="0 to 12"):
        SoccerEnv().step(action)


def test_the_picture_shows_both_players_and_who_has_the_ball():
    env = SoccerEnv(render_mode="rgb_array")
    env.render()  # must leave no trace in the next picture
    env.agent, env.rival = players((3, 5), (10, 12))
    frame = env.render()
    assert frame.shape == (544, 544, 3) and frame.dtype == np.uint8
    for colour, cell in [(picture.AGENT, (3, 5)), (picture.BALL, (3, 5)), (picture.OPPONENT, (10, 12))]:
        assert {tuple(pixel // 32) for pixel in np.argwhere((frame == colour).all(axis=2))} == {cell}
