"""Display an agent in a notebook."""

from contextlib import suppress

import gymnasium as gym

from windy_agents.base.agent_attributes import AgentAttributes
from windy_agents.core.formatting import format_setting
from windy_grid_gym.envs.grid_env import GridEnv
from windy_grid_gym.envs.wrapper_inspection import is_observation_wrapper, list_layers
from windy_grid_gym.render.notebook import join_horizontally, render_table_html, render_values_html

MAX_STATES = 100_000  # for the table of values


def render_agent_html(agent: AgentAttributes, env: gym.Env) -> str:
    """Return the agent's settings as HTML, and if `env` is a gridworld, its values and greedy actions."""
    title = f"{type(agent).__name__} after {agent.num_timesteps:,} steps and {agent.num_episodes:,} episodes"
    tables = [render_table_html(title, {name: format_setting(value) for name, value in agent.settings.items()})]
    grid = env.unwrapped
    is_transformed = any(
        is_observation_wrapper(layer) or isinstance(layer, gym.ActionWrapper) for layer in list_layers(env)
    )
    is_one_world = isinstance(grid, GridEnv) and not grid.layouts and grid.world.model.n_states <= MAX_STATES
    if isinstance(grid, GridEnv) and is_one_world and agent.num_timesteps and not is_transformed:
        with suppress(ValueError):  # a recurrent agent has no values for a single observation
            q = agent.action_values(grid.observations.table[: grid.world.model.n_states])
            tables.append(render_values_html(grid.world, q.max(axis=1), q == q.max(axis=1, keepdims=True)))
    return join_horizontally(*tables)
