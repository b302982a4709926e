"""The lambda-returns of a rollout."""

import numpy as np


def compute_lambda_returns(
    rewards: np.ndarray,
    next_values: np.ndarray,
    next_action_values: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
    gamma: float,
    trace_decay: float,
) -> np.ndarray:
    """G[t] = R[t+1] + gamma * (V[t+1] + lambda * (G[t+1] - Q(S[t+1], A[t+1]))), computed backwards.

    After termination G is the reward. After truncation and at the last step, the lambda term is 0.

    Args:
        rewards: R[t+1]. Every array has shape `[step, env]`.
        next_values: V[t+1]; after truncation, the value of the episode's final observation.
        next_action_values: Q(S[t+1], A[t+1]).
        terminated: Whether step t ended its episode in a terminal state.
        truncated: Whether step t ended its episode in any other state.
        gamma: The discount.
        trace_decay: Lambda.

    Returns:
        G, of shape `[step, env]`.
    """
    returns = rewards + gamma * np.where(terminated, 0, next_values)
    continues = ~(terminated | truncated)
    for t in reversed(range(len(rewards) - 1)):
        returns[t] += gamma * trace_decay * np.where(continues[t], returns[t + 1] - next_action_values[t], 0)
    return returns
