import hashlib
import math
import tracemalloc
from contextlib import suppress

import gymnasium as gym
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import naive
from windy_grid_gym import InputError, World, random_world, solve

WORLD_TOML = '''map = """
#..S
.H.G
"""
wind = [0, 2, 0, 0]
moves = 8
[rewards]
goal = 3
[[patrols]]
route = [[0, 1], [0, 2]]
'''
EXPECTED_WORLD = World(
    ["#..S", ".H.G"], [0, 2, 0, 0], moves=8, rewards={"goal": 3}, patrols=[{"route": [(0, 1), (0, 2)]}]
)
FILE_VARIANTS = {
    "unchanged": WORLD_TOML,
    "crlf": WORLD_TOML.replace("\n", "\r\n"),
    "byte-order mark": "\ufeff" + WORLD_TOML,
    "lower case": WORLD_TOML.lower(),
    "upper case": WORLD_TOML.upper(),
    "tabs and spaces": WORLD_TOML.replace("#..S", "\t# . .\tS  ").replace(".H.G", "\n   . H F G\n\n"),
    "accents": "# Château d'été\n" + WORLD_TOML,
    "floats": WORLD_TOML.replace("2", "2.0").replace("8", "8.0"),
    "list of rows": WORLD_TOML.replace('"""\n#..S\n.H.G\n"""', '["#..S", ".H.G"]'),
}


@pytest.mark.parametrize("text", FILE_VARIANTS.values(), ids=FILE_VARIANTS)
def test_file_variants_load_as_the_same_world(text, tmp_path):
    path = tmp_path / "été ü.toml"
    path.write_bytes(text.encode())
    assert World.load(path) == gym.make("CliffGrid-v0", world=str(path)).unwrapped.world == EXPECTED_WORLD
    assert World.load(path).name == "été ü"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (".H.G", ".HG", "ragged: row 1 has 3 cells, row 0 has 4"),
        (".H.G", ".X.G", "unknown symbol 'X' in the map at row 1, column 1"),
        ("moves", "mvoes", "unknown key 'mvoes' in the world; did you mean 'moves'"),
        ("goal", "gaol", "in rewards; did you mean 'goal'"),
        ("[0, 2, 0, 0]", "[0, 2]", "wind has 2 entries but the map has 4 columns"),
        ("[0, 2, 0, 0]", "[0, 1.5, 0, 0]", r"wind\[1\] must be an integer"),
        ("#..S", "#...", "no start"),
        (".H.G", ".H..", "no goal"),
        ("#..S\n.H.G", "G.#S\n..#.", r"patrol 1: route: \(0, 2\) is a wall"),
        ("[[0, 1], [0, 2]]", "[[0, 0], [0, 2]]", r"patrol 1: route: \(0, 0\) is a wall"),
        ("#..S\n.H.G", "#..S\n####\n...G", "no goal can be reached"),
        ("goal = 3", "goal = nan", "rewards.goal must be a finite number"),
        ("goal = 3", "slip = 0.1", "put it above the first"),
        ("moves = 8", "moves = 6", "4, 5, 8 or 9"),
        ("moves = 8", "slip = 10", "slip must be from 0 to 1"),
        ("moves = 8", "gusts = [0, 0, 0]", "not all 0"),
        ("[0, 2]]", "[1, 2]]", r"must share a row or column, got \(0, 1\), \(1, 2\)"),
        ("[0, 2]]", "[0, 9]]", "outside the 2x4 map"),
        ("[0, 2]]", "[0, 2]]\nstart = [1, 0]", r"start must be a cell of the route, got \(1, 0\)"),
        ("[[patrols]]", "[patrols]", r"\[\[patrols\]\]"),
        ("moves = 8", "moves 8", "invalid TOML.*line 6"),
    ],
)
def test_error_names_the_file_and_the_field(old, new, message, tmp_path):
    (tmp_path / "mine.toml").write_text(WORLD_TOML.replace(old, new))
    with pytest.raises(InputError, match=f"mine.toml: .*{message}"):
        World.load(tmp_path / "mine.toml")


def test_route_may_not_cross_a_wall_between_waypoints():
    with pytest.raises(InputError, match=r"patrol 1: route passes through the wall at \(0, 1\)"):
        World([".#.", "S.G"], patrols=[{"route": [(0, 0), (0, 2)]}])


def test_non_utf8_file_is_rejected(tmp_path):
    (tmp_path / "w.toml").write_bytes(WORLD_TOML.encode("utf-16"))
    with pytest.raises(InputError, match="invalid UTF-8 at byte 0"):
        World.load(tmp_path / "w.toml")


ARBITRARY_VALUES = [
    "nan",
    "-1",
    "1e400",
    "9" * 30,
    "9" * 400,
    "true",
    '"x"',
    "[]",
    "[[]]",
    "{}",
    "{a=1}",
    "1979-05-27",
    "\0",
    "\n",
]


@pytest.mark.slow
@given(st.integers(0, len(WORLD_TOML)), st.integers(0, 12), st.sampled_from(ARBITRARY_VALUES) | st.text(max_size=3))
@example(WORLD_TOML.index("8"), 1, "9" * 5000)
@settings(max_examples=300)
def test_corrupted_file_raises_input_error_or_round_trips(start, length, replacement):
    with suppress(InputError):
        world = World.from_toml(WORLD_TOML[:start] + replacement + WORLD_TOML[start + length :])
        assert World.from_toml(world.to_toml()) == world


@pytest.mark.parametrize(
    ("key", "valid_values"),
    [
        *((key, set()) for key in ("map", "gusts", "slip", "moves", "discount")),
        *((key, {"[]"}) for key in ("wind", "row_wind", "patrols", "starts", "goals")),
        *((key, {"{}"}) for key in ("rewards", "tiles")),
        ("cut_corners", {"true"}),
        ("name", {'"x"'}),
    ],
)
def test_each_field_rejects_values_of_other_types(key, valid_values):
    accepted = set()
    for value in ARBITRARY_VALUES:
        with suppress(InputError):
            World.from_toml("".join(f"{field} = {text}\n" for field, text in ({"map": "'SG'"} | {key: value}).items()))
            accepted.add(value)
    assert accepted == valid_values


@given(naive.any_worlds(), st.text())
@settings(max_examples=40)
def test_toml_round_trip(world, name):
    parsed = World.from_toml(world.replace(name=name).to_toml())
    assert (parsed, parsed.name) == (world, name)


def test_oversized_worlds_are_rejected_before_allocation():
    patrols = [{"route": [(0, 0), (0, length)]} for length in (23, 29, 31, 37, 41)]
    tracemalloc.start()
    with pytest.raises(InputError, match=r"too large.*patrol periods \[46, 58, 62, 74, 82\]"):
        World(["S" + "." * 48 + "G"], patrols=patrols)
    with pytest.raises(InputError, match="limit"):
        random_world(100_000)
    assert tracemalloc.get_traced_memory()[1] < 5e6
    tracemalloc.stop()


@given(st.integers(2, 9), st.integers(2, 9), st.integers(0, 999), st.sampled_from([0, 0.3, 0.5]), st.floats(0, 1))
@settings(max_examples=50)
def test_random_worlds_are_solvable(height, width, seed, cell_density, line_density):
    densities = {
        "wall_density": cell_density,
        "hazard_density": cell_density,
        "wind_density": line_density,
        "patrol_density": line_density,
    }
    world = random_world((height, width), seed, **densities, random_starts=seed % 2)
    assert (world.height, world.width) == (height, width)
    assert math.isfinite(solve(world).start_value)


def test_layout_seed_gives_the_released_world():
    # A change to this digest changes RandomGrid-v0's dynamics, and requires a new id.
    world = gym.make("RandomGrid-v0", size=20, layout_seed=7, patrol_density=0.2).unwrapped.world
    layout = repr((world.map, world.wind, [(patrol.route, patrol.start) for patrol in world.patrols]))
    assert hashlib.sha256(layout.encode()).hexdigest()[:16] == "36f63ca11d268e28"
    assert random_world(20, 8).map != random_world(20, 7).map
