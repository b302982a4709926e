"""Generated worlds with the rewards that users write: bonus, toll, jump and exit tiles, at any scale."""

from typing import Any

import numpy as np

from windy_grid_gym import InputError, World

TILE_SYMBOLS = "BTJX"  # bonus, toll, jump, exit


def generate_reward_world(seed: int) -> World:
    """Return a world with sides from 5 to 12, at least one tile type, and rewards scaled by 0.01 to 1,000."""
    generator = np.random.default_rng(seed)
    while True:
        try:
            return World(**_draw_world_fields(generator))
        except InputError:  # the goal is unreachable
            continue


def _draw_world_fields(generator: np.random.Generator) -> dict[str, Any]:
    height, width = generator.integers(5, 13, 2).tolist()
    grid = np.where(generator.random((height, width)) < generator.choice([0, 0.1, 0.2]), "#", ".")
    has_tile = generator.random(len(TILE_SYMBOLS)) < 0.5
    has_tile[generator.integers(len(TILE_SYMBOLS))] = True
    for symbol in np.array(list(TILE_SYMBOLS))[has_tile]:
        if symbol == "T" and generator.random() < 0.5:  # a band across the map, which may have one gap
            column, gap_row = generator.integers(1, width - 2), generator.integers(2 * height)
            grid[np.arange(height) != gap_row, column : column + generator.integers(1, 3)] = symbol
        else:
            tile_count = generator.integers(1, grid.size // 5 if symbol == "T" else 3)
            grid.flat[generator.choice(grid.size, tile_count, replace=False)] = symbol
    grid[generator.integers(height), 0], grid[generator.integers(height), -1] = "S", "G"
    jump_target = generator.choice(np.argwhere(np.isin(grid, [".", "S"]))).tolist()

    if generator.random() < 0.7:
        step_reward, goal_reward, discount = -1.0, generator.choice([-1, 0, 10, 50]), generator.choice([1, 1, 1, 0.99])
        bonus, toll = generator.choice([0.1, 0.5, 1, 2]), -generator.choice([2, 5, 10, 25])
        exit_reward = generator.choice([-50, -10, -3, 5])
    else:
        step_reward, goal_reward, discount = 0.0, 1.0, generator.choice([1, 1, 0.95])
        bonus, toll = generator.choice([0.01, 0.1]), -generator.choice([0.05, 0.2, 0.4])
        exit_reward = generator.choice([-1, 0.1, 0.5, 0.9])
    scale = 10 ** generator.uniform(-2, 3)
    return {
        "map": ["".join(row) for row in grid],
        "slip": generator.choice([0, 0, 0.1, 0.2]),
        "discount": discount,
        "rewards": {"step": scale * step_reward, "goal": scale * goal_reward},
        "tiles": {
            "B": {"reward": scale * bonus},
            "T": {"reward": scale * toll},
            "J": {"jump": jump_target},
            "X": {"reward": scale * exit_reward, "ends": "goal" if exit_reward > 0 else "hole"},
        },
    }
