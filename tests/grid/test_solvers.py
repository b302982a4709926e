"""The solvers, against independent build_dense_model computations."""

import math
from itertools import pairwise

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.toy_text.frozen_lake import generate_random_map
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import naive
from windy_grid_gym import Rewards, World, evaluate, policy_iteration, random_world, solve, why_goals_are_avoided
from windy_grid_gym.solvers import linear_system, markov_chain, ordered_sweeps, wavefront


def build_dense_model(world):
    """Return the non-terminal transitions `[state, action, next]`, and expected rewards, from the naive stepper."""
    size = world.model.n_states
    transitions, rewards = np.zeros((size, world.moves, size)), np.zeros((size, world.moves))
    for state, action in np.ndindex(rewards.shape):
        for (next_state, reward, terminated), p in naive.list_outcomes(
            world, world.model.phase_count, state, action
        ).items():
            transitions[state, action, next_state] += p * (not terminated)
            rewards[state, action] += p * reward
    return transitions, rewards


def compute_long_run_values(transitions, rewards, policy, discount):
    """Return a policy's values over 2^26 steps, by repeated squaring. A diverging sum is -inf."""
    matrix, total = discount * np.einsum("sa,san->sn", policy, transitions), (policy * rewards).sum(axis=1)
    for _ in range(26):
        previous, total, matrix = total, total + matrix @ total, matrix @ matrix
    return np.where(previous - total > 1, -np.inf, total)


@pytest.mark.parametrize(
    ("env_id", "keywords", "value"),
    [
        ("WindyGrid-v0", {}, -15),
        ("WindyGridKings-v0", {}, -7),
        ("WindyGridKings-v0", {"moves": 9}, -7),
        ("WindyGridStochastic-v0", {}, -10.964609),
        ("WindyGridStochastic-v0", {"moves": 4}, -20.628258),
        ("CliffGrid-v0", {}, -13),
        ("MazeGrid-v0", {}, 0.95**13),
        ("ObstacleGrid-v0", {}, 59.049),
        ("MovingObstacleGrid-v0", {}, 0.99**7),
        ("CornerGrid-v0", {}, -2),
        ("FourRoomsGrid-v0", {"slip": 0}, 0.9**13),
    ],
)
def test_known_optima(env_id, keywords, value):
    env = gym.make(env_id, **keywords)
    solution = solve(env)
    report = evaluate(env, solution.policy)
    assert solution.start_value == pytest.approx(value, abs=1e-6)
    assert (report.regret, report.optimal, report.goal_probability) == (0, True, pytest.approx(1))


@pytest.mark.slow
@given(naive.any_worlds(rewards=naive.REWARDS), st.sampled_from([0, 0, 0.3]))
@settings(max_examples=100)
def test_solve_is_optimal_on_generated_worlds(world, epsilon):
    transitions, rewards = build_dense_model(world)
    solution = solve(world, epsilon=epsilon)

    def evaluate_actions(actions):
        policy = (1 - epsilon) * np.eye(world.moves)[actions] + epsilon / world.moves
        return compute_long_run_values(transitions, rewards, policy, world.discount)

    assert solution.values == pytest.approx(evaluate_actions(solution.policy), rel=1e-5, abs=1e-5)
    q = rewards + world.discount * transitions @ solution.values.clip(-1e30)
    assert solution.q.clip(-1e9) == pytest.approx(q.clip(-1e9), abs=1e-6)
    best = (1 - epsilon) * q.max(axis=1) + epsilon * q.mean(axis=1)
    assert solution.values.clip(-1e9) == pytest.approx(best.clip(-1e9), abs=1e-6)
    # Undiscounted, Bellman's equation has other solutions too. So also compare with another policy.
    values = np.zeros(len(q))
    for _ in range(100):
        q = rewards + 0.999 * world.discount * transitions @ values
        values = (1 - epsilon) * q.max(axis=1) + epsilon * q.mean(axis=1)
    assert (solution.values >= evaluate_actions(q.argmax(axis=1)) - 1e-4).all()


@pytest.mark.slow
@given(naive.any_worlds(rewards=naive.REWARDS), st.booleans())
@settings(max_examples=50)
def test_evaluate_matches_dense_computation(world, deterministic):
    transitions, rewards = build_dense_model(world)
    rng, starts = np.random.default_rng(0), world.model.starts
    actions = rng.integers(world.moves, size=len(rewards))
    policy = np.eye(world.moves)[actions] if deterministic else rng.dirichlet(np.ones(world.moves), len(rewards))
    report = evaluate(world, actions if deterministic else policy)
    expected = compute_long_run_values(transitions, rewards, policy, world.discount)
    assert report.values[world.model.is_decision_state] == pytest.approx(
        expected[world.model.is_decision_state], rel=1e-4, abs=1e-5
    )
    assert report.start_value == pytest.approx(expected[starts].mean(), rel=1e-4, abs=1e-5)
    steps = -compute_long_run_values(transitions, -np.ones_like(rewards), policy, 1)[starts].mean()
    assert report.expected_steps == pytest.approx(steps, rel=1e-4)
    goal_indicator_world = world.replace(
        rewards=Rewards(step=0, goal=1, hole=0, cliff=0, collision=0),
        tiles={symbol: {"reward": int(tile.ends == "goal")} for symbol, tile in world.tiles.items()},
    )
    assert report.goal_probability == pytest.approx(
        compute_long_run_values(*build_dense_model(goal_indicator_world), policy, 1)[starts].mean(), abs=1e-5
    )


@pytest.mark.slow
@given(naive.any_worlds(), st.integers(1, 9))
@settings(max_examples=40)
def test_finite_horizon_values_match_backward_induction(world, horizon):
    transitions, rewards = build_dense_model(world)
    best = uniform = np.zeros(len(rewards))
    for _ in range(horizon):
        best = (rewards + world.discount * transitions @ best).max(axis=1)
        uniform = (rewards + world.discount * transitions @ uniform).mean(axis=1)
    assert solve(world, horizon=horizon).values == pytest.approx(best)
    report = evaluate(world, np.zeros(len(best), int), epsilon=1, horizon=horizon)
    assert report.values == pytest.approx(uniform)
    assert report.regret == pytest.approx((best - uniform)[world.model.starts].mean(), abs=1e-8)


@pytest.mark.parametrize("changes", [{"gusts": [1, 1, 1]}, {"slip": 0.2, "discount": 0.99}, {"discount": 0.9}])
def test_larger_worlds_satisfy_bellmans_equation(changes):
    env = gym.make("RandomGrid-v0", size=45, **changes).unwrapped
    values, discount = solve(env).values, env.world.discount
    backup = [
        max(sum(p * (r + discount * values[n] * (not end)) for p, n, r, end in outcomes) for outcomes in row.values())
        for row in env.P.values()
    ]
    assert values == pytest.approx(backup, rel=1e-8)


def run_value_iteration(env, discount, epsilon):
    """Plain value iteration on the env's toy-text table, until nothing changes."""
    entries = [(s, a, *outcome) for s, row in env.P.items() for a, outcomes in row.items() for outcome in outcomes]
    state, action, probability, next_state, reward, terminated = map(np.array, zip(*entries, strict=True))
    pair, states = action * len(env.P) + state, len(env.P)
    transitions = sparse.csr_array((discount * probability * ~terminated, (pair, next_state)), (pair.max() + 1, states))
    rewards, values = np.bincount(pair, probability * reward), np.zeros(states)
    while True:
        q = (rewards + transitions @ values).reshape(-1, states)
        values, previous = (1 - epsilon) * q.max(axis=0) + epsilon * q.mean(axis=0), values
        if np.allclose(values, previous, 1e-15, 0):
            return values


@pytest.fixture
def small_factor_limit(monkeypatch):
    monkeypatch.setattr(linear_system, "MAX_FACTOR_ENTRIES", 20_000)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keywords", "epsilon"),
    [
        ({"slip": 0.1, "discount": 0.99}, 0),
        ({"slip": 0.2, "moves": 8, "wall_density": 0.02, "wind_density": 0}, 0),
        ({"slip": 0.1, "discount": 0.95, "rewards": {"step": 0, "goal": 1, "bump": -0.01}}, 0),
        ({"slip": 0.1, "discount": 0.98, "size": 30, "patrol_density": 0.2}, 0),
        ({"discount": 0.98, "starts": [(0, 0), (9, 0), (30, 0)], "wall_density": 0}, 0.1),
    ],
)
def test_large_worlds_are_solved_without_a_large_linear_solve(small_factor_limit, monkeypatch, keywords, epsilon):
    monkeypatch.setattr(ordered_sweeps, "MIN_LEVEL_SIZE", 15)
    env = gym.make("RandomGrid-v0", **{"size": 70} | keywords).unwrapped
    solution = solve(env, epsilon=epsilon)
    assert solution.values == pytest.approx(run_value_iteration(env, env.world.discount, epsilon), rel=1e-9, abs=0)
    monkeypatch.undo()
    report = evaluate(env, solution.policy, epsilon=epsilon)
    assert report.start_value == pytest.approx(solution.start_value, rel=1e-9)


@pytest.mark.slow
def test_large_toy_text_table_matches_value_iteration():
    env = gym.make("FrozenLake-v1", desc=generate_random_map(70, 0.97, seed=0)).unwrapped
    assert solve(env, 0.95).values == pytest.approx(run_value_iteration(env, 0.95, 0), rel=1e-8, abs=0)


@pytest.mark.slow
@given(naive.any_worlds(rewards=naive.REWARDS), st.sampled_from([0, 0.3]), st.booleans())
@settings(max_examples=100)
def test_large_world_methods_agree_on_small_worlds(world, epsilon, fails_to_converge):
    expected = solve(world, epsilon=epsilon)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ordered_sweeps, "MIN_LEVEL_SIZE", 0.5)
        patch.setattr(ordered_sweeps, "LOCAL_SOLVE_FRACTION", 0.3)
        patch.setattr(wavefront, "BLOCK_SIZE", 3)
        patch.setattr(linear_system, "MAX_SMALL_COMPONENT_SIZE", 1)
        patch.setattr(linear_system, "MAX_FILL_PER_STATE", 1)
        patch.setattr(linear_system, "MAX_ORDINARY_DEGREE", 4)
        patch.setattr(markov_chain, "MAX_BATCH_OUTCOMES", 100)
        if fails_to_converge:  # random values, which can favour improper policies
            noise = np.random.default_rng(0).normal
            patch.setattr(
                ordered_sweeps.OrderedSweeps,
                "converge",
                lambda self: (noise(size=len(self.is_active)) - 9 * ~self.is_active, False),
            )
        solution = solve(world, epsilon=epsilon)
    assert solution.values == pytest.approx(expected.values, rel=1e-8, abs=1e-9)


def test_oversized_linear_solve_is_refused(small_factor_limit):
    room = World(["S" + "." * 59, *["." * 60] * 58, "." * 59 + "G"])
    with pytest.raises(ValueError, match=r"connect 3,600 states, .* GB of memory"):
        evaluate(room, np.full((3600, 4), 0.25))
    assert why_goals_are_avoided(room.replace(slip=0.1, rewards={"step": 0, "goal": -1})) is None
    corridor = World(["S" + "." * 3598 + "G"])  # as many states, but nothing to fill in
    assert evaluate(corridor, np.tile([0, 0, 0.5, 0.5], (3600, 1))).expected_steps == pytest.approx(3599 * 3600)


def test_all_ties_are_reported_and_the_policy_terminates():
    assert solve("ObstacleGrid-v0").optimal_actions[0].tolist() == [False, True, False, True]
    free = World("S...G", rewards={"step": 0, "goal": 1})
    assert solve(free).optimal_actions[0].all()
    assert evaluate(free, solve(free).policy).expected_steps == 4


def test_optimal_epsilon_greedy_policy_avoids_the_cliff():
    safe, greedy = solve("CliffGrid-v0", epsilon=0.1), solve("CliffGrid-v0")
    assert evaluate("CliffGrid-v0", safe.policy).expected_steps > 13
    assert evaluate("CliffGrid-v0", safe.policy, epsilon=0.1).start_value == pytest.approx(safe.start_value)
    assert evaluate("CliffGrid-v0", greedy.policy, epsilon=0.1).start_value < safe.start_value - 20


def test_non_terminating_policy():
    report = evaluate("WindyGrid-v0", np.zeros(70, int), horizon=math.inf)
    assert (report.start_value, report.regret, report.goal_probability) == (-math.inf, math.inf, 0)
    assert report.expected_steps == math.inf
    assert evaluate("WindyGrid-v0", np.zeros(70, int), horizon=1000).start_value == -1000
    assert evaluate("WindyGrid-v0", np.zeros(70, int), discount=0.9).start_value == pytest.approx(-10)
    assert solve(World("SG#.")).values.tolist() == [-1, 0, 0, -math.inf]


def test_near_singular_chain_has_negative_value():
    report = evaluate(World(["S" + "." * 40 + "G"]), np.tile([0, 0, 0.95, 0.05], (42, 1)))
    assert report.start_value < -1e12
    assert report.expected_steps > 1e12


def test_unbounded_values_are_an_error():
    with pytest.raises(ValueError, match="unbounded"):
        solve(World("S.G", rewards={"step": 1}))
    assert solve(World("S.G", rewards={"step": 1}), discount=0.9).start_value == pytest.approx(10)
    bonus_world = World("S..G", rewards={"collision": 1.5}, patrols=[{"route": [(0, 1)]}])
    with pytest.raises(ValueError, match="unbounded"):
        solve(bonus_world)
    assert (
        solve(bonus_world.replace(row_wind=[1], gusts=[0, 0, 1])).start_value == -0.5
    )  # the wind moves the agent off the bonus


def test_predict_is_called_once_and_gets_step_zero_observations():
    class WaitsAtStepZero:
        call_count = 0

        def predict(self, observations, deterministic=False):
            self.call_count += deterministic
            heading_right, at_home = observations[:, 3] == -1, observations[:, 0] == 1
            return np.where(heading_right & at_home & (observations[:, 4] == 3), 4, 3), None

    world = World(["S..G", "...."], moves=5, patrols=[{"route": [(1, 1), (1, 2)]}])
    policy = WaitsAtStepZero()
    assert evaluate(gym.make("WindyGrid-v0", world=world, observation="relative"), policy).expected_steps == 4
    assert policy.call_count == 1


@pytest.mark.parametrize(
    "wrap",
    [
        lambda env: gym.wrappers.TransformReward(env, lambda reward: -reward),
        lambda env: gym.wrappers.StickyAction(env, 0.5),
        lambda env: gym.make("CartPole-v1"),
    ],
)
def test_env_without_an_exact_model_is_refused(wrap):
    env = wrap(gym.make("WindyGrid-v0"))
    for call in (solve, lambda env: evaluate(env, np.zeros(70, int))):
        with pytest.raises(TypeError, match="exact answers need"):
            call(env)
    assert solve(gym.wrappers.RecordEpisodeStatistics(gym.make("WindyGrid-v0"))).start_value == -15


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (np.zeros(9), r"must have shape \(100, 4\) or \(100,\), got shape \(9,\)"),
        (np.full(100, 4), r"must be in Discrete\(4\)"),
        (np.full(100, np.nan), r"must be in Discrete\(4\)"),
        (np.ones((100, 4)), "probabilities must be non-negative and sum to 1"),
    ],
)
def test_invalid_policy_array_is_refused(policy, message):
    with pytest.raises(ValueError, match=message):
        evaluate(random_world(), policy)


def test_policy_iteration_reproduces_figure_4_1():
    first, *_, last = policy_iteration("CornerGrid-v0")
    assert first.values[:8] == pytest.approx([0, -14, -20, -22, -14, -18, -20, -20])
    assert last.values[:8].tolist() == [0, -1, -2, -3, -1, -2, -3, -2]
    assert evaluate("CornerGrid-v0", first).optimal


@pytest.mark.slow
@given(naive.any_worlds(rewards=naive.REWARDS), st.sampled_from([0, 0, 0.3]))
@settings(max_examples=40)
def test_policy_iteration_improves_until_it_is_optimal(world, epsilon):
    solutions = list(policy_iteration(world, epsilon=epsilon))
    for previous, current in pairwise(solutions):
        policy = (1 - epsilon) * np.eye(world.moves)[previous.policy] + epsilon / world.moves
        assert current.values == pytest.approx(
            compute_long_run_values(*build_dense_model(world), policy, world.discount), rel=1e-5, abs=1e-5
        )
        assert (current.values >= previous.values - 1e-6).all()
    assert solutions[-1].values == pytest.approx(solve(world, epsilon=epsilon).values, rel=1e-7, abs=1e-9)
