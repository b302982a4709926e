import io
import tracemalloc
from contextlib import suppress
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from windy_grid_gym import InputError, Tile, World, solve

ROOM = World(["#####", "#S..#", "#.#G#", "#####"])
START_AND_GOAL = {"starts": [(1, 1)], "goals": [(2, 3)]}
WALLS = ROOM.grid == b"#"
MAP_FILES = {
    "plain": ("#####\n#S..#\n#.#G#\n#####\n", {}),
    "separated": ("# # # # #\n# S . . #\n# . # G #\n# # # # #\n", {}),
    "spaces as open cells": ("#####\n#S  #\n# #G#\n#####\n", {}),
    "other symbols": ("%%%%%\n%P  %\n% %.%\n%%%%%\n", {"tiles": {"%": "#", " ": ".", "P": "S", ".": "G"}}),
    "blocks": ("█████\n█S··█\n█·█G█\n█████\n", {"tiles": {"█": "#", "·": "."}}),
    "digits": ("11111\n10001\n10101\n11111\n", START_AND_GOAL),
    "savetxt": ("\n".join(" ".join(f"{cell:.18e}" for cell in row) for row in WALLS) + "\n", START_AND_GOAL),
    "moving ai": ("type octile\nheight 4\nwidth 5\nmap\n@@TTO\nW.GS@\n@.T.@\n@@@@@\n", START_AND_GOAL),
    "toml without start and goal": ('map = """\n#####\n#...#\n#.#.#\n#####\n"""\n', START_AND_GOAL),
}
EDITOR_TRANSFORMS = {
    "unchanged": lambda text: text,
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "no last newline": str.rstrip,
    "blank lines": lambda text: f"\n{text}\n\n",
    "trailing spaces": lambda text: text.replace("\n", "  \n", 2),
    "indented": lambda text: "".join(f"    {line}" for line in text.splitlines(keepends=True)),
}


@pytest.mark.parametrize("file_format", MAP_FILES)
def test_map_file_variants_load_as_the_same_world(file_format, tmp_path):
    text, kwargs = MAP_FILES[file_format]
    for transform in EDITOR_TRANSFORMS.values():
        (path := tmp_path / "room.txt").write_bytes(transform(text).encode())
        assert World.load(path, **kwargs) == ROOM
    assert gym.make("WindyGrid-v0", world=str(path), **kwargs).unwrapped.world == ROOM


@pytest.mark.parametrize(
    "source", [WALLS, 1 * WALLS, 1.0 * WALLS, WALLS.tolist(), (1 * WALLS).tolist(), Image.fromarray(WALLS)]
)
def test_numeric_maps(source):
    assert World(source, **START_AND_GOAL) == ROOM


@pytest.mark.parametrize("source", [ROOM.grid, ROOM.grid.astype(str), ROOM.grid.tolist(), np.array(ROOM.map, "S")])
def test_symbol_arrays_are_accepted_as_worlds(source, tmp_path):
    np.save(tmp_path / "room.npy", source)
    assert World(source) == World.load(tmp_path / "room.npy") == ROOM
    assert gym.make("CliffGrid-v0", world=source).unwrapped.world == ROOM
    assert solve(source).start_value == -3
    assert gym.make(EnvSpec.from_json(gym.make("CliffGrid-v0", map=source).spec.to_json())).unwrapped.world == ROOM


def test_tile_override_takes_effect_or_raises():
    exit_tile = {"reward": 5, "ends": "goal"}
    assert solve(World("S.2", tiles={2: exit_tile}).replace(tiles={2: {"reward": 7}})).start_value == -1 + 7
    with pytest.raises(InputError, match="no tile '10'; its tiles are a"):
        World([["S", 0, 10]], tiles={10: exit_tile}).replace(tiles={10: {"reward": 7}})


def test_frozen_lake_desc_is_a_map():
    assert World(gym.make("FrozenLake-v1").unwrapped.desc).map == ("S...", ".H.H", "...H", "H..G")


def test_tiles_define_numeric_cells():
    tiles = {1: ".", 0: "#", 2: "S", 10: {"reward": 10, "ends": "goal"}, -1: "H"}
    for source in ([[2, 1, 10], [0, -1, 1]], "2 1 10\n0 -1 1", np.array([[2, 1, 10], [0, -1, 1]], np.float32)):
        world = World(source, tiles=tiles)
        assert (world.map, world.tiles) == (("S.a", "#H."), {"a": Tile(10, "goal")})


@pytest.mark.parametrize(
    ("source", "tiles", "rows"),
    [
        (["S    ", "     ", "    G"], None, ["S....", ".....", "....G"]),
        ("S    \n     \nG    \n", None, ["S....", ".....", "G...."]),
        (["S  ", "G  "], None, ["S..", "G.."]),
        ("S   G", None, ["S...G"]),
        ("S\n\n    G\n", {" ": "."}, ["S....", ".....", "....G"]),
        ("     \n S G \n", {" ": "."}, [".....", ".S.G."]),
        (["S G"], {" ": "."}, ["S.G"]),
        (["S G"], None, ["SG"]),
        ("S\tH\nS\tG\n", None, ["SH", "SG"]),
        ("\n  S H\n  S G\n  ", None, ["SH", "SG"]),
        ([["S", " ", "G"]], None, ["S.G"]),
    ],
)
def test_spaces_are_cells_or_separators(source, tiles, rows):
    assert World(source, tiles=tiles).map == tuple(rows)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("S\n\n    G\n", "could be open cells or padding"),
        ("S  \nG  \n", "could be open cells or padding"),
        ("\n    S  #\n    #  G\n    ", "open cells or indentation"),
        ("#####\n#S .#\n#.#G#", "ragged.*If spaces are open cells"),
        (["S .  ", "   .G"], "could be open cells or padding"),
        ("S\t\t\n\t\t\n\t\tG\n", "a tab has no defined width"),
        ("\tS   \n\t    \n\t   G\n", "a tab has no defined width"),
        ("S,0\n0,G", "read a CSV with np.loadtxt"),
        ("type octile\nheight 2\nwidth 2\nmap\n..\n", "header has height 2, but the map has 1 rows"),
        ("type octile\nheight 1\nwidth 3\nmap\n..\n", "header has width 3"),
        ("type octile\nheight 1\nwidth 2\nmap\nSG\n", "no start.*starts="),
        ([[0, 1], [0]], "ragged: row 1"),
        ([[0, 2]], "unknown symbol '2' in the map at row 0, column 1"),
        (np.zeros((2, 2, 3)), "Convert an image to one channel"),
        (np.zeros(4), "row 0 of the map"),
        (np.broadcast_to(0, (10**5, 10**5)), "too large"),
        ([], "empty"),
    ],
)
def test_invalid_map_is_rejected(source, message):
    with pytest.raises(InputError, match=message):
        World(source)


@given(st.integers(1, 4), st.integers(2, 6), st.data())
@settings(max_examples=150)
def test_spaces_as_open_cells_parse_correctly_or_raise(height, width, data):
    cells = data.draw(st.lists(st.sampled_from("  #"), min_size=height * width, max_size=height * width))
    start, goal = data.draw(st.permutations(range(height * width)))[:2]
    cells[start], cells[goal] = "S", "G"
    rows = ["".join(cells[row * width :][:width]) for row in range(height)]
    try:
        expected = World([row.replace(" ", ".") for row in rows])
    except InputError:  # no goal is reachable
        return
    assert World(rows, tiles={" ": "."}) == expected
    with suppress(InputError):
        has_separators = all(" " not in row[::2] and row[1::2].isspace() for row in rows)
        has_trailing_space = all(" " not in row[:-1] for row in rows)
        assert World(rows) == expected or has_separators or has_trailing_space


@given(
    st.sampled_from(list(MAP_FILES.values())),
    st.integers(0, 60),
    st.integers(0, 9),
    st.text(" \t\n#S01.-e9,é\0", max_size=5),
)
@settings(max_examples=200)
def test_corrupted_map_raises_input_error_or_round_trips(file, start, length, replacement):
    text, kwargs = file
    with suppress(InputError):
        world = World(text[:start] + replacement + text[start + length :], **kwargs)
        assert World.from_toml(world.to_toml()) == world


@pytest.mark.filterwarnings("ignore")  # NumPy warns about some headers that it can still read
def test_corrupted_npy_file_raises_only_input_error(tmp_path):
    np.save(file := io.BytesIO(), ROOM.grid)
    generator, rejected_count = np.random.default_rng(0), 0
    for _ in range(150):
        data = bytearray(file.getvalue()[: generator.integers(100, 400)])
        data[generator.integers(80)] = generator.choice(list(b"09-(,'OV\0\xff"))
        (tmp_path / "room.npy").write_bytes(data)
        try:
            World.load(tmp_path / "room.npy")
        except InputError:
            rejected_count += 1
    assert rejected_count > 100


def test_released_world_file_with_tiles_round_trips():
    path = Path(__file__).parents[1] / "fixtures" / "tiles.toml"
    tiles = {"M": {"reward": -5}, "X": {"reward": 20, "ends": "goal"}, "A": {"jump": (1, 0), "on": "leave"}}
    rewards = {"bump": -2, "diagonal": -1.5}
    fields = {"slip": (0.1, 0.3, 0), "moves": 8, "cut_corners": False, "starts": [(0, 0)], "name": "tiles"}
    world = World(["M.A", "..X"], rewards=rewards, tiles=tiles, **fields)
    assert (World.load(path), path.read_text()) == (world, world.to_toml())


@pytest.mark.parametrize("size_line", ["2,3", "2 3", "2x3", " 2, 3\r", "2;3"])
def test_first_line_may_give_the_size(size_line):
    assert World(f"{size_line}\nS..\n..G").map == World([size_line, "S..", "..G"]).map == ("S..", "..G")


def test_size_line_is_checked_and_never_replaces_a_valid_row():
    with pytest.raises(ValueError, match="gives 3 rows and 2 columns, but the map has 2 rows and 3 columns"):
        World("3,2\nS..\n..G")
    cells = {"starts": [(1, 0)], "goals": [(1, 1)]}
    assert World("2 3\n0 1 0\n0 0 0", **cells).map == (".#.", "SG.")
    assert World("2 2\n0 0\n0 0", tiles={2: "#"}, **cells).map == ("##", "SG", "..")
    with pytest.raises(ValueError, match="ragged"):
        World("0 1\n0 0 0", **cells)


def test_single_column_may_hold_long_tile_names():
    assert World("S\n.\n10", tiles={"10": "G"}).map == ("S", ".", "G")
    assert World(["S", "mud", "G"], tiles={"mud": {"reward": -5}}).width == 1
    assert World("0.0e+00\n0.0e+00\n1.0e+00", starts=[(0, 0)], goals=[(1, 0)]).map == ("S", "G", "#")
    with pytest.raises(ValueError, match="could be one tile or a cell for each character"):
        World("10\n10", tiles={"10": "."}, starts=[(0, 0)], goals=[(1, 0)])


@pytest.mark.parametrize("line", [".\n", "10\r"])
def test_tall_map_is_rejected_before_it_is_split(line):
    text = line * (30_000_000 // len(line))
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="rows; the limit is 1,000,000"):
            World(text)
        assert tracemalloc.get_traced_memory()[1] < len(text)
    finally:
        tracemalloc.stop()
