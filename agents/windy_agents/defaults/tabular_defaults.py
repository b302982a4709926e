"""Default settings for tables and tile coding. docs/agents.md lists them, with reasons."""

import gymnasium as gym

from windy_agents.core.schedules import Exponential, Linear, PerVisit
from windy_agents.core.settings import Settings
from windy_agents.defaults.env_properties import get_env_properties
from windy_agents.values.encoding import is_categorical
from windy_grid_gym.envs.grid_env import GridEnv

MAX_BUDGET = 2 * 10**9
MAX_APPROXIMATION_BUDGET = 10**8  # for tile coding and networks, whose steps are slower
FINAL_EPSILON = 0.1  # among hazards, as in the book's Example 6.6


def get_table_defaults(
    env: gym.Env, pair_count: int, overrides: Settings, is_multistep: bool, is_on_policy: bool
) -> Settings:
    """Return the defaults for a table of `pair_count` entries. Some adapt to the caller's `overrides`."""
    properties = get_env_properties(env)
    base_budget = _compute_base_budget(pair_count, properties.diameter)
    budget_factor = 4 if properties.has_hazards or properties.has_profitable_cycle else 1
    budget = overrides.get("budget", min(budget_factor * base_budget, MAX_BUDGET))
    settings: Settings = {"gamma": properties.discount, "initial_q": properties.max_value or 0.0, "budget": budget}
    if properties.max_value is None or overrides.get("initial_q", properties.max_value) < properties.max_value:
        # Without optimistic initial values, only epsilon explores.
        epsilon = Linear(0.3, 0.0 if properties.is_known_safe else FINAL_EPSILON, share=0.95)
        return settings | {
            "learning_rate": Exponential(0.3, min(0.3, 0.003 * base_budget / budget)),
            "epsilon": epsilon,
        }
    # On-policy targets include the cost of exploration, so those agents explore less among hazards.
    epsilon = Linear(0.15, FINAL_EPSILON) if is_on_policy else Linear(0.5, FINAL_EPSILON, share=0.8)
    if properties.has_profitable_cycle:
        # Almost all steps are on the cycle: its entries need small step sizes while the others still need large ones.
        epsilon = Linear(0.3) if is_on_policy and not properties.has_hazards else epsilon
        return settings | {"learning_rate": PerVisit(0.5), "epsilon": epsilon}
    if properties.has_hazards:
        # Rare, large penalties need small step sizes. A smaller budget needs larger ones that decay more slowly.
        start, end = (0.03, 0.0005) if is_on_policy else (0.2, 0.00015)
        shortfall = max(1.0, 4 * base_budget / budget)
        start = min(0.9, start * shortfall**0.5)
        rate = Linear(start, end) if shortfall > 40 else Exponential(min(0.5, start), end * shortfall)
        return settings | {"learning_rate": rate, "epsilon": epsilon}
    start, initial_epsilon = (0.1, 0.1) if is_multistep else (0.2, 0.05)  # multi-step targets have more variance
    shortfall = max(1.0, base_budget / (20 * budget))
    rate = Exponential(min(0.6, start * shortfall), min(0.3, 0.002 * shortfall**2))
    return settings | {"learning_rate": rate, "epsilon": Linear(initial_epsilon)}


def get_planning_defaults(env: gym.Env, table_defaults: Settings, planning_steps: int) -> Settings:
    """Return Dyna-Q's defaults. Each env step has many updates, so a deterministic world needs fewer steps.

    On a stochastic world planning replays one sampled outcome, so only smaller step sizes over the full budget average
    the outcomes, and only exploration replaces an unrepresentative one.
    """
    properties, budget = get_env_properties(env), table_defaults["budget"]
    if not (properties.pair_count and properties.is_stochastic and planning_steps):
        return table_defaults | {"budget": max(50_000, budget // (1 + planning_steps))}
    shortfall = max(1.0, _compute_base_budget(properties.pair_count, properties.diameter) / budget)
    factor = min(1.0, shortfall / (1 + planning_steps))
    learning_rate = Exponential(0.2 * factor, 0.002 * factor)
    return table_defaults | {"learning_rate": learning_rate, "epsilon": Linear(0.3, FINAL_EPSILON)}


def _compute_base_budget(pair_count: int, diameter: int) -> int:
    return max(500_000, 300 * pair_count * diameter)


def get_monte_carlo_defaults(table_defaults: Settings) -> Settings:
    """Return Monte Carlo's defaults. Full returns have high variance, and carry no information on untried actions."""
    return table_defaults | {
        "learning_rate": Exponential(0.01, 0.0005),
        "epsilon": Linear(0.7, FINAL_EPSILON),
        "budget": min(16 * table_defaults["budget"], MAX_BUDGET),
    }


def get_prediction_defaults(env: gym.Env, pair_count: int) -> Settings:
    """Return the defaults for prediction. Gamma defines the values to learn, so it is the one that `evaluate` uses."""
    grid, gamma = env.unwrapped, 1.0
    if isinstance(grid, GridEnv):
        gamma = (grid.layouts.first_world if grid.layouts else grid.world).discount
    budget = min(_compute_base_budget(pair_count, get_env_properties(env).diameter), MAX_BUDGET)
    return {"gamma": gamma, "initial_q": 0.0, "budget": budget}


def get_linear_trace_decay(env: gym.Env) -> float:
    """Return `LinearSarsa`'s lambda. Steps in a Box are usually small, so credit must propagate further."""
    return 0.5 if is_categorical(env.observation_space) else 0.9


def get_linear_defaults(env: gym.Env) -> Settings:
    properties, is_continuous = get_env_properties(env), not is_categorical(env.observation_space)
    return {
        "gamma": properties.discount,
        "initial_q": properties.max_value or 0.0,
        "budget": min(max(300_000, 1000 * properties.pair_count), MAX_APPROXIMATION_BUDGET),
        "learning_rate": Linear(0.3, 0.01) if is_continuous else Exponential(0.1, 0.002),
        "epsilon": Linear(0.1, 0.01) if is_continuous else Linear(0.2, 0.0),
    }
