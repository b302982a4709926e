"""A configurable tabular training loop in the styles that users write, with optional injected bugs."""

import random
from collections import defaultdict

import gymnasium as gym
import numpy as np

from windy_agents import Recorder

TABLE_TYPES = ["array", "float32", "lists", "defaultdict", "dict", "pairs", "pair-defaultdict", "nested", "text"]
EXACT_BUGS = ["max", "redrawn", "time-limit", "past-end", "end-not-learned"]  # The first affected step is known.
BUGS = [*EXACT_BUGS, "old-state", "wrong-entry", "exploration", "argmin", "unexplored-action", "table-reset"]


class QTable:
    """Uniform access to each table type. `container` is the object that the Recorder receives."""

    def __init__(self, table_type, env, initial_q):
        self.table_type, self.initial_q, self.actions = table_type, initial_q, range(env.action_space.n)
        space, action_count = env.observation_space, len(self.actions)
        if table_type in ("array", "float32", "float16", "lists"):
            sizes = [part.n for part in space] if isinstance(space, gym.spaces.Tuple) else getattr(space, "nvec", None)
            shape = (*([space.n] if sizes is None else sizes), action_count)
            self.initial_array = np.full(shape, initial_q, table_type if "float" in table_type else float)
            self.container = self.initial_array.tolist() if table_type == "lists" else self.initial_array.copy()
        else:
            factory = {
                "defaultdict": lambda: np.full(action_count, initial_q),
                "text": lambda: [initial_q] * action_count,
                "pair-defaultdict": lambda: initial_q,
                "nested": lambda: defaultdict(lambda: initial_q),
            }.get(table_type)
            self.container = defaultdict(factory) if factory else {}

    def _locate_row(self, state):
        """Return the container of the state's values, and a function from an action to its key there."""
        key = tuple(state) if isinstance(state, np.ndarray) else state
        if "pair" in self.table_type:
            return self.container, lambda action: (key, action)
        if self.table_type == "dict":
            row = self.container.setdefault(key, [self.initial_q] * len(self.actions))
        elif isinstance(self.container, dict):
            row = self.container[str(state) if self.table_type == "text" else key]
        else:
            row = self.container
            for index in key if isinstance(key, tuple) else [key]:
                row = row[index]
        return row, lambda action: action

    def get_row(self, state):
        row, to_key = self._locate_row(state)
        keys = map(to_key, self.actions)
        return [row.get(key, self.initial_q) if self.table_type == "pairs" else row[key] for key in keys]

    def set_value(self, state, action, value):
        row, to_key = self._locate_row(state)
        row[to_key(action)] = value

    def reset_values(self):
        if isinstance(self.container, dict):
            self.container.clear()
        else:
            self.container[:] = self.initial_array.tolist()


def learn(
    env, seed, steps, rule="sarsa", bug=None, table="array", initial_q=0.0, alpha=0.5, gamma=0.9, epsilon=0.2,
    decay=None, timing="immediate", ties="random", evaluation_interval=0,
):  # fmt: skip
    """Return the Recorder, and the first step (from 1) at which `bug` changed a target."""
    q, rng, visit_counts = QTable(table, env, initial_q), random.Random(seed), defaultdict(int)
    env = Recorder(env, q=q.container)
    first_bug_step, step_count, episode, pending = None, 0, 0, []

    def get_epsilon():
        return epsilon * 0.97**episode if decay in ("epsilon", "both") else epsilon

    def select_action(state):
        if rng.random() < (1 - get_epsilon() if bug == "exploration" else get_epsilon()):
            return rng.choice(q.actions[:-1] if bug == "unexplored-action" else q.actions)
        row = q.get_row(state)
        greedy = [action for action in q.actions if row[action] == (min if bug == "argmin" else max)(row)]
        return rng.choice(greedy) if ties == "random" else greedy[0]

    def update_table(step, state, action, reward, next_state, next_action, terminated, truncated):
        nonlocal first_bug_step
        row, before = q.get_row(next_state), q.get_row(state)[action]
        expectation = (1 - get_epsilon()) * max(row) + get_epsilon() * sum(row) / len(row)
        bootstrap = {"sarsa": row[next_action], "q-learning": max(row), "expected-sarsa": expectation}[rule]
        correct_target = reward + gamma * bootstrap * (not terminated)
        is_terminal = {"time-limit": terminated or truncated, "past-end": False}.get(bug, terminated)
        target = reward + gamma * (max(row) if bug == "max" else bootstrap) * (not is_terminal)
        target = before if bug == "end-not-learned" and terminated else target
        visit_counts[pair := (np.asarray(state).tobytes(), action)] += 1
        schedules = {"visits": 1 / visit_counts[pair], "steps": alpha * 0.999**step}
        rate = alpha * 0.98**episode if decay in ("alpha", "both") else schedules.get(decay, alpha)
        if bug == "wrong-entry":
            state, action = [(next_state, next_action), (state, next_action), (next_state, action)][seed % 3]
            before = q.get_row(state)[action]
        # The two algebraically equal forms round differently.
        after = (1 - rate) * before + rate * target if seed % 2 else before + rate * (target - before)
        q.set_value(state, action, after)
        if abs(target - correct_target) > 1e-9 and not (bug == "max" and truncated):
            first_bug_step = first_bug_step or step

    state, _ = env.reset(seed=seed)
    action = select_action(state)
    while step_count < steps:
        next_state, reward, terminated, truncated, _ = env.step(action)
        step_count, done = step_count + 1, terminated or truncated
        next_action = select_action(state if bug == "old-state" else next_state)
        pending.append((step_count, state, action, reward, next_state, next_action, terminated, truncated))
        while len(pending) > (timing == "always-delayed" or (timing == "delayed" and not done)):
            update_table(*pending.pop(0))
        if done:
            episode += 1
            if evaluation_interval and episode % evaluation_interval == 0 and not pending:
                (state, _), done = env.reset(), False
                while not done:
                    state, _, *end_flags, _ = env.step(int(np.argmax(q.get_row(state))))
                    done = any(end_flags)
            if bug == "table-reset":
                q.reset_values()
            next_state, _ = env.reset()
        resamples = done or bug == "redrawn" or (rule != "sarsa" and bug != "old-state")
        action = select_action(next_state) if resamples else next_action
        if bug == "redrawn" and not done and step_count < steps:
            row = q.get_row(next_state)
            if not np.array_equal(next_state, state) and abs(row[action] - row[next_action]) > 1e-9:
                first_bug_step = first_bug_step or step_count
        state = next_state
    return env, first_bug_step
