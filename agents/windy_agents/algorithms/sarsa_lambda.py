"""SARSA(lambda), section 12.7."""

from typing import Literal, Unpack

import gymnasium as gym

from windy_agents.algorithms.learner_settings import AgentWithLearnerSettings, LearnerSetting
from windy_agents.algorithms.n_step_sarsa import NSteps, validate_target_rule
from windy_agents.algorithms.sarsa import SarsaRule
from windy_agents.algorithms.tabular import TabularAgent
from windy_agents.core.protocols import ActionValues, Learner, Step
from windy_agents.core.settings import Settings, validate_option
from windy_grid_gym import validation

type TraceType = Literal["replacing", "accumulating"]
TRACE_TYPES = ("replacing", "accumulating")


class WithTraces(Learner):
    """Update every state-action pair in proportion to its eligibility trace z.

    Args:
        rule: The one-step rule that gives the TD error. It may override only `target`.
        decay: The decay of the traces at each step, gamma times lambda.
        accumulating: Whether a visit adds 1 to a trace, or else sets it to 1.

    Raises:
        TypeError: If `rule` overrides another method.
    """

    stored_keys = frozendict(rule="rule")

    def __init__(self, rule: SarsaRule, decay: float, accumulating: bool) -> None:
        self.q, self.rule = rule.q, validate_target_rule(rule)
        self.q.keep_traces(decay, accumulating)

    def learn(self, step: Step) -> None:
        target = self.rule.target(step)
        td_error = target - self.q.trace(step.state, step.action)  # z <- gamma lambda z + the gradient of Q(S, A)
        self.q.follow(td_error, step.step_size)  # w <- w + alpha delta z

    def begin_episode(self) -> None:
        self.q.clear_traces()


class SarsaLambda(AgentWithLearnerSettings, TabularAgent):
    """Q <- Q + alpha [R + gamma Q(S', A') - Q(S, A)] z, where z is the eligibility trace of each pair.

    Args:
        env: An env with a finite observation space and Discrete actions.
        trace_decay: The book's lambda.
        traces: Whether a visit sets a pair's trace to 1 ("replacing") or adds 1 to it ("accumulating").
        **settings: The settings of `Agent`.
    """

    multistep = True
    trace_decay = LearnerSetting[float]()
    traces = LearnerSetting[str]()

    def __init__(
        self, env: gym.Env, *, trace_decay: float = 0.5, traces: TraceType = "replacing", **settings: Unpack[Settings]
    ) -> None:
        self.trace_decay = validation.validate_float("trace_decay", trace_decay, 0, 1)
        self.traces = validate_option("traces", traces, TRACE_TYPES)
        self._record_arguments(SarsaLambda.__init__, trace_decay=trace_decay, traces=traces)
        super().__init__(env, **settings)

    def make_learner(self, q: ActionValues) -> Learner:
        return WithTraces(SarsaRule(q), self.gamma * self.trace_decay, self.traces == "accumulating")


def wrap_multistep_rule(rule: SarsaRule, gamma: float, n: int, trace_decay: float, accumulating: bool) -> Learner:
    """Return `rule` with n-step returns if `n` > 1, with traces if `trace_decay` > 0, and otherwise unchanged."""
    if n > 1 and trace_decay:
        raise ValueError(f"n={n} and trace_decay={trace_decay} are mutually exclusive; expected n=1 or trace_decay=0")
    if n > 1:
        return NSteps(rule, n, gamma)
    return WithTraces(rule, gamma * trace_decay, accumulating) if trace_decay else rule
