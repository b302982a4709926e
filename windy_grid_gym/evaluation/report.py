"""The result of `evaluate`."""

import math
from collections.abc import Callable
from dataclasses import InitVar, asdict, dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

lazy from windy_grid_gym.render.notebook import render_table_html

REGRET_TOLERANCE = 1e-9  # a regret below this fraction of the optimal value is rounding error


class Optimum(NamedTuple):
    """The highest expected return within a horizon, and that of `solve`'s policy within the same horizon."""

    optimal_value: float = math.nan
    stationary_value: float = math.nan


class Estimate(NamedTuple):
    """The fields of `Report` that depend only on the policy. Each is a scalar, or an array for a batch of policies."""

    start_value: Any
    expected_steps: Any
    goal_probability: Any
    standard_error: float = 0.0
    exact: bool = True
    spl: float = math.nan


@dataclass(frozen=True, repr=False)
class Report:
    """A policy's performance, averaged over the starts and layouts.

    On an env without a model, the fields that need one are NaN, and `values` is empty.

    Attributes:
        start_value: The policy's expected return.
        optimal_value: The highest expected return of any policy within the horizon.
        regret: `optimal_value - start_value`.
        relative_regret: `regret / abs(optimal_value)`.
        goal_probability: The probability that an episode ends at a goal: the success rate.
        expected_steps: The mean episode length; inf if an episode may never end.
        standard_error: Of `start_value` if that is a sample mean, and otherwise 0.
        horizon: The number of steps that count, or inf.
        exact: Whether `start_value` is the expectation, and not a sample mean.
        stationary_value: The expected return of `solve`'s policy within the horizon; NaN where `solve` fails.
        spl: Success weighted by path length: the mean over the starts of success x shortest length / episode length.
            NaN unless the policy was played from every start.
    """

    start_value: float
    optimal_value: float
    regret: float
    relative_regret: float
    goal_probability: float
    expected_steps: float
    standard_error: float
    horizon: float
    exact: bool
    stationary_value: float
    find_values: InitVar[Callable[[], np.ndarray]]
    spl: InitVar[float] = math.nan  # not a field, since most reports lack it

    def __post_init__(self, find_values: Callable[[], np.ndarray], spl: float) -> None:
        vars(self).update(_find_values=find_values, spl=spl)

    @cached_property
    def values(self) -> np.ndarray:
        """The expected return from every state: 0 where no agent acts, and NaN where the policy is undefined."""
        return vars(self)["_find_values"]()

    @property
    def optimal(self) -> bool:
        """Whether the result is exact and the regret is 0."""
        return self.exact and self.regret == 0

    @property
    def limit_binds(self) -> bool:
        """Whether a policy that knows the remaining time can earn more than `solve`'s policy."""
        return self.optimal_value > self.stationary_value and not _is_close(self.stationary_value, self.optimal_value)

    @property
    def note(self) -> str | None:
        """One line that says that the time limit binds, or None if it does not."""
        if not self.limit_binds:
            return None
        return (
            f"The time limit of {self.horizon:,} steps binds: the optimum, {self.optimal_value:.6g}, needs a policy "
            f"that knows the remaining time, and solve's policy earns {self.stationary_value:.6g}."
        )

    def __repr__(self) -> str:
        text = f"value {self.start_value:.6g}"
        if not self.exact:
            text += f" +- {self.standard_error:.2g}"
        if not math.isnan(self.optimal_value):
            text += f" of {self.optimal_value:.6g}, goal probability {self.goal_probability:.4g}"
        text = f"<Report: {text}, {self.expected_steps:.4g} steps>"
        return f"{text}\n{self.note}" if self.note else text

    def _repr_html_(self) -> str:
        rows = {name: value for name, value in asdict(self).items() if not math.isnan(value)}
        rows["exact"] = "yes" if self.exact else "no"
        if "regret" in rows:
            rows["optimal"] = "yes" if self.optimal else "no"
        if self.exact:
            del rows["standard_error"]
        if self.note:
            rows["note"] = self.note
        else:
            rows.pop("stationary_value", None)
        return render_table_html("Report", rows)


def compare_with_optimum(estimate: Estimate, optimum: Optimum) -> dict[str, np.ndarray]:
    """Return the fields of `Report` other than `horizon`, as columns with an entry for each policy."""
    value, optimal_value = np.atleast_1d(estimate.start_value), optimum.optimal_value
    with np.errstate(invalid="ignore", divide="ignore"):
        regret = np.where(_is_close(value, optimal_value) | (value > optimal_value), 0, optimal_value - value)
        relative_regret = np.where(regret == 0, 0, regret / abs(optimal_value))
    fields = estimate._asdict() | optimum._asdict() | {"regret": regret, "relative_regret": relative_regret}
    return {name: np.full(len(value), field) for name, field in fields.items()}


def _is_close(value: np.ndarray | float, optimal_value: float) -> Any:
    """Whether they differ only by rounding. An `optimal_value` of 0 gives no scale, so the tolerance is absolute."""
    return np.isclose(value, optimal_value, rtol=REGRET_TOLERANCE, atol=0 if optimal_value else REGRET_TOLERANCE)
