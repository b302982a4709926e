"""`optimal_value` is the highest expected return of any policy within the time limit."""

import math
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.toy_text.frozen_lake import generate_random_map
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import naive
from toys import TableEnv
from windy_grid_gym import World, evaluate, random_world, solve
from windy_grid_gym.evaluation import policy_evaluator
from windy_grid_gym.evaluation.goal_avoidance import describe_timeout_risk
from windy_grid_gym.solvers import induction, time_limit


def compute_reference_values(table, discount, horizon):
    """Plain backward induction on a toy-text table, with a sweep for every step."""
    entries = [(s, a, *outcome) for s, row in table.items() for a, outcomes in row.items() for outcome in outcomes]
    state, action, probability, next_state, reward, terminated = map(np.array, zip(*entries, strict=True))
    pair, shape = action * len(table) + state, ((action.max() + 1) * len(table), len(table))
    transitions = sparse.csr_array((discount * probability * ~terminated, (pair, next_state)), shape)
    rewards = np.where(
        np.bincount(pair, minlength=shape[0]), np.bincount(pair, probability * reward, shape[0]), -np.inf
    )
    values = np.zeros(len(table))
    for _ in range(horizon):
        values = (rewards + transitions @ values).reshape(-1, len(table)).max(axis=0)
    return values


def compute_reference_optimum(world, horizon):
    table = gym.make("WindyGrid-v0", world=world).unwrapped.P
    return compute_reference_values(table, world.discount, horizon)[world.model.starts].mean()


def create_room(size, **keywords):
    """An open map with a tile M in its centre."""
    cells = np.full((size, size), ".")
    cells[0, 0], cells[-1, -1], cells[size // 2, size // 2] = "SGM"
    return World(["".join(row) for row in cells], **keywords)


@pytest.fixture
def sweep_counts(monkeypatch):
    counts = []
    monkeypatch.setattr(induction.BackwardInduction, "_count_sweeps", lambda self, count: counts.append(count))
    return counts


HORIZONS = st.integers(1, 40) | st.sampled_from([97, 200, 501, 1000])


@pytest.mark.slow
@given(naive.any_worlds() | naive.any_worlds(rewards=naive.REWARDS), HORIZONS)
@settings(max_examples=120)
def test_optimum_matches_backward_induction_on_generated_worlds(world, horizon):
    env = gym.make("WindyGrid-v0", world=world, max_episode_steps=horizon)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(time_limit, "FIRST_CHECKPOINT", 4)
        report = evaluate(env, np.zeros(world.model.n_states, int))
    assert report.optimal_value == pytest.approx(compute_reference_optimum(world, horizon), rel=1e-9, abs=1e-12)


@pytest.mark.slow
@given(st.integers(0, 10**6), HORIZONS, st.sampled_from([1, 1, 0.99, 0.8]))
@settings(max_examples=40)
def test_optimum_matches_backward_induction_on_generated_tables(seed, horizon, discount):
    generator = np.random.default_rng(seed)
    state_count, max_reward = generator.integers(2, 8), generator.choice([-1, 0, 2])

    def draw_outcomes():
        return [
            (p, generator.integers(state_count), generator.integers(-3, max_reward + 1), generator.random() < 0.15)
            for p in generator.dirichlet(np.ones(generator.integers(1, 3)))
        ]

    table = {s: {a: draw_outcomes() for a in range(generator.integers(1, 4))} for s in range(state_count)}
    env = gym.wrappers.TimeLimit(TableEnv(table, starts=[0, 1]), horizon)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(time_limit, "FIRST_CHECKPOINT", 4)
        report = evaluate(env, np.zeros(state_count, int), discount)
    expected = compute_reference_values(table, discount, horizon)[:2].mean()
    assert report.optimal_value == pytest.approx(expected, rel=1e-9, abs=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize(
    "keywords",
    [{"slip": 0.2}, {"gusts": [1, 1, 1], "patrol_density": 0.1}, {"slip": 0.1, "random_starts": True}],
    ids=str,
)
def test_optimum_on_layouts_is_the_mean_of_their_optima(keywords):
    env = gym.make("RandomGrid-v0", size=9, layouts=range(10), **keywords)
    optima = [compute_reference_optimum(env.unwrapped.layouts[name], 1000) for name in range(10)]
    assert evaluate(env, solve(env)).optimal_value == pytest.approx(np.mean(optima), rel=1e-9)


def test_report_says_when_the_limit_binds():
    report = evaluate("FrozenLake8x8-v1", solve("FrozenLake8x8-v1"))
    assert report.optimal_value == pytest.approx(0.913220, abs=1e-6)
    assert [report.start_value, report.stationary_value] == pytest.approx([0.8857] * 2, abs=1e-4)
    assert (report.exact, report.optimal, report.limit_binds) == (True, False, True)
    assert "200 steps binds" in report.note
    assert "0.8856" in report.note
    assert report.note in repr(report)
    assert "200 steps binds" in report._repr_html_()

    report = evaluate("WindyGrid-v0", solve("WindyGrid-v0"))
    assert (report.optimal, report.limit_binds, report.note, report.stationary_value) == (True, False, None, -15)


@pytest.mark.parametrize(("discount", "expected"), [(1, 0.411), (0.99, 0.857), (0.9, 0.734)])
def test_optimum_is_independent_of_the_policy(discount, expected):
    env = gym.make("FrozenLake-v1", success_rate=0.8)
    policy = solve(env, discount).policy
    assert evaluate(env, policy).start_value == pytest.approx(expected, abs=5e-4)
    for epsilon in (0, 0.1):
        report = evaluate(env, policy, epsilon=epsilon)
        assert (report.optimal_value, report.optimal) == (pytest.approx(0.893954, abs=1e-6), False)


def test_policy_that_usually_times_out_is_not_optimal():
    world = World(generate_random_map(12, 0.9, 18), slip=0.2, rewards={"step": 0, "goal": 1, "hole": 0})
    env = gym.make("WindyGrid-v0", world=world)
    report = evaluate(env, solve(env))
    assert report.optimal_value == pytest.approx(0.999765, abs=1e-6)
    assert (report.goal_probability, report.optimal) == (pytest.approx(0.058, abs=1e-3), False)
    assert "run out of time in 94% of episodes" in describe_timeout_risk(env)


@pytest.mark.parametrize("env", ["WindyGrid-v0", "FrozenLake-v1", "JumpGrid-v0", World("SG")], ids=str)
def test_no_timeout_risk_is_reported_for_timely_or_continuing_tasks(env):
    assert describe_timeout_risk(env) is None


@pytest.mark.parametrize(
    "keywords",
    [{"size": 60}, {"size": 40, "random_starts": True}, {"size": 20, "slip": 0.1}, {"layouts": range(50)}],
    ids=str,
)
def test_loose_limit_needs_no_sweeps(sweep_counts, keywords):
    env = gym.make("RandomGrid-v0", **keywords)
    assert evaluate(env, solve(env)).optimal
    assert sweep_counts == []


@pytest.mark.slow
def test_sweeps_stop_early_where_slip_makes_a_trap_unavoidable(sweep_counts):
    world = random_world(40, 1).replace(slip=0.1)
    report = evaluate(gym.make("WindyGrid-v0", world=world), solve(world))
    assert [report.optimal_value, report.stationary_value] == pytest.approx([-102.88, -107.53], abs=0.005)
    assert report.optimal_value == pytest.approx(compute_reference_optimum(world, 12_800), rel=1e-9)
    assert sum(sweep_counts) < 12_800 / 4


def test_rewarding_loop_needs_few_sweeps(sweep_counts):
    env = gym.make("WindyGrid-v0", world=create_room(141, tiles={"M": {"reward": 3}}))
    report = evaluate(env, np.zeros(141**2, int))
    # 139 steps at -1 and one at 3 reach M. Each later pair of steps leaves it and returns.
    assert report.optimal_value == -139 + 3 + (report.horizon - 140) // 2 * (3 - 1)
    assert math.isnan(report.stationary_value)
    assert sum(sweep_counts) < 1000


@pytest.mark.parametrize("slip", [0, 0.1])
def test_loop_with_a_long_period(sweep_counts, slip):
    world = create_room(13, tiles={"M": {"reward": 40, "jump": (0, 1)}}, slip=slip)  # a lap of 11 steps
    report = evaluate(gym.make("WindyGrid-v0", world=world, max_episode_steps=20_003), np.zeros(169, int))
    assert report.optimal_value == pytest.approx(compute_reference_optimum(world, 20_003), rel=1e-9)
    assert sum(sweep_counts) < 10_000


def test_too_many_sweeps_are_refused(monkeypatch):
    monkeypatch.setattr(induction, "MAX_STATE_UPDATES", 1000)
    with pytest.raises(ValueError, match="pass a smaller horizon"):
        evaluate("FrozenLake8x8-v1", np.zeros(64, int), horizon=77)


@pytest.mark.parametrize("env_id", ["WindyGridStochastic-v0", "FrozenLake-v1"])
def test_threads_compute_the_optimum_once(monkeypatch, env_id):
    calls, compute = [], policy_evaluator.compute_limited_optimum
    monkeypatch.setattr(policy_evaluator, "compute_limited_optimum", lambda *args: calls.append(args) or compute(*args))
    env = gym.make(env_id, max_episode_steps=43)
    with ThreadPoolExecutor(4) as executor:
        optima = set(executor.map(lambda action: evaluate(env, lambda _: action).optimal_value, range(4)))
    assert (len(calls), len(optima)) == (1, 1)


def test_coarse_tolerance_ends_the_sweeps_of_a_slowly_leaking_trap(monkeypatch):
    trap_probability, exit_probability, horizon = 1e-9, 1e-5, 100_000
    table = {
        0: {0: [(1 - trap_probability, 2, -10, True), (trap_probability, 1, -10, False)]},
        1: {0: [(1 - exit_probability, 1, -1, False), (exit_probability, 2, -1, True)], 1: [(1, 1, -2, False)]},
        2: {},
    }
    monkeypatch.setattr(time_limit, "MAX_PRECISE_UPDATES", 0)
    monkeypatch.setattr(induction, "MAX_STATE_UPDATES", 1000 * induction.MIN_SWEEP_COST)
    expected = -10 - trap_probability * (1 - (1 - exit_probability) ** (horizon - 1)) / exit_probability
    assert evaluate(TableEnv(table), [0, 1, 0], horizon=horizon).optimal_value == pytest.approx(expected, rel=1e-9)
