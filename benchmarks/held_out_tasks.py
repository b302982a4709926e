"""Envs that played no part in any default. If one of them ever motivates a change of a default, replace it."""

from functools import partial

import gymnasium as gym
lazy from minigrid.wrappers import ImgObsWrapper

from windy_grid_gym import World

TOLL_ROADS = World(
    """
    S...#.......
    .##.#.####..
    .#..M....#..
    .#.###M#.#.#
    .M...#.#....
    ###M.#.###M.
    .....#...#..
    .#####.#.#.#
    ...P...#...G
    """,
    tiles={"M": {"reward": -6}, "P": {"jump": [0, 6]}},
)
TWO_EXITS = World(
    """
    ..X#....
    .M.#.##.
    S..M..#.
    .#.##.M.
    .#....#G
    ...##...
    """,
    slip=0.15,
    tiles={"M": {"reward": -3}, "X": {"reward": -25, "ends": "goal"}},
)
SWAMP = World(
    """
    S.MMM.....
    ..M#M.##..
    ..M#...#M.
    ...###.#M.
    .M.....#..
    .MM.#MM#.G
    """,
    wind=[0, 0, 0, 0, 1, 0, 0, 0, 0, 0],
    tiles={"M": {"reward": -4}},
)
GUARDED_HALL = World(
    """
    S..#.....
    ...#.##..
    .........
    .###...#.
    S..#...#G
    """,
    rewards={"collision": -10},
    patrols=[{"route": [[2, 1], [2, 7]]}, {"route": [[0, 8], [3, 8]]}],
)


def make_lava_gap() -> gym.Env:
    return ImgObsWrapper(gym.make("minigrid:MiniGrid-LavaGapS5-v0"))


def make_pendulum() -> gym.Env:
    return gym.wrappers.DiscretizeAction(gym.make("Pendulum-v1"), bins=5)


make_toll_roads = partial(gym.make, "WindyGrid-v0", world=TOLL_ROADS)
make_two_exits = partial(gym.make, "WindyGrid-v0", world=TWO_EXITS)
make_swamp = partial(gym.make, "WindyGrid-v0", world=SWAMP, observation="view")
make_guarded_hall = partial(gym.make, "WindyGrid-v0", world=GUARDED_HALL, observation="view")
