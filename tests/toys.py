"""Tiny envs and agents for tests."""

import gymnasium as gym
import numpy as np

from windy_grid_gym import World


class Scripted(gym.Env):
    """Cycles through a list of `(observation, reward, terminated, truncated)`, and records the actions."""

    def __init__(self, script, states=4, actions=1):
        self.observation_space, self.action_space = gym.spaces.Discrete(states), gym.spaces.Discrete(actions)
        self.script, self.taken = script, []

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        self.taken.append(action)
        return *self.script[(len(self.taken) - 1) % len(self.script)], {}


class TableEnv(gym.Env):
    """A toy-text env that steps by `table`, with equally likely `starts`."""

    def __init__(self, table, starts=(0,)):
        self.P, self.s = table, starts[0]
        self.observation_space = gym.spaces.Discrete(len(table))
        self.action_space = gym.spaces.Discrete(1 + max(max(row, default=0) for row in table.values()))
        self.initial_state_distrib = np.bincount(starts, minlength=len(table)) / len(starts)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.s = self._draw_index(self.initial_state_distrib)
        return self.s, {}

    def step(self, action):
        outcomes = self.P[self.s][action]
        _, self.s, reward, terminated = outcomes[self._draw_index([outcome[0] for outcome in outcomes])]
        return self.s, reward, terminated, False, {}

    def _draw_index(self, probabilities):
        return int(np.searchsorted(np.cumsum(probabilities)[:-1], self.np_random.random(), "right"))


class Tape(gym.Wrapper):
    """Records each episode as lists of states, actions and rewards."""

    def __init__(self):
        super().__init__(gym.make("WindyGrid-v0", world=World(["S..", ".H.", "..G"], slip=0.2), max_episode_steps=-1))
        self.episodes = []

    def reset(self, **keywords):
        state, info = self.env.reset(**keywords)
        self.episodes.append(([state], [], []))
        return state, info

    def step(self, action):
        result = self.env.step(action)
        for column, entry in zip(self.episodes[-1], [result[0], action, result[1]], strict=True):
            column.append(entry)
        return result


class Guess(gym.Env):
    """One step: the rewarded action is 6 if the observation's last element is positive, and otherwise 5."""

    def __init__(self, space):
        self.observation_space, self.action_space = space, gym.spaces.Discrete(2, start=5)

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.observation_space.seed(seed)
        self.current_observation = self.observation_space.sample()
        return self.current_observation, {}

    def answer(self, observation):
        return 5 + int(np.ravel(observation)[-1] > 0)

    def step(self, action):
        return self.current_observation, float(action == self.answer(self.current_observation)), True, False, {}


class GoRight:
    """A user's agent: it always goes right, and raises for the seeds in `fail`."""

    def __init__(self, env, seed=None, fail=()):
        self.env, self.fails = env, seed in fail

    def learn(self, total_timesteps):
        if self.fails:
            raise RuntimeError("<b>unlucky</b>")
        self.env.reset()
        for _ in range(total_timesteps):
            if any(self.env.step(3)[2:4]):
                self.env.reset()

    def predict(self, observations, deterministic=False):
        return np.full(len(observations), 3), None
