"""Load the saved agents in `fixtures/`.

`python stored.py FORMAT_DIRECTORY OUTPUT_DIRECTORY` saves each agent again, and writes `values.npz` with its action
values on loading and after 30 more steps.
"""

import sys
from collections import defaultdict, deque
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch

from windy_agents import Agent, Exploration, SarsaRule, TabularAgent

FIXTURES = Path(__file__).with_name("fixtures")


class CountingRule(SarsaRule):
    """A user's rule that keeps state outside arrays, of each type that a file can store."""

    def __init__(self, q, bonus):
        self.q, self.bonus, self.steps = q, bonus, 0
        self.counts, self.recent, self.seen = defaultdict(int), deque(maxlen=3), set()
        self.noise = np.random.default_rng(0)

    def target(self, step):
        self.steps += 1
        self.counts[int(step.state), int(step.action)] += 1
        self.seen.add(int(step.next_state))
        self.recent.append(step)
        novelty = self.bonus / self.counts[step.state, step.action] + len(self.seen) / self.steps
        return super().target(step) + novelty + self.noise.random() * self.recent[0].reward


class Counting(TabularAgent):
    def __init__(self, env, *, bonus=1.0, **settings):
        self.bonus = bonus
        super().__init__(env, **settings)

    def make_learner(self, q):
        return CountingRule(q, self.bonus)


class LeastVisited(Exploration):
    """A user's exploration, with a constructor argument and an array of state."""

    def __init__(self, bonus):
        self.bonus = bonus

    def start(self, n_states, n_actions):
        self.counts = np.ones((n_states, n_actions))

    def choose(self, state, values, epsilon, rng):
        action = np.argmax(values + self.bonus / self.counts[state])
        self.counts[state, action] += 1
        return action


def make_frame_env(stack_size):
    """Return an env of uint8 frames: `[H, W]`, or `[stack_size, H, W]` if `stack_size` is not 0."""
    env = gym.make("WindyGrid-v0", world=FIXTURES / "world.toml", observation="coords")
    space = gym.spaces.Box(0, 255, (3, 3), np.uint8)
    frames = np.uint8(200 * np.eye(9)).reshape(3, 3, 3, 3)
    env = gym.wrappers.TransformObservation(env, lambda coords: frames[*coords], space)
    return gym.wrappers.FrameStackObservation(env, stack_size) if stack_size else env


def make_env(name):
    if name == "layouts":
        return gym.make("WindyGrid-v0", layouts=[["S.", ".G"], ["SG", ".."]], observation="view", view_radius=1)
    if name.endswith("cartpole"):
        return gym.make("CartPole-v1")
    if name.endswith("lake"):
        return gym.make("FrozenLake-v1")
    if name.endswith("blackjack"):
        return gym.make("Blackjack-v1")
    if name.endswith(("grayscale", "stacked")):
        return make_frame_env(2 if name.endswith("stacked") else 0)
    return gym.make("WindyGrid-v0", world=FIXTURES / "world.toml", slip=0.1)


def make_network(env):
    return torch.nn.Linear(9, 8) if isinstance(env.observation_space, gym.spaces.Discrete) else make_flat_network(env)


def make_flat_network(env):
    layer = torch.nn.Linear(gym.spaces.flatdim(env.observation_space), int(env.action_space.n))
    return torch.nn.Sequential(torch.nn.Flatten(), layer)


def load_agent(path):
    env = make_env(path.stem)
    return Agent.load(path, env, **{"network": make_network(env)} if path.stem.startswith("torch") else {})


def compute_resumed_values(agent):
    """Return the action values now, and after 30 more steps."""
    space = agent.env.observation_space
    if isinstance(space, gym.spaces.Discrete):
        observations = np.arange(space.n)
    elif isinstance(space, gym.spaces.Tuple):
        observations = np.argwhere(np.ones([subspace.n for subspace in space]))
    else:
        observations = np.array([np.full(space.shape, number, space.dtype) for number in (0, 0.1, 1)])
    return [agent.action_values(observations), agent.learn(30).action_values(observations)]


if __name__ == "__main__":
    output_directory, values = Path(sys.argv[2]), {}
    for path in sorted((FIXTURES / sys.argv[1]).glob("*.npz")):
        agent = load_agent(path)
        agent.save(output_directory / path.name)
        values[path.stem] = compute_resumed_values(agent)
    np.savez(output_directory / "values.npz", **values)
