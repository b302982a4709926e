"""The layouts of Q tables that `Recorder` accepts. A missing entry is read as NaN."""

import math
import reprlib
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from windy_grid_gym import GridEnv
from windy_grid_gym.evaluation import table_readers
from windy_grid_gym.evaluation.table_readers import FUNCTION_HINT

MISSING = math.nan  # A single object, so that two rows with the same missing entries compare equal.
HALF_PRECISION_EPSILONS = frozendict(float16=2.0**-10, bfloat16=2.0**-7)

type RowReader = Callable[[Any], list[float]]  # Maps an observation to one value per action.


def make_row_reader(q: Any, env: gym.Env, actions: range) -> RowReader:
    """Return a reader for `q`: an array, nested lists, a dict, a DataFrame or a function of the observation."""
    get_entry = _create_lookup(q, env, actions)
    return lambda observation: _parse_row(get_entry(observation), actions)


def get_half_precision_epsilon(q: Any, observation: Any) -> float | None:
    """Return the machine epsilon of a table of 16-bit floats, or None for any other dtype."""
    element = q(observation) if callable(q) else q.to_numpy() if hasattr(q, "loc") else q
    while isinstance(element, Mapping | list | tuple) and element:
        element = next(iter(element.values())) if isinstance(element, Mapping) else element[0]
    return HALF_PRECISION_EPSILONS.get(str(getattr(element, "dtype", "")).removeprefix("torch."))


def get_default_row(q: Any, actions: range) -> list[float]:
    """Return the action values of a state that is missing from `q`: a defaultdict's default, otherwise zeros."""
    default = q.default_factory() if getattr(q, "default_factory", None) else 0.0
    if isinstance(default, Mapping):
        return _parse_row(default, actions) if default else get_default_row(default, actions)
    return np.broadcast_to(default, len(actions)).tolist()


def _create_lookup(q: Any, env: gym.Env, actions: range) -> Callable[[Any], Any]:
    space, grid = env.observation_space, env.unwrapped if isinstance(env.unwrapped, GridEnv) else None
    if isinstance(q, Mapping):
        return table_readers.DictLookup(q, actions, grid.model.get_cell if grid else None)
    if hasattr(q, "loc"):  # A pandas DataFrame, where q[state] would select a column.
        return lambda observation: _get_data_frame_row(q, table_readers.convert_to_key(observation))
    index_shape = table_readers.get_index_shape(space)
    if callable(q) and (index_shape or grid or not isinstance(space, spaces.Box)):
        return q
    if not index_shape:
        raise ValueError(
            f"env.observation_space must be discrete to index q, got {space}. Discretize observations in a wrapper, "
            "such as gym.wrappers.TransformObservation, and wrap that in the Recorder"
        )

    shape = tuple(np.shape(q))
    if len(shape) == 2 and shape[0] == len(actions) != shape[1] and isinstance(q, np.ndarray):
        q, shape = q.T, shape[::-1]
    if len(shape) < 2 or shape[-1] != len(actions):
        actual = f"shape {shape}" if shape else reprlib.repr(q)
        raise ValueError(f"q must have {len(actions)} action values per state, got {actual}; {FUNCTION_HINT}")
    state_shape = shape[:-1]
    has_same_size = math.prod(state_shape) == math.prod(index_shape)
    if len(state_shape) == len(index_shape) and (not has_same_size or state_shape == index_shape):
        return table_readers.create_array_lookup(q, space)
    is_map = len(index_shape) == 1 and (grid is None or state_shape[-1] == grid.world.width)
    if has_same_size and (len(state_shape) == 1 or is_map):
        return table_readers.create_array_lookup(q, space, state_shape)
    raise ValueError(
        f"q must have shape {(*index_shape, len(actions))}, or [row, col, action] on a map, got {shape}; "
        f"{FUNCTION_HINT}"
    )


def _get_data_frame_row(data_frame: Any, state: Any) -> Any:
    return next((data_frame.loc[label] for label in (state, str(state)) if label in data_frame.index), None)


def _parse_row(row: Any, actions: range) -> list[float]:
    if row is None:
        return [MISSING] * len(actions)
    if isinstance(row, Mapping):
        if len(row) == len(actions) and actions[0] not in row:  # Keyed by action name, in action order.
            return list(row.values())
        return [row.get(action, MISSING) for action in actions]
    values = row.tolist() if hasattr(row, "tolist") else row
    if not hasattr(values, "__len__") or len(values) != len(actions):
        raise ValueError(f"q must have {len(actions)} action values per state, got {reprlib.repr(row)}")
    return list(values)
