import io
from xml.etree import ElementTree

from PIL import Image

from windy_grid_gym import World, evaluate, random_world, solve


def extract_text(html):
    return [fragment for fragment in ElementTree.fromstring(html).itertext() if fragment]


def test_world_html_escapes_names_and_png_is_valid():
    world = World(["S<G"], tiles={"<": {"reward": -3}}, name='<script>"&')
    assert {'<script>"&', "tile <"} < set(extract_text(world._repr_html_()))
    assert '<script>"&' in extract_text(solve(world)._repr_html_())
    assert Image.open(io.BytesIO(world._repr_png_())).width > 100


def test_solution_html_shows_values_on_the_map():
    assert extract_text(solve(World(["S.G", "#.."]))._repr_html_())[:8] == ["-2", "→", "-1", "→", "G", "-2", "↑→", "-1"]
    assert "start value" in extract_text(solve("FrozenLake-v1")._repr_html_())


def test_reprs_of_large_results_are_bounded():
    world = random_world(60)
    solution = solve(world)
    report = evaluate(world, solution)
    assert all(len(repr(result)) < 90 for result in (world, solution, report))
    assert solution.grid().splitlines()[-1].endswith("columns 0-19 of 60x60")
    assert extract_text(report._repr_html_())[-2:] == ["optimal", "yes"]
