import random
from collections import defaultdict

import gymnasium as gym
import numpy as np
import pytest

from loops import BUGS, EXACT_BUGS, TABLE_TYPES, learn
from windy_agents import Recorder, diagnose
from windy_agents.teaching.diagnosis import recorder
from windy_grid_gym import World, evaluate

SETTINGS = {"learning_rate": 0.5, "gamma": 0.9, "epsilon": 0.2}
RULES = ["sarsa", "q-learning", "expected-sarsa"]


@pytest.fixture(scope="module")
def envs():
    return [
        gym.make("CliffGrid-v0", max_episode_steps=60),
        gym.make("ObstacleGrid-v0", max_episode_steps=12, observation="coords", slip=0.2),
        gym.make("FrozenLake-v1", max_episode_steps=10),
    ]


def get_problem_kinds(diagnosis):
    return [problem.kind for problem in diagnosis.problems]


def run_sarsa_loop(env, q, update, episodes=30, max_steps=100, select_action=None):
    """Run SARSA's control flow with any `update`, and end transition episode after at most `max_steps` steps."""
    rng = random.Random(0)
    select_action = select_action or (
        lambda state: rng.randrange(4) if rng.random() < 0.2 else int(np.argmax(q[state]))
    )
    for _ in range(episodes):
        state, _ = env.reset(seed=rng.randrange(1000))
        action = select_action(state)
        for _ in range(max_steps):
            next_state, reward, terminated, _, _ = env.step(action)
            update(state, action, reward, next_state, next_action := select_action(next_state), terminated)
            state, action = next_state, next_action
            if terminated:
                break
    return env


def make_sarsa_update(q, alpha=0.5, gamma=0.9):
    def update(state, action, reward, next_state, next_action, terminated):
        q[state][action] += alpha * (reward + gamma * q[next_state][next_action] * (not terminated) - q[state][action])

    return update


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(27))
def test_correct_loop_is_identified_without_false_positives(envs, seed):
    rng, rule = random.Random(seed), RULES[seed // 9]
    decay = rng.choice([None, None, "alpha", "epsilon", "visits", "steps"])
    style = {"timing": rng.choice(["immediate", "delayed", "always-delayed"]), "ties": rng.choice(["random", "first"])}
    style |= {
        "table": TABLE_TYPES[seed % 9],
        "decay": decay,
        "evaluation_interval": rng.choice([0, 3]),
        "initial_q": 1.0,
    }
    omitted = {"epsilon" if decay == "epsilon" else "learning_rate": None} if decay else {}
    diagnosis = diagnose(learn(rng.choice(envs), seed, 600, rule, **style)[0], **SETTINGS | omitted)
    assert (diagnosis.rule, diagnosis.problems) == (rule, [])


@pytest.mark.slow
@pytest.mark.parametrize("bug", BUGS)
@pytest.mark.parametrize("seed", range(3))
def test_each_bug_is_reported_at_its_first_step(envs, seed, bug):
    table = TABLE_TYPES[(3 * BUGS.index(bug) + seed) % 9]
    env, first_bug_step = learn(envs[1 + seed % 2], seed, 1600, bug=bug, table=table, initial_q=1.0)
    (problem,) = diagnose(env, rule="sarsa", **SETTINGS).problems
    assert problem.kind == bug
    if bug in EXACT_BUGS:
        assert problem.step == first_bug_step


@pytest.mark.parametrize("rule", RULES)
def test_half_precision_table(envs, rule):
    env, _ = learn(envs[0], 0, 600, rule, table="float16", alpha=0.3)
    for declared in ({"epsilon": 0.2}, {}):
        diagnosis = diagnose(env, learning_rate=0.3, gamma=0.9, **declared)
        assert (diagnosis.rule, diagnosis.problems) == (rule, [])
    assert ((diagnosis := diagnose(env)).problems, "16-bit" in diagnosis.notes[0]) == ([], True)
    env, first_bug_step = learn(envs[1], 0, 600, rule, "time-limit", "float16", initial_q=1.0)
    assert [(problem.kind, problem.step) for problem in diagnose(env, **SETTINGS).problems] == [
        ("time-limit", first_bug_step)
    ]


def test_report_shows_expected_and_actual_update():
    q = np.array([[0, 0, 0, 0], [-8, 0, 0, -4], [0, 0, 0, 0.0]])
    env = Recorder(gym.make("WindyGrid-v0", world=World("S.G")), q=q)
    env.reset()
    env.step(3)
    q[0, 3] = 0.5 * (-1 + 0.9 * 0)
    env.step(3)
    q[1, 3] = -4 + 0.5 * (-1 + 4)
    diagnosis = diagnose(env, rule="sarsa", **SETTINGS)
    assert str(diagnosis).splitlines()[0] == "The updates follow Q-learning. 1 problem in 2 steps."
    assert str(diagnosis.problems[0]).splitlines()[1:] == [
        "    At step 1, in episode 1:",
        "    S = 0, A = 3, R = -1, S' = 1, next action 3",
        "    SARSA gives Q(0, 3) = 0 + 0.5 * (-1 + 0.9 * -4 - 0) = -2.3",
        "    your table has -0.5, which implies a target of -1",
    ]
    without_rule = diagnose(env, **SETTINGS)
    assert (without_rule.rule, without_rule.problems, "takes the max" in without_rule.notes[0]) == (
        "q-learning",
        [],
        True,
    )


@pytest.mark.parametrize(("name", "declared", "actual"), [("learning_rate", 0.1, "0.5"), ("gamma", 1, "0.9")])
def test_misdeclared_hyperparameter(envs, name, declared, actual):
    diagnosis = diagnose(learn(envs[0], 0, 500)[0], **SETTINGS | {name: declared})
    assert (diagnosis.rule, get_problem_kinds(diagnosis)) == ("sarsa", [name])
    assert f"use {name} {actual}," in str(diagnosis)


def test_schedules_as_lists(envs):
    env, _ = learn(envs[0], 0, 1000, "expected-sarsa", decay="both")
    episodes = np.arange(env.num_episodes + 1)
    diagnosis = diagnose(env, gamma=0.9, learning_rate=0.5 * 0.98**episodes, epsilon=0.2 * 0.97**episodes)
    assert (diagnosis.rule, diagnosis.problems) == ("expected-sarsa", [])
    assert diagnose(env, gamma=0.9).problems == []
    with pytest.raises(
        ValueError, match=r"epsilon must have one value per episode .* per step \(1,000\), got 2 values"
    ):
        diagnose(env, gamma=0.9, epsilon=[0.1, 0.1])


@pytest.mark.parametrize("bug", ["max", "redrawn", "time-limit", "past-end"])
def test_bugs_are_detected_with_decaying_learning_rate(envs, bug):
    env, _ = learn(envs[1], 0, 1000, bug=bug, decay="alpha", initial_q=1.0)
    assert get_problem_kinds(diagnose(env, gamma=0.9, rule="sarsa")) == [bug]


def test_correct_loop_variants():
    generator = np.random.default_rng(0)

    def check_loop(q, update=None, select_action=None, recorded_q=None, **settings):
        env = Recorder(gym.make("ObstacleGrid-v0", max_episode_steps=5), q=q if recorded_q is None else recorded_q)
        diagnosis = diagnose(
            run_sarsa_loop(env, q, update or make_sarsa_update(q), select_action=select_action, max_steps=20),
            **SETTINGS | settings,
        )
        assert (diagnosis.rule, diagnosis.problems) == ("sarsa", [])

    check_loop(defaultdict(lambda: generator.random(4)))
    check_loop(q := np.zeros((25, 4)), recorded_q=q.reshape(5, 5, 4))
    check_loop(q := np.zeros((25, 4)), recorded_q=q.T)
    check_loop(q := np.zeros((25, 4)), recorded_q=lambda state: q[state])
    check_loop(q := np.zeros((25, 4)), recorded_q={divmod(state, 5): q[state] for state in range(25)})
    check_loop(
        q := np.zeros((25, 4)), select_action=lambda state: np.argmax(q[state] + generator.gumbel(size=4)), epsilon=None
    )

    def zero_terminal_row(state, action, reward, next_state, next_action, terminated):
        q[next_state] *= not terminated
        make_sarsa_update(q)(state, action, reward, next_state, next_action, False)

    check_loop(q := generator.random((25, 4)), zero_terminal_row)


@pytest.mark.parametrize("method", ["traces", "2-step", "4-step", "planning"])
def test_multistep_methods_have_no_false_positives(method):
    q, traces, transitions, rng = np.zeros((48, 4)), np.zeros((48, 4)), [], random.Random(0)

    def update(*step):
        state, action, reward, next_state, next_action, _ = step
        transitions.append(step)
        if method == "traces":
            traces[:] *= 0.7
            traces[state, action] = 1
            q[:] += 0.5 * (reward + 0.9 * q[next_state, next_action] - q[state, action]) * traces
        elif method == "planning":
            for transition in (step, *rng.choices(transitions, k=3)):
                make_sarsa_update(q)(*transition)
        elif len(transitions) >= (n := int(method[0])):
            target = (
                sum(0.9**i * transition[2] for i, transition in enumerate(transitions[-n:]))
                + 0.9**n * q[next_state, next_action]
            )
            q[transitions[-n][:2]] += 0.5 * (target - q[transitions[-n][:2]])

    diagnosis = diagnose(run_sarsa_loop(Recorder(gym.make("CliffGrid-v0"), q=q), q, update, 1, 500), **SETTINGS)
    assert (diagnosis.rule, diagnosis.problems, "not checked" in str(diagnosis).replace("\n", " ")) == (None, [], True)


def test_incorrect_loop_variants():
    def check_loop(q, update, recorded_q=None):
        env = Recorder(gym.make("CliffGrid-v0"), q=q if recorded_q is None else recorded_q)
        return diagnose(run_sarsa_loop(env, q, update, 5), rule="sarsa", **SETTINGS)

    def omit_old_value(state, action, reward, next_state, next_action, terminated):
        q[state, action] += 0.5 * (reward + 0.9 * q[next_state, next_action])

    def update_whole_row(state, action, reward, next_state, next_action, terminated):
        q[state] += 0.5 * (reward + 0.9 * q[next_state, next_action] - q[state, action])

    q = np.zeros((48, 4))
    assert get_problem_kinds(check_loop(q, omit_old_value)) == ["update"]
    assert get_problem_kinds(check_loop(q, make_sarsa_update(q), recorded_q=q.copy())) == ["no-update"]
    assert get_problem_kinds(check_loop(q, update_whole_row)) == ["wrong-entry"]
    q = np.full((48, 4), 9)
    assert "integers" in str(check_loop(q, make_sarsa_update(q)))


def test_recorder_bounds_row_reads_and_inserts_no_keys(monkeypatch):
    monkeypatch.setattr(recorder, "MAX_LOGGED_STEPS", 300)
    q, reads = np.zeros((10_000, 4)), []
    env = Recorder(gym.make("RandomGrid-v0", size=100), q=lambda state: reads.append(state) or q[state])
    diagnosis = diagnose(run_sarsa_loop(env, q, make_sarsa_update(q), 5), **SETTINGS)
    assert (diagnosis.steps, diagnosis.problems, len(reads) < 6 * 300, env.num_timesteps) == (300, [], True, 500)
    env = Recorder(gym.make("WindyGrid-v0"), q=(table := defaultdict(lambda: [1, 2, 3, 4], {0: [0] * 4})))
    env.reset()
    env.step(0)
    assert (env.action_values(5).tolist(), list(table)) == ([1, 2, 3, 4], [0])


@pytest.mark.slow
@pytest.mark.parametrize("table", ["array", "pairs", "nested"])
def test_recorder_supports_evaluate_and_records_history(table):
    monitored = gym.wrappers.RecordEpisodeStatistics(gym.make("CliffGrid-v0", observation="coords"), buffer_length=999)
    env, _ = learn(monitored, 0, 6000, "q-learning", table=table, gamma=1)
    assert evaluate(env, env).start_value == evaluate(monitored, q=env).start_value == -13
    assert env.history.returns.tolist() == list(monitored.return_queue)
    assert env.history.lengths.tolist() == list(monitored.length_queue)


@pytest.mark.parametrize(
    ("name", "q", "message"),
    [
        ("WindyGrid-v0", np.zeros((70, 5)), r"must have 4 action values per state, got shape \(70, 5\)"),
        ("WindyGrid-v0", np.zeros((10, 7, 4)), r"must have shape \(70, 4\).*got \(10, 7, 4\)"),
        ("WindyGrid-v0", {0: 0.0}, r"must be \(state, action\) pairs, got 0"),
        ("WindyGrid-v0", {(0, 0, 0): [0] * 4}, "must be states such as"),
        ("WindyGrid-v0", None, r"got None; construct it as Recorder\(env, q=Q\)"),
        ("CartPole-v1", lambda state: [0, 0], "Discretize observations in a wrapper"),
    ],
)
def test_invalid_tables_raise(name, q, message):
    def record_and_diagnose():
        env = Recorder(gym.make(name), q=q)
        env.reset()
        env.step(0)
        diagnose(env, gamma=1)

    with pytest.raises(ValueError, match=message):
        record_and_diagnose()


def test_invalid_arguments_raise():
    env = Recorder(gym.make("WindyGrid-v0"), q=np.zeros((70, 4)))
    with pytest.raises(ValueError, match="at least 1 step, got 0"):
        diagnose(env, gamma=1)
    with pytest.raises(ValueError, match="did you mean 'q-learning'"):
        diagnose(env, gamma=1, rule="qlearning")
    with pytest.raises(TypeError, match="must be the Recorder"):
        diagnose(env.env, gamma=1)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize(
    ("gamma", "table", "decay"), [(0.95, "array", None), (1, "float32", None), (0.8, "dict", "alpha")]
)
def test_omitted_gamma_is_estimated(envs, rule, gamma, table, decay):
    diagnosis = diagnose(learn(envs[0], 0, 400, rule, table=table, gamma=gamma, decay=decay)[0], epsilon=0.2)
    assert (diagnosis.rule, diagnosis.problems, f"The updates use gamma {gamma}." in diagnosis.notes) == (
        rule,
        [],
        True,
    )


def test_omitted_gamma_hides_no_bug_and_needs_enough_updates(envs):
    assert get_problem_kinds(diagnose(learn(envs[1], 0, 500, bug="time-limit", initial_q=1.0)[0], rule="SARSA")) == [
        "time-limit"
    ]
    diagnosis = diagnose(learn(envs[0], 0, 5)[0])
    assert (diagnosis.rule, diagnosis.problems, "pass gamma" in diagnosis.notes[0]) == (None, [], True)


def test_unchanged_table_with_sparse_reward():
    maze = gym.make("MazeGrid-v0", map=["S.", ".G"])
    env, first_bug_step = learn(maze, 0, 100, bug="end-not-learned")
    assert [(problem.kind, problem.step) for problem in diagnose(env).problems] == [("end-not-learned", first_bug_step)]
    q = np.ones((4, 4))  # With gamma < 1, every TD error is nonzero.
    assert get_problem_kinds(
        diagnose(run_sarsa_loop(Recorder(maze, q=q.copy()), q, make_sarsa_update(q), 5), gamma=0.9)
    ) == ["no-update"]


def test_loose_learning_rate_bounds_give_no_false_positives(envs):
    style = {"timing": "always-delayed", "decay": "alpha", "initial_q": 1.0, "alpha": 1, "gamma": 0.5}
    assert diagnose(learn(envs[1], 136, 30, "expected-sarsa", **style)[0], gamma=0.5).problems == []
    style = {"ties": "first", "table": "pairs", "decay": "visits", "initial_q": 1.0, "gamma": 0.99}
    assert diagnose(learn(gym.make("JumpGrid-v0"), 172, 300, "q-learning", **style)[0], gamma=0.99).problems == []
    style = {"timing": "always-delayed", "ties": "first", "decay": "visits", "evaluation_interval": 3, "gamma": 0.975}
    env, _ = learn(gym.make("MazeGrid-v0", map=["S..", ".#.", "..G"]), 480, 300, "q-learning", **style)
    assert diagnose(env, rule="q-learning", gamma=0.975).problems == []


def test_aliased_rows_are_reported():
    q = [[0.0] * 4] * 48
    diagnosis = diagnose(
        run_sarsa_loop(Recorder(gym.make("CliffGrid-v0"), q=q), q, make_sarsa_update(q), 1), **SETTINGS
    )
    assert (get_problem_kinds(diagnosis), "the same list" in diagnosis.problems[0].text) == (["wrong-entry"], True)


@pytest.mark.slow
def test_data_frame_is_read_by_row_label():
    frame = pytest.importorskip("pandas").DataFrame(np.arange(8.0).reshape(2, 4), index=["1", "0"])
    env = Recorder(gym.make("CliffGrid-v0"), q=frame)
    assert env.action_values([0, 1, 2]).tolist() == [[4, 5, 6, 7], [0, 1, 2, 3], [0, 0, 0, 0]]


@pytest.mark.slow
@pytest.mark.parametrize("bug", ["table-reset", "unexplored-action", "argmin"])
@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize(("name", "table"), [("WindyGrid-v0", "array"), ("CliffGrid-v0", "defaultdict")])
def test_bug_is_detected_without_declared_hyperparameters(name, table, rule, bug):
    env, _ = learn(gym.make(name, max_episode_steps=200), 0, 4000, rule, bug, table, ties="first")
    assert get_problem_kinds(diagnose(env)) == [bug]


@pytest.mark.parametrize(
    ("episodes_per_table", "is_random", "expected"),
    [(1, False, ["table-reset"]), (1, True, ["table-reset"]), (30, False, [])],
)
def test_table_reset_is_distinguished_from_repeated_runs(episodes_per_table, is_random, expected):
    q, rng = np.zeros((48, 4)), np.random.default_rng(0)
    env = Recorder(gym.make("CliffGrid-v0"), q=q)
    for _ in range(3):
        q[:] = rng.random(q.shape) * is_random
        run_sarsa_loop(env, q, make_sarsa_update(q), episodes_per_table)
    assert get_problem_kinds(diagnose(env, **SETTINGS)) == expected


def test_softmax_that_avoids_a_bad_action_has_no_false_positive():
    q, rng = np.zeros((70, 4)), np.random.default_rng(0)
    q[:, 3] = -1000
    env = Recorder(gym.make("WindyGrid-v0"), q=q)
    run_sarsa_loop(env, q, make_sarsa_update(q), select_action=lambda state: np.argmax(q[state] + rng.gumbel(size=4)))
    assert diagnose(env).problems == []


@pytest.mark.slow
@pytest.mark.parametrize("rule", ["sarsa", "q-learning"])
def test_action_masks_have_no_false_positive(rule):
    q, rng, taxi = np.zeros((500, 6)), np.random.default_rng(0), gym.make("Taxi-v4")

    def select_action(state):
        allowed = np.flatnonzero(taxi.unwrapped.action_mask(state))
        return rng.choice(allowed) if rng.random() < 0.1 else allowed[q[state, allowed].argmax()]

    def update(state, action, reward, next_state, next_action, terminated):
        if rule == "q-learning":
            next_action = np.where(taxi.unwrapped.action_mask(next_state), q[next_state], -np.inf).argmax()
        make_sarsa_update(q)(state, action, reward, next_state, next_action, terminated)

    env = run_sarsa_loop(Recorder(taxi, q=q), q, update, 50, select_action=select_action)
    diagnosis = diagnose(env, learning_rate=0.5, gamma=0.9, epsilon=0.1)
    assert (diagnosis.rule, diagnosis.problems) == (rule, [])
