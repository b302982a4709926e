"""Make or load an agent and its envs from a command's arguments."""

from pathlib import Path
from typing import Any

import gymnasium as gym

from windy_agents.algorithms import catalog
from windy_agents.base.base_agent import BaseAgent
from windy_agents.storage.archive import read_header
from windy_agents.storage.env_description import EnvDescription, check_env_compatible, describe_env
from windy_grid_gym.envs.factory import make_env
from windy_grid_gym.envs.grid_env import GridEnv
from windy_grid_gym.evaluation.task import Task


def create_agent(
    name: str, world: str, env_kwargs: dict[str, Any], settings: dict[str, Any], seed: int, steps: int | None
) -> tuple[Any, gym.Env, int]:
    """Return a new agent, its env and its budget. `steps` is the default budget of a built-in agent."""
    env = make_env(world, **env_kwargs)
    if isinstance(grid := env.unwrapped, GridEnv) and "observation" not in map(str.lower, env_kwargs):
        mode = catalog.choose_observation(name, grid, None)
        env = make_env(world, **{"observation": mode, "view_visit_counts": mode == "view"} | env_kwargs)
    constructor, resolved_settings = catalog.resolve_agent(name, env, settings)
    if not catalog.is_agent_class(constructor):
        budget = resolved_settings.pop("budget", catalog.EXTERNAL_AGENT_BUDGET)
        env.reset(seed=seed)  # for an agent that does not seed its env
        env.action_space.seed(seed)
        return catalog.make_agent(constructor, env, seed, **resolved_settings), env, budget
    if steps and "budget" not in map(str.lower, settings):
        resolved_settings["budget"] = steps
    agent = catalog.make_agent(constructor, env, seed, **resolved_settings)
    return agent, env, agent.budget


def load_agent(path: Path, world: str, env_kwargs: dict[str, Any], transfer: bool, /, **settings: Any) -> BaseAgent:
    env = _make_matching_env(read_header(path)["env"], world, env_kwargs)
    return BaseAgent.load(path, env, transfer=transfer, **settings)


def make_evaluation_env(training_env: gym.Env, world: str, env_kwargs: dict[str, Any]) -> gym.Env:
    """Raises if the env has no exact model, or if its spaces differ from those of `training_env`."""
    env = _make_matching_env(describe_env(training_env), world, env_kwargs)
    check_env_compatible(training_env, env)
    return Task(env).env


def _make_matching_env(training_env: EnvDescription, world: str, env_kwargs: dict[str, Any]) -> gym.Env:
    """Make an env with the observation mode of `training_env`, unless `env_kwargs` sets another."""
    env = make_env(world, **env_kwargs)
    if not (isinstance(env.unwrapped, GridEnv) and training_env["mode"]):
        return env
    mode = env.unwrapped.observation_mode if "observation" in map(str.lower, env_kwargs) else training_env["mode"]
    view_kwargs = {
        "view_radius": training_env.get("view_radius"),
        "view_visit_counts": training_env.get("view_visit_counts", False),
    }
    return make_env(world, **{"observation": mode} | (view_kwargs if mode == "view" else {}) | env_kwargs)
