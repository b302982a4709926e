"""Read the `results` of a curve plot into an experiment's series and single runs."""

from collections.abc import Iterable, Iterator, Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from windy_agents.core.formatting import number_duplicates
from windy_agents.experiments.series import Series
from windy_grid_gym.envs.grid_env import GridEnv
from windy_grid_gym.worlds.world import World


class SingleRun(NamedTuple):
    """The episodes of one run.

    `columns` has an entry for each episode under "mean_return" and "episodes", and if they are known under "length"
    and "steps". "episodes" and "steps" are cumulative.
    """

    columns: dict[str, np.ndarray]
    world: World | None = None

    def get_column(self, name: str) -> np.ndarray:
        if name in self.columns:
            return self.columns[name]
        if name in ("length", "steps"):
            raise ValueError(
                "a list of returns has no step counts; plot its returns with x='episodes', or use a Recorder"
            )
        raise ValueError(f"x must be 'steps' or 'episodes' for a single run, got {name!r}")


def read_curve_sources(
    results: Any, env: str | None, by_evaluation_env: bool = False
) -> tuple[dict[str, Series], dict[str, SingleRun]]:
    """Return by label the series that have finished runs on `env`, and the single runs.

    Series that differ only in their evaluation env count as one, unless `by_evaluation_env` is set.
    """
    sources = list(_flatten_sources(results, None))
    runs = [(label, source) for label, source in sources if isinstance(source, SingleRun)]
    finished = [(label, source) for label, source in sources if isinstance(source, Series) and len(source.seeds)]
    selected = [(label, series) for label, series in finished if env in (None, series.env)]
    has_only_runs = 0 < len(runs) == len(sources)
    if len({series.env for _, series in selected}) != 1 and not has_only_runs:
        env_labels = sorted({series.env for _, series in finished})
        raise ValueError(f"env must be one of the envs with finished runs, {env_labels}, got {env!r}")
    if len({series.evaluation_env for _, series in selected}) > 1:
        if by_evaluation_env:
            selected = [(f"{label} on {series.evaluation_env}", series) for label, series in selected]
        else:
            selected = list({series.config_digest: (label, series) for label, series in selected}.values())
    return _index_by_label(selected), _index_by_label(runs)


def list_series(results: Any) -> list[Series]:
    """List the series that have finished runs, on all envs."""
    return [source for _, source in _flatten_sources(results, None) if isinstance(source, Series) and len(source.seeds)]


def _flatten_sources(source: Any, label: str | None) -> Iterator[tuple[str, Series | SingleRun]]:
    if isinstance(source, Series):
        yield label or source.label, source
    elif hasattr(source, "history"):
        yield label or type(source).__name__, _read_history(source)
    elif isinstance(source, Mapping):
        for key, item in source.items():
            yield from _flatten_sources(item, str(key))
    elif not isinstance(source, Iterable) or isinstance(source, str):
        raise TypeError(
            "results must be a Results, an agent, a Recorder, a list of returns, or a list or dict of those, "
            f"got {type(source).__name__}"
        )
    elif not (items := list(source)):
        raise ValueError("results must have at least one entry, got an empty list")
    elif all(isinstance(item, Real) for item in items):
        columns = {"mean_return": np.array(items, float), "episodes": np.arange(1, len(items) + 1)}
        yield label or "returns", SingleRun(columns)
    else:
        for item in items:
            for item_label, leaf in _flatten_sources(item, None):
                yield item_label if label is None else label if len(items) == 1 else f"{label}: {item_label}", leaf


def _read_history(agent: Any) -> SingleRun:
    returns, lengths, dropped_count = agent.history
    columns = {
        "mean_return": returns,
        "length": lengths,
        "episodes": dropped_count + np.arange(1, len(returns) + 1),
        "steps": lengths.cumsum() + (agent.num_timesteps - lengths.sum() if dropped_count else 0),
    }
    grid = agent.env.unwrapped
    return SingleRun(columns, grid.world if isinstance(grid, GridEnv) else None)


def _index_by_label[Source](pairs: list[tuple[str, Source]]) -> dict[str, Source]:
    labels = number_duplicates(label for label, _ in pairs)
    return {label: source for label, (_, source) in zip(labels, pairs, strict=True)}
