"""Reusing an output directory: what is added to it, and what is refused as stale."""

import shutil
import sys
from functools import partial
from importlib import import_module, invalidate_caches
from pathlib import Path

import gymnasium as gym
import pytest

from toys import GoRight
from windy_agents import Entrant, Results, run
from windy_agents.experiments import backends
from windy_grid_gym import World

FIXTURES = Path(__file__).parents[1] / "fixtures"
CORRIDOR = World("S..G", name="corridor")


@pytest.fixture
def executed_runs(monkeypatch):
    runs, run_job = [], backends.run_job

    def record_job(job, stop_event):
        runs.extend((job.config.record["agent"], seed) for seed in job.seeds)
        return run_job(job, stop_event)

    monkeypatch.setattr(backends, "run_job", record_job)
    return runs


def test_only_new_seeds_and_agents_run(tmp_path, executed_runs):
    run_study = partial(run, envs="WindyGrid-v0", steps=900, checkpoints=2, n_jobs=1, report=False)
    run_study("sarsa", seeds=2, out=tmp_path)
    executed_runs.clear()
    extended = run_study(["q-learning", "sarsa"], seeds=3, out=tmp_path)
    assert sorted(executed_runs) == [("q-learning", 0), ("q-learning", 1), ("q-learning", 2), ("sarsa", 2)]
    expected = run_study(["q-learning", "sarsa"], seeds=3)
    assert extended.table["mean_return"] == pytest.approx(expected.table["mean_return"], nan_ok=True)

    executed_runs.clear()
    (subset,) = run_study("sarsa", seeds=[1, 7], out=tmp_path)
    assert (executed_runs, subset.seeds.tolist()) == ([("sarsa", 7)], [1, 7])
    stored_seeds = {series.agent: series.seeds.tolist() for series in Results.load(tmp_path)}
    assert stored_seeds == {"sarsa": [0, 1, 2, 7], "q-learning": [0, 1, 2]}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"agents": "sarsa", "steps": 20}, "sarsa on corridor differs in settings, checkpoints"),
        ({"env_kwargs": {"slip": 0.1}}, "corridor differs in env_kwargs, world"),
        ({"envs": "CliffGrid-v0"}, "they are on corridor"),
        ({"steps": None, "episodes": 2}, "steps or episodes"),
        ({"grade_on": {"slip": 0.1}}, "grade_on"),
    ],
)
def test_runs_that_are_not_comparable_are_refused(change, message, tmp_path):
    arguments = {"agents": "sarsa", "envs": CORRIDOR, "seeds": 1, "steps": 9, "out": tmp_path, "report": False}
    run(**arguments)
    index = (tmp_path / "experiment.json").read_bytes()
    with pytest.raises(FileExistsError, match=message):
        run(**arguments | {"agents": "q-learning"} | change)
    assert (tmp_path / "experiment.json").read_bytes() == index


def test_an_agent_without_a_finished_run_can_be_fixed(tmp_path):
    run_study = partial(run, envs=CORRIDOR, seeds=1, steps=9, n_jobs=1, out=tmp_path, report=False)
    assert len(run_study(["sarsa", Entrant(GoRight, settings={"fail": [0]})]).failures) == 1
    run_study(["sarsa", GoRight])
    assert [(len(series.seeds), series.failures) for series in Results.load(tmp_path)] == [(1, {}), (1, {})]


def test_format_2_loads_and_is_never_extended(tmp_path):
    directory = shutil.copytree(FIXTURES / "experiment-2", tmp_path / "old")
    (series,) = results = Results.load(directory)
    assert (series["exact"].all(), series.limit_binds, results.summary()[0]["share_optimal"]) == (True, False, 1)
    with pytest.raises(FileExistsError, match="evaluated against solve's policy"):
        run("q-learning", series.world, seeds=3, steps=4000, checkpoints=2, out=directory)


def test_format_3_opens_with_its_agents():
    results = Results.load(FIXTURES / "experiment-3")
    assert results.evaluation_envs == ["training", "slip=0.2"]
    assert (results.table["exact"].all(), results.series[0]["start_value"][:, -1].tolist()) == (True, [-3, -3])
    assert results.load_agent("sarsa", seed=1).q[:3].argmax(axis=1).tolist() == [3, 3, 3]


AGENT_SOURCE = """
import importlib
import numpy as np
{module_statement}

class Walker:
    def __init__(self, env, seed=None):
        pass

    def learn(self, total_timesteps):
        {method_statement}
        self.action = {expression}

    def predict(self, observations, deterministic=False):
        return np.full(len(observations), self.action), None
"""
USER_MODULES = ("walkers", "walkers.agent", "walkers.rules", "walker_rules", "walker_constants")


@pytest.fixture
def write_agent(tmp_path, monkeypatch):
    """Write a package whose agent gets its action through two modules, and import it as a new process would."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "walkers").mkdir()

    def write(action, module_statement, method_statement, expression):
        rules = "def choose():\n    import walker_constants\n    return walker_constants.ACTION"
        for path, text in {
            "walkers/__init__.py": "",
            "walkers/agent.py": AGENT_SOURCE.format(**locals()),
            "walkers/rules.py": rules,
            "walker_rules.py": rules,
            "walker_constants.py": f"ACTION = {action}",
        }.items():
            (tmp_path / path).write_text(text)
        unload_modules()
        return import_module("walkers.agent").Walker

    def unload_modules():
        invalidate_caches()
        for name in USER_MODULES:
            sys.modules.pop(name, None)

    yield write
    unload_modules()


@pytest.mark.parametrize(
    "statements",
    [
        ("", "import walker_constants", "walker_constants.ACTION"),
        ("", "from walker_rules import choose", "choose()"),
        ("", "from . import rules", "rules.choose()"),
        ("", "import walkers.rules", "walkers.rules.choose()"),
        ("lazy import walker_rules", "pass", "walker_rules.choose()"),
        ("lazy from walker_constants import ACTION", "pass", "ACTION"),
    ],
)
def test_an_edit_to_a_lazily_imported_module_is_detected(statements, write_agent, tmp_path, executed_runs):
    run_study = partial(run, envs=CORRIDOR, seeds=1, steps=9, n_jobs=1, out=tmp_path / "out", report=False)
    for _ in range(2):
        assert run_study(write_agent(3, *statements)).summary()[0]["regret_mean"] == 0
    assert executed_runs == [("Walker", 0)]
    with pytest.raises(FileExistsError, match="differs in code"):
        run_study(write_agent(0, *statements))


def test_code_that_is_loaded_by_name_is_not_resumed(write_agent, tmp_path):
    agent = write_agent(3, "", "pass", "importlib.import_module('walker_' + 'constants').ACTION")
    run_study = partial(run, agent, CORRIDOR, seeds=1, steps=9, n_jobs=1, out=tmp_path / "out", report=False)
    run_study()
    with pytest.raises(FileExistsError, match=r"Walker\.learn loads code at run time"):
        run_study()


@pytest.mark.slow
def test_worker_processes_do_not_keep_an_edited_module(write_agent, monkeypatch):
    monkeypatch.setattr(backends, "TORCH_MODULES", ())  # this agent needs no torch, and each worker starts twice
    statements = "", "import walker_constants", "walker_constants.ACTION"
    make_env = partial(gym.make, "windy_grid_gym:WindyGrid-v0", world=CORRIDOR)
    for action, expected_regret in [(3, 0), (0, 197)]:
        (series,) = run(write_agent(action, *statements), make_env, seeds=2, steps=9, n_jobs=2)
        assert series["regret"][:, -1].tolist() == [expected_regret] * 2
