import math
from itertools import product

import gymnasium as gym
import numpy as np
import pytest
from scipy.sparse.csgraph import dijkstra

from windy_grid_gym import InputError, Tile, World, evaluate, solve, value_iteration, why_goals_are_avoided

UP, DOWN, LEFT, RIGHT = range(4)


def parse_values(text):
    return np.array(text.split(), float)


def test_jump_grid_matches_figures_3_5_and_3_2():
    optimal_values = """22.0 24.4 22.0 19.4 17.5   19.8 22.0 19.8 17.8 16.0   17.8 19.8 17.8 16.0 14.4
              16.0 17.8 16.0 14.4 13.0   14.4 16.0 14.4 13.0 11.7"""
    random_values = """3.3  8.8  4.4  5.3  1.5    1.5  3.0  2.3  1.9  0.5    0.1  0.7  0.7  0.4 -0.4
               -1.0 -0.4 -0.4 -0.6 -1.2   -1.9 -1.3 -1.2 -1.4 -2.0"""
    assert solve("JumpGrid-v0").values == pytest.approx(parse_values(optimal_values), abs=0.05)
    assert evaluate("JumpGrid-v0", np.full((25, 4), 0.25)).values == pytest.approx(
        parse_values(random_values), abs=0.05
    )


def test_corner_grid_matches_figure_4_1():
    random_values = parse_values("0 -14 -20 -22   -14 -18 -20 -20   -20 -20 -18 -14   -22 -20 -14 0")
    assert evaluate("CornerGrid-v0", np.full((16, 4), 0.25), horizon=math.inf).values == pytest.approx(random_values)
    sweeps = list(value_iteration("CornerGrid-v0", epsilon=1, sweeps=10))
    assert sweeps[2].grid(digits=1).split()[:4] == ["G", "-2.4", "-2.9", "-3.0"]
    assert sweeps[9].grid(digits=1).split()[:4] == ["G", "-6.1", "-8.4", "-9.0"]


def test_four_by_three_matches_russell_and_norvig():
    solution = solve("FourByThreeGrid-v0")
    assert solution.grid().splitlines() == [
        " 0.812   0.868   0.918   1.000",
        " 0.762       #   0.660  -1.000",
        " 0.705   0.655   0.611   0.388",
    ]
    assert solution.policy[8:].tolist() == [UP, LEFT, LEFT, LEFT]


def test_four_rooms_has_the_published_cell_count_and_probabilities():
    env = gym.make("FourRoomsGrid-v0").unwrapped
    assert (env.world.grid != b"#").sum() == 104
    probabilities = {state: probability for probability, state, *_ in env.P[2 * 13 + 2][RIGHT]}
    assert probabilities == pytest.approx({29: 2 / 3, 27: 1 / 9, 15: 1 / 9, 41: 1 / 9})


def test_value_iteration_stops_at_convergence():
    sweeps = list(value_iteration("WindyGrid-v0"))
    assert [sweep.start_value for sweep in sweeps] == [*range(-1, -16, -1), -15]
    assert np.array_equal(sweeps[-1].values, solve("WindyGrid-v0").values)


def test_leave_tile_terminates_on_the_next_action():
    env = gym.make("FourByThreeGrid-v0", slip=0)
    env.reset(options={"cell": (0, 2)})
    assert [env.step(RIGHT)[:3], env.step(LEFT)[:3]] == [(3, -0.04, False), (3, 1, True)]
    report = evaluate(gym.wrappers.FrameStackObservation(env, 2), lambda frames: UP if frames[-1] in (4, 8) else RIGHT)
    assert (report.goal_probability, report.expected_steps) == (1, 6)


def test_slip_turns_left_right_and_back():
    world = World(["...", ".S.", "..G"], slip=[0.1, 0.3, 0.2])
    probabilities = {state: probability for probability, state, *_ in world.model.list_outcomes(4, UP)}
    assert probabilities == pytest.approx({1: 0.4, 3: 0.1, 5: 0.3, 7: 0.2})
    assert world.replace(slip=[0.1, 0.1, 0]) == world.replace(slip=0.2)


def test_octile_path_lengths_match_dijkstra():
    walls = np.random.default_rng(0).random((15, 15)) < 0.25
    walls[0] = False
    lengths = np.zeros((225, 225))
    for row, col, row_step, col_step in product(range(15), range(15), (-1, 0, 1), (-1, 0, 1)):
        next_row, next_col = row + row_step, col + col_step
        if 0 <= next_row < 15 and 0 <= next_col < 15 and not walls[np.ix_([row, next_row], [col, next_col])].any():
            lengths[row * 15 + col, next_row * 15 + next_col] = math.hypot(row_step, col_step)
    world = World(walls, starts=(0, 0), goals=(0, 7), moves=8, cut_corners=False, rewards={"diagonal": -math.sqrt(2)})
    assert -solve(world).values[~walls.ravel()] == pytest.approx(dijkstra(lengths, indices=7)[~walls.ravel()])


def test_start_may_be_on_a_tile():
    world = World(["M.G"], tiles={"M": {"reward": -5}}, starts=[(0, 0), (0, 1)])
    assert (world.starts, world.goals, world.map) == ([(0, 0), (0, 1)], [(0, 2)], ("M.G",))
    assert World.from_toml(world.to_toml()) == world != world.replace(starts=[(0, 0)])
    assert world.replace(map="GS").starts == [(0, 1)]


def test_tile_override_keeps_other_fields_and_tiles():
    tiles = gym.make("JumpGrid-v0", tiles={"A": {"reward": 20}}).unwrapped.world.tiles
    assert tiles == {"A": Tile(20, jump=(4, 1), on="leave"), "B": Tile(5, jump=(2, 3), on="leave")}


def test_built_in_symbol_can_be_redefined():
    world = World(["SCG"], tiles={"C": {"reward": -3}})
    assert solve(world).start_value == solve(World.from_toml(world.to_toml())).start_value == -4


def test_reward_tile_that_jumps_to_a_random_start():
    # From the upper start M has a reward of 1, and with probability 1/2 it leads to the lower start.
    world = World(["SM", ".#", "SG"], tiles={"M": {"reward": 1, "jump": "start"}})
    assert solve(world).values[[0, 4]] == pytest.approx([1, -1])
    with pytest.raises(ValueError, match="unbounded"):
        solve(world.replace(tiles={"M": {"reward": 1.5}}))


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"tiles": {"M": {"rewrad": 1}}}, "tile 'M': unknown key 'rewrad'.*did you mean 'reward'"),
        ({"tiles": {"M": {"ends": True}}}, "ends must be 'goal' or 'hole'"),
        ({"tiles": {"M": {"ends": "goal", "jump": (0, 0)}}}, "ends and jump are mutually exclusive"),
        ({"tiles": {"M": {"jump": (0, 9)}}}, r"jump of tile 'M': \(0, 9\) is outside the 2x3 map"),
        (
            {"tiles": {"M": {"jump": (0, 1)}}},
            r"\(0, 1\) must be a cell from which an agent can act, got the symbol 'M'",
        ),
        ({"tiles": {"M": "wall"}}, "tile 'M' must be one of .* got 'wall'"),
        ({"tiles": {"M": ".", "G": {"reward": 9}}}, "replaces the built-in one"),
        ({"tiles": {"M": ".", "G": "."}}, "no goal.*needs a discount below 1"),
        ({"tiles": {"M": {"jump": "start"}}}, "no goal can be reached"),
        ({"tiles": {"M": "."}, "slip": [0.5, 0.5, 0.5]}, "sum to at most 1"),
        ({"tiles": {"M": "."}, "starts": [(1, 1)]}, r"starts: \(1, 1\) is a wall"),
        ({"tiles": {"M": "."}, "starts": [(0, 2)]}, r"starts: \(0, 2\) must be a cell from which an agent can act"),
    ],
)
def test_invalid_field_is_rejected(kwargs, message):
    with pytest.raises(InputError, match=message):
        World(["SMG", "###"], **kwargs)


@pytest.mark.parametrize(
    ("kwargs", "reason"),
    [
        ({"rewards": {"step": 0}}, "the best goal pays -1, and wandering for ever at 0 a step is worth 0"),
        ({"rewards": {"step": 0}, "slip": [0.001, 0.001, 0.001], "discount": 0.9}, "the best goal pays -1"),
        ({"rewards": {"step": 1}}, "collects a reward of 1 for ever"),
        ({"map": ["HS..G"], "rewards": {"hole": -2}}, "ending in a hole is worth -2"),
        ({"map": ["MS..G"], "tiles": {"M": {"reward": 1}}, "discount": 0.9}, "rewards of up to 1 for ever is worth 10"),
        ({"map": ["S.M.G"], "tiles": {"M": {"reward": -50}}, "discount": 0.9}, "never arriving is worth -10"),
    ],
)
def test_avoiding_every_goal_is_explained(kwargs, reason):
    assert reason in why_goals_are_avoided(World(**{"map": ["S...G"]} | kwargs))


@pytest.mark.parametrize("env", ["WindyGrid-v0", "MazeGrid-v0", "JumpGrid-v0", "FourByThreeGrid-v0", "CartPole-v1"])
def test_well_posed_worlds_get_no_avoidance_warning(env):
    assert why_goals_are_avoided(env) is None


def test_short_time_limit_is_not_goal_avoidance():
    assert why_goals_are_avoided(gym.make("WindyGrid-v0", max_episode_steps=10)) is None
