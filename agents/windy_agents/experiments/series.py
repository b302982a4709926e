"""The measurements of one agent with one choice of settings, on one training env and one evaluation env."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from windy_agents.core.fingerprint import compute_digest
from windy_agents.core.formatting import format_setting
from windy_grid_gym.worlds.world import World

TRAINING_MEASURES = ("steps", "episodes", "seconds", "mean_return")
EVALUATION_MEASURES = (
    "start_value",
    "optimal_value",
    "regret",
    "relative_regret",
    "goal_probability",
    "expected_steps",
    "standard_error",
    "exact",
    "stationary_value",
)
MEASURES = (*TRAINING_MEASURES, *EVALUATION_MEASURES)
TRAINING_ENV_LABEL = "training"  # the evaluation env of a policy that is evaluated where it learned
RELATIVE_TOLERANCE = 1e-9
CONVERGENCE_THRESHOLD = 0.02  # of the relative regret

type AgentFiles = Mapping[str, bytes]  # the content of each file of a stored agent, by suffix


class ResultChunk(NamedTuple):
    """The results of some seeds of one `RunConfig`."""

    config_digest: str
    seeds: np.ndarray  # those that finished
    data: np.ndarray  # [evaluation env, seed, checkpoint, measure]
    policies: Sequence[np.ndarray]  # for each evaluation env, the first seed's final greedy actions
    failures: dict[int, str]
    has_agents: bool = False
    agent_files: Mapping[int, AgentFiles] = frozendict()  # by seed; empty in a chunk that was read from disk


class Series:
    """All seeds of one agent with one choice of settings, on one training env and one evaluation env.

    `series["regret"]` is a `[seed, checkpoint]` array of the seeds that finished; likewise each measure.
    `swept` holds its swept settings as they are stored, and `swept_labels` the same with schedules as text.
    `env_swept` holds its swept env keywords, under names such as "env.slip".
    """

    def __init__(
        self,
        config_record: dict[str, Any],
        evaluation_index: int,
        seeds: np.ndarray,
        formatted_keys: Sequence[str] = (),
    ) -> None:
        evaluations = _get_evaluation_records(config_record)
        self.record = record = config_record | evaluations[evaluation_index]
        self.config_digest = compute_digest(config_record)
        self.evaluation_index = evaluation_index
        self.env, self.agent, self.swept = record["env"], record["agent"], record["swept"]
        self.env_swept: dict[str, Any] = record.get("env_swept", {})
        self.base_env: str = record.get("base_env", self.env)  # the label without the swept env keywords
        self.evaluation_env: str = record["evaluation_env"]
        self.swept_labels = {
            key: _format_value(value) if key in formatted_keys else value for key, value in self.swept.items()
        }
        self.label = " ".join([self.agent, *(f"{key}={value}" for key, value in self.swept_labels.items())])
        self.failures: dict[int, str] = {}
        self.policy: np.ndarray | None = None  # the final greedy actions of the lowest seed
        self._seeds = seeds
        self._is_finished, self._has_agent = np.zeros((2, len(seeds)), bool)
        self._data = np.zeros((len(seeds), len(record["checkpoints"]), len(MEASURES)))

    def __getitem__(self, measure: str) -> np.ndarray:
        if measure not in MEASURES:
            raise KeyError(f"measure must be one of {', '.join(MEASURES)}, got {measure!r}")
        values = self._data[self._is_finished, :, MEASURES.index(measure)]
        return values == 1 if measure == "exact" else values

    @property
    def seeds(self) -> np.ndarray:
        return self._seeds[self._is_finished]

    @property
    def seeds_with_agents(self) -> np.ndarray:
        return self._seeds[self._has_agent]

    def list_missing_seeds(self, needs_agents: bool = False) -> list[int]:
        return self._seeds[~(self._has_agent if needs_agents else self._is_finished)].tolist()

    @property
    def key_columns(self) -> dict[str, Any]:
        """The columns that identify this series in a table."""
        swept = self.swept_labels | self.env_swept
        return {"env": self.env, "agent": self.agent, **swept, "evaluation_env": self.evaluation_env}

    @cached_property
    def world(self) -> World | None:
        """The world of the evaluation env, if it has exactly one."""
        return self.record["world"] and World.from_toml(self.record["world"])

    @property
    def horizon(self) -> float:
        """The time limit of its evaluations."""
        return self.record.get("graded_on", self.record).get("time_limit") or np.inf

    @property
    def has_optimum(self) -> bool:
        return not np.isnan(self["optimal_value"]).all()

    @property
    def is_evaluated(self) -> bool:
        return not np.isnan(self["start_value"]).all()

    @property
    def limit_binds(self) -> bool:
        """Whether the optimum within the time limit exceeds the return of `solve`'s policy."""
        stationary_value, optimal_value = self["stationary_value"][:1, -1], self["optimal_value"][:1, -1]
        return bool(((stationary_value < optimal_value) & ~is_at_least(stationary_value, optimal_value)).any())

    @property
    def main_measure(self) -> str:
        """The measure that summaries, comparisons and plots use by default."""
        return "regret" if self.has_optimum else "start_value" if self.is_evaluated else "learning_return"

    def get_final_samples(self, measure: str) -> np.ndarray:
        """Return a measure at the last checkpoint, or "learning_return", for each seed that has a value."""
        if measure != "learning_return":
            samples = self[measure][:, -1]
            return samples[~np.isnan(samples)]
        checkpoints = np.array(self.record["checkpoints"])
        episode_counts = np.diff(self["episodes"], prepend=0) * (checkpoints > 0.8 * checkpoints[-1])
        total_returns, has_episodes = np.nansum(self["mean_return"] * episode_counts, 1), episode_counts.any(axis=1)
        return total_returns[has_episodes] / episode_counts.sum(axis=1)[has_episodes]

    def measure_convergence(self, measure: str) -> np.ndarray:
        """Return each seed's "steps" or "seconds" until its relative regret stays within 2%; inf if never."""
        is_within = self["relative_regret"] <= CONVERGENCE_THRESHOLD
        stays_within = np.logical_and.accumulate(is_within[:, ::-1], axis=1)[:, ::-1]
        return np.where(stays_within, self[measure], np.inf).min(axis=1)

    def add_chunk(self, chunk: ResultChunk) -> None:
        """Copy the results of the chunk's seeds that belong to this series."""
        rows = np.searchsorted(self._seeds, chunk.seeds).clip(max=len(self._seeds) - 1)
        # A run that stored its agent replaces an earlier run of that seed, and is never replaced by one.
        is_accepted = (self._seeds[rows] == chunk.seeds) & (chunk.has_agents | ~self._has_agent[rows])
        policy = chunk.policies[self.evaluation_index]
        if len(policy) and is_accepted[0] and not self._is_finished[: rows[0]].any():
            self.policy = policy
        rows = rows[is_accepted]
        self._data[rows], self._is_finished[rows] = chunk.data[self.evaluation_index, is_accepted], True
        self._has_agent[rows] = chunk.has_agents
        if failures := self.failures | chunk.failures:
            is_complete = self._has_agent if chunk.has_agents else self._is_finished
            missing_seeds = np.intersect1d(list(failures), self._seeds[~is_complete]).tolist()
            self.failures = {seed: failures[seed] for seed in missing_seeds}


def build_series(experiment_record: dict[str, Any], chunks: Iterable[ResultChunk] = ()) -> list[Series]:
    """Build a series for each run config and evaluation env, filled from the chunks that belong to it."""
    seeds = np.sort(experiment_record["seeds"])
    configs = experiment_record["cells"]
    swept_values = {key: [config["swept"][key] for config in configs] for key in configs[0]["swept"]}
    # Formatting rounds numbers, so it is used only where the formatted values are still distinct.
    formatted_keys = [
        key
        for key, values in swept_values.items()
        if len({str(_format_value(value)) for value in values}) == len({*map(str, values)})
    ]
    all_series = [
        Series(config, index, seeds, formatted_keys)
        for config in configs
        for index in range(len(_get_evaluation_records(config)))
    ]
    by_digest = group_series(all_series, "config_digest")
    for chunk in chunks:
        for series in by_digest.get(chunk.config_digest, []):
            series.add_chunk(chunk)
    return all_series


def group_series(all_series: Iterable[Series], attribute: str) -> dict[str, list[Series]]:
    groups: dict[str, list[Series]] = {}
    for series in all_series:
        groups.setdefault(getattr(series, attribute), []).append(series)
    return groups


def is_at_least(values: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Return `values >= thresholds`, with a tolerance for rounding."""
    tolerance = np.where(thresholds == 0, RELATIVE_TOLERANCE, 0)
    return (values >= thresholds) | np.isclose(values, thresholds, rtol=RELATIVE_TOLERANCE, atol=tolerance)


def _get_evaluation_records(config_record: dict[str, Any]) -> list[dict[str, Any]]:
    if "evaluations" in config_record:
        return config_record["evaluations"]
    # Formats 1 and 2 describe their one evaluation env in the config's own record.
    label = config_record["graded_on"]["env"] if "graded_on" in config_record else TRAINING_ENV_LABEL
    return [{"evaluation_env": label, "not_exact_reason": config_record.get("ungraded")}]


def _format_value(value: object) -> object:
    return format_setting(value) if isinstance(value, dict) and value else value
