"""The contract of `evaluate`: its start value is the mean discounted return of playing the policy on the env."""

import math
import pickle
from collections import defaultdict

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from gymnasium.envs.toy_text.frozen_lake import FrozenLakeEnv, generate_random_map
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import naive
from windy_grid_gym import World, evaluate, random_world, solve

LAKE = {"slip": 2 / 3, "rewards": {"step": 0, "goal": 1, "hole": 0}}
CLIFF, TAXI = (max(key for key in gym.registry if key.startswith(name)) for name in ("CliffWalking-v", "Taxi-v"))
WINDY = solve("WindyGrid-v0")


def play_episodes(env, select_action, discount, episodes):
    """Each episode's return and length."""
    results = []
    for episode in range(episodes):
        observation, episode_return, steps, done = env.reset(seed=None if episode else 1)[0], 0, 0, False
        while not done:
            observation, reward, terminated, truncated, _ = env.step(select_action(observation))
            episode_return, steps, done = episode_return + discount**steps * reward, steps + 1, terminated or truncated
        results.append((episode_return, steps))
    return np.array(results)


def is_within_sampling_error(report, results, is_stochastic=True):
    """Within four standard errors, and a little for events too rare to be sampled."""
    error = (4 * results.std(axis=0) / math.sqrt(len(results)) + 20 / len(results)) * is_stochastic
    return (abs(results.mean(axis=0) - [report.start_value, report.expected_steps]) <= error + 1e-9).all()


@pytest.mark.slow
@given(
    naive.generate_worlds(),
    st.sampled_from(["index", "coords", "relative"]),
    st.sampled_from([lambda env: env, wrappers.FlattenObservation]),
    st.integers(1, 25),
    st.booleans(),
)
@settings(max_examples=40)
def test_report_matches_the_mean_of_played_episodes(world, observation, wrap, limit, stochastic):
    env = wrap(gym.make("WindyGrid-v0", world=world, observation=observation, max_episode_steps=limit))
    rng = np.random.default_rng(0)
    probabilities_by_observation = defaultdict(lambda: rng.dirichlet(np.ones(world.moves)))

    def policy(observation):
        probabilities = probabilities_by_observation[np.asarray(observation, float).tobytes()]
        return probabilities if stochastic else probabilities.argmax()

    def select_action(observation):
        return policy(observation).cumsum().searchsorted(rng.random()) if stochastic else policy(observation)

    report = evaluate(env, policy)
    is_stochastic = stochastic or world.model.stochastic
    results = play_episodes(env, select_action, world.discount, 300 if is_stochastic else 1)
    assert report.standard_error == 0
    assert is_within_sampling_error(report, results, is_stochastic)


def run_backward_induction(env, policy, steps):
    """Returns, goal probabilities and lengths from each state, by backward induction on `P`."""
    grid = env.unwrapped
    size, goals = len(grid.P), np.tile(grid.world.grid.ravel() == b"G", grid.world.model.phase_count)
    rows = [
        (s, *outcome) for s in range(size) if grid.world.model.is_decision_state[s] for outcome in grid.P[s][policy[s]]
    ]
    state, probability, next_state, reward, terminated = map(np.array, zip(*rows, strict=True))
    matrix = sparse.csr_array((probability * ~terminated, (state, next_state)), shape=(size, size))
    rewards = np.transpose(
        [np.bincount(state, probability * step_reward, size) for step_reward in (reward, goals[next_state], 1)]
    )
    totals = np.zeros((size, 3))
    for _ in range(steps):
        totals = rewards + matrix @ totals * [grid.world.discount, 1, 1]
    return totals


@pytest.mark.slow
@pytest.mark.parametrize("policy_name", ["up", "random", "nearly optimal", "into the cliffs"])
@pytest.mark.parametrize(
    "keywords",
    [
        {},
        {"random_starts": True},
        {"slip": 0.2},
        {"slip": 1e-4, "layout_seed": 4},
        {"slip": 0.1, "discount": 0.999, "wall_density": 0},
        {"slip": 0.1, "max_episode_steps": 60},
        {"gusts": [1, 1, 1], "patrol_density": 0.1, "size": (12, 20), "max_episode_steps": 4003},
    ],
    ids=str,
)
def test_long_time_limits_on_larger_worlds(keywords, policy_name):
    env = gym.make("RandomGrid-v0", **{"size": 22} | keywords)
    world, rng = env.unwrapped.world, np.random.default_rng(1)
    random = rng.integers(4, size=world.model.n_states)
    policy = {
        "up": 0 * random,
        "random": random,
        "nearly optimal": np.where(rng.random(len(random)) < 0.1, random, solve(world).policy),
        "into the cliffs": solve(world.replace(rewards={"cliff": 50}), 0.99).policy,
    }[policy_name]
    report, expected = evaluate(env, policy), run_backward_induction(env, policy, env.spec.max_episode_steps)
    actual = [report.start_value, report.goal_probability, report.expected_steps]
    assert actual == pytest.approx(expected[world.model.starts].mean(axis=0), rel=1e-7, abs=1e-9)
    assert report.values == pytest.approx(expected[:, 0], rel=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(("cycle_length", "slip"), [(20, 0.003), (8, 0.003), (30, 0.01), (198, 0.01)])
def test_nearly_periodic_loop(cycle_length, slip):
    world = World(["GS" + "." * 197 + "M"], tiles={"M": {"reward": -100, "jump": (0, 200 - cycle_length)}}, slip=slip)
    env, policy = gym.make("WindyGrid-v0", world=world, max_episode_steps=20_000), np.full(200, 3)
    assert evaluate(env, policy).start_value == pytest.approx(
        run_backward_induction(env, policy, 20_000)[1, 0], rel=1e-9
    )


@pytest.mark.slow
def test_million_cells_with_a_non_terminating_policy():
    env = gym.make("WindyGrid-v0", world=World(["S" + "." * 999, *["." * 1000] * 998, "." * 999 + "G"]))
    report = evaluate(env, np.full(10**6, 3))
    assert (report.start_value, report.optimal_value, report.goal_probability) == (-8 * 10**6, -1998, 0)


def test_only_an_env_has_a_time_limit():
    up, env = np.zeros(70, int), gym.make("WindyGrid-v0", max_episode_steps=50)
    for limited, limit in [(env, 50), ("WindyGrid-v0", 1000), (wrappers.TimeLimit(env, 20), 20)]:
        report = evaluate(limited, up)
        assert (report.start_value, report.regret, report.horizon) == (-limit, limit - 15, limit)
    for report in [evaluate(env.unwrapped.world, up), evaluate(env.unwrapped, up), evaluate(env, up, horizon=math.inf)]:
        assert (report.start_value, report.horizon) == (-math.inf, math.inf)
    assert solve(gym.make("WindyGrid-v0", max_episode_steps=3)).start_value == -15


def test_policy_for_a_short_limit_is_optimal():
    env = gym.make("WindyGrid-v0", world=World("G.SH", rewards={"goal": 9, "hole": 1}), max_episode_steps=1)
    report = evaluate(env, np.full(4, 3))
    assert (report.start_value, report.optimal_value, report.regret, report.stationary_value) == (1, 1, 0, -1)


def test_solver_policy_is_near_optimal_where_traps_are_unavoidable():
    world = next(
        w for seed in range(99) if solve(w := random_world(9, seed).replace(slip=0.2)).start_value == -math.inf
    )
    env = gym.make("WindyGrid-v0", world=world)
    assert evaluate(env, solve(env)).start_value == pytest.approx(solve(env, horizon=1000).start_value, rel=0.02)


def test_time_limit_bounds_a_rewarding_cycle():
    env = gym.make("WindyGrid-v0", world=World("S.G", rewards={"step": 1}), max_episode_steps=10)
    assert evaluate(env, np.full(3, 3)).optimal_value == 10


@pytest.mark.slow
@pytest.mark.parametrize(("size", "seed", "min_value"), [(30, 7, 0.9999), (50, 2, 0.9999), (20, 3, 1 - 1e-9)])
def test_solver_policy_attains_its_value_without_step_costs(size, seed, min_value):
    desc = generate_random_map(size, 0.9, seed)
    solution, env = solve(World(desc, **LAKE)), gym.make("WindyGrid-v0", world=World(desc, **LAKE))
    value, _, steps = run_backward_induction(env, solution.policy, 30_000)[0]
    assert min_value < value == pytest.approx(solution.start_value, abs=1e-9)
    assert steps < 2000
    assert solve(FrozenLakeEnv(desc=desc)).start_value == pytest.approx(value, abs=1e-7)


def test_values_are_zero_in_non_decision_states():
    for horizon in (None, math.inf):
        report = pickle.loads(pickle.dumps(evaluate("CliffGrid-v0", solve("CliffGrid-v0").policy, horizon=horizon)))
        assert report.values[36:].tolist() == [-13] + [0] * 11


class UnbatchedPolicy:
    def predict(self, observation):
        return int(WINDY.q[int(observation)].argmax())


OPTIMAL_PATH = [30, 31, 32, 33, 24, 15, 6, 7, 8, 9, 19, 29, 39, 49, 48]  # the book's figure
POLICY_FORMS = {
    "list": {"policy": WINDY.policy.tolist()},
    "map": {"policy": WINDY.policy.reshape(7, 10)},
    "solution": {"policy": WINDY},
    "dict": {"policy": dict(enumerate(WINDY.policy))},
    "dict of the path": {"policy": {state: WINDY.policy[state] for state in OPTIMAL_PATH}},
    "dict of probabilities": {"policy": {state: {int(action): 1.0} for state, action in enumerate(WINDY.policy)}},
    "function": {"policy": lambda state: WINDY.policy[state]},
    "function of probabilities": {"policy": lambda state: np.eye(4)[WINDY.policy[state]]},
    "predict for one": {"policy": UnbatchedPolicy()},
    "q": {"q": WINDY.q},
    "q as a map": {"q": WINDY.q.reshape(7, 10, 4)},
    "q by state": {"q": dict(enumerate(WINDY.q))},
    "q by state, then action": {"q": {state: dict(enumerate(row)) for state, row in enumerate(WINDY.q)}},
    "q by pair": {"q": dict(np.ndenumerate(WINDY.q))},
    "q with a default": {"q": defaultdict(lambda: -99.0, {(s, WINDY.policy[s]): -5.0 for s in OPTIMAL_PATH})},
    "q function": {"q": lambda state: WINDY.q[state].tolist()},
}


@pytest.mark.parametrize("form", POLICY_FORMS.values(), ids=POLICY_FORMS)
def test_policy_forms_are_equivalent(form):
    (table,) = form.values()
    size = len(table) if isinstance(table, dict) else None
    assert evaluate("WindyGrid-v0", **form).start_value == -15
    assert size is None or len(table) == size


def test_tables_by_coordinates():
    env, cells = gym.make("WindyGrid-v0", observation="coords"), list(np.ndindex(7, 10))
    by_pair = {
        (cell, action): value for cell, row in zip(cells, WINDY.q, strict=True) for action, value in enumerate(row)
    }
    assert evaluate(env, dict(zip(cells, WINDY.policy, strict=True))).optimal
    assert evaluate(env, q=by_pair).optimal
    moving = gym.make("MovingObstacleGrid-v0", observation="coords")
    assert evaluate(moving, np.moveaxis(solve(moving).policy.reshape(16, 5, 5), 0, -1)).optimal


def test_tied_action_values():
    corridor = World("SG")
    assert evaluate(corridor, q=np.zeros((2, 4))).start_value == -math.inf  # the first of them, up
    for q in (np.zeros((2, 4)), {}, defaultdict(float), defaultdict(lambda: np.ones(4))):
        assert evaluate(corridor, q=q, deterministic=False).start_value == pytest.approx(-4)


@pytest.mark.parametrize(
    ("form", "message"),
    [
        ({}, "either a policy"),
        ({"policy": "best"}, "policy must be an object"),
        ({"policy": WINDY.q}, "pass action values as q="),
        ({"policy": {30: 3}}, r"no action for cell \(3, 1\)"),
        ({"policy": {(3, 0): 3}}, "keys must be observations"),
        ({"policy": lambda state: "up"}, "expected an action"),
        ({"policy": lambda state: -1}, r"must be in Discrete\(4\), got -1"),
        ({"policy": lambda state, rng=np.random.default_rng(0): rng.integers(4)}, "different outputs"),  # noqa: B008
        ({"q": np.full((70, 4), np.nan)}, "NaN"),
        ({"q": WINDY.values}, "shape"),
    ],
)
def test_invalid_policy_is_refused(form, message):
    with pytest.raises((ValueError, TypeError), match=message):
        evaluate("WindyGrid-v0", **form)


def test_values_are_nan_where_the_policy_is_undefined():
    values = evaluate("WindyGrid-v0", **POLICY_FORMS["dict of the path"]).values
    assert (values[OPTIMAL_PATH].tolist(), np.isnan(values[0])) == (list(range(-15, 0)), True)


def reverse_states(env):
    return wrappers.TransformObservation(env, lambda state: 69 - state, env.observation_space)


def rescale_observations(env):
    floats = wrappers.DtypeObservation(wrappers.FlattenObservation(env), np.float32)
    return wrappers.RescaleObservation(floats, np.float32(-1), np.float32(1))


def expose_state(env):
    return wrappers.TransformObservation(env, lambda _: {"at": env.unwrapped.state}, None)


@pytest.mark.parametrize(
    ("wrap", "get_state"),
    [
        (wrappers.FlattenObservation, np.argmax),
        (rescale_observations, np.argmax),
        (reverse_states, lambda observation: 69 - observation),
        (expose_state, lambda observation: observation["at"]),
        (lambda env: wrappers.FrameStackObservation(env, 3), lambda observation: observation[-1]),
        (wrappers.TimeAwareObservation, lambda observation: observation[0:70].argmax()),
    ],
)  # fmt: skip
def test_under_observation_wrappers(wrap, get_state):
    env = wrap(gym.make("WindyGrid-v0"))
    env.reset(), env.step(3)
    report = evaluate(env, lambda observation: WINDY.policy[get_state(observation)])
    assert (report.start_value, report.standard_error, report.optimal) == (-15, 0, True)
    assert evaluate(env, solve(env)).optimal
    assert get_state(env.step(3)[0]) == 32, "evaluation must not change the env's state"


def test_array_under_renumbered_states_is_ambiguous():
    with pytest.raises(ValueError, match="states or observations"):
        evaluate(reverse_states(gym.make("WindyGrid-v0")), WINDY.policy)


class RecurrentCounter:
    """Two steps right, two back, and then down, which no table can do."""

    def predict(self, observations, state=None, episode_start=None, deterministic=False):
        steps = np.zeros(len(observations)) if state is None else state + 1
        return np.select([steps < 2, steps < 4], [3, 2], 1), steps


class InternalCounter:
    steps = 0

    def predict(self, observations, state=None, episode_start=None, deterministic=False):
        self.steps = 0 if np.any(episode_start) else self.steps + 1
        return np.full(len(observations), 3 if self.steps < 2 else 2 if self.steps < 4 else 1), None


@pytest.mark.parametrize("policy_class", [RecurrentCounter, InternalCounter])
def test_policy_with_memory_is_played(policy_class):
    world = World(["S..", "G.."])
    report = evaluate(gym.make("WindyGrid-v0", world=world), policy_class())
    assert (report.start_value, report.goal_probability, report.standard_error) == (-5, 1, 0)

    env = gym.make("WindyGrid-v0", world=world, slip=0.3, max_episode_steps=6)
    actions, distribution, expected = [3, 3, 2, 2, 1, 1], {0: 1.0}, 0
    for action in actions:
        expected, next_distribution = expected - sum(distribution.values()), defaultdict(float)
        for state, probability in distribution.items():
            for p, next_state, _, terminated in env.unwrapped.P[state][action]:
                next_distribution[next_state] += probability * p * (not terminated)
        distribution = next_distribution
    report = evaluate(env, policy_class(), episodes=500)
    assert 0 < report.standard_error < 0.1
    assert report.start_value == pytest.approx(expected, abs=4 * report.standard_error)


def test_unresettable_memory_is_refused():
    class HiddenCounter:
        steps = 0

        def predict(self, observations, deterministic=False):
            self.steps += 1
            return np.full(len(observations), 3 if self.steps < 20 else 1), None

    with pytest.raises(ValueError, match="different outputs"):
        evaluate("WindyGrid-v0", HiddenCounter())


def test_memory_in_a_container_is_refused():
    class History:
        def __init__(self):
            self.observations = []

        def predict(self, observation):
            self.observations.append(int(observation))
            return len(self.observations) % 3

    with pytest.raises(ValueError, match="different outputs"):
        evaluate("WindyGrid-v0", History())


def test_randomness_in_a_single_state_is_detected():
    env, rng = gym.make("RandomGrid-v0", size=40), np.random.default_rng(0)
    best, start = solve(env).policy, env.reset()[0]

    def act_randomly_at_start(state):
        return rng.choice([best[start], 2]) if state == start else best[state]  # left, into the border

    class RandomAtStart:
        def predict(self, state):
            return act_randomly_at_start(int(state))

    with pytest.raises(ValueError, match="different outputs"):
        evaluate(env, act_randomly_at_start)
    for report in (
        evaluate(env, act_randomly_at_start, deterministic=False, episodes=99),
        evaluate(env, RandomAtStart(), episodes=99),
    ):
        assert report.regret == pytest.approx(1, abs=4 * report.standard_error)


@pytest.mark.parametrize(
    "space", [gym.spaces.Tuple([gym.spaces.Discrete(3)] * 2), gym.spaces.Box(0, 2, (2,), int)], ids=["tuple", "box"]
)
def test_table_indexed_by_column_and_row(space):
    env = gym.make("WindyGrid-v0", world=World(["S.G", "...", "..."]))
    by_x = wrappers.TransformObservation(env, lambda state: (state % 3, state // 3), space)
    assert evaluate(by_x, q=solve(env).q.reshape(3, 3, 4).swapaxes(0, 1)).start_value == -2


def test_noisy_observations_are_played():
    class NoisyObservation(gym.ObservationWrapper):
        def observation(self, state):
            return int(self.np_random.random() < 0.5)

    report = evaluate(NoisyObservation(gym.make("WindyGrid-v0", world=World("SG"))), lambda coin: 3 * coin)
    assert report.start_value == pytest.approx(-2, abs=4 * report.standard_error)
    assert report.standard_error > 0


@pytest.mark.parametrize("mode", ["vector_entry_point", "sync"])
def test_vector_envs(mode):
    envs = gym.make_vec("WindyGrid-v0", 3, mode, observation="coords", max_episode_steps=40)
    doubled = wrappers.vector.TransformObservation(
        wrappers.vector.RecordEpisodeStatistics(envs), lambda observation: 2 * observation
    )
    assert evaluate(envs, lambda observation: 0).start_value == -40
    assert evaluate(doubled, lambda observation: WINDY.policy[observation @ (10, 1) // 2]).start_value == -15
    flat = wrappers.vector.FlattenObservation(envs)
    assert (
        evaluate(flat, lambda observation: WINDY.policy[np.flatnonzero(observation) @ (10, 1) - 7]).start_value == -15
    )
    with pytest.raises(TypeError, match="TransformReward may change"):
        solve(wrappers.vector.TransformReward(envs, lambda rewards: -rewards))


def test_vector_env_of_different_worlds_is_refused():
    envs = gym.vector.SyncVectorEnv([lambda seed=seed: gym.make("RandomGrid-v0", layout_seed=seed) for seed in (0, 1)])
    with pytest.raises(TypeError, match="differ"):
        evaluate(envs, solve(random_world()))


def test_toy_text_optima():
    lake = solve("FrozenLake-v1")
    assert lake.start_value == pytest.approx(14 / 17)
    assert (lake.values.shape, lake.q.shape, lake.values[[5, 7, 11, 12, 15]].any()) == ((16,), (16, 4), False)
    report = evaluate("FrozenLake-v1", lake.policy, horizon=math.inf)
    assert [report.start_value, report.goal_probability] == pytest.approx([14 / 17] * 2)
    assert solve(CLIFF).start_value == -13
    assert solve(TAXI).start_value == pytest.approx(7.93)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env_id", "keywords"),
    [
        ("FrozenLake-v1", {}),
        ("FrozenLake-v1", {"map_name": "8x8"}),
        (CLIFF, {"is_slippery": True, "max_episode_steps": 30}),
        (TAXI, {"max_episode_steps": 30}),
    ],
)
def test_toy_text_report_matches_played_episodes(env_id, keywords):
    env = gym.make(env_id, **keywords)
    best, rng = solve(env).policy, np.random.default_rng(0)
    report = evaluate(env, best)
    assert report.start_value == pytest.approx(report.stationary_value)
    policy = np.where(rng.random(len(best)) < 0.05, rng.integers(4, size=len(best)), best)
    assert is_within_sampling_error(evaluate(env, policy, 0.95), play_episodes(env, policy.item, 0.95, 800))


def test_edited_table_is_solved_as_edited():
    env = gym.make("FrozenLake-v1")
    env.unwrapped.P[0][1] = [(0.5, 15, 3.0, True), (0.5, 0, -1.0, False), (0.0, 4, 9.0, False)]
    assert solve(env).start_value == pytest.approx(2)


def test_env_that_deviates_from_its_table_is_refused():
    class ScaledRewardLake(FrozenLakeEnv):
        def step(self, action):
            state, reward, *rest = super().step(action)
            return state, 10 * reward, *rest

    with pytest.raises(TypeError, match="steps as its P says"):
        solve(ScaledRewardLake())


def test_env_with_a_built_in_time_limit_is_refused():
    class TruncatingLake(FrozenLakeEnv):
        def reset(self, **keywords):
            self.steps = 0
            return super().reset(**keywords)

        def step(self, action):
            self.steps += 1
            return *super().step(action)[:3], self.steps >= 500, {}

    with pytest.raises(TypeError, match="time limit of its own"):
        solve(TruncatingLake())


@pytest.mark.parametrize("method", ["step", "reset"])
@pytest.mark.parametrize("env_id", ["WindyGrid-v0", "FrozenLake-v1"])
@pytest.mark.parametrize("is_wrapper", [False, True])
def test_method_replaced_on_an_instance_is_refused(env_id, method, is_wrapper):
    env = gym.make(env_id)
    layer = env if is_wrapper else env.unwrapped
    original, expected = getattr(layer, method), solve(env).start_value
    setattr(layer, method, lambda *args, **keywords: original(*args, **keywords))
    with pytest.raises(TypeError, match=rf"{method}\(\) was replaced on this {type(layer).__name__}"):
        evaluate(env, lambda _: 0)
    setattr(layer, method, original)
    assert solve(env).start_value == expected


def test_replaced_step_is_sampled():
    env = gym.make("WindyGrid-v0")
    original_step = env.unwrapped.step

    def step_with_double_reward(action):
        state, reward, *rest = original_step(action)
        return state, 2 * reward, *rest

    env.unwrapped.step = step_with_double_reward
    assert evaluate(env, WINDY.policy, episodes=2).start_value == -30


def test_equal_sampled_episodes_are_not_exact():
    env = gym.make("WindyGrid-v0", world=World(["S..", "G.."]), slip=1e-6)
    report = evaluate(env, RecurrentCounter(), episodes=5)
    assert (report.start_value, report.standard_error, report.exact, report.optimal) == (-5, 0, False, False)
    assert evaluate(gym.make("WindyGrid-v0", world=World(["S..", "G.."])), RecurrentCounter(), episodes=2).exact


ENCODINGS = {  # the space, the observation of a cell of a 2x2 map, and that observation as a key
    "multi-binary": (spaces.MultiBinary(2), lambda row, col: np.int8([row, col]), lambda row, col: (row, col)),
    "negative box": (
        spaces.Box(-1, 0, (2,), int),
        lambda row, col: np.array([row, col]) - 1,
        lambda row, col: (row - 1, col - 1),
    ),
    "nested tuple": (
        spaces.Tuple([spaces.Discrete(2), spaces.Tuple([spaces.MultiDiscrete([2])])]),
        lambda row, col: (row, (np.array([col]),)),
        lambda row, col: (row, ((col,),)),
    ),
    "dict": (
        spaces.Dict(row=spaces.Discrete(2), col=spaces.MultiDiscrete([2])),
        lambda row, col: {"row": row, "col": np.array([col])},
        lambda row, col: frozendict(row=row, col=(col,)),
    ),
}


@pytest.mark.parametrize(("space", "encode", "get_key"), ENCODINGS.values(), ids=ENCODINGS)
def test_tables_under_structured_observations(space, encode, get_key):
    grid = gym.make("WindyGrid-v0", world=World(["S.", "HG"]))
    env, actions = wrappers.TransformObservation(grid, lambda s: encode(*divmod(s, 2)), space), [[3, 1], [0, 0]]
    policies = [{get_key(*cell): action for cell, action in np.ndenumerate(actions)}]
    if not isinstance(space, spaces.Dict):
        policies.append(actions)
    for policy in policies:
        report = evaluate(env, policy)
        assert (report.goal_probability, report.expected_steps, report.exact) == (1, 2, True)
