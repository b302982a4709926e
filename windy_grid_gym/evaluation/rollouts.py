"""Play episodes on copies of an env."""

import math
import reprlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from windy_grid_gym.envs.wrapper_inspection import get_time_limit, list_layers
from windy_grid_gym.evaluation.action_masks import MISSING_MASK_MESSAGE, get_action_mask
from windy_grid_gym.evaluation.policies import PolicyAdapter
from windy_grid_gym.evaluation.policy_outputs import UNKNOWN_ACTION, sample_action
from windy_grid_gym.evaluation.policy_reader import PolicyReader
from windy_grid_gym.evaluation.report import Estimate

MAX_EPISODE_STEPS = 100_000  # where there is neither a time limit nor a horizon
# By default, a sample has between these numbers of episodes, and as many as fit in the step budget.
MIN_EPISODE_COUNT = 30
MAX_EPISODE_COUNT = 1000
STEP_BUDGET = 50_000
REPEAT_COUNT = 3  # equal episodes that confirm that nothing is stochastic


class Episode(NamedTuple):
    discounted_return: float
    length: int
    final_reward: float
    terminated: bool


class StateRecorder(gym.Wrapper):
    """Records a toy-text env's state, which the observation wrappers around it may hide."""

    state = 0

    def reset(self, **keywords: Any) -> tuple[Any, dict[str, Any]]:
        self.state, info = self.env.reset(**keywords)
        return self.state, info

    def step(self, action: Any) -> Any:
        self.state, *results = self.env.step(action)
        return self.state, *results


@dataclass
class EpisodePlayer:
    """Plays a policy with epsilon-greedy exploration.

    Attributes:
        is_available, recorder: The available actions `[state, action]` of a toy-text env, and its state.
        has_sampled: Whether any action has been drawn from probabilities.
    """

    reader: PolicyReader
    discount: float
    epsilon: float
    horizon: int | None
    generator: np.random.Generator
    is_available: np.ndarray | None = None
    recorder: StateRecorder | None = None
    has_sampled: bool = False

    def play_episodes(self, envs: Sequence[gym.Env], seeds: Sequence[int | None]) -> list[Episode]:
        """Play one episode for each seed, each on its own env, with one call of the policy for each step.

        A policy with memory needs a single seed, because episodes leave the batch when they end.
        """
        is_unlimited = self.horizon is None and get_time_limit(envs[0]) is None
        running = {index: envs[index].reset(seed=seed) for index, seed in enumerate(seeds)}  # observation and info
        returns, episodes, length = [0.0] * len(seeds), dict[int, Episode](), 0
        while running:
            if is_unlimited and length == MAX_EPISODE_STEPS:
                raise create_endless_episode_error()
            observations = [observation for observation, _ in running.values()]
            masks = [self._read_mask(envs[index], info) for index, (_, info) in running.items()]
            # The policy is called before exploring, so that a recurrent one sees every observation.
            outputs = self.reader.read_step(observations, length == 0, None if masks[0] is None else np.array(masks))
            weight, length = self.discount**length, length + 1
            for row, index in enumerate(list(running)):
                action = self._select_action(envs[index], observations[row], outputs[row], masks[row])
                observation, reward, terminated, truncated, info = envs[index].step(action)
                returns[index] += weight * float(reward)
                running[index] = observation, info
                if terminated or truncated or length == self.horizon:
                    episodes[index] = Episode(returns[index], length, float(reward), terminated)
                    del running[index]
        return [episodes[index] for index in range(len(seeds))]

    def _read_mask(self, env: gym.Env, info: dict[str, Any]) -> np.ndarray | None:
        mask = get_action_mask(env, info) if self.reader.uses_masks else None
        if mask is None and self.reader.requires_masks:
            raise ValueError(f"{MISSING_MASK_MESSAGE}, which {type(env.unwrapped).__name__} lacks")
        return mask

    def _select_action(self, env: gym.Env, observation: Any, output: np.ndarray, mask: np.ndarray | None) -> Any:
        reader, generator = self.reader, self.generator
        explores = self.epsilon and generator.random() < self.epsilon
        if not reader.is_discrete:
            return env.action_space.sample() if explores else output
        self.has_sampled |= bool(output.ndim and output.max() < 1)
        if (index := sample_action(output, generator)) == UNKNOWN_ACTION:
            raise ValueError(f"the policy has no action for observation {observation!r}")
        if self.is_available is not None and self.recorder:
            if not self.is_available[self.recorder.state, index]:
                raise create_unavailable_action_error(self.is_available, self.recorder.state, index)
            mask = self.is_available[self.recorder.state] if mask is None else mask
        if explores:
            indices = range(len(reader.actions)) if mask is None else np.flatnonzero(mask)
            index = indices[generator.integers(len(indices))]
        return reader.actions[index]


def estimate_by_episodes(
    policy: PolicyAdapter, discount: float, epsilon: float, horizon: int | None, episode_count: int | None
) -> Estimate:
    """Play a policy on its task. The result is exact if nothing is stochastic."""
    task, mdp = policy.task, policy.task.mdp
    env = gym.Wrapper[Any, Any, Any, Any](task.copy_env())
    base_env: Any = env.unwrapped
    recorder = StateRecorder(base_env)
    if task.grid is None:
        innermost_wrapper: Any = list_layers(env)[-2]
        innermost_wrapper.env = recorder
    generator = np.random.default_rng(0)
    player = EpisodePlayer(policy.reader, discount, epsilon, horizon, generator, mdp.is_available, recorder)
    is_env_stochastic = mdp.n_outcomes > 1 or len(mdp.starts) > 1 or task.has_observation_noise
    is_stochastic = is_env_stochastic or epsilon > 0 or policy.is_inconsistent or not policy.reader.deterministic

    results: list[tuple[float, int, bool]] = []
    step_count = 0
    while len(results) < max(episode_count or MAX_EPISODE_COUNT, 0 if is_stochastic else REPEAT_COUNT):
        [episode] = player.play_episodes([env], [None if results else 0])
        if task.grid:
            is_at_goal = base_env.model.is_goal_state[base_env.joint_state % base_env.model.joint_cell_count]
        else:
            is_final_node = (mdp.state_of_node == recorder.state) & np.isclose(mdp.reward, episode.final_reward)
            is_at_goal = mdp.goal[is_final_node].any()
        results.append((episode.discounted_return, episode.length, bool(episode.terminated and is_at_goal)))
        step_count += episode.length
        if not (is_stochastic or player.has_sampled) and len(results) == REPEAT_COUNT and len(set(results)) == 1:
            return Estimate(episode.discounted_return, float(episode.length), float(results[0][2]))
        if episode_count is None and len(results) >= MIN_EPISODE_COUNT and step_count >= STEP_BUDGET:
            break
    return summarize_sample(*np.transpose(results))


def summarize_sample(returns: np.ndarray, lengths: np.ndarray, is_success: np.ndarray | float = math.nan) -> Estimate:
    standard_error = returns.std(ddof=1) / math.sqrt(len(returns)) if len(returns) > 1 else math.nan
    return Estimate(returns.mean(), lengths.mean(), np.mean(is_success), standard_error, exact=False)


def create_endless_episode_error() -> ValueError:
    return ValueError(
        f"an evaluation episode did not end within {MAX_EPISODE_STEPS:,} steps, and the env has no time limit; "
        "wrap it in TimeLimit, or pass a finite horizon"
    )


def create_unavailable_action_error(is_available: np.ndarray, state: int, action: int) -> ValueError:
    actions = reprlib.repr(np.flatnonzero(is_available[state]).tolist())
    return ValueError(f"the policy takes action {action} in state {state}, which lists only the actions {actions}")
