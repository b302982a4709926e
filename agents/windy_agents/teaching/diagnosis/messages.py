"""The text of each problem and note, with the numbers of the first step that shows the problem."""

from dataclasses import dataclass

import numpy as np

from windy_agents.teaching.diagnosis.trajectory import Trajectory
from windy_agents.teaching.diagnosis.update_rules import (
    RULE_NAMES,
    RuleFit,
    compute_bootstrap_values,
    match_target_actions,
)

MULTISTEP_NOTE = (
    "The table does not change by one one-step update per step. That is expected with eligibility traces, n-step "
    "returns, Monte Carlo or planning, which are not checked."
)
UNKNOWN_LEARNING_RATE_NOTE = (
    "No constant or decaying learning rate explains every update. To find the first incorrect update, pass "
    "learning_rate as a number, or as a list with one value per episode or per step."
)
UNKNOWN_GAMMA_NOTE = "Too few updates agree on a discount factor. To check the updates, pass gamma."
HALF_PRECISION_NOTE = (
    "A 16-bit table is too imprecise to estimate hyperparameters from. To check the updates, pass gamma and "
    "learning_rate, or use float32."
)
ZERO_TD_ERROR_NOTE = "Every TD error so far is 0, and the table has not changed. Train for more steps."
ACTION_MASK_NOTE = 'The loop follows info["action_mask"], so its action selection was not tested.'
TABLE_HINT = (
    "check that the loop writes to the same table object that the Recorder has, that it holds floats and not "
    "integers, and that it is not reinitialized for each episode."
)
BUG_DESCRIPTIONS = {
    "redrawn": (
        "A' is sampled again before acting: the target uses one action, and the next step takes another. "
        "Reuse it, as in `action = next_action`."
    ),
    "time-limit": (
        "A time limit is treated as termination: the target is R alone, but S' is not terminal. "
        "Omit Q(S', .) only if `terminated`, and not if `truncated`."
    ),
    "past-end": "The target bootstraps from a terminal state. If `terminated`, the target must be R alone.",
    "end-not-learned": "The terminal transition of an episode is never updated. Update before leaving the loop.",
}


@dataclass(frozen=True, repr=False)
class Problem:
    """One kind of bug in a training loop.

    Attributes:
        kind: An identifier, such as "redrawn" or "time-limit".
        step: The first step that shows the problem, counted from 1, or None if no single step does.
        count: The number of steps that show it.
        text: The explanation.
    """

    kind: str
    step: int | None
    count: int
    text: str

    def __repr__(self) -> str:
        return self.text


def describe_bug(trajectory: Trajectory, fit: RuleFit, kind: str) -> Problem:
    step = int(fit.bugs[kind].argmax())
    details = _format_update(trajectory, fit, step)
    if kind == "redrawn":
        target_action = match_target_actions(trajectory, fit.hyperparameters)[step].argmax()
        details.append(f"which matches {trajectory.format_entry(trajectory.next_state[step], target_action)}")
    return _make_problem(trajectory, kind, BUG_DESCRIPTIONS[kind], fit.bugs[kind], details)


def describe_other_rule(trajectory: Trajectory, actual: RuleFit, intended: RuleFit, mask: np.ndarray) -> Problem:
    intended_name = RULE_NAMES[intended.rule]
    if actual.rule == "q-learning":
        kind, text = "max", f"The target takes the max over the actions in S', which {intended_name} does not."
        if intended.rule == "sarsa" and mask.sum() < 20:
            text += " Or A' is sampled again before acting, and the first sample was greedy each time."
    else:
        kind, text = "other-rule", f"The target is that of {RULE_NAMES[actual.rule]}, not of {intended_name}."
    return _make_problem(trajectory, kind, text, mask, _format_update(trajectory, intended, int(mask.argmax())))


def describe_unexplained_update(trajectory: Trajectory, fit: RuleFit) -> Problem:
    text = f"An update does not match {RULE_NAMES[fit.rule]} with these hyperparameters."
    values = trajectory.after[trajectory.changed]
    if len(values) > 20 and (values == values.round()).all() and (fit.hyperparameters.learning_rate < 1).all():
        text += " The table holds only integers: if its dtype is an integer type, use a float type."
    details = _format_update(trajectory, fit, int(fit.unexplained.argmax()))
    return _make_problem(trajectory, "update", text, fit.unexplained, details)


def describe_wrong_entry(trajectory: Trajectory) -> Problem:
    changes = trajectory.unattributed_changes
    step, action = changes.time[0] - 1, changes.action[0]
    text = "The wrong entry is updated. It must be Q(S, A), for the state before the step and the action taken in it."
    if action == trajectory.action[step] and trajectory.changed[step] and changes.after[0] == trajectory.after[step]:
        text += " Both entries changed equally: check whether all rows are the same list, as in `[[0] * 4] * n`."
    expected_entry = trajectory.format_entry(trajectory.state[step], trajectory.action[step])
    details = [f"the entry to update is {expected_entry}, but {_format_first_change(trajectory)}"]
    return _make_problem(trajectory, "wrong-entry", text, np.isin(trajectory.time, changes.time - 1), details)


def describe_table_reset(trajectory: Trajectory) -> Problem:
    text = "The table is reinitialized for each episode, so nothing is retained. Initialize it once, before the loop."
    mask = np.isin(trajectory.time, trajectory.unattributed_changes.time.clip(max=trajectory.time[-1]))
    return _make_problem(
        trajectory, "table-reset", text, mask, [f"{_format_first_change(trajectory)} without an update"]
    )


def describe_unchanged_table(trajectory: Trajectory, required_updates: np.ndarray) -> Problem:
    if not trajectory.terminated[required_updates].all():
        text = f"The table never changed in the visited states; {TABLE_HINT}"
        return _make_problem(trajectory, "no-update", text, required_updates, [])
    # With only terminal rewards, a bug in the terminal update leaves the whole table at its initial values.
    text = f"{BUG_DESCRIPTIONS['end-not-learned']} Every other TD error was 0, so the table never changed."
    if np.nan_to_num(trajectory.next_values[required_updates]).any():
        text += " Or the target bootstraps from the terminal state, where it must be R alone."
    text += f" If the loop does update it, {TABLE_HINT}"
    return _make_problem(trajectory, "end-not-learned", text, required_updates, [])


def describe_old_state(trajectory: Trajectory, next_actions: np.ndarray, mask: np.ndarray) -> Problem:
    step = int(mask.argmax())
    text = "A' is greedy in the old state far more often than exploration explains. Select it by the values of S'."
    details = [f"A' = {trajectory.log.actions[next_actions[step]]} is greedy in S, but not in S':"]
    details += [_format_row(trajectory, states[step], step) for states in (trajectory.state, trajectory.next_state)]
    return _make_problem(trajectory, "old-state", text, mask, details)


def describe_argmin(trajectory: Trajectory, mask: np.ndarray) -> Problem:
    step = int(mask.argmax())
    text = "The loop mostly selects the action with the lowest value. The greedy action is the argmax, not the argmin."
    return _make_problem(trajectory, "argmin", text, mask, [_format_row(trajectory, trajectory.state[step], step)])


def describe_unexplored_action(trajectory: Trajectory, action: int, non_greedy_count: int) -> Problem:
    text = (
        f"Exploration never samples action {trajectory.log.actions[action]}: it is none of the {non_greedy_count:,} "
        f"non-greedy actions taken. Sample from all {trajectory.action_count} actions. The upper bound of "
        "`rng.integers`, `np.random.randint` and `random.randrange` is exclusive."
    )
    return Problem("unexplored-action", None, non_greedy_count, text)


def describe_epsilon_mismatch(actual_count: int, expected_count: float, estimated_epsilon: float) -> Problem:
    text = (
        f"The exploration rate is about {estimated_epsilon:.2g}: the loop took {actual_count:,} non-greedy actions, "
        f"and about {expected_count:,.0f} are expected with the declared epsilon. A random action is sampled from all "
        "actions, including the greedy one. If epsilon decays, omit it or pass a list."
    )
    return Problem("exploration", None, actual_count, text)


def describe_hyperparameter_mismatch(name: str, declared: np.ndarray, estimated: np.ndarray) -> Problem:
    """`declared` and `estimated` are lower and upper bounds, with shape `[2, step]`."""
    text = f"The updates use {name} {_format_bounds(estimated)}, but you declared {_format_bounds(declared)}."
    if np.ptp(estimated, axis=1).any():
        text += f" If {name} decays, omit it."
    return Problem(name, None, 0, text)


def _format_bounds(bounds: np.ndarray) -> str:
    is_constant = not np.ptp(bounds, axis=1).any()
    return f"{bounds.mean():.4g}" if is_constant else f"from {bounds[0].max():.2g} to {bounds[1].min():.2g}"


def _format_row(trajectory: Trajectory, state: int, time: int) -> str:
    (values,) = trajectory.get_values(np.array([state]), np.array([time]))
    return f"Q({trajectory.format_state(state)}, .) = {', '.join(f'{value:.4g}' for value in values)}"


def _format_first_change(trajectory: Trajectory) -> str:
    _, state, action, before, after = (column[0] for column in trajectory.unattributed_changes)
    return f"{trajectory.format_entry(state, action)} changed from {before:.6g} to {after:.6g}"


def _format_update(trajectory: Trajectory, fit: RuleFit, step: int) -> list[str]:
    """Return one line for the update that `fit.rule` gives at `step`, and one for the value in the table."""
    learning_rate, gamma, epsilon = fit.hyperparameters
    before, after, target = trajectory.before[step], trajectory.after[step], trajectory.reward[step]
    alpha, target_text = learning_rate[:, step].mean(), f"{target:.6g}"
    if not trajectory.terminated[step]:
        # A' is not observable after an episode's last step, so show the greedy action.
        rule = "q-learning" if fit.rule == "sarsa" and trajectory.interrupted[step] else fit.rule
        bootstrap = compute_bootstrap_values(trajectory, rule, epsilon)[:, step].mean()
        target_text += f" + {gamma:.6g} * {bootstrap:.6g}"
        target += gamma * bootstrap
    entry = trajectory.format_entry(trajectory.state[step], trajectory.action[step])
    expected = before + alpha * (target - before)
    digits = next((digits for digits in (6, 9, 12) if f"{expected:.{digits}g}" != f"{after:.{digits}g}"), 15)
    expression = f"{before:.6g} + {alpha:.4g} * ({target_text} - {before:.6g})".replace("- -", "+ ")
    return [
        f"{RULE_NAMES[fit.rule]} gives {entry} = {expression} = {expected:.{digits}g}",
        f"your table has {after:.{digits}g}, which implies a target of {before + (after - before) / alpha:.6g}",
    ]


def _make_problem(trajectory: Trajectory, kind: str, text: str, mask: np.ndarray, details: list[str]) -> Problem:
    """Return a problem that occurs at the steps in `mask`, with the transition of the first."""
    step, count, actions = int(mask.argmax()), int(mask.sum()), trajectory.log.actions
    ending = "terminated" if trajectory.terminated[step] else "truncated"
    transition = (
        f"S = {trajectory.format_state(trajectory.state[step])}, A = {actions[trajectory.action[step]]}, "
        f"R = {trajectory.reward[step]:.6g}, S' = {trajectory.format_state(trajectory.next_state[step])}, "
        + (f"next action {actions[trajectory.next_action[step]]}" if trajectory.continues[step] else ending)
    )
    prefix = f"At {count:,} steps, first at" if count > 1 else "At"
    location = f"{prefix} step {step + 1:,}, in episode {trajectory.episode[step] + 1:,}:"
    return Problem(kind, step + 1, count, "\n    ".join([text, location, transition, *details]))
