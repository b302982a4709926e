"""A reference implementation of the rules in docs/worlds.md that shares no code with the package, and strategies."""

from collections import Counter
from itertools import count, product
from math import lcm

from hypothesis import assume
from hypothesis import strategies as st

from windy_grid_gym import InputError, World

COMPASS = [(-1, 0), (0, 1), (1, 0), (0, -1)], [(-1, -1), (-1, 1), (1, 1), (1, -1)]  # clockwise
ACTIONS = [(-1, 0), (1, 0), (0, -1), (0, 1), (-1, -1), (-1, 1), (1, -1), (1, 1)]
REWARDS = st.fixed_dictionaries(
    {
        "step": st.sampled_from([-1, 0]),
        "goal": st.sampled_from([-1, 0, 5]),
        "hole": st.sampled_from([-7, 0]),
        "cliff": st.sampled_from([-3, 0]),
        "collision": st.sampled_from([-2, 0]),
    }
)


def get_patrol_cell(patrol, step_count):
    cells = [patrol.route[0]]
    for waypoint in patrol.route[1:]:
        while cells[-1] != waypoint:
            cells.append(tuple(a + (b > a) - (b < a) for a, b in zip(cells[-1], waypoint, strict=True)))
    index, direction = cells.index(patrol.start), 1
    for step in range(1, step_count + 1):
        if (step - 1) % patrol.pace == 0 and len(cells) > 1:
            if not 0 <= index + direction < len(cells):
                direction = -direction
            index += direction
    return cells[index]


def count_phases(world):
    """Return the common period of the patrols, found by simulating each until its trajectory repeats."""

    def find_period(patrol):
        cells = [get_patrol_cell(patrol, step) for step in range(4 * patrol.pace * (world.height + world.width))]
        return next(period for period in count(1) if cells[period:] == cells[:-period])

    return lcm(*map(find_period, world.patrols))


def list_outcomes(world, phase_count, state, action):
    """Return `{(next_state, reward, terminated): probability}`."""
    height, width = len(world.map), len(world.map[0])
    phase, cell = divmod(state, height * width)
    row, col = divmod(cell, width)
    rewards = world.rewards
    tiles = {
        "G": {"reward": rewards.goal, "ends": "goal"},
        "H": {"reward": rewards.hole, "ends": "hole"},
        "C": {"reward": rewards.cliff, "jump": "start"},
    } | {symbol: vars(tile) for symbol, tile in world.tiles.items()}

    def get_tile(r, c, on):
        tile = tiles.get(world.map[r][c], {})
        return tile if tile.get("on", "enter") == on else {}

    entry_tile, exit_tile = get_tile(row, col, "enter"), get_tile(row, col, "leave")
    if world.map[row][col] == "#" or entry_tile.get("ends") or entry_tile.get("jump"):
        return {(state, 0.0, True): 1.0}

    def is_open(r, c):
        return 0 <= r < height and 0 <= c < width and world.map[r][c] != "#"

    def clip_cell(r, c):
        return min(max(r, 0), height - 1), min(max(c, 0), width - 1)

    def move_cell(r, c, dr, dc, distance):
        for _ in range(distance):
            next_row, next_col = clip_cell(r + dr, c + dc)
            if world.map[next_row][next_col] != "#":
                r, c = r + dr, c + dc
        return r, c

    def list_wind_strengths(wind):
        return (
            [(abs(wind) + i - 1, weight / sum(world.gusts)) for i, weight in enumerate(world.gusts)]
            if wind
            else [(0, 1)]
        )

    if world.moves in (5, 9) and action == world.moves - 1:
        moves = [((0, 0), 1)]
    else:
        directions = COMPASS[action // 4]
        i = directions.index(ACTIONS[action])
        slip = world.slip if isinstance(world.slip, tuple) else (world.slip / 2, world.slip / 2, 0)
        moves = [
            (directions[i], 1 - sum(slip)),
            (directions[i - 1], slip[0]),
            (directions[i - 3], slip[1]),
            (directions[i - 2], slip[2]),
        ]
    up, right = world.wind[col] if world.wind else 0, world.row_wind[row] if world.row_wind else 0
    result = Counter()
    for ((dr, dc), p), (rise, q), (drift, s) in product(moves, list_wind_strengths(up), list_wind_strengths(right)):
        cuts_corner = dr and dc and not world.cut_corners and not (is_open(row + dr, col) and is_open(row, col + dc))
        r, c = move_cell(row, col, dr, dc, 0 if cuts_corner else 1)
        r, c = move_cell(r, c, -1 if up > 0 else 1, 0, rise)
        r, c = clip_cell(*move_cell(r, c, 0, 1 if right > 0 else -1, drift))
        move_reward = (
            rewards.bump if cuts_corner or not is_open(row + dr, col + dc) else rewards.diagonal if dr and dc else None
        )
        move_reward = exit_tile.get("reward") if exit_tile else move_reward
        move_reward = rewards.step if move_reward is None else move_reward
        if exit_tile.get("ends") or exit_tile.get("jump"):
            r, c, tile, reward = row, col, exit_tile, move_reward
        else:
            tile = get_tile(r, c, "enter")
            reward = move_reward if tile.get("reward") is None else tile["reward"] + move_reward - rewards.step
        reward += rewards.collision * sum(get_patrol_cell(patrol, phase + 1) == (r, c) for patrol in world.patrols)
        next_cells = world.starts if tile.get("jump") == "start" else [tile.get("jump") or (r, c)]
        for end_row, end_col in next_cells if p * q * s > 0 else []:
            next_state = ((phase + 1) % phase_count * height + end_row) * width + end_col
            result[next_state, reward, bool(tile.get("ends"))] += p * q * s / len(next_cells)
    return result


@st.composite
def generate_worlds(draw, stochastic=True, rewards=None, discounts=(1.0, 0.9), tiled=False):
    height, width = draw(st.integers(1, 4)), draw(st.integers(2, 5))
    size = height * width
    symbols = "......#HCG" + ("S" if stochastic else "") + ("AABB" if tiled else "")
    cells = draw(st.lists(st.sampled_from(symbols), min_size=size, max_size=size))
    start, goal = draw(st.permutations(range(size)))[:2]
    cells[start], cells[goal] = "S", "G"

    def draw_wind(length):
        return draw(st.just([]) | st.lists(st.sampled_from([0, 0, 1, -1, 2, -3, 7]), min_size=length, max_size=length))

    def draw_tile():
        cell = divmod(draw(st.sampled_from([start, *(i for i in range(size) if cells[i] == ".")])), width)
        effect = draw(st.sampled_from([{}, {}, {"ends": "goal"}, {"ends": "hole"}, {"jump": cell}, {"jump": "start"}]))
        reward = draw(st.sampled_from([None, -4, 0, 3 if "ends" in effect or discount < 1 else -0.5]))
        return effect | {"reward": reward, "on": draw(st.sampled_from(["enter", "leave"]))}

    discount = draw(st.sampled_from(discounts))
    reward_fields = draw(rewards) if rewards is not None else {"goal": 5, "hole": -7, "cliff": -11, "collision": -2}
    tile_fields = {}
    if tiled:
        reward_fields = reward_fields | {
            key: draw(st.sampled_from([None, -1.5, -2.25])) for key in ("bump", "diagonal")
        }
        tile_fields = {"tiles": {"A": draw_tile(), "B": draw_tile()}, "cut_corners": draw(st.booleans())}
        cells[goal] = draw(st.sampled_from("GA"))

    patrols = []
    for _ in range(draw(st.integers(0, 2))):
        (r, c), (r2, c2) = (divmod(draw(st.integers(0, size - 1)), width) for _ in range(2))
        route = [(r, c), (r, c2), (r2, c2)]
        patrols.append({"route": route, "start": draw(st.sampled_from(route)), "pace": draw(st.integers(1, 2))})
    try:
        world = World(
            ["".join(cells[r * width :][:width]) for r in range(height)],
            wind=draw_wind(width),
            row_wind=draw_wind(height),
            gusts=draw(st.sampled_from([[0, 1, 0], [1, 1, 1], [1, 0, 3]])) if stochastic else [0, 1, 0],
            slip=draw(st.sampled_from([0, 0.2, 1, (0.125, 0.25, 0.5), (0, 1, 0)] if tiled else [0, 0.2, 1]))
            if stochastic
            else 0,
            moves=draw(st.sampled_from([4, 5, 8, 9])),
            discount=discount,
            rewards=reward_fields,
            patrols=patrols,
            **tile_fields,
        )
    except InputError:
        assume(False)
    assume(world.model.n_states <= 200)
    return world


def any_worlds(**kwargs):
    return generate_worlds(**kwargs) | generate_worlds(**kwargs, tiled=True)
