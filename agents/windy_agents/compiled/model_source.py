"""A source that samples transitions from a model's arrays, with the same random numbers as the env."""

import numpy as np

from windy_agents.compiled.pcg import sample_uniform
from windy_agents.core.parts import Part
from windy_agents.core.protocols import State
from windy_agents.jit.compiler import unsigned
from windy_grid_gym.envs.grid_env import GridEnv

STATE, ELAPSED_STEPS = range(2)  # indices into `episode_state`


class SourceState(Part):
    """The mutable state of a source, which its Python and compiled implementations share.

    Attributes:
        episode_state: The joint state, and the number of steps taken in the current episode.
        rng_state: The env's generator, in the format of `pcg`.
        visits: The number of steps taken from each state since training began, summed over layouts.
        visit_counts: The current episode's counts. Only a source for an env with `view_visit_counts` has them.
    """

    episode_state: np.ndarray
    rng_state: np.ndarray
    visits: np.ndarray
    visit_counts: np.ndarray


class ModelSource(SourceState):
    """A gridworld with one world and a stored observation table.

    Args:
        grid: The env whose model is sampled. It is not modified.
        time_limit: The number of steps after which an episode is truncated.
        shared: The source whose state arrays this one updates in place.
        encoded_rows: Each row of the env's observation table, encoded for the action values.
    """

    def __init__(self, grid: GridEnv, time_limit: int, shared: SourceState, encoded_rows: np.ndarray) -> None:
        model = grid.model
        self.next_node, self.thresholds = model.next_node.ravel(), model.thresholds
        self.reward, self.terminal = model.reward, model.terminal
        self.pool_index, self.pool_offsets, self.pool_states = model.pool_index, model.pool_offsets, model.pool_states
        self.n_actions = model.n_actions
        self.time_limit = time_limit
        self.encoded_rows = encoded_rows
        self.initial_offset = grid.observations.initial_offset
        self.episode_state, self.rng_state, self.visits = shared.episode_state, shared.rng_state, shared.visits

    def encode_state(self, state: int) -> State:
        return self.encoded_rows[unsigned(state)]

    def observe(self) -> State:
        return self.encode_state(self.episode_state[STATE])

    def reset(self) -> State:
        self.episode_state[STATE] = state = self.sample_pool(0)
        self.episode_state[ELAPSED_STEPS] = 0
        return self.encode_state(self.initial_offset + state)

    def step(self, action: int) -> tuple[State, float, bool, bool]:
        node = self.sample_node(self.episode_state[STATE], action)
        self.visits[unsigned(self.episode_state[STATE])] += 1
        self.episode_state[STATE] = state = self.sample_next_state(node)
        self.episode_state[ELAPSED_STEPS] += 1
        truncated = self.episode_state[ELAPSED_STEPS] >= self.time_limit
        return self.encode_state(state), self.reward[unsigned(node)], self.terminal[unsigned(node)], truncated

    def sample_node(self, state: int, action: int) -> int:
        if unsigned(action) >= unsigned(self.n_actions):
            raise ValueError("the exploration chose an action that the env does not have")
        entry = state * self.n_actions + action
        if len(self.thresholds):
            sample = sample_uniform(self.rng_state)
            outcome = 0
            while outcome < len(self.thresholds) and sample >= self.thresholds[unsigned(outcome)]:
                outcome += 1
            entry = entry * (len(self.thresholds) + 1) + outcome
        return int(self.next_node[unsigned(entry)])

    def sample_next_state(self, node: int) -> int:
        pool = self.pool_index[unsigned(node)]
        return node if pool < 0 else self.sample_pool(pool)

    def sample_pool(self, pool: int) -> int:
        offset = self.pool_offsets[unsigned(pool)]
        size = self.pool_offsets[unsigned(pool + 1)] - offset
        return int(self.pool_states[unsigned(offset + self.sample_integer(size))])

    def sample_integer(self, upper_bound: int) -> int:
        """Return an integer in [0, upper_bound). As in the env, a bound of 1 consumes no random number."""
        return int(sample_uniform(self.rng_state) * upper_bound) if upper_bound > 1 else 0


class IndexSource(ModelSource):
    """A source whose encoded states are the state indices. Steps are latency-bound, so a lookup matters."""

    def encode_state(self, state: int) -> State:
        return int(state)
