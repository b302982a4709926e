"""What a world's rewards and transitions imply for `initial_q` and `gamma`: bounds, never values or a policy."""

import math
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from windy_grid_gym.mdp.model import Model
from windy_grid_gym.worlds.world import World

MAX_SWEEP_COUNT = 480
MAX_SWEPT_TRANSITIONS = 100_000_000  # over all sweeps, so that the cost is linear in the size of a large model
MAX_SEARCH_DEPTH = 20_000
GAIN_TOLERANCE = 1e-6  # relative to the highest reward
FREE_CYCLE_MARGIN = 0.05  # a cycle counts as free if its mean cost is below this fraction of the step cost
PROHIBITIVE_HOLE_COST = 100  # in steps
HORIZON_PER_STEP = 10  # for each step by which rewards can justify a detour
MIN_REWARD_GAP = 0.04  # relative to the best terminal reward; closer alternatives count as ties


class IncomeBound(NamedTuple):
    """The expected sum of any k consecutive non-terminal rewards is at most `offset + k * gain`."""

    offset: float = 0.0
    gain: float = 0.0


class RewardProfile(NamedTuple):
    """A summary of a world's rewards. A horizon is 1 / (1 - gamma).

    terminal_reward: the highest reward of a terminal step, and at least 0.
    income: a bound on all other rewards.
    has_free_cycle: some cycle costs nothing or almost nothing, so without a discount optimism there never decays.
    min_horizon: a shorter horizon than this may change which behaviour is best.
    """

    terminal_reward: float
    income: IncomeBound
    has_free_cycle: bool
    min_horizon: float


_PROFILES: WeakKeyDictionary[Model, RewardProfile] = WeakKeyDictionary()


def get_reward_profile(model: Model, world: World, collision_bonus: float = 0.0) -> RewardProfile:
    """Return the cached profile of `model`, whose rewards and size are those of `world`.

    collision_bonus: what patrols that `model` omits may add to the reward of any step.
    """
    if model not in _PROFILES:
        _PROFILES[model] = _compute_reward_profile(model, world, model.reward + collision_bonus)
    return _PROFILES[model]


def _compute_reward_profile(model: Model, world: World, rewards: np.ndarray) -> RewardProfile:
    step_reward, diameter = world.rewards.step, world.height + world.width
    weights = _weigh_nodes(model, step_reward, diameter)
    terminal_rewards = rewards[model.terminal & (weights > 0)]
    is_uniform = (
        step_reward <= 0
        and bool((rewards[~model.terminal & (weights > 0)] == step_reward).all())
        and bool((terminal_rewards == terminal_rewards.max(initial=step_reward)).all())
    )
    if is_uniform:  # the shortest route is best at every discount, so no search is needed
        return RewardProfile(float(terminal_rewards.max(initial=0)), IncomeBound(), step_reward == 0, 1.0)

    distances = compute_distances(model)
    is_reachable = distances > 0
    income = bound_income(model, rewards, is_reachable)
    has_free_cycle = (
        step_reward >= 0
        or income.gain > 0
        or bound_income(model, rewards - FREE_CYCLE_MARGIN * step_reward, is_reachable).gain > 0
    )
    route_length = max(diameter, int(distances.max()))
    terminal_reward = float(rewards.max(where=model.terminal & is_reachable, initial=0))
    if income.gain > 0:
        # The cycle must outweigh the best exit and the cost of reaching it. It earns rewards only until the time limit.
        largest_toll = np.max(-rewards * weights, where=is_reachable & ~model.terminal, initial=0)
        payback_steps = (terminal_reward + 2 * largest_toll + route_length * abs(step_reward)) / income.gain
        min_horizon = float(min(world.time_limit, max(15 * route_length, 3 * payback_steps)))
    elif step_reward < 0:
        min_horizon = _bound_horizon_with_step_cost(model, rewards / -step_reward, weights * is_reachable, route_length)
    else:
        min_horizon = _bound_horizon_with_free_steps(model, rewards, is_reachable, route_length)
    return RewardProfile(terminal_reward, income, has_free_cycle, min_horizon)


def _weigh_nodes(model: Model, step_reward: float, diameter: int) -> np.ndarray:
    """Return 1 for each node, but for cliffs and prohibitive holes the probability of an unintended move.

    No good policy enters those on purpose, at any discount.
    """
    is_cliff = (model.pool_index >= 0) & (model.pool_index < model.n_layouts) & (model.reward < min(step_reward, 0))
    is_hole = model.terminal & ~model.goal
    is_hole &= model.reward <= min(step_reward, 0) * max(PROHIBITIVE_HOLE_COST, diameter)
    is_hole &= model.reward < model.reward.max(where=model.goal, initial=-math.inf)
    return np.where(is_cliff | is_hole, 1 - model.probability.max(), 1.0)


def _bound_horizon_with_step_cost(model: Model, rewards: np.ndarray, weights: np.ndarray, route_length: int) -> float:
    """Return the minimum horizon for `rewards` in units of the step cost.

    If tolls, bonuses and exits can justify a detour of d steps, a horizon h loses about d / h of the return.
    """
    best_exit = rewards.max(where=model.terminal & (weights > 0), initial=-math.inf)
    best_exit = best_exit if math.isfinite(best_exit) else -1.0
    detours = np.abs(rewards - np.where(model.terminal, best_exit, -1)) * weights
    longest_detour = detours.max()
    total_detour = min(detours.sum() / (model.n_layouts * model.phase_count), longest_detour * route_length / 2)
    exit_toll = max(0.0, -1 - best_exit)
    return max(1.0, HORIZON_PER_STEP * float(longest_detour + total_detour + 2 * exit_toll))


def _bound_horizon_with_free_steps(
    model: Model, rewards: np.ndarray, is_reachable: np.ndarray, route_length: int
) -> float:
    """Return the horizon at which `route_length` steps of delay cost less than the smallest gap between returns."""
    max_reward = rewards.max(where=is_reachable, initial=0)
    if max_reward == 0:
        return 1.0
    tolls = np.unique(np.abs(rewards[is_reachable & ~model.terminal]))
    exits = np.unique(rewards[is_reachable & model.terminal])
    gaps = np.concatenate([tolls, max_reward - tolls, max_reward - 2 * tolls, max_reward - exits]) / max_reward
    # Where moves are stochastic, a detour can lower a risk by any small amount.
    smallest_gap = gaps[gaps > 0].min(initial=1) if len(model.probability) == 1 else 0
    return route_length / max(MIN_REWARD_GAP, float(smallest_gap))


def compute_distances(model: Model) -> np.ndarray:
    """Return each node's minimum number of steps from a start, or -1 if it is unreachable.

    Nodes that the search has not visited at `MAX_SEARCH_DEPTH` get that distance.
    """
    distances = np.full(len(model.reward), -1, np.int32)
    is_expanded, states = np.zeros(model.n_states, bool), model.starts
    for depth in range(1, MAX_SEARCH_DEPTH):
        is_expanded[states] = True
        nodes = model.next_node[states].ravel()
        nodes = np.unique(nodes[distances[nodes] < 0])
        distances[nodes] = depth
        nodes = nodes[~model.terminal[nodes]]
        pools = model.pool_index[nodes]
        states = np.append(nodes[pools < 0], _get_pool_states(model, np.unique(pools[pools >= 0])))
        states = states[~is_expanded[states]]
        if not len(states):
            return distances
    return np.where(distances < 0, MAX_SEARCH_DEPTH, distances)


def _get_pool_states(model: Model, pools: np.ndarray) -> np.ndarray:
    sizes = model.pool_offsets[pools + 1] - model.pool_offsets[pools]
    return model.pool_states[np.repeat(model.pool_offsets[pools + 1] - sizes.cumsum(), sizes) + np.arange(sizes.sum())]


def bound_income(model: Model, rewards: np.ndarray, is_reachable: np.ndarray) -> IncomeBound:
    """Bound the income of an agent that may stop at any step, given `rewards[node]`.

    A bonus that costs more to re-enter than it returns adds to `offset` only. `gain` is positive if some cycle is
    profitable, or if the sweeps end before they rule that out. The Bellman operator is a non-expansion, so the
    largest increase over the second half of the sweeps bounds every later increase.
    """
    is_continuing = is_reachable & ~model.terminal
    highest_reward = rewards.max(where=is_continuing, initial=0)
    if highest_reward == 0:
        return IncomeBound()
    is_relay, pool_sizes = model.pool_index >= 0, np.diff(model.pool_offsets)
    relay_pools = model.pool_index[is_relay]
    is_visited = (is_continuing & ~is_relay)[: model.n_states]
    is_visited[model.starts] = True
    is_visited[_get_pool_states(model, np.unique(model.pool_index[is_continuing & is_relay]))] = True
    states = np.flatnonzero(is_visited)
    next_nodes = np.ascontiguousarray(model.next_node[states].T)
    # Half of the count is a multiple of 12, so `gain` is tight for cycles of 1, 2, 3, 4 or 6 steps.
    sweep_count = min(MAX_SWEEP_COUNT, 24 * max(1, MAX_SWEPT_TRANSITIONS // (24 * next_nodes.size)))

    income, max_incomes = np.zeros(len(rewards)), [0.0]
    for sweep in range(sweep_count):
        if sweep == sweep_count // 2:
            halfway_income = income[states]
        pool_means = np.add.reduceat(income[model.pool_states], model.pool_offsets[:-1]) / pool_sizes
        income[is_relay] = pool_means[relay_pools]
        returns = np.where(model.terminal, 0, rewards + income)
        expected = sum(
            weight * returns.take(nodes) for weight, nodes in zip(model.probability, next_nodes, strict=True)
        )
        updated = np.max(expected, axis=0, initial=0)
        increase, income[states] = (updated - income[states]).max(), updated
        max_incomes.append(float(updated.max()))
        if increase <= GAIN_TOLERANCE * highest_reward:
            return IncomeBound(max_incomes[-1])
    gain = float((income[states] - halfway_income).max()) / (sweep_count // 2)
    return IncomeBound(max(max_income - gain * sweep for sweep, max_income in enumerate(max_incomes)), gain)
