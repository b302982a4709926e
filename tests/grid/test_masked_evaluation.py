"""`evaluate(..., use_action_mask=True)`."""

import gymnasium as gym
import numpy as np
import pytest

from toys import TableEnv
from windy_grid_gym import evaluate, solve

TAXI = max(key for key in gym.registry if key.startswith("Taxi-v"))
MASKS = np.array([[1, 0, 1], [0, 1, 1], [0, 0, 0]], np.int8)
Q = np.array([[1.0, 9, 0], [9, 1, 1], [0, 0, 0]])  # the highest values are those of masked actions


class InfoMaskEnv(TableEnv):
    """Two steps, with rewards of `action` and `10 * action`. Only `info` has the masks."""

    def __init__(self):
        table = {s: {a: [(1, s + 1, a * 10**s, s == 1)] for a in range(3)} for s in range(2)}
        super().__init__(table | {2: {}})

    def reset(self, **keywords):
        return super().reset(**keywords)[0], {"action_mask": MASKS[0]}

    def step(self, action):
        return *super().step(action)[:4], {"action_mask": MASKS[self.s]}


class MaskedAgent:
    use_action_mask = True

    def __init__(self, state=None):
        self.state = state

    def action_values(self, observations):
        return Q[observations]

    def predict(self, observations, action_masks=None):
        return np.where(action_masks, Q[observations], -np.inf).argmax(axis=-1), self.state


def test_taxi_table_with_high_values_for_masked_actions():
    env = gym.make(TAXI)
    masks = np.array([env.unwrapped.action_mask(state) for state in range(500)])
    q = np.where(masks, solve(env).q, 100)
    report = evaluate(env, q=q, use_action_mask=True)
    assert (report.start_value, report.optimal) == (pytest.approx(7.93), True)
    assert evaluate(env, q=q).goal_probability == 0


@pytest.mark.parametrize(
    ("keywords", "expected"),
    [({}, 0 + 10), ({"deterministic": False}, 0 + 15), ({"epsilon": 0.5}, 0.25 * 2 + 10 + 0.25 * 10)],
    ids=str,
)
def test_masks_from_info(keywords, expected):
    report = evaluate(InfoMaskEnv(), q=Q, use_action_mask=True, **keywords)
    assert (report.start_value, report.values[0], report.exact) == (expected, expected, True)
    env = gym.wrappers.TransformReward(InfoMaskEnv(), float)
    report = evaluate(env, q=Q, use_action_mask=True, episodes=100, **keywords)
    assert report.start_value == pytest.approx(expected, abs=4 * report.standard_error)


@pytest.mark.parametrize("arguments", [{"policy": MaskedAgent()}, {"policy": MaskedAgent(0)}, {"q": MaskedAgent()}])
def test_agent_brings_its_own_setting(arguments):
    report = evaluate(InfoMaskEnv(), **arguments)
    assert (report.start_value, report.exact) == (10, True)


def test_allowed_action_is_chosen_even_if_its_value_is_minus_infinity():
    assert evaluate(InfoMaskEnv(), q=np.where(MASKS, -np.inf, 0), use_action_mask=True).start_value == 10


def test_mask_that_depends_on_history_is_refused():
    class RandomMaskEnv(InfoMaskEnv):
        def step(self, action):
            return *super().step(action)[:4], {"action_mask": self.np_random.permutation([0, 1, 1])}

    with pytest.raises(TypeError, match=r"one action mask for each state.*pass episodes="):
        evaluate(RandomMaskEnv(), q=Q, use_action_mask=True)


@pytest.mark.parametrize(
    ("env", "arguments", "message"),
    [
        ("WindyGrid-v0", {"q": np.zeros((70, 4))}, "which GridEnv lacks"),
        ("CartPole-v1", {"q": lambda _: [0, 0], "episodes": 2}, "which CartPoleEnv lacks"),
        (TAXI, {"policy": np.zeros(500, int)}, "needs q= or an object with predict"),
    ],
)
def test_use_action_mask_is_never_ignored(env, arguments, message):
    with pytest.raises(ValueError, match=message):
        evaluate(env, use_action_mask=True, **arguments)
