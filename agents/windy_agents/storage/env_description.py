"""Describe the env that an agent learned on, and compare another env with that description."""

from typing import NotRequired, TypedDict

import gymnasium as gym

from windy_agents.storage.dynamics import describe_dynamics
from windy_grid_gym.envs.grid_env import GridEnv
from windy_grid_gym.worlds.world import World
lazy from windy_grid_gym.evaluation.task import list_observation_wrappers


class EnvDescription(TypedDict):
    """The "env" entry of a saved agent's header."""

    observations: str
    actions: str
    mode: str | None  # a gridworld's `observation=`
    id: str | None
    world: str | None  # TOML
    layouts: NotRequired[str]  # a digest
    view_radius: NotRequired[int]
    view_visit_counts: NotRequired[bool]  # present only if True
    dynamics: NotRequired[dict[str, str]]  # of an env that is not a gridworld; absent before format 4


def describe_env(env: gym.Env) -> EnvDescription:
    """Return the spaces and the identity of `env`, as JSON data."""
    grid = env.unwrapped if isinstance(env.unwrapped, GridEnv) else None
    description: EnvDescription = {
        "observations": _describe_space(env.observation_space),
        "actions": _describe_space(env.action_space),
        "mode": grid.observation_mode if grid else None,
        "id": None if grid or not env.unwrapped.spec else env.unwrapped.spec.id,
        "world": grid.world.to_toml() if grid and not grid.layouts else None,
    }
    if grid and grid.layouts:
        description["layouts"] = grid.layouts.digest
    if grid and grid.view_radius:
        description["view_radius"] = grid.view_radius
    if grid and grid.view_visit_counts:
        description["view_visit_counts"] = True
    if not grid:
        description["dynamics"] = describe_dynamics(env)
    return description


def find_env_mismatch(expected: EnvDescription, actual: EnvDescription) -> str | None:
    """Return how the spaces differ, as the predicate of a sentence about the agent, or None if they are equal."""
    hint = f"; it learned with observation={expected['mode']!r}" if expected["mode"] != actual["mode"] else ""
    has_visit_counts = expected.get("view_visit_counts", False)
    if expected["mode"] == "view" and has_visit_counts != actual.get("view_visit_counts", False):
        hint += f"; it learned with view_visit_counts={has_visit_counts}"
    for key in ("observations", "actions"):
        if expected[key] != actual[key]:
            return f"is for {key} {expected[key]}, and this env has {actual[key]}{hint}"
    return None


def check_env_compatible(training_env: gym.Env, evaluation_env: gym.Env) -> None:
    """Raise a ValueError unless a policy from `training_env` can be evaluated on `evaluation_env`."""
    expected, actual = list_observation_wrappers(training_env), list_observation_wrappers(evaluation_env)
    if expected != actual or gym.wrappers.NormalizeObservation in actual:
        raise ValueError(
            "the evaluation env needs the same observation wrappers as the training env, and none with running "
            f"statistics; expected {[cls.__name__ for cls in expected]}, got {[cls.__name__ for cls in actual]}"
        )
    if isinstance(training_env, gym.Env) and (
        mismatch := find_env_mismatch(describe_env(training_env), describe_env(evaluation_env))
    ):
        raise ValueError(f"cannot evaluate on the env of grade_on: the agent {mismatch}")


def is_same_env(expected: EnvDescription, env: gym.Env) -> bool:
    """Return whether `env` has the dynamics that `expected` describes."""
    actual = describe_env(env)
    if expected["world"] and actual["world"] and expected["world"] != actual["world"]:
        assert isinstance(env.unwrapped, GridEnv)
        return World.from_toml(expected["world"]) == env.unwrapped.world  # the name or the formatting may differ
    is_same_source = all(expected.get(key) == actual.get(key) for key in ("id", "world", "layouts"))
    return is_same_source and not _find_changed_dynamics(expected, actual)


def describe_training_env(expected: EnvDescription, env: gym.Env) -> str:
    """Name the env that an agent learned on, and how `env` differs from it, for an error message."""
    actual = describe_env(env)
    if expected["id"] == actual["id"] and (changed_names := _find_changed_dynamics(expected, actual)):
        return f"{expected['id'] or 'an env'} with a different {', '.join(changed_names)}"
    return expected["id"] or "another world"


def _find_changed_dynamics(expected: EnvDescription, actual: EnvDescription) -> list[str]:
    if "dynamics" not in expected:
        return []
    return sorted({name for name, _ in expected["dynamics"].items() ^ actual.get("dynamics", {}).items()})


def _describe_space(space: gym.Space) -> str:
    """Return a description that does not depend on how Gymnasium or NumPy print."""
    if isinstance(space, gym.spaces.Discrete):
        return f"Discrete({space.n}, start={space.start})"
    if isinstance(space, gym.spaces.MultiDiscrete):
        return f"MultiDiscrete({space.nvec.tolist()}, start={space.start.tolist()})"
    if isinstance(space, gym.spaces.Tuple):
        return f"Tuple({', '.join(map(_describe_space, space))})"
    if isinstance(space, gym.spaces.Dict):  # unsorted, because the order of the keys is that of the features
        return f"Dict({', '.join(f'{key}: {_describe_space(subspace)}' for key, subspace in space.items())})"
    return f"{type(space).__name__}{space.shape}"
