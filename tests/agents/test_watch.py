# ruff: noqa: E501, RUF001
import base64
import json
import os
import re
import shutil
import sys
from decimal import Decimal
from itertools import combinations
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from windy_agents import Sarsa, make_agent, watch
from windy_agents.__main__ import main
from windy_grid_gym import World

pytestmark = pytest.mark.slow

INJECTION_LABEL = '</script><img src=x onerror="document.title=1">{{7*7}}<!--'


def parse_page_data(page):
    return json.loads(re.search(r'<script id="data" type="application/json">(.*?)</script>', page.html, re.DOTALL)[1])


def decode_values(data, agent):
    """Yield the action values of each frame."""
    words, values_by_phase = np.frombuffer(base64.b64decode(agent["valueBuffer"]), "<u4"), {}
    for frame in agent["frames"]:
        count = frame["valueCount"]
        if count == len(data["sampledCells"]) * data["valuesPerCell"]:
            values_by_phase[frame["phase"]], words = words[:count].view("<f4").copy(), words[count:]
        else:
            values_by_phase[frame["phase"]][words[: 2 * count : 2]] = words[1 : 2 * count : 2].view("<f4")
            words = words[2 * count :]
        yield values_by_phase[frame["phase"]].reshape(len(data["sampledCells"]), -1)


@pytest.fixture(scope="module")
def cliff_page():
    return watch("CliffGrid-v0", {INJECTION_LABEL: "example-6.6", "Q": "example-6.6-q-learning"})


@pytest.fixture(scope="module")
def browser():
    # On GitHub's Ubuntu runners, only Google's build has a sandbox that works.
    path = next(filter(None, map(shutil.which, ["google-chrome", "chromium", "chrome"])), None)
    if not path and not os.environ.get("CI"):
        pytest.skip("needs Chromium or Chrome")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def open_page(browser, tmp_path):
    """Return a function that opens HTML in a tab. Any page error or network request fails the test."""
    errors, context = [], browser.new_context(offline=True, has_touch=True, reduced_motion="reduce")

    def open_tab(html, width=1280, height=720):
        (path := tmp_path / "page.html").write_text(html, encoding="utf-8")
        tab = context.new_page()
        tab.set_viewport_size({"width": width, "height": height})
        tab.on("pageerror", errors.append)
        tab.on("console", lambda message: message.type == "error" and errors.append(message.text))
        tab.on("request", lambda request: request.url.startswith(("file:", "data:")) or errors.append(request.url))
        tab.goto(path.as_uri())
        return tab

    yield open_tab
    context.close()
    assert errors == []


def test_frames_match_an_independent_run(cliff_page):
    data = parse_page_data(cliff_page)
    assert (data["frameSteps"][:301], data["frameSteps"][-61:]) == (list(range(301)), list(range(13_240, 13_301)))
    assert (data["curve"]["optimum"], len(cliff_page.html.encode()) < 2e6) == (-13, True)
    for name, agent in zip(["example-6.6", "example-6.6-q-learning"], data["agents"], strict=True):
        reference = make_agent(name, gym.make("CliffGrid-v0"), 0)
        for step, frame, values in zip(data["frameSteps"], agent["frames"], decode_values(data, agent), strict=True):
            reference.learn(step - reference.num_timesteps)
            assert (values == reference.q[data["sampledCells"]].astype("f4")).all()
            assert frame["episodes"] == reference.num_episodes
    assert agent["paths"][frame["path"]] == {"cells": [36, *range(24, 36), 47], "caption": "path: 13 steps"}


@pytest.mark.parametrize(
    ("world", "agents", "keywords"),
    [
        ("MovingObstacleGrid-v0", ["n-step-sarsa", "deep-sarsa"], {}),
        ("WindyGridStochastic-v0", ["sarsa"], {"moves": 9}),
        ("JumpGrid-v0", ["q-learning"], {}),
        ("FourByThreeGrid-v0", ["sarsa"], {"moves": 5}),
        ("RandomGrid-v0", ["sarsa"] * 3, {"size": 90}),
    ],
)
def test_page_decodes_other_worlds_and_agents(open_page, world, agents, keywords):
    page = watch(world, agents, steps=600, env_kwargs=keywords)
    assert len(page.html.encode()) < 2e6
    tab = open_page(page.html)
    for key in ["ArrowRight", "PageDown", "v", "End"]:
        tab.keyboard.press(key)
    expect(tab.locator("#step-counter")).to_have_text("step 600")
    data = parse_page_data(page)
    *_, last = decode_values(data, data["agents"][-1])
    assert tab.evaluate("Array.from(panels.at(-1).values)") == last.ravel().tolist()


def test_playback_controls(open_page, cliff_page):
    tab, data = open_page(cliff_page.html), parse_page_data(cliff_page)
    step_counter, status = tab.locator("#step-counter"), tab.locator(".status").first
    assert (tab.title(), tab.locator("h2").first.text_content(), tab.locator("img").count()) == (
        f"Cliff walking: {INJECTION_LABEL} vs Q",
        INJECTION_LABEL,
        0,
    )
    tab.click("#next-step")
    assert tab.locator(".transition span").first.text_content() == "S(3, 0)"
    assert tab.locator(".equation").all_text_contents()[1].splitlines() in [
        [
            f"target = R + γ max Q(S′, a) = {reward} + 1 × 0 = {reward}",
            f"Q(S, A) ← 0 + 0.5 × ({reward} - 0) = {reward / 2:g}",
        ]
        for reward in (-1, -100)
    ]
    for key, step in [("ArrowRight", 2), ("ArrowLeft", 1), ("End", 13_300), ("ArrowRight", 13_300), ("Home", 0)]:
        tab.keyboard.press(key)
        expect(step_counter).to_have_text(f"step {step:,}")
    for button, expected in [
        ("#next-episode", "1 episode "),
        ("#next-episode", "2 episodes"),
        ("#previous-episode", "1 episode "),
    ]:
        tab.click(button)
        expect(status).to_contain_text(expected)
    tab.locator("#timeline").fill("40")
    tab.click("#previous-step")
    expect(step_counter).to_have_text("step 39")

    tab.keyboard.press("+")
    expect(tab.locator("#speed")).to_have_value("8")
    tab.select_option("#speed", "60")
    tab.keyboard.press(" ")
    tab.wait_for_function("() => player.frameIndex > 45")
    tab.click("#play")
    expect(tab.locator("#play")).to_have_attribute("aria-label", "Play")

    box = tab.locator("#curve").bounding_box()
    tab.mouse.click(box["x"] + box["width"] - 2, box["y"] + 40)
    expect(step_counter).to_have_text("step 13,300")
    box = tab.locator("section canvas").last.bounding_box()
    x, y = tab.evaluate("panels[1].getCellCentre(35)")
    tab.mouse.move(box["x"] + x, box["y"] + y)
    expect(tab.locator("#tooltip")).to_contain_text(re.compile(r"cell \(2, 11\).*down: -1\n", re.DOTALL))
    tab.click("#help")
    expect(tab.locator("dialog")).to_contain_text(data["agents"][1]["settings"])


@pytest.mark.parametrize(("width", "height", "min_font_size"), [(1920, 1080, 22), (360, 740, 13), (320, 568, 13)])
def test_layout_fits_viewport(open_page, cliff_page, width, height, min_font_size):
    tab = open_page(cliff_page.html, width, height)
    tab.keyboard.press("End")
    assert tab.evaluate("document.documentElement.scrollWidth") <= width
    assert tab.evaluate("parseFloat(getComputedStyle(document.querySelector('.equation')).fontSize)") >= min_font_size
    for control in tab.locator("footer > *").all():
        expect(control).to_be_in_viewport(ratio=0.99)


def test_page_works_in_notebook_iframe(open_page, cliff_page):
    frame = open_page(cliff_page._repr_html_()).frame_locator("iframe")
    frame.locator("#next-step").click()
    expect(frame.locator("#step-counter")).to_have_text("step 1")
    frame.locator("#help").click()
    frame.get_by_text("Close").click()
    expect(frame.locator("dialog")).to_be_hidden()


def test_default_length_is_the_whole_budget():
    page = watch(World("S.G"), "sarsa", budget=10_000_100)
    assert parse_page_data(page)["frameSteps"][-1] == 10_000_100


def test_agent_instance_continues_training():
    env = gym.make("MazeGrid-v0")
    agent = Sarsa(env, seed=0).learn(20_000)
    data = parse_page_data(watch(env, agent, steps=100))
    assert (agent.num_timesteps, data["frameSteps"][-1]) == (20_100, 100)
    assert (data["curve"]["label"], data["curve"]["optimum"]) == ("Episode length", pytest.approx(14))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("CartPole-v1",), "one of our gridworlds"),
        (("WindyGrid-v0", "dqn"), "only this package's agents"),
        (("WindyGrid-v0", "sarsaa"), "did you mean 'sarsa'"),
        (("WindyGrid-v0", ["sarsa"] * 7), "1 to 6 agents"),
        ((World("SG"), Sarsa(gym.make("WindyGrid-v0"))), "another world"),
        ((gym.wrappers.RecordEpisodeStatistics(gym.make("WindyGrid-v0")),), "as gym.make returns it"),
    ],
)
def test_invalid_arguments_raise(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        watch(*arguments)


def test_command_does_not_overwrite_files(tmp_path, monkeypatch):
    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["windy-grid", "watch", "ObstacleGrid-v0", "--steps", "5", *arguments])
        with pytest.raises(SystemExit) as exit_:
            main()
        return exit_.value.code

    monkeypatch.chdir(tmp_path)
    Path("watch.html").write_text("mine")
    assert not run_command("-s", "epsilon=0.25")
    assert "epsilon 0.25" in Path("watch-2.html").read_text(encoding="utf-8")
    assert "add --overwrite" in run_command("--out", "watch.html")
    assert Path("watch.html").read_text() == "mine"


def test_preset_title_names_the_algorithm(open_page):
    tab = open_page(watch("CliffGrid-v0", "example-6.6", steps=5).html)
    expect(tab.locator("h2")).to_contain_text("SARSA")
    assert "SARSA" in tab.title()


@pytest.mark.parametrize("name", ["sarsa", "double-q-learning", "dyna-q", "sarsa-lambda"])
def test_equations_add_up_and_end_in_the_cell_value(open_page, name):
    page = watch("FourByThreeGrid-v0", name, steps=300, learning_rate=1 / 3, gamma=0.97)
    displayed = open_page(page.html).evaluate(
        """() => data.frameSteps.slice(1).map(step => {
          showFrame(step);
          const [cell, action] = panels[0].frame.updated;
          return [document.querySelector(".equation").innerText, panels[0].getCellValues(data.sampledCells.indexOf(cell))[action]];
        })"""
    )
    assert len(displayed) == 300
    for text, cell_value in displayed:
        target_line, update_line, *remark = text.replace("×", "*").replace(",", "").splitlines()
        *_, target_expression, target = target_line.split(" = ")
        update_expression, after = update_line.split(" ← ")[1].split(" = ")
        final = remark[0].split()[-1] if remark and "cell shows" in remark[0] else after
        equalities = [(eval(update_expression), after), (cell_value, final)]
        equalities += [] if target_expression == "R" else [(eval(target_expression), target)]
        for actual, expected in equalities:
            half_unit = 0.5 * 10.0 ** Decimal(expected).as_tuple().exponent
            assert actual == pytest.approx(float(expected), abs=1.001 * half_unit + 1e-7), text


@pytest.mark.parametrize("name", ["sarsa", "n-step-sarsa"])
def test_patrols_are_drawn_in_the_phase_of_the_values(open_page, name):
    agent = make_agent(name, gym.make("MovingObstacleGrid-v0"), 0, budget=30)
    world, tab = agent.env.unwrapped.world, open_page(watch("MovingObstacleGrid-v0", name, steps=30).html)
    for step in range(1, 11):
        phase = agent.explain()[0].position // world.model.cell_count
        values, patrol_cells = tab.evaluate(
            """step => {
              const [panel] = panels, original = fillPath, cells = [];
              fillPath = (context, style) => { if (style === PATROL_COLOR) cells.push(lastPoint); original(context, style); };
              const originalTrace = tracePath;
              let lastPoint;
              tracePath = (context, points, isClosed) => { lastPoint = points[0]; originalTrace(context, points, isClosed); };
              showFrame(step);
              [fillPath, tracePath] = [original, originalTrace];
              const toCell = ([x, y]) => [y - panel.top, x - panel.left].map(offset => Math.floor(offset / panel.cellSize));
              return [Array.from(panel.values), cells.map(toCell)];
            }""",
            step,
        )
        states = phase * world.model.cell_count + np.flatnonzero(
            world.model.is_decision_state[: world.model.cell_count]
        )
        assert values == agent.q[states].astype("f4").ravel().tolist()
        assert patrol_cells == [patrol.get_position(phase).tolist() for patrol in world.patrols]


def test_rarely_tried_actions_are_marked(open_page):
    settings = {"learning_rate": 0.05, "epsilon": 0.05, "initial_q": 1.0}
    counts, agent = np.zeros((12, 4)), Sarsa(gym.make("FourByThreeGrid-v0"), seed=0, budget=8000, **settings)
    for update in agent.explain(8000):
        counts[update.position, update.action] += 1
    tab = open_page(watch("FourByThreeGrid-v0", "sarsa", steps=8000, **settings).html)
    tab.keyboard.press("End")
    cells = tab.evaluate("data.sampledCells")
    script = (
        "data.sampledCells.map((_, index) => data.moves.map((_, action) => panels[0].isRarelyTried(index, action)))"
    )
    is_marked, counts = np.array(tab.evaluate(script)), counts[cells]
    # The threshold is 3 / 0.05 = 60 tries, and counts between snapshots are estimates.
    assert set(is_marked[counts < 40]) == {True}
    assert set(is_marked[counts > 90]) == {False}
    x, y = tab.evaluate("panels[0].getCellCentre(11)")
    tab.locator("section canvas").hover(position={"x": x, "y": y})
    expect(tab.locator("#tooltip")).to_contain_text(re.compile(r"up: \S+ \(rarely tried\)"))


# Return the text and the bounding box of each label that `draw` puts on a canvas.
CAPTURE_LABELS = """draw => {
  const prototype = CanvasRenderingContext2D.prototype, original = prototype.fillText, labels = [];
  prototype.fillText = function (text, x, y, maxWidth) {
    const metrics = this.measureText(text), scale = Math.min(1, (maxWidth ?? Infinity) / metrics.width);
    labels.push({
      text, left: x - scale * metrics.actualBoundingBoxLeft, right: x + scale * metrics.actualBoundingBoxRight,
      top: y - metrics.actualBoundingBoxAscent, bottom: y + metrics.actualBoundingBoxDescent,
    });
    original.call(this, text, x, y, maxWidth);
  };
  draw();
  prototype.fillText = original;
  return labels;
}"""


def capture_labels(tab, statement):
    return tab.evaluate(f"({CAPTURE_LABELS})(() => {{ {statement} }})")


@pytest.mark.parametrize(("width", "height"), [(320, 568), (360, 740), (1280, 720), (800, 500)])
def test_equations_and_curve_labels_are_readable(open_page, cliff_page, width, height):
    tab = open_page(cliff_page.html, width, height)
    for frame_index in (1, 99, 250, 9999):
        tab.evaluate(f"showFrame({frame_index})")
        for section in tab.locator("section").all():
            outer, inner = section.bounding_box(), section.locator(".equation").bounding_box()
            assert inner["y"] + inner["height"] <= outer["y"] + outer["height"]
            assert section.locator(".update").evaluate(
                "box => box.scrollHeight <= box.clientHeight && box.scrollWidth <= box.clientWidth"
            )
    labels = capture_labels(tab, "learningCurve.draw()")
    assert len(labels) >= 7
    for first, second in combinations(labels, 2):
        overlaps_x = first["left"] < second["right"] and second["left"] < first["right"]
        assert not (overlaps_x and first["top"] < second["bottom"] and second["top"] < first["bottom"])


@pytest.mark.parametrize(
    ("name", "moves"), [("MovingObstacleGrid-v0", 4), ("MovingObstacleGrid-v0", 9), ("FourByThreeGrid-v0", 8)]
)
def test_markers_do_not_cover_values(open_page, name, moves):
    page = watch(name, steps=40, env_kwargs={"moves": moves})
    for size in [(1280, 720), (320, 568)]:
        tab = open_page(page.html, *size)
        for key in ("End", "v"):
            tab.keyboard.press(key)
            tab.evaluate("panels[0].drawMarkers = panels[0].drawTileLabels = () => {}")
            labels = capture_labels(tab, "panels[0].draw(1)")
            read_pixels = """labels => labels.map(({ left, top, right, bottom }) =>
              panels[0].canvas.getContext("2d").getImageData(left + 1, top + 1, right - left - 1, bottom - top - 1).data.join())"""
            tab.evaluate("panels[0].canvas.getContext('2d').reset()")
            tab.evaluate("""() => {
              const [panel] = panels, context = panel.canvas.getContext("2d");
              delete panel.drawMarkers;
              delete panel.drawTileLabels;
              Object.assign(context, { lineJoin: "round", textBaseline: "middle" });
              panel.drawTileLabels(context);
              panel.drawMarkers(context, 1);
            }""")
            assert set(",".join(tab.evaluate(read_pixels, labels)).split(",")) == {"0"}  # Fully transparent.


@pytest.mark.parametrize("width", [320, 360])
def test_phone_shows_values_and_dismisses_tooltip(open_page, cliff_page, width):
    tab = open_page(cliff_page.html, width, 740)
    tab.keyboard.press("End")
    assert {"-12", "-13"} <= {label["text"] for label in capture_labels(tab, "panels[1].draw(1)")}
    tab.tap("#large")
    assert tab.evaluate("[panels[0].cellSize >= 44, document.documentElement.scrollWidth]") == [True, width]
    for dismiss in (lambda: tab.tap("h1"), lambda: tab.clock.run_for(3500)):
        tab.clock.install()
        tab.locator("section canvas").first.tap(position={"x": 20, "y": 20})
        expect(tab.locator("#tooltip")).to_be_visible()
        dismiss()
        assert tab.locator("#tooltip").is_hidden()


def test_space_has_one_effect(open_page, cliff_page):
    tab = open_page(cliff_page.html)
    for button in ("#next-step", "#large"):  # After a click, Space toggles playback only.
        tab.click(button)
        for expected in ("Pause", "Play"):
            tab.keyboard.press(" ")
            expect(tab.locator("#play")).to_have_attribute("aria-label", expected)
    expect(tab.locator("#large")).to_have_attribute("aria-pressed", "true")
    tab.keyboard.press("Home")
    tab.focus("#next-step")  # With keyboard focus, Space activates only the button.
    tab.keyboard.press(" ")
    assert tab.evaluate("[player.frameIndex, player.isPlaying]") == [1, False]
