"""n-step SARSA, section 7.2."""

from collections.abc import Mapping
from typing import Unpack

import gymnasium as gym
import numpy as np

from windy_agents.algorithms.learner_settings import AgentWithLearnerSettings, LearnerSetting
from windy_agents.algorithms.sarsa import SarsaRule
from windy_agents.algorithms.tabular import TabularAgent
from windy_agents.core.parts import validate_range
from windy_agents.core.protocols import ActionValues, Learner, Step
from windy_agents.core.settings import Settings
from windy_agents.jit.rows import store_state
from windy_grid_gym.validation import validate_int

MAX_N = 100_000


def validate_target_rule(rule: SarsaRule) -> SarsaRule:
    """Return `rule`, or raise a TypeError if it overrides a method that traces and n-step returns would ignore."""
    for name in ("learn", "values", "begin_episode", "end_episode"):
        if getattr(type(rule), name) is not getattr(SarsaRule, name):
            raise TypeError(f"rule must override only target(), but {type(rule).__name__} overrides {name}()")
    return rule


class NSteps(Learner):
    """Update each state-action pair after n steps, from their rewards and the newest one-step target.

    Args:
        rule: The one-step rule, which may override only `target`.
        n: The number of rewards in a return.
        gamma: The discount.

    Raises:
        TypeError: If `rule` overrides another method.
    """

    stored_keys = frozendict(
        rule="rule", states="states", actions="actions", rewards="rewards", newest_target="newest_target", times="times"
    )

    def __init__(self, rule: SarsaRule, n: int, gamma: float) -> None:
        self.q, self.rule, self.n, self.gamma = rule.q, validate_target_rule(rule), n, gamma
        capacity = 1 << (n - 1).bit_length()  # of the ring buffers; for a power of 2, `& mask` equals `% capacity`
        self.mask = capacity - 1
        self.states = self.q.blank_states(capacity)
        self.actions, self.rewards = np.zeros(capacity, np.int64), np.zeros(capacity)
        self.newest_target = np.zeros(1)
        self.times = np.zeros(2, np.int64)  # the book's tau and t: the oldest pending step, and the next step

    def learn(self, step: Step) -> None:
        tau, t = self.times[0], self.times[1]
        store_state(self.states, t & self.mask, step.state)
        self.actions[t & self.mask], self.rewards[t & self.mask] = step.action, step.reward
        self.newest_target[0] = self.rule.target(step)
        self.times[1] = t + 1
        if t + 1 - tau == self.n:
            self.update_oldest(step.step_size)

    def update_oldest(self, step_size: float) -> None:
        tau, t = self.times[0], self.times[1]
        n_step_return = self.newest_target[0]
        for i in range(t - 2, tau - 1, -1):
            n_step_return = self.rewards[i & self.mask] + self.gamma * n_step_return
        self.times[0] = tau + 1
        self.q.update(self.states[tau & self.mask], self.actions[tau & self.mask], n_step_return, step_size)

    def begin_episode(self) -> None:
        self.times[0] = self.times[1] = 0

    def end_episode(self, step_size: float) -> None:
        while self.times[0] < self.times[1]:
            self.update_oldest(step_size)

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        super().restore(arrays)
        self.q.check_states(self.states)
        validate_range("the number of pending steps", np.diff(self.times), 0, self.n - 1)


class NStepSarsa(AgentWithLearnerSettings, TabularAgent):
    """Q(S, A) <- Q(S, A) + alpha [R_1 + gamma R_2 + ... + gamma^n Q(S_n, A_n) - Q(S, A)]

    Args:
        env: An env with a finite observation space and Discrete actions.
        n: The number of rewards in a return.
        **settings: The settings of `Agent`.
    """

    multistep = True
    n = LearnerSetting[int]()

    def __init__(self, env: gym.Env, *, n: int = 2, **settings: Unpack[Settings]) -> None:
        self.n = validate_int("n", n, 1, MAX_N)
        self._record_arguments(NStepSarsa.__init__, n=n)
        super().__init__(env, **settings)

    def make_learner(self, q: ActionValues) -> Learner:
        return NSteps(SarsaRule(q), self.n, self.gamma)
