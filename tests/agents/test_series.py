"""The labels of an experiment's series, and their records of the envs."""

from pathlib import Path

import numpy as np

from windy_agents import Linear, Results, run
from windy_agents.experiments.config import build_experiment_config
from windy_agents.study.report import write_report
from windy_grid_gym import World

FIXTURES = Path(__file__).parents[1] / "fixtures"


def create_empty_results(*arguments, **keywords):
    return Results({"plan": build_experiment_config(*arguments, seeds=1, steps=10, **keywords).record})


def test_swept_schedules_have_formatted_labels():
    results = run("sarsa", World("S.G"), {"epsilon": [0.12345678, Linear(1, 0.1)]}, seeds=1, steps=20, n_jobs=1)
    labels = ["sarsa epsilon=0.12345678", "sarsa epsilon=1 to 0.1, in a line"]
    assert [series.label for series in results] == labels
    assert [row["epsilon"] for row in results.summary()] == [0.12345678, "1 to 0.1, in a line"]
    assert np.isfinite(results.versus(*labels)[0])


def test_labels_stay_distinct_where_formatting_would_round():
    results = create_empty_results("sarsa", World("S.G"), {"epsilon": [Linear(1, 0.100001), Linear(1, 0.100002)]})
    assert len({series.label for series in results}) == 2


def test_maps_are_accepted_as_envs():
    rows = ["S.#", "..G"]
    for envs in ([rows], World(rows).grid):
        (series,) = create_empty_results("sarsa", envs, grade_on=World(rows[::-1]).grid)
        assert (World.from_toml(series.record["learned_in"]), series.world) == (World(rows), World(rows[::-1]))


def test_stored_results_record_the_evaluation_env(tmp_path):
    (series,) = results = Results.load(FIXTURES / "experiment-graded-on")
    assert (series.record["time_limit"], series.horizon, series.seeds.tolist()) == (200, 1000, [0, 1])
    write_report(results, tmp_path)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "on RandomGrid-v0 with size=6 layouts=4:6, within the time limit of 1,000 steps." in page
