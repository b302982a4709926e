"""Goals, unavailable actions and maps of toy-text envs."""

import gymnasium as gym
import numpy as np
import pytest

from toys import TableEnv
from windy_grid_gym import evaluate, policy_iteration, solve, value_iteration

CLIFF, TAXI = (max(key for key in gym.registry if key.startswith(name)) for name in ("CliffWalking-v", "Taxi-v"))


class RecurrentTablePolicy:
    """Returns a state from `predict`, so that it is played."""

    def __init__(self, actions):
        self.actions = actions

    def predict(self, observations, state=None, episode_start=None, deterministic=False):
        return np.take(self.actions, observations), 0


def create_gambler_env(terminal_row):
    """Sutton & Barto's Example 4.3. The action is the stake, and a state lists only the stakes that it allows."""
    table = {
        capital: {
            stake: [
                (0.4, capital + stake, float(capital + stake == 100), capital + stake == 100),
                (0.6, capital - stake, 0.0, capital == stake),
            ]
            for stake in range(1, min(capital, 100 - capital) + 1)
        }
        for capital in range(1, 100)
    }
    return TableEnv(table | {0: terminal_row, 100: terminal_row}, starts=[50])


def test_terminal_self_loop_is_not_the_only_goal():
    table = {0: {0: [(1, 0, 0, True)]}, 1: {0: [(1, 0, -1, True)]}, 2: {0: [(1, 1, -1, False)]}}
    assert evaluate(TableEnv(table, starts=[0, 1, 2]), [0, 0, 0]).goal_probability == pytest.approx(1)


def test_goals_come_from_desc_whatever_the_rewards():
    env, policy = gym.make("FrozenLake-v1", reward_schedule=(0, 0, -1)), solve("FrozenLake-v1").policy
    assert evaluate(env, policy).goal_probability == pytest.approx(0.7402, abs=1e-4)
    assert evaluate(env, RecurrentTablePolicy(policy), episodes=200).goal_probability == pytest.approx(0.74, abs=0.09)
    holes_and_goal = [5, 7, 11, 12, 15]
    assert evaluate(env, policy, goal_states=holes_and_goal).goal_probability == pytest.approx(0.8995, abs=1e-4)


def test_taxi_landmark_is_not_a_goal():
    report = evaluate(TAXI, solve(TAXI))
    assert [report.start_value, report.goal_probability] == pytest.approx([7.93, 1])


@pytest.mark.parametrize(("rewards", "expected"), [((1, -1), 0.3), ((1, 0), 0.3), ((-1, -2), 1)])
def test_goal_probability_with_one_terminal_state(rewards, expected):
    table = {0: {0: [(0.3, 1, rewards[0], True), (0.7, 1, rewards[1], True)]}, 1: {}}
    assert evaluate(TableEnv(table), [0, 0]).goal_probability == pytest.approx(expected)


@pytest.mark.parametrize(
    ("env_id", "goal_states"),
    [("FrozenLake-v1", [16]), ("FrozenLake-v1", [1]), ("FrozenLake-v1", 15), ("WindyGrid-v0", [37])],
)
def test_invalid_goal_states_are_refused(env_id, goal_states):
    with pytest.raises((ValueError, TypeError), match="goal_states"):
        evaluate(env_id, lambda _: 0, goal_states=goal_states)


@pytest.mark.parametrize("terminal_row", [{}, {stake: [] for stake in range(51)}], ids=["no actions", "empty lists"])
def test_gamblers_problem(terminal_row):
    env = create_gambler_env(terminal_row)
    solution = solve(env)
    assert solution.start_value == pytest.approx(0.4)
    assert solution.values[[25, 75]] == pytest.approx([0.4**2, 0.4 + 0.6 * 0.4])  # bold play
    for capital in range(1, 100):
        assert {solution.policy[capital], *np.flatnonzero(solution.optimal_actions[capital])} <= set(env.P[capital])
    for report in (evaluate(env, solution), evaluate(env, q=solution.q)):
        assert (report.optimal, report.goal_probability) == (True, pytest.approx(0.4))


@pytest.mark.parametrize("convert", [list, lambda actions: actions.__getitem__, RecurrentTablePolicy])
def test_unavailable_action_is_an_error_that_names_the_state(convert):
    table = {0: {1: [(1, 1, -1, False)]}, 1: {0: [(1, 3, -1, True)]}, 2: {0: [(1, 3, -1, True)]}, 3: {}}
    with pytest.raises(ValueError, match=r"action 1 in state 1, which lists only the actions \[0\]"):
        evaluate(TableEnv(table), convert([1, 1, 0, 0]))
    report = evaluate(TableEnv(table), convert([1, 0, 1, 1]))  # state 2 is never reached
    assert (report.start_value, np.isnan(report.values[2])) == (-2, True)


def test_exploration_draws_only_available_actions():
    env = TableEnv({0: {1: [(1, 1, 2, True)], 3: [(1, 1, 10, True)]}, 1: {}})
    expected = 0.5 * 10 + 0.5 * (2 + 10) / 2
    assert solve(env, epsilon=0.5).start_value == expected
    assert evaluate(env, [3, 0], epsilon=0.5).start_value == expected
    assert evaluate(env, RecurrentTablePolicy([3, 0]), epsilon=0.5).start_value == pytest.approx(expected, abs=0.5)
    for iterate in (value_iteration, policy_iteration):
        *_, solution = iterate(env, epsilon=0.5)
        assert (solution.start_value, solution.q[0].tolist()) == (expected, [-np.inf, 2, -np.inf, 10])


def test_policy_in_the_shape_of_the_map():
    lake = solve("FrozenLake-v1")
    assert evaluate("FrozenLake-v1", lake.policy.reshape(4, 4)).start_value == pytest.approx(0.740165, abs=1e-6)
    assert evaluate(CLIFF, q=solve(CLIFF).q.reshape(4, 12, 4)).start_value == -13
    with pytest.raises(ValueError, match=r"shape \(12, 4\)"):
        evaluate(CLIFF, solve(CLIFF).policy.reshape(4, 12).T)
