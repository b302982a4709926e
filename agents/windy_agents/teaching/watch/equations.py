# ruff: noqa: RUF001, RUF003
"""Format an update as the equations that the page displays."""

import math
from typing import NamedTuple

from windy_agents.algorithms.double_q_learning import DoubleRule
from windy_agents.algorithms.dyna_q import DynaRule
from windy_agents.algorithms.expected_sarsa import ExpectedSarsaRule
from windy_agents.algorithms.n_step_sarsa import NSteps
from windy_agents.algorithms.q_learning import QLearningRule
from windy_agents.algorithms.replay import Replay
from windy_agents.algorithms.sarsa import SarsaRule
from windy_agents.algorithms.sarsa_lambda import WithTraces
from windy_agents.core.protocols import Learner
from windy_agents.training.explanation import Update

# Keyed by exact type, since a subclass may override the target. Other rules get the generic V(S′).
BOOTSTRAP_TERMS: dict[type, str] = {
    SarsaRule: "Q(S′, A′)",
    QLearningRule: "max Q(S′, a)",
    DynaRule: "max Q(S′, a)",
    DoubleRule: "Q₂(S′, argmax Q₁)",
    ExpectedSarsaRule: "E[Q(S′, A′)]",
    Replay: "E[Q(S′, A′)]",
}


class Equation(NamedTuple):
    """The text before the new value, the new value, and a remark on how it relates to the value in the cell."""

    text: str
    result: str = ""
    remark: str = ""


class RoundedUpdate(NamedTuple):
    reward: float
    discount: float
    step_size: float
    bootstrap: float
    target: float
    before: float
    after: float


def format_equation(update: Update, learner: Learner, pair_label: str, cell_value: float) -> Equation:
    """Format `update` of the pair `pair_label`, whose action value at the end of the step is `cell_value`."""
    rule = learner.rule if isinstance(learner, WithTraces) else learner
    decimals, rounded = _round_consistently(update)
    reward, discount, step_size, bootstrap, target, before, after = map(format_number, rounded)
    if (
        not update.updates_own_pair
        or isinstance(learner, NSteps)
        or (not update.discount and update.target != update.reward)
    ):
        expression = "multi-step return"
    elif update.discount:
        expression = (
            f"R + γ {BOOTSTRAP_TERMS.get(type(rule), 'V(S′)')} = {reward} + {discount} × {_wrap_negative(bootstrap)}"
        )
    else:
        expression = "R"
    if update.is_linear_step:
        assignment = f"← {before} + {step_size} × ({target} - {_wrap_negative(before)}) = "
    else:  # A network's step size applies to its weights.
        assignment = f"moves from {before} to "

    cell_text, remark = format_number(round(cell_value, decimals)), ""
    if isinstance(rule, DoubleRule):
        remark = f"Q₁ is the table drawn for this update. The cell shows the mean of Q₁ and Q₂: {cell_text}"
    elif update.others:
        remark = f"After {update.others:,} more update{'s' * (update.others > 1)}, the cell shows {cell_text}"
    elif not math.isclose(cell_value, update.after, rel_tol=1e-5, abs_tol=10**-decimals / 2):
        remark = f"The cell shows the value that the agent acts on: {cell_text}"
    elif rule is not learner:
        remark = "Eligibility traces also update earlier pairs."
    table = "Q₁" if isinstance(rule, DoubleRule) else "Q"
    return Equation(f"target = {expression} = {target}\n{table}({pair_label}) {assignment}", after, remark)


def format_number(value: float) -> str:
    return f"{value + 0.0:,.12g}"  # Adding 0.0 converts -0.0 to 0.0.


def _round_consistently(update: Update) -> tuple[int, RoundedUpdate]:
    """Round to the fewest decimals, from 4 significant digits, at which the rounded operands give the results."""
    values = update.bootstrap_value, update.target, update.before, update.after
    exponent = math.floor(math.log10(max(map(abs, values)) or 1))
    for digits in range(4, 12):
        decimals = max(0, digits - 1 - exponent)
        factors = (float(f"{factor:.{digits}g}") for factor in (update.reward, update.discount, update.step_size))
        rounded = RoundedUpdate(*factors, *(round(value, decimals) for value in values))
        target_error = rounded.reward + rounded.discount * rounded.bootstrap - rounded.target
        after_error = rounded.before + rounded.step_size * (rounded.target - rounded.before) - rounded.after
        # Skip an equality that the page does not display: a multi-step terminal target, or a gradient step.
        is_one_step = bool(update.discount) or update.target == update.reward
        if max(abs(target_error) * is_one_step, abs(after_error) * update.is_linear_step) <= 0.5001 * 10**-decimals:
            break
    return decimals, rounded


def _wrap_negative(number: str) -> str:
    return f"({number})" if number.startswith("-") else number
