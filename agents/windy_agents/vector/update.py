"""The update: minibatch gradient steps on the squared error between Q(S, A) and the lambda-return."""

import numpy as np
import torch

from windy_agents.vector.defaults import VectorConfig
from windy_agents.vector.returns import compute_lambda_returns
from windy_agents.vector.rollouts import Rollout
from windy_agents.vector.values import QFunction

MAX_GRADIENT_NORM = 10.0


def update_q(
    q: QFunction, rollout: Rollout, config: VectorConfig, learning_rate: float, generator: np.random.Generator
) -> np.ndarray:
    """Learn from one rollout, and return its targets. They are computed once, from the values seen while acting."""
    returns = compute_lambda_returns(
        rollout.rewards,
        rollout.next_values,
        rollout.next_action_values,
        rollout.terminated,
        # Without this cut, a random action would be charged with the whole run of `Persistent` that it starts.
        rollout.truncated | rollout.next_is_repeat,
        config.gamma,
        config.trace_decay,
    )
    observations = [component[:-1] for component in rollout.observations]
    q.update_scaling(observations, returns[rollout.valid])
    targets = q.to_output_units(returns)
    columns = [rollout.episode_starts[:-1], rollout.actions[:-1, :, None], targets[..., None], rollout.valid[..., None]]
    batch = [*observations, *map(q.to_device, columns)]

    # Minibatches are drawn along axis 1: whole sequences for a recurrent network, and otherwise single steps.
    if not config.recurrent:
        batch = [tensor.flatten(0, 1)[None] for tensor in batch]
    orders = q.to_device(np.stack([generator.permutation(batch[0].shape[1]) for _ in range(config.epoch_count)]))

    q.optimizer.param_groups[0]["lr"] = learning_rate
    for order in orders:
        for indices in order.tensor_split(config.minibatch_count):
            minibatch = [tensor.index_select(1, indices) for tensor in batch]
            state = rollout.initial_state.index_select(0, indices) if config.recurrent else rollout.initial_state
            take_gradient_step(q, minibatch, state)
    return returns


def take_gradient_step(q: QFunction, minibatch: list[torch.Tensor], initial_state: torch.Tensor) -> None:
    """One Adam step. Nothing here reads a tensor on the host, so a GPU is never waited for."""
    *observations, episode_starts, actions, targets, valid = minibatch
    outputs, _ = q.network(observations, initial_state, episode_starts)
    values = outputs.gather(2, actions)
    loss = 0.5 * torch.nn.functional.mse_loss(values, torch.where(valid, targets, values.detach()))
    q.optimizer.zero_grad()
    loss.backward()
    torch.nn.utils.clip_grad_norm_(q.parameters, MAX_GRADIENT_NORM)
    q.optimizer.step()
