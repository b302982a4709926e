"""Typical tutorial training loops, as baselines for agent_speed.py and peers.py."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
lazy import torch
lazy from torch import nn

WIND = [0, 0, 0, 1, 1, 1, 2, 2, 1, 0]
MOVES = [(-1, 0), (1, 0), (0, -1), (0, 1)]
START = (3, 0)
GOAL = (3, 7)


def run_tutorial_sarsa(steps: int) -> None:
    """Run Example 6.5 with a NumPy table and two calls of NumPy's global generator per step."""
    q = np.zeros((7, 10, 4))

    def choose_action(row: int, col: int) -> int:
        if np.random.binomial(1, 0.1):  # noqa: NPY002
            return np.random.choice(4)  # noqa: NPY002
        values = q[row, col]
        return np.random.choice([a for a, value in enumerate(values) if value == np.max(values)])  # noqa: NPY002

    row, col = START
    action = choose_action(row, col)
    for _ in range(steps):
        next_row = min(max(row + MOVES[action][0] - WIND[col], 0), 6)
        next_col = min(max(col + MOVES[action][1], 0), 9)
        next_action = choose_action(next_row, next_col)
        q[row, col, action] += 0.5 * (-1 + q[next_row, next_col, next_action] - q[row, col, action])
        row, col, action = next_row, next_col, next_action
        if (row, col) == GOAL:
            row, col = START
            action = choose_action(row, col)


def run_eager_deep_sarsa(steps: int) -> None:
    """Run rlcode's network and update in eager torch, on one thread."""
    torch.set_num_threads(1)
    env = gym.make("windy_grid_gym:MovingObstacleGrid-v0", observation="relative")
    rng = np.random.default_rng(0)
    network = nn.Sequential(nn.Linear(15, 30), nn.ReLU(), nn.Linear(30, 30), nn.ReLU(), nn.Linear(30, 5))
    optimizer = torch.optim.Adam(network.parameters(), 1e-3)
    state = torch.from_numpy(env.reset(seed=0)[0])
    action = 0
    for step in range(steps):
        observation, reward, terminated, truncated, _ = env.step(action)
        next_state = torch.from_numpy(observation)
        with torch.no_grad():
            values = network(next_state)
        next_action = int(rng.integers(5) if rng.random() < 0.9999**step else values.argmax())
        loss = (network(state)[action] - (reward + 0.99 * (not terminated) * values[next_action].item())) ** 2
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        state = torch.from_numpy(env.reset()[0]) if terminated or truncated else next_state
        action = next_action


def run_eager_vector_sarsa(envs: gym.vector.VectorEnv, settings: Mapping[str, Any], steps: int) -> None:
    """Run `VectorDeepSarsa`'s network and update as a plain script, with constant rates and no running scales.

    `envs` must have the autoreset mode `NEXT_STEP`.
    """
    shape, action_count, epsilon = envs.single_observation_space.shape, int(envs.single_action_space.n), 0.1
    layers, width = [nn.Flatten()], int(np.prod(shape))
    for next_width in settings["hidden"]:
        layers += [nn.Linear(width, next_width), nn.LayerNorm(next_width), nn.ReLU()]
        width = next_width
    network = nn.Sequential(*layers, nn.Linear(width, action_count + 1))
    optimizer = torch.optim.Adam(network.parameters(), 1e-3, fused=True)

    def compute_q(observations: torch.Tensor) -> torch.Tensor:
        outputs = network(observations.float())
        return outputs[:, :-1] + 3 * outputs[:, -1:]

    rng, gamma, trace_decay = np.random.default_rng(0), settings["gamma"], settings["trace_decay"]
    observation, _ = envs.reset(seed=0)
    done = np.zeros(envs.num_envs, bool)
    for _ in range(steps // (envs.num_envs * settings["rollout_steps"])):
        rows = []
        for _ in range(settings["rollout_steps"]):
            with torch.no_grad():
                q = compute_q(torch.from_numpy(observation)).numpy()
            action = np.where(rng.random(len(q)) < epsilon, rng.integers(action_count, size=len(q)), q.argmax(1))
            next_observation, reward, terminated, truncated, _ = envs.step(action)
            value = (1 - epsilon) * q.max(1) + epsilon * q.mean(1)
            rows.append((observation, action, ~done, reward, terminated, value, q[np.arange(len(q)), action]))
            observation, done = next_observation, terminated | truncated
        observations, actions, valid, rewards, terminations, values, action_values = map(
            np.array, zip(*rows, strict=True)
        )
        with torch.no_grad():
            next_target = compute_q(torch.from_numpy(observation)).numpy().max(1)
        returns = np.zeros_like(values)
        for t in reversed(range(len(rows))):
            returns[t] = rewards[t] + gamma * ~terminations[t] * next_target
            next_target = values[t] + trace_decay * valid[t] * (returns[t] - action_values[t])
        batch = [torch.from_numpy(array).flatten(0, 1) for array in (observations, actions, returns, valid)]
        for _ in range(settings["epoch_count"]):
            for indices in torch.randperm(returns.size).chunk(settings["minibatch_count"]):
                inputs, chosen, targets, mask = (tensor[indices] for tensor in batch)
                loss = 0.5 * ((compute_q(inputs).gather(1, chosen[:, None])[:, 0] - targets) * mask).square().mean()
                optimizer.zero_grad()
                loss.backward()
                nn.utils.clip_grad_norm_(network.parameters(), 10)
                optimizer.step()
