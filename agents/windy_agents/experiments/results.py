"""The results of an experiment."""

from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from windy_agents.experiments import statistics, store
from windy_agents.experiments.agent_files import deserialize_agent
from windy_agents.experiments.notebook import render_results_html
from windy_agents.experiments.series import MEASURES, AgentFiles, Series, build_series, group_series
from windy_agents.experiments.statistics import COMPARABLE_MEASURES, Versus
from windy_grid_gym.validation import suggest_choice


class Results:
    """An experiment's `Series`, in the order env, agent, settings, evaluation env.

    Attributes:
        series: The series, which iteration also yields.
        record: The content of `experiment.json`: the configuration and the versions that reproduce the results.
        directory: The output directory, or None.
    """

    def __init__(
        self, record: dict[str, Any], series: list[Series] | None = None, directory: Path | None = None
    ) -> None:
        self.record = record
        self.series = series or build_series(record["plan"])
        self.directory = directory
        self.agent_files: dict[tuple[str, int], AgentFiles] = {}  # by config digest and seed, without a directory

    @classmethod
    def load(cls, folder: str | PathLike[str]) -> Results:
        """Read an experiment's output directory, whether or not the experiment finished.

        Args:
            folder: The directory that `run` received as `out`.

        Returns:
            All runs that are stored there.

        Raises:
            OSError: The directory has no readable `experiment.json`.
            ValueError: A file is damaged, or has a newer format.
        """
        return cls(*store.load_directory(Path(folder)), Path(folder))

    def __iter__(self) -> Iterator[Series]:
        return iter(self.series)

    def __repr__(self) -> str:
        run_count = sum(len(series.seeds) for series in self if not series.evaluation_index)
        return f"<Results of {run_count:,} runs in {len(self.series):,} series, on {', '.join(self.envs)[:200]}>"

    def _repr_html_(self) -> str:
        return render_results_html(self.series)

    @property
    def envs(self) -> list[str]:
        """The labels of the training envs."""
        return list(dict.fromkeys(series.env for series in self))

    @property
    def evaluation_envs(self) -> list[str]:
        """The labels of the evaluation envs."""
        return list(dict.fromkeys(series.evaluation_env for series in self))

    @property
    def failures(self) -> list[dict[str, Any]]:
        """The runs that raised an error."""
        return [
            {"env": series.env, "agent": series.label, "seed": seed, "error": error}
            for series in self
            if not series.evaluation_index
            for seed, error in sorted(series.failures.items())
        ]

    @property
    def table(self) -> dict[str, np.ndarray]:
        """Tidy columns, with a row for each checkpoint of each run on each evaluation env, for `pandas.DataFrame`."""
        blocks = []
        for series in self:
            seed, checkpoint = np.meshgrid(series.seeds, series.record["checkpoints"], indexing="ij")
            block = {key: np.full(seed.size, to_scalar(value), object) for key, value in series.key_columns.items()}
            block |= {"seed": seed.ravel(), "checkpoint": checkpoint.ravel()}
            blocks.append(block | {measure: series[measure].ravel() for measure in MEASURES})
        table = {key: np.concatenate([block[key] for block in blocks]) for key in blocks[0]}
        return table | {count: table[count].astype(int) for count in ("steps", "episodes")}

    def summary(self) -> list[dict[str, Any]]:
        """Return for each series the statistics of its final policies, with 95% confidence intervals."""
        return [statistics.summarize_series(series) for series in self]

    def versus(
        self,
        first: str,
        second: str,
        env: str | None = None,
        *,
        measure: str | None = None,
        evaluation_env: str | None = None,
    ) -> Versus:
        """Compare two agents over their seeds.

        Args:
            first, second: Agent names, or in a sweep their labels, such as "sarsa epsilon=0.1".
            env: The label of the training env, if there are several.
            measure: "regret", "start_value" or "goal_probability" of the final policies, or "learning_return".
                By default the regret, or `start_value` on an env without a known optimum.
            evaluation_env: The label of the evaluation env, if there are several.

        Returns:
            The difference of the means and the probability that the first is better, with confidence intervals.

        Raises:
            ValueError: The arguments do not select two series that both have `measure`.
        """
        if measure not in (None, *COMPARABLE_MEASURES):
            raise ValueError(f"measure must be one of {', '.join(COMPARABLE_MEASURES)}, got {measure!r}")
        candidates = _filter_series(self.series, "env", env)
        if measure == "learning_return" and evaluation_env is None:  # it is the same for each evaluation env
            evaluation_env = candidates[0].evaluation_env
        candidates = _filter_series(candidates, "evaluation_env", evaluation_env)
        pair = [_find_series(candidates, name) for name in (first, second)]
        measure = measure or ("regret" if pair[0].has_optimum else "start_value")
        for series in pair:
            if not len(series.get_final_samples(measure)):
                available = [name for name in COMPARABLE_MEASURES if len(series.get_final_samples(name))]
                advice = f"it has {', '.join(available)}" if available else "none of its runs has a result"
                raise ValueError(f"{series.label!r} has no {measure} to compare; {advice}")
        return statistics.compare_series(pair[0], pair[1], measure)

    def load_agent(
        self,
        agent: str | None = None,
        seed: int | None = None,
        env: str | None = None,
        *,
        evaluation_env: str | None = None,
        training_env: gym.Env | None = None,
    ) -> Any:
        """Load a final agent that `keep_agents=True` stored. This can unpickle, so the directory must be trusted.

        Args:
            agent: A name, or in a sweep a label. By default the agent with the highest mean final return.
            seed: By default the seed with the highest final return.
            env: The label of the training env, if there are several.
            evaluation_env: The label of the env whose returns select the agent and the seed, if there are several.
            training_env: The env of the loaded agent. By default a copy of the env of its run.

        Returns:
            The agent, as it was at the end of its run.

        Raises:
            ValueError: The arguments do not select a stored agent.
        """
        candidates = _filter_series(self.series, "env", env)
        if agent is not None and seed is not None and evaluation_env is None:  # no return is compared
            evaluation_env = candidates[0].evaluation_env
        candidates = _filter_series(candidates, "evaluation_env", evaluation_env)
        candidates = candidates if agent is None else [_find_series(candidates, agent)]
        if not (candidates := [series for series in candidates if len(series.seeds_with_agents)]):
            raise ValueError(f"no agent{f' {agent!r}' if agent else ''} is stored; call run with keep_agents=True")
        if (agent is None or seed is None) and not all(series.is_evaluated for series in candidates):
            raise ValueError("agent and seed must be given, since the policies were not evaluated")
        series = max(candidates, key=lambda series: series["start_value"][:, -1].mean())
        stored_seeds = series.seeds_with_agents.tolist()
        if seed is None:
            seed = stored_seeds[series["start_value"][np.isin(series.seeds, stored_seeds), -1].argmax()]
        elif seed not in stored_seeds:
            raise ValueError(f"seed must be one of {str(stored_seeds)[:200]} for {series.label!r}, got {seed!r}")
        if self.directory:
            return deserialize_agent(store.read_agent_files(self.directory, series, int(seed)), training_env)
        return deserialize_agent(self.agent_files[series.config_digest, int(seed)], training_env)


def _filter_series(candidates: list[Series], attribute: str, label: str | None) -> list[Series]:
    """Return the series whose `attribute` is `label`, which may be None if they all have the same."""
    groups = group_series(candidates, attribute)
    if label is None and len(groups) == 1:
        return candidates
    if label is None or label not in groups:
        raise ValueError(
            f"{attribute} must be one label of these results, got {label!r}; {suggest_choice(label or '', groups)}"
        )
    return groups[label]


def _find_series(candidates: list[Series], name: str) -> Series:
    matches = [series for series in candidates if series.label == name]
    matches = matches or [series for series in candidates if series.agent == name]
    if len(matches) != 1:
        labels = ", ".join(series.label for series in candidates)
        raise ValueError(f"{name!r} does not name one series of runs; choose from {labels}")
    return matches[0]


def to_scalar(value: object) -> object:
    """Return a swept value as one table cell."""
    return str(value) if isinstance(value, list | dict) else value
