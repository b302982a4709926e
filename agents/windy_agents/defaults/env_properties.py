"""The properties of an env that default settings depend on. They never include a world's id or its solution."""

from typing import NamedTuple

import gymnasium as gym

from windy_agents.defaults.reward_analysis import RewardProfile, get_reward_profile
from windy_grid_gym.envs.grid_env import GridEnv
from windy_grid_gym.envs.wrapper_inspection import has_world_dynamics
from windy_grid_gym.worlds.world import World

SHORT_HORIZON = 50


class EnvProperties(NamedTuple):
    """What is known of an env before any step. The field defaults describe an external env."""

    discount: float = 0.99
    diameter: int = 1  # height + width
    pair_count: int = 0  # cells x actions
    layout_count: int = 1
    min_horizon: float = 1.0  # a gamma below 1 - 1 / this may change which policy is optimal
    max_value: float | None = None  # an upper bound on action values
    max_abs_return: float = 1e9
    has_hazards: bool = False  # there is a hole, or some step costs more than an ordinary one
    is_stochastic: bool = True
    has_holes: bool = True  # an episode can terminate elsewhere than at a goal
    has_profitable_cycle: bool = False  # and the horizon is long, so values are far larger than rewards

    @property
    def is_known_safe(self) -> bool:
        """Whether the rewards are known and there are no hazards, so that epsilon can decay to 0."""
        return self.max_value is not None and not self.has_hazards


def get_env_properties(env: gym.Env) -> EnvProperties:
    grid = env.unwrapped
    if not isinstance(grid, GridEnv):
        return EnvProperties()
    model, world = grid.model, grid.layouts.first_world if grid.layouts else grid.world
    # The model of a set of layouts omits their patrols.
    collision_reward = world.rewards.collision if grid.layouts and grid.layouts.has_patrols else 0.0
    has_holes = bool((model.terminal & ~model.goal).any())
    has_hazards = (
        has_holes or collision_reward < 0 or bool(model.reward[~model.goal].min() < min(world.rewards.step, 0))
    )
    profile = get_reward_profile(model, world, max(0.0, collision_reward))
    has_wind = bool(grid.arrays.wind.any() or grid.arrays.row_wind.any())
    properties = EnvProperties(
        discount=_choose_discount(world, profile, has_hazards, has_wind),
        diameter=world.height + world.width,
        pair_count=model.cell_count * model.n_actions,
        layout_count=model.n_layouts,
        min_horizon=profile.min_horizon,
    )
    if not has_world_dynamics(env, gym.ActionWrapper):  # a wrapper may change the rewards
        return properties
    horizon = 1 / max(1 - properties.discount, 1 / world.time_limit)
    return properties._replace(
        # An agent either exits or stays on a cycle. Exiting after lucky steps on it can add slightly more than this.
        max_value=profile.income.offset + max(profile.terminal_reward, profile.income.gain * horizon),
        max_abs_return=float(abs(model.reward).max()) * world.time_limit,
        has_hazards=has_hazards,
        is_stochastic=len(model.probability) > 1,
        has_holes=has_holes,
        has_profitable_cycle=profile.income.gain > 0 and horizon > SHORT_HORIZON,
    )


def _choose_discount(world: World, profile: RewardProfile, has_hazards: bool, has_wind: bool) -> float:
    """Return the world's discount, or where that is 1 and values would not converge, one that ranks policies alike."""
    if world.discount < 1:
        return world.discount
    if profile.income.gain > 0:  # values on a profitable cycle would grow without bound
        return 1 - 1 / profile.min_horizon
    if world.rewards.step >= 0:  # without a discount, a cycle would have the same value as reaching the goal
        return max(0.999 if has_hazards else 0.99, 1 - 1 / profile.min_horizon)
    # Optimism never decays on a free cycle. Wind can create a trap, whose values would decrease without bound.
    if profile.has_free_cycle or (has_hazards and has_wind):
        return 1 - 1 / max(world.time_limit, 2000, profile.min_horizon)
    return 1.0
