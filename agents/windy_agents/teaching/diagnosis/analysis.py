"""`diagnose`: identify the update rule of a recorded training loop, and its bugs."""

import math
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import gymnasium as gym
import numpy as np

from windy_agents.teaching.diagnosis import action_selection, estimation, messages, table_changes
from windy_agents.teaching.diagnosis.messages import Problem
from windy_agents.teaching.diagnosis.recorder import Recorder
from windy_agents.teaching.diagnosis.table_readers import get_default_row, get_half_precision_epsilon
from windy_agents.teaching.diagnosis.trajectory import Trajectory
from windy_agents.teaching.diagnosis.update_rules import RULE_NAMES, RuleFit, fit_rules, match_target_actions
from windy_grid_gym import validation
from windy_grid_gym.envs.wrapper_inspection import list_layers

type Schedule = float | Sequence[float] | np.ndarray | None

# The problem kinds that an incorrect default value for a dict's missing entries can cause.
NUMERIC_MISMATCH_KINDS = frozenset({"update", "no-update", "wrong-entry", "learning_rate", "gamma", "epsilon"})


class DeclaredConfig(NamedTuple):
    """The validated arguments of `diagnose`. `learning_rate` and `epsilon` are bounds with shape `[2, step]`."""

    learning_rate: np.ndarray | None
    gamma: float | None
    epsilon: np.ndarray | None
    rule: str | None


class Findings(NamedTuple):
    rule: str | None = None
    problems: Sequence[Problem] = ()
    notes: Sequence[str] = ()

    def has_problem(self, *kinds: str) -> bool:
        return any(problem.kind in kinds for problem in self.problems)


@dataclass(frozen=True, repr=False)
class Diagnosis:
    """The result of `diagnose`. Printing it gives a report.

    Attributes:
        rule: "sarsa", "q-learning" or "expected-sarsa", or None if the updates identify none of them.
        problems: The bugs that were found, in order of first occurrence.
        notes: Estimated hyperparameters, and limits of the analysis.
        steps: The number of steps that were checked.
    """

    rule: str | None
    problems: list[Problem]
    notes: list[str]
    steps: int

    def __repr__(self) -> str:
        rule_text = f"The updates follow {RULE_NAMES[self.rule]}" if self.rule else "No update rule was identified"
        count = len(self.problems)
        count_text = f"{count} problem{'s' * (count > 1)}" if count else "No problem found"
        paragraphs = [f"{rule_text}. {count_text} in {self.steps:,} steps.", *map(str, self.problems), *self.notes]
        lines = "\n\n".join(paragraphs).splitlines()
        return "\n".join(line if line.startswith(" ") else textwrap.fill(line, 100) for line in lines)


def diagnose(
    env: gym.Env,
    *,
    gamma: float | None = None,
    learning_rate: Schedule = None,
    epsilon: Schedule = None,
    rule: str | None = None,
) -> Diagnosis:
    """Check the training loop that ran on a `Recorder`.

    Declared hyperparameters are checked. Omitted ones are estimated from the updates, and may decay.

    Args:
        env: The `Recorder`, or a wrapper around it.
        gamma: The intended discount factor.
        learning_rate: The intended learning rate: a number, or a list with one value per episode or per step.
        epsilon: The intended exploration rate, in the same forms as `learning_rate`.
        rule: The intended rule: "sarsa", "q-learning" or "expected-sarsa". Following another is then a problem.

    Returns:
        The rule that the updates follow, the problems that were found, and notes.

    Raises:
        TypeError: If `env` contains no `Recorder`.
        ValueError: If the `Recorder` has no table or no steps, or an argument is out of range.
    """
    recorder = next((layer for layer in list_layers(env) if isinstance(layer, Recorder)), None)
    if recorder is None:
        raise TypeError(f"env must be the Recorder that the loop ran on, got {type(env).__name__}")
    if rule is not None and (rule := str(rule).lower()) not in RULE_NAMES:
        raise ValueError(
            f"rule must be a one-step TD rule, got {rule!r}; {validation.suggest_choice(rule, RULE_NAMES)}"
        )
    gamma, log = None if gamma is None else validation.validate_float("gamma", gamma, 0, 1), recorder.log
    if not log.step_count:
        raise ValueError("env must have recorded at least 1 step, got 0; call step() on the Recorder itself")
    log.read_recent_rows()
    with np.errstate(all="ignore"):  # Tables may contain infinities, and NaN represents an unknown value.
        trajectory = Trajectory(log, None, get_half_precision_epsilon(recorder.q, log.observations[0]))
        declared = DeclaredConfig(
            _parse_schedule("learning_rate", learning_rate, trajectory, recorder),
            gamma,
            _parse_schedule("epsilon", epsilon, trajectory, recorder),
            rule,
        )
        findings = _analyze_trajectory(trajectory, declared)
        if trajectory.has_missing_entries:
            findings = _reanalyze_with_default(recorder, trajectory, declared, findings)
    notes = list(findings.notes)
    if recorder.num_timesteps > log.step_count:
        notes.append(f"Only the first {log.step_count:,} steps were recorded.")
    problems = sorted(findings.problems, key=lambda problem: problem.step or math.inf)
    return Diagnosis(findings.rule, problems, notes, log.step_count)


def _parse_schedule(name: str, schedule: Schedule, trajectory: Trajectory, recorder: Recorder) -> np.ndarray | None:
    """Return bounds with shape `[2, step]`. A list may have been logged just before or just after each decay."""
    if schedule is None:
        return None
    if np.ndim(schedule) == 0:
        return np.full((2, len(trajectory.time)), validation.validate_float(name, schedule, 0, 1))
    values = np.array(
        [validation.validate_float(name, value, 0, 1) for value in validation.validate_list(name, schedule)]
    )
    step_count, episode_count = recorder.num_timesteps, recorder.num_episodes
    if len(values) not in (step_count, episode_count, episode_count + 1):
        raise ValueError(
            f"{name} must have one value per episode ({episode_count:,}) or per step ({step_count:,}), "
            f"got {len(values):,} values"
        )
    indices = trajectory.time if len(values) == step_count else trajectory.episode
    neighbours = values.take(indices + np.array([[-1], [0], [1]]), mode="clip")
    return np.array([neighbours.min(axis=0), neighbours.max(axis=0)])


def _reanalyze_with_default(
    recorder: Recorder, trajectory: Trajectory, declared: DeclaredConfig, findings: Findings
) -> Findings:
    """Fill in a dict's missing entries to check more steps. Keep `findings` if the default seems to be incorrect."""
    if getattr(recorder.q, "default_factory", None):
        default_row = np.array(get_default_row(recorder.q, recorder.log.actions))
    else:
        default_row = np.array(estimation.estimate_default_value(trajectory, declared.learning_rate, declared.gamma))
    filled = _analyze_trajectory(Trajectory(recorder.log, default_row, trajectory.half_precision_epsilon), declared)
    is_conclusive = filled.has_problem("table-reset") or (
        filled.rule and not filled.has_problem(*NUMERIC_MISMATCH_KINDS)
    )
    is_needed = not trajectory.in_training_episode.any() or findings.has_problem(*NUMERIC_MISMATCH_KINDS)
    return filled if is_conclusive or is_needed else findings


def _analyze_trajectory(trajectory: Trajectory, declared: DeclaredConfig) -> Findings:
    if len(trajectory.unattributed_changes.time):
        if table_changes.is_reset_each_episode(trajectory):
            return Findings(problems=[messages.describe_table_reset(trajectory)])
        if table_changes.updates_wrong_entry(trajectory):
            return Findings(problems=[messages.describe_wrong_entry(trajectory)])
        return Findings(notes=[messages.MULTISTEP_NOTE])
    if trajectory.half_precision_epsilon and (declared.gamma is None or declared.learning_rate is None):
        return Findings(notes=[messages.HALF_PRECISION_NOTE])
    if not trajectory.in_training_episode.any():
        required_updates = table_changes.find_required_updates(trajectory, declared.learning_rate, declared.gamma)
        if required_updates[:-1].any():
            return Findings(problems=[messages.describe_unchanged_table(trajectory, required_updates)])
        return Findings(notes=[messages.ZERO_TD_ERROR_NOTE])
    findings = _analyze_updates(trajectory, declared)
    if not trajectory.uses_action_masks:
        return findings
    trajectory.mask_next_values()  # The target may range over all actions or only over the allowed ones.
    candidates = findings, _analyze_updates(trajectory, declared)
    findings = min(candidates, key=lambda candidate: (candidate.rule is None, len(candidate.problems)))
    return findings._replace(notes=[*findings.notes, messages.ACTION_MASK_NOTE])


def _analyze_updates(trajectory: Trajectory, declared: DeclaredConfig) -> Findings:
    problems = [] if trajectory.uses_action_masks else _check_action_selection(trajectory, declared.epsilon)
    gamma = estimation.estimate_gamma(trajectory, declared.epsilon) if declared.gamma is None else declared.gamma
    if gamma is None:
        return Findings(None, problems, [messages.UNKNOWN_GAMMA_NOTE])
    fit, *alternatives = _rank_fits(trajectory, declared, gamma)
    update_count = (fit.unexplained | (trajectory.changed & trajectory.checkable)).sum()
    unexplained_fraction = fit.unexplained.sum() / max(1, update_count)
    if trajectory.is_delayed and unexplained_fraction > 0.1:
        return Findings(notes=[messages.MULTISTEP_NOTE])
    # With loose bounds on the learning rate, the value of some action explains nearly any update.
    lower, upper = fit.hyperparameters.learning_rate[:, fit.bugs["redrawn"]]
    has_loose_bounds = len(lower) and (upper > 1.2 * lower).mean() > 0.8
    if declared.learning_rate is None and (unexplained_fraction or has_loose_bounds):
        return Findings(None, problems, [messages.UNKNOWN_LEARNING_RATE_NOTE])
    if unexplained_fraction > 0.5:
        intended = next((other for other in alternatives if other.rule == declared.rule), fit)
        return Findings(problems=[messages.describe_unexplained_update(trajectory, intended)])

    has_old_state = any(problem.kind == "old-state" for problem in problems)
    problems += [*_describe_deviations(trajectory, fit, has_old_state), *_check_hyperparameters(fit, declared)]
    notes, equivalent_rules = [], []
    for other in alternatives:
        differences = (other.deviations | (other.ignored & ~fit.ignored.any())) & ~fit.deviations
        if not differences.any():
            equivalent_rules.append(RULE_NAMES[other.rule])
        elif other.rule == declared.rule:
            problems.append(messages.describe_other_rule(trajectory, fit, other, differences))
        elif (fit.rule, other.rule, declared.rule) == ("q-learning", "sarsa", None):
            problem = messages.describe_other_rule(trajectory, fit, other, differences)
            notes.append(f"If you intended SARSA, this is a bug. {problem}")
    if equivalent_rules:
        notes.append(
            f"{' and '.join(equivalent_rules)} would make the same updates; a longer run may distinguish them."
        )
    if declared.gamma is None:
        notes.append(f"The updates use gamma {fit.hyperparameters.gamma:.6g}.")
    if (count := action_selection.count_informative_steps(trajectory)) < action_selection.MIN_INFORMATIVE_STEPS:
        notes.append(f"Only {count:,} actions were selected among unequal values. Train longer to test exploration.")
    if fit.ignored.any():
        count = len(np.unique(trajectory.episode[~trajectory.in_training_episode]))
        notes.append(f"Episodes that did not change the table were ignored as evaluation episodes: {count:,}.")
    return Findings(fit.rule, problems, notes)


def _rank_fits(trajectory: Trajectory, declared: DeclaredConfig, gamma: float) -> list[RuleFit]:
    """Fit each rule, best first, with the first hyperparameters that explain every update, else the declared ones."""
    rankings = []
    candidates = estimation.generate_candidates(trajectory, declared.learning_rate, gamma, declared.epsilon)
    for hyperparameters, is_exact in candidates:
        fits = sorted(
            fit_rules(trajectory, hyperparameters),
            key=lambda fit: (fit.deviation_counts, fit.ignored.any(), fit.rule != declared.rule),
        )
        unexplained_count, bug_count = fits[0].deviation_counts
        if not unexplained_count and (is_exact or (not bug_count and declared.rule in (None, fits[0].rule))):
            return fits
        rankings.append(fits)
    best = min(rankings, key=lambda fits: (fits[0].deviation_counts, fits[0].rule != declared.rule))
    return rankings[0] if best[0].unexplained.any() else best


def _check_action_selection(trajectory: Trajectory, epsilon: np.ndarray | None) -> list[Problem]:
    """Return at most one problem, the most specific, since each also distorts the statistics of the later tests."""
    if (mask := action_selection.find_argmin_selections(trajectory)).any():
        return [messages.describe_argmin(trajectory, mask)]
    mismatch = None if epsilon is None else action_selection.find_epsilon_mismatch(trajectory, epsilon)
    # Once epsilon is rejected, this test only classifies the problem and cannot add a false positive.
    level = 1e-3 if mismatch else action_selection.SIGNIFICANCE_LEVEL
    mask = action_selection.find_old_state_selections(trajectory, trajectory.next_action, trajectory.continues, level)
    if mask.any():
        return [messages.describe_old_state(trajectory, trajectory.next_action, mask)]
    if unexplored := action_selection.find_unexplored_action(trajectory, is_uniform=epsilon is not None):
        return [messages.describe_unexplored_action(trajectory, *unexplored)]
    return [messages.describe_epsilon_mismatch(*mismatch)] if mismatch else []


def _describe_deviations(trajectory: Trajectory, fit: RuleFit, has_old_state: bool) -> Iterator[Problem]:
    if fit.bugs["redrawn"].any() and not has_old_state:
        # The target's A' differs from the action taken, so test it too, at the steps that identify it uniquely.
        matches = match_target_actions(trajectory, fit.hyperparameters)
        target_actions, is_unique = matches.argmax(axis=1), trajectory.checkable & (matches.sum(axis=1) == 1)
        if (mask := action_selection.find_old_state_selections(trajectory, target_actions, is_unique)).any():
            yield messages.describe_old_state(trajectory, target_actions, mask)
    yield from (messages.describe_bug(trajectory, fit, kind) for kind, mask in fit.bugs.items() if mask.any())
    if fit.unexplained.any():
        yield messages.describe_unexplained_update(trajectory, fit)


def _check_hyperparameters(fit: RuleFit, declared: DeclaredConfig) -> Iterator[Problem]:
    for name, estimated in fit.hyperparameters._asdict().items():
        expected, is_used = getattr(declared, name), name != "epsilon" or fit.rule == "expected-sarsa"
        if is_used and expected is not None and not np.array_equal(expected, estimated):
            yield messages.describe_hyperparameter_mismatch(
                name, np.ones((2, 1)) * expected, np.ones((2, 1)) * estimated
            )
