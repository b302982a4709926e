"""`run`: its measurements, its back ends, its output directory and its report."""

import csv
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import A2C, PPO

from toys import GoRight
from windy_agents import Entrant, Results, Sarsa, make_agent, run
from windy_agents.experiments import backends
from windy_agents.experiments.config import build_experiment_config
from windy_agents.experiments.worker import Job
from windy_agents.study.report import write_report
from windy_grid_gym import World, evaluate

CORRIDOR = World("S..G", name="corridor")
MIXED_ARGUMENTS = {
    "agents": ["sarsa", Entrant("sarsa", "slow", {"compiled": False}), "dqn"],
    "envs": World(["S..", ".HG"], slip=0.3, discount=0.9),
    "settings": {"gamma": [0.9, 1]},
    "seeds": 2,
    "steps": 300,
    "checkpoints": 2,
}


def have_equal_tables(first, second):
    """Return whether two results are equal in all columns except the seconds."""
    first, second = (
        {key: list(map(str, column)) for key, column in results.table.items()} for results in (first, second)
    )
    return first | {"seconds": 0} == second | {"seconds": 0}


@pytest.fixture(scope="module")
def serial_results():
    return run(**MIXED_ARGUMENTS, n_jobs=1)


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["sarsa-lambda", "deep-sarsa"])
def test_a_row_equals_a_standalone_run(agent):
    settings = {"epsilon": [0.1, 0.4]}
    table = run(agent, "WindyGridStochastic-v0", settings, seeds=[4, 9], steps=6000, checkpoints=[2000]).table
    assert table["checkpoint"].tolist() == table["steps"].tolist() == [2000, 6000] * 4
    row = {key: column[-1] for key, column in table.items()}
    assert (row["agent"], row["epsilon"], row["seed"]) == (agent, 0.4, 9)
    env = gym.make("WindyGridStochastic-v0")
    standalone = make_agent(agent, env, 9, epsilon=0.4, budget=6000)
    earlier_episode_count = standalone.learn(2000).num_episodes
    assert row["episodes"] == standalone.learn().num_episodes
    assert row["mean_return"] == pytest.approx(standalone.history.returns[earlier_episode_count:].mean())
    assert row["start_value"] == pytest.approx(evaluate(env, standalone).start_value)


def test_any_object_with_learn_and_predict_is_an_agent():
    agents = [GoRight, partial(Sarsa, epsilon=0), Entrant(lambda env, seed: GoRight(env), "custom"), A2C]
    go_right, *others = run(agents, CORRIDOR, seeds=1, episodes=4, checkpoints=2, n_jobs=1)
    assert [series.agent for series in others] == ["Sarsa", "custom", "A2C"]
    assert (go_right["steps"].tolist(), go_right["mean_return"].tolist(), go_right["regret"].tolist()) == (
        [[6, 12]],
        [[-3, -3]],
        [[0, 0]],
    )
    assert all(series["episodes"].tolist() == [[2, 4]] for series in others)


class AssignsAtTheEnd:
    def __init__(self, env, seed=None):
        self.walker = GoRight(env)

    def learn(self, total_timesteps):
        self.walker.learn(total_timesteps + 7)
        self.action = 3

    def predict(self, observations, deterministic=False):
        return np.full(len(observations), self.action), None


@pytest.mark.parametrize("length", [{"steps": 30}, {"episodes": 10}])
def test_the_final_checkpoint_follows_the_return_of_learn(length):
    (series,) = run(AssignsAtTheEnd, CORRIDOR, seeds=1, checkpoints=2, n_jobs=1, **length)
    assert series["regret"][0].tolist() == [pytest.approx(np.nan, nan_ok=True), 0]
    assert series["steps"].tolist() == [[15, 37]]


@pytest.mark.slow
@pytest.mark.parametrize("length", [{"steps": 50}, {"episodes": 1}])
def test_ppo_learns_from_its_last_rollout(length):
    models = []

    def make_ppo(env, seed):
        models.append(PPO("MlpPolicy", env, n_steps=64, n_epochs=1, seed=seed, device="cpu"))
        return models[-1]

    (series,) = run(make_ppo, CORRIDOR, seeds=1, checkpoints=1, n_jobs=1, **length)
    assert (series["steps"].item(), models[-1]._n_updates) == (64, 1)
    assert series["start_value"].item() == evaluate(models[-1].get_env(), models[-1]).start_value


def test_a_learn_that_never_returns_is_a_failure():
    class Endless(GoRight):
        def learn(self, total_timesteps):
            super().learn(10**15)

    (failure,) = run(Endless, CORRIDOR, seeds=1, steps=5, n_jobs=1).failures
    assert "it must return" in failure["error"]


@pytest.mark.slow
@pytest.mark.parametrize("jobs", [1, 2])
def test_wrapped_envs_functions_and_toy_text(jobs, tmp_path):
    reindexed = gym.make("WindyGrid-v0", world=World(["S#", ".G"]))
    reindexed = gym.wrappers.TransformObservation(reindexed, lambda state: 3 - state, reindexed.observation_space)
    shaped = gym.wrappers.TransformReward(gym.make("WindyGrid-v0"), lambda reward: reward / 2)
    envs = [
        reindexed,
        lambda: gym.make("WindyGrid-v0", world=CORRIDOR),
        gym.make("FrozenLake-v1", is_slippery=False),
        shaped,
    ]
    results = run("q-learning", envs, seeds=1, steps=20_000, checkpoints=2, n_jobs=jobs, out=tmp_path, report=jobs == 1)
    assert results.envs == [
        "world + TransformObservation",
        "corridor",
        "FrozenLake-v1",
        "WindyGrid-v0 + TransformReward",
    ]
    assert [series["start_value"][0, -1] for series in results] == pytest.approx([-2, -3, 1, -15 / 2])
    assert [series["exact"][0, -1] for series in results] == [True, True, True, False]
    assert "TransformReward may change" in results.series[-1].record["not_exact_reason"]


def test_evaluation_applies_the_agents_observation_wrappers():
    def make_wrapped_agent(env, seed):
        return Sarsa(gym.wrappers.TransformObservation(env, lambda state: 3 - state, env.observation_space), seed=seed)

    (series,) = run(make_wrapped_agent, World(["S#", ".G"]), seeds=1, steps=500, checkpoints=1, n_jobs=1)
    assert series["regret"].item() == 0


def test_action_wrappers_and_varying_envs_are_rejected():
    def make_action_wrapped_agent(env, seed):
        return Sarsa(gym.wrappers.TransformAction(env, lambda action: 3 - action, env.action_space), seed=seed)

    assert (
        "its own TransformAction"
        in run(make_action_wrapped_agent, CORRIDOR, seeds=1, steps=9, n_jobs=1).failures[0]["error"]
    )
    sizes = iter(range(1, 99))
    with pytest.raises(ValueError, match="the same env at each call"):
        run("sarsa", lambda: make_lake(next(sizes)))


def test_a_table_may_lack_the_states_that_it_never_reaches():
    class KnowsThePath(GoRight):
        def predict(self, state):
            return {0: 3, 1: 3}[state]

    (series,) = run(KnowsThePath, World(["S.G", "..."]), seeds=1, steps=9, checkpoints=2, n_jobs=1)
    assert series["start_value"].tolist() == [[-2, -2]]


@pytest.mark.slow
def test_regret_on_a_stochastic_world_is_within_the_time_limit():
    (series,) = results = run("q-learning", "WindyGridStochastic-v0", seeds=30, steps=100_000, checkpoints=1)
    env = gym.make("WindyGridStochastic-v0")
    tables = [make_agent("q-learning", env, seed, budget=100_000).learn().q for seed in range(30)]
    assert any(evaluate(env, q=q, horizon=np.inf).regret == np.inf for q in tables), (
        "a policy cycles in a rarely visited state"
    )
    regrets = [evaluate(env, q=q).regret for q in tables]
    assert series["regret"][:, 0] == pytest.approx(regrets, abs=1e-8)
    assert results.summary()[0]["regret_mean"] == pytest.approx(np.mean(regrets)) == pytest.approx(0.68, abs=0.005)


@pytest.mark.slow
def test_versus_compares_two_agents(tmp_path):
    class SeedDependent(GoRight):
        def __init__(self, env, seed, good_seed_count):
            self.env, self.fails, self.action = env, False, 3 if seed < good_seed_count else 0

        def predict(self, observations, deterministic=False):
            return np.full(len(observations), self.action), None

    agents = [
        Entrant(SeedDependent, "often", {"good_seed_count": 30}),
        Entrant(SeedDependent, "seldom", {"good_seed_count": 10}),
    ]
    results = run(agents, CORRIDOR, seeds=40, steps=1, n_jobs=1)
    write_report(results, tmp_path)
    regret_comparison, half_width = results.versus("often", "seldom"), 1.96 * 197 * np.sqrt(2 * 0.25 * 0.75 / 40)
    assert (regret_comparison.difference, regret_comparison.chance_better) == (-197 / 2, 0.75 * 0.75 + 0.75 * 0.25)
    assert all(
        half_width <= margin <= 1.25 * half_width
        for margin in (-98.5 - regret_comparison.low, regret_comparison.high + 98.5)
    )
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "<td>often against seldom</td><td>final regret (lower is better)</td><td>-98.5 (" in page
    assert "<td>often has the lower final regret</td>" in page
    for measure, difference in [("start_value", 98.5), ("goal_probability", 0.5)]:
        comparison = results.versus("often", "seldom", measure=measure)
        assert (comparison.difference, comparison.chance_better) == (difference, 0.75)
        assert comparison.low < difference < comparison.high
    with pytest.raises(ValueError, match="choose from often, seldom"):
        results.versus("often", "never")


@pytest.mark.slow
def test_envs_without_a_table_have_no_regret(tmp_path):
    (row,) = run("sarsa", "Blackjack-v1", seeds=2, steps=500, n_jobs=1, out=tmp_path).summary()
    assert row["steps"] == 500
    assert np.isnan([row["share_optimal"], row["regret_mean"]]).all()


@pytest.mark.slow
def test_results_do_not_depend_on_the_workers(serial_results):
    assert have_equal_tables(serial_results, run(**MIXED_ARGUMENTS, n_jobs=2))
    assert have_equal_tables(
        *(run("sarsa", "WindyGridStochastic-v0", seeds=7, steps=999, n_jobs=jobs) for jobs in (1, 3))
    )


def test_very_many_short_runs_go_to_processes():
    def uses_threads(**size):
        experiment = build_experiment_config("sarsa", CORRIDOR, **size)
        return backends.can_use_threads([Job(experiment.run_configs[0], experiment.seeds)])

    assert not uses_threads(seeds=50_000, episodes=100, checkpoints=1)
    assert uses_threads(seeds=1000, steps=8000, checkpoints=8)
    assert uses_threads(seeds=50_000, steps=10**6, checkpoints=1)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_dask_worker_runs_seeds_concurrently_with_the_same_results(serial_results, tmp_path):
    from distributed import Client, LocalCluster

    class WaitsForOtherSeed:
        def __init__(self, env, seed):
            (tmp_path / str(seed)).touch()
            self.other = tmp_path / str(1 - seed)

        def learn(self, total_timesteps):
            deadline = time.monotonic() + 120
            while not self.other.exists():
                assert time.monotonic() < deadline
                time.sleep(0.05)

        def predict(self, observations, deterministic=False):
            return np.full(len(observations), 3), None

    loopback_options = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": False},
    }
    with LocalCluster(n_workers=1, threads_per_worker=2, **loopback_options) as cluster, Client(cluster) as client:
        assert run(WaitsForOtherSeed, CORRIDOR, seeds=2, steps=1, scheduler=cluster.scheduler_address).failures == []
        results = run(**MIXED_ARGUMENTS, scheduler=cluster.scheduler_address)
        assert results.failures == []
        assert have_equal_tables(serial_results, results)
        assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) >= 10


def test_summary_of_fixed_policies():
    optimal, failing = run(GoRight, [CORRIDOR, World("G..S", name="back")], seeds=3, steps=9, n_jobs=1).summary()
    assert [optimal[key] for key in ("regret_mean", "share_optimal", "share_never_arrive")] == [0, 1, 0]
    assert [failing[key] for key in ("regret_iqm", "share_optimal", "share_never_arrive")] == [200 - 3, 0, 1]
    assert (optimal["median_steps_to_2_percent"], failing["median_steps_to_2_percent"]) == (1, np.inf)


@pytest.mark.slow
def test_a_failed_run_does_not_stop_the_others(tmp_path):
    results = run(Entrant(GoRight, settings={"fail": [1]}), CORRIDOR, seeds=3, steps=9, n_jobs=1, out=tmp_path)
    assert results.series[0].seeds.tolist() == [0, 2]
    assert [(failure["seed"], failure["error"]) for failure in Results.load(tmp_path).failures] == [
        (1, "RuntimeError: <b>unlucky</b>")
    ]
    assert "&lt;b&gt;unlucky" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"agents": "sarssa"}, "did you mean 'sarsa'"), ({"envs": "WindyGrd-v0"}, "did you mean 'WindyGrid-v0'"),
        ({"settings": {"epsilon": [0.1, 7]}}, "epsilon"), ({"agents": ["sarsa", "sarsa"]}, "twice"),
        ({"steps": 5, "episodes": 5}, "not both"), ({"seeds": 10**6, "checkpoints": 1000, "steps": 5000}, "limit"),
        ({"seeds": range(10**30)}, "seeds must have at most"), ({"checkpoints": range(10**9)}, "checkpoints must have"),
    ],
)  # fmt: skip
def test_invalid_arguments_are_rejected_before_any_write(keywords, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        run(**{"agents": "sarsa", "envs": CORRIDOR} | keywords, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_stored_results_are_replaced_only_with_overwrite(tmp_path):
    run_study = partial(run, "sarsa", CORRIDOR, seeds=2, out=tmp_path, report=False)
    first = run_study(steps=50)
    (tmp_path / "notes.txt").write_text("custom")
    assert run_study(steps=50).table["seconds"].tolist() == first.table["seconds"].tolist()
    with pytest.raises(FileExistsError, match="other results"):
        run_study(steps=60)
    assert have_equal_tables(Results.load(tmp_path), first)
    run_study(steps=60, overwrite=True)
    assert Results.load(tmp_path).table["steps"].max() == 60
    assert (tmp_path / "notes.txt").exists()


@pytest.mark.slow
def test_overwrite_keeps_user_files(tmp_path):
    user_files = [
        tmp_path / name for name in ("figures/thesis.png", "figures/1-corridor-learning.png", "runs/4-202701041418.npz")
    ]
    for path in user_files:
        path.parent.mkdir(exist_ok=True)
        path.write_text("custom")
    run_study = partial(run, seeds=1, steps=50, out=tmp_path)
    run_study("sarsa", CORRIDOR)
    run_study("q-learning", World("SG", name="short"), overwrite=True)
    assert [path.read_text() for path in user_files] == ["custom"] * 3
    assert list(tmp_path.glob("figures/*corridor*")) == [user_files[1]]
    assert [series.agent for series in Results.load(tmp_path)] == ["q-learning"]


@pytest.mark.parametrize("name", ["experiment.json", "results.csv", "report.html", "figures", "runs"])
def test_a_conflicting_user_file_is_rejected_before_training(name, tmp_path, monkeypatch):
    (tmp_path / name).write_text("custom")
    monkeypatch.setattr(backends, "run_job", lambda *_: pytest.fail("training started"))
    with pytest.raises(OSError, match=r"did not write it|cannot write"):
        run("sarsa", CORRIDOR, out=tmp_path, overwrite=True)
    assert (tmp_path / name).read_text() == "custom"


@pytest.mark.parametrize(
    "invalid_arguments",
    [{"n_jobs": 0}, {"agents": "dqn", "settings": {"learning_rat": 0.1}}, {"learning_rate": 0.1}, {"report": "no"}],
)
def test_a_run_that_cannot_start_overwrites_nothing(invalid_arguments, tmp_path):
    arguments = {"agents": "sarsa", "envs": CORRIDOR, "seeds": 1, "steps": 9, "out": tmp_path, "report": False}
    first = run(**arguments)
    with pytest.raises((ValueError, TypeError), match=r"jobs|learning_rat|true or false"):
        run(**arguments | invalid_arguments, overwrite=True)
    assert have_equal_tables(Results.load(tmp_path), first)


def test_an_edit_to_a_module_of_an_agent_is_detected(tmp_path, monkeypatch):
    (tmp_path / "my_rates.py").write_text("EPSILON = 0.1")
    monkeypatch.syspath_prepend(tmp_path)
    import my_rates

    run_study = partial(
        run, lambda env, seed: Sarsa(env, seed=seed, epsilon=my_rates.EPSILON), CORRIDOR, seeds=1, steps=9
    )
    run_study(out=tmp_path / "out", report=False)
    (tmp_path / "my_rates.py").write_text("EPSILON = 0.2")
    with pytest.raises(FileExistsError, match="other results"):
        run_study(out=tmp_path / "out", report=False)


def test_an_output_directory_excludes_other_experiments(tmp_path, monkeypatch):
    first, second, run_job = tmp_path / "first", tmp_path / "second", backends.run_job
    run_study = partial(run, "sarsa", CORRIDOR, seeds=1, n_jobs=1, report=False)

    def run_with_concurrent_experiment(*arguments):
        with pytest.raises(FileExistsError, match="an experiment is running"):
            run_study(steps=20, out=first, overwrite=True)
        return run_job(*arguments)

    run_study(steps=20, out=second)
    monkeypatch.setattr(backends, "run_job", run_with_concurrent_experiment)
    run_study(steps=10, out=first)
    assert Results.load(first).table["steps"].max() == 10
    shutil.copytree(second / "runs", first / "runs", dirs_exist_ok=True)
    with pytest.raises(ValueError, match="part of another experiment"):
        Results.load(first)


def make_lake(size):
    return gym.make("FrozenLake-v1", desc=["S" + "F" * size + "G"])


@pytest.mark.slow
@pytest.mark.parametrize(
    "make_arguments",
    [
        lambda value: (lambda env, seed: Sarsa(env, seed=seed, epsilon=value / 10), CORRIDOR),
        lambda value: (type("Custom", (GoRight,), {"rate": value}), CORRIDOR),
        lambda value: (
            Entrant(GoRight, settings={"fail": np.arange(5, 5000) + (np.arange(4995) == 2000) * value}),
            CORRIDOR,
        ),
        lambda value: ("sarsa", make_lake(value)),
        lambda value: ("sarsa", gym.wrappers.TransformReward(make_lake(1), lambda reward: value * reward)),
        lambda value: ("sarsa", lambda: gym.make("WindyGrid-v0", max_episode_steps=value)),
    ],
)
def test_differences_in_closures_and_wrappers_prevent_resuming(make_arguments, tmp_path):
    run_study = partial(run, seeds=1, steps=9, n_jobs=1, out=tmp_path, report=False)
    assert (
        run_study(*make_arguments(1)).table["seconds"].tolist()
        == run_study(*make_arguments(1)).table["seconds"].tolist()
    )
    with pytest.raises(FileExistsError, match="other results"):
        run_study(*make_arguments(2))


@pytest.mark.skipif(sys.platform == "win32", reason="uses Unix signals")
def test_sigint_stops_the_worker_threads(monkeypatch):
    started, ended, run_job = threading.Barrier(3), threading.Semaphore(0), backends.run_job

    def run_and_signal(*arguments):
        started.wait()
        run_job(*arguments)
        ended.release()

    signal.signal(signal.SIGINT, signal.default_int_handler)
    monkeypatch.setattr(backends, "run_job", run_and_signal)
    threading.Thread(target=lambda: (started.wait(), time.sleep(0.2), os.kill(os.getpid(), signal.SIGINT))).start()
    with pytest.raises(KeyboardInterrupt):
        run("sarsa", CORRIDOR, seeds=2, steps=10**14, checkpoints=1, n_jobs=2)
    assert [ended.acquire(timeout=60) for _ in range(2)] == [True, True]


KILLED_SWEEP = """
import itertools, os, sys
from windy_agents import run
from windy_agents.experiments import backends

def run_or_exit(*arguments, run_job=backends.run_job, job_counter=itertools.count()):
    if next(job_counter) == 3:
        os._exit(9)  # like SIGKILL, this runs no cleanup
    return run_job(*arguments)

backends.run_job = run_or_exit
run(**{arguments!r}, out=sys.argv[1], report=False)
"""


@pytest.mark.slow
def test_a_killed_sweep_resumes(tmp_path):
    arguments = {"agents": "sarsa", "envs": "WindyGrid-v0", "settings": {"epsilon": [0.1, 0.2]}, "seeds": 3}
    arguments |= {"steps": 2_100_000, "checkpoints": 1, "n_jobs": 1}  # so long that each seed is a job
    assert subprocess.call([sys.executable, "-c", KILLED_SWEEP.format(arguments=arguments), tmp_path]) == 9
    stored_seconds = Results.load(tmp_path).table["seconds"].tolist()
    resumed = run(**arguments, out=tmp_path, report=False)
    assert (len(stored_seconds), resumed.table["seconds"][:3].tolist()) == (3, stored_seconds)
    assert have_equal_tables(resumed, run(**arguments))


def test_a_full_disk_loses_nothing_that_was_stored(tmp_path, monkeypatch):
    def fail_after_two_chunks(descriptor):
        if len(list(tmp_path.glob("runs/*.npz"))) == 2:
            raise OSError(28, "No space left on device")

    run_study = partial(run, GoRight, CORRIDOR, seeds=4, steps=9, n_jobs=1, out=tmp_path, report=False)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fail_after_two_chunks)
        with pytest.raises(OSError, match="No space"):
            run_study()
    assert len(Results.load(tmp_path).series[0].seeds) == len(os.listdir(tmp_path / "runs")) == 2
    assert len(run_study().series[0].seeds) == 4


MARKUP_NAME = "<script>document.title='ran'</script> $\\frac$"


@pytest.fixture(scope="module")
def report_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("report")
    run(
        Entrant("sarsa", "=1+1"),
        CORRIDOR.replace(name=MARKUP_NAME),
        {"epsilon": [0.1, 0.2]},
        seeds=3,
        steps=99,
        out=directory,
    )
    return directory


@pytest.mark.slow
def test_csv_escapes_formulas(report_directory):
    for name, count in [("results.csv", 2 * 3 * 20), ("summary.csv", 2)]:
        rows = list(csv.DictReader((report_directory / name).read_text(encoding="utf-8").splitlines()))
        assert [(row["agent"], row["env"]) for row in rows] == [("'=1+1", MARKUP_NAME)] * count
    assert Results.load(report_directory).series[0].agent == "=1+1"


@pytest.mark.slow
def test_the_report_renders_in_a_browser(report_directory, tmp_path):
    # On GitHub's Ubuntu runners, only Google's build has a sandbox that works.
    browser = next(filter(None, map(shutil.which, ["google-chrome", "chromium", "chrome"])), None)
    if not browser and not os.environ.get("CI"):
        pytest.skip("needs Chromium or Chrome")
    page = (report_directory / "report.html").read_text(encoding="utf-8")
    assert all(link.startswith("data:") for link in re.findall(r'(?:src|href)="([^"]*)"', page))
    probe = """<script>onload = () => document.body.dataset.probe = [
        [...document.images].filter(image => image.naturalWidth > 500).length, document.scripts.length,
        document.title, document.documentElement.scrollWidth <= innerWidth]</script>"""
    (probe_page := tmp_path / "probe.html").write_text(page + probe, encoding="utf-8")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
    flags += " --disable-component-update --dump-dom" + " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [browser, *flags.split(), f"--user-data-dir={tmp_path / 'profile'}", probe_page.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    assert f'data-probe="{len(list(report_directory.glob("figures/*.png")))},1,windy-grid report,true"' in dom
    assert "<h2>&lt;script&gt;" in dom
    assert re.search(r"<td>return while learning \(higher is better\)</td><td>\S+ \(\S+ to \S+\)</td>", dom)
