"""Single updates against literal values, for the rules that a recorded episode cannot check."""

import numpy as np
import pytest

from windy_agents import EpsilonGreedy, Rng, Step
from windy_agents.algorithms.double_q_learning import DoubleRule
from windy_agents.algorithms.dyna_q import DynaRule
from windy_agents.algorithms.replay import Replay
from windy_agents.values.table import Table
from windy_agents.values.tile_coding import TileCoding


def make_table(entries):
    table = Table(*np.shape(entries), 0.0, None)
    table.entries[:] = entries
    return table


def make_step(q, state, action, reward, discount, next_state):
    return Step(state, action, reward, discount, next_state, 0, q.values(next_state), step_size=0.5, epsilon=0.5)


def test_double_q_learning_selects_with_one_table_and_evaluates_with_the_other():
    outcomes = []
    for seed in range(200):
        rule = DoubleRule(make_table([[0, 2], [4, 12]]), Rng(seed))
        rule.second_q.entries[:] = [[0, 6], [20, 8]]
        assert rule.values(1).tolist() == [12, 10]
        rule.learn(make_step(rule.q, 0, 1, 1.0, 0.5, 1))
        outcomes.append((*rule.q.entries[0], *rule.second_q.entries[0]))
    # 2 + (1 + 8 / 2 - 2) / 2 = 3.5, or 6 + (1 + 4 / 2 - 6) / 2 = 4.5
    assert set(outcomes) == {(0, 3.5, 0, 6), (0, 2, 0, 4.5)}
    assert 75 < outcomes.count((0, 3.5, 0, 6)) < 125


def test_dyna_q_repeats_the_update_for_each_planning_step():
    """The target is 3 + 10 / 2 = 8, and each of the three updates halves the error."""
    q = make_table([[4, 10], [0, 0]])
    DynaRule(q, 2, 2, Rng(0)).learn(make_step(q, 1, 1, 3.0, 0.5, 0))
    assert q.entries.tolist() == [[4, 10], [0, 7]]


def test_dyna_q_plans_on_the_last_outcome_of_every_tried_pair():
    q = make_table(np.zeros((3, 2)))
    rule = DynaRule(q, 3, 500, Rng(0))
    for transition in [(0, 0, 9.0, 0.0, 0), (0, 0, 1.0, 0.5, 2), (0, 1, -1.0, 0.5, 0), (2, 1, 8.0, 0.0, 1)]:
        rule.learn(make_step(q, *transition))
    assert q.entries == pytest.approx(np.array([[5, 1.5], [0, 0], [0, 8]]))


class BatchRecorder:
    """Action values with Q(s) = [s, 3 s], which record each batch as `(state, action, target)` tuples."""

    n_actions = 2

    def __init__(self):
        self.batches = []

    def blank_states(self, count):
        return np.zeros(count, np.int64)

    def values(self, state):
        return np.array([state, 3.0 * state])

    def fill_values(self, states, values):
        values[:] = self.values(states).T

    def update_many(self, states, actions, targets, step_size):
        self.batches.append(list(zip(states, actions, targets, strict=True)))


def test_replay_learns_from_the_newest_transition_and_samples_the_last_ones():
    """With epsilon 0.5, the expected value of state s is 2.5 s."""
    q = BatchRecorder()
    rule = Replay(q, EpsilonGreedy(), replay=40, memory=2, rng=Rng(0))
    for transition in [(1, 0, 1.0, 0.5, 4), (4, 1, -2.0, 0.5, 8), (8, 0, 7.0, 0.0, 2)]:
        rule.learn(make_step(q, *transition))
    first, second, third = (1, 0, 6), (4, 1, 8), (8, 0, 7)
    assert [(batch[0], len(batch)) for batch in q.batches] == [(first, 41), (second, 41), (third, 41)]
    assert [set(batch[1:]) for batch in q.batches] == [{first}, {first, second}, {second, third}]


def test_tile_coding_generalizes_in_proportion_to_shared_tiles():
    """The tiles have edges at 0, 1, 2, ... in one tiling, and at 0.5, 1.5, ... in the other."""
    q = TileCoding(np.array([0.0]), np.array([4.0]), np.array([4]), tilings=2, n_actions=2, initial_q=2.0)
    states = np.array([[0.25], [0.75], [1.25], [1.75], [2.25], [4.0]], np.float32)
    q.update(states[2], 1, 10.0, 0.5)
    assert q.batch(states).T.tolist() == [[2] * 6, [2, 4, 6, 4, 2, 2]]
