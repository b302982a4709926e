"""The training loop (Sutton & Barto, section 6.4). Python runs it, and numba compiles the same source."""

from typing import NamedTuple

import numpy as np

from windy_agents.core.exploration import Exploration
from windy_agents.core.protocols import NO_ACTION, Learner, Source, Step
from windy_agents.core.rng import Rng
from windy_agents.core.schedules import DecayParameters, decay_value, decay_value_per_episode
from windy_agents.core.training_state import TrainingState


class LoopConfig(NamedTuple):
    gamma: float
    choose_early: bool  # choose A' before the update, as SARSA must
    epsilon: DecayParameters
    step_size: DecayParameters


def validate_action(action: int, values: np.ndarray) -> None:
    """A rule indexes `values` with A' before the source can reject it, and compiled code checks no bounds."""
    if not 0 <= action < len(values):
        raise ValueError("exploration.choose returned an action that the env does not have; expected [0, n_actions)")


def run_loop(
    source: Source,
    exploration: Exploration,
    learner: Learner,
    rng: Rng,
    training_state: TrainingState,
    config: LoopConfig,
    last_step: int,
    last_episode: int,
) -> None:
    """Learn until the step count reaches `last_step`, or the episode count reaches `last_episode`."""
    steps, action, episode_length, episode_return, epsilon, step_size = training_state.resume()
    state = source.observe()

    while steps < last_step:
        if action == NO_ACTION:
            state = source.reset()  # Initialize S
            episode_length, episode_return = 0, 0.0
            learner.begin_episode()
            action = exploration.choose(state, learner.values(state), epsilon, rng)  # Choose A from S

        next_state, reward, terminated, truncated = source.step(action)  # Take A, observe R, S'
        next_values = learner.values(next_state)
        next_action = NO_ACTION
        if config.choose_early and not terminated:
            next_action = exploration.choose(next_state, next_values, epsilon, rng)  # Choose A' from S'
            validate_action(next_action, next_values)
        discount = 0.0 if terminated else config.gamma
        learner.learn(Step(state, action, reward, discount, next_state, next_action, next_values, step_size, epsilon))
        state, action = next_state, next_action  # S <- S', A <- A'

        steps += 1
        episode_length += 1
        episode_return += reward
        epsilon, step_size = decay_value(epsilon, config.epsilon), decay_value(step_size, config.step_size)
        if terminated or truncated:
            learner.end_episode(step_size)
            epsilon = decay_value_per_episode(epsilon, config.epsilon)
            step_size = decay_value_per_episode(step_size, config.step_size)
            action = NO_ACTION
            if training_state.record_episode(steps, episode_length, episode_return) >= last_episode:
                break
        elif not config.choose_early:
            action = exploration.choose(state, learner.values(state), epsilon, rng)

    training_state.pause(steps, action, episode_length, episode_return, epsilon, step_size)
