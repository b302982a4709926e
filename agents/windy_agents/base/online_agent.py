"""The base of the agents that learn from one env, one step at a time. It builds the parts that `Trainer` runs."""

from abc import abstractmethod
from copy import deepcopy
from typing import Any, Self, Unpack

import gymnasium as gym
import numpy as np

from windy_agents.base.agent_attributes import make_read_only
from windy_agents.base.arguments import choose_seed, validate_action_space
from windy_agents.base.base_agent import BaseAgent
from windy_agents.base.prediction import PredictionMixin
from windy_agents.base.tensorboard_logging import Samples
from windy_agents.core.action_masks import ActionMasks, MaskedExploration, NoMasks
from windy_agents.core.exploration import EpsilonGreedy, Exploration
from windy_agents.core.guards import ThreadGuard
from windy_agents.core.loop import LoopConfig
from windy_agents.core.parts import walk_parts
from windy_agents.core.protocols import ActionValues, Learner
from windy_agents.core.rng import Rng
from windy_agents.core.schedules import PerVisit, get_decay_parameters
from windy_agents.core.settings import Settings, validate_settings
from windy_agents.core.source_files import is_built_in
from windy_agents.core.training_state import NEXT_ACTION, UNLIMITED
from windy_agents.core.write_guards import ReadOnlySettings, lock_attributes
from windy_agents.jit import compiler
from windy_agents.storage.env_description import describe_env, find_env_mismatch
from windy_agents.storage.serialization import Snapshot
from windy_agents.training.explanation import RecordingLearner, Update
from windy_agents.training.trainer import Trainer
from windy_agents.values.encoding import Encoding
from windy_grid_gym import validation

MAX_EXPLAINED_STEPS = 1_000_000


class Agent(PredictionMixin):
    """An agent for a Gymnasium env with Discrete actions.

    Defaults are derived from the env, and `agent.settings` shows them. A subclass's own settings are keywords of its
    `__init__`, each stored in the attribute of the same name.

    Args:
        env: The env to learn on.
        seed: Determines the whole run, including the env's randomness. By default it is drawn at random.
        learning_rate: The step size alpha: a number, `Linear`, `Exponential`, or for a table `PerVisit`.
        epsilon: The probability of a random action: a number, `Linear` or `Exponential`.
        exploration: An exploration strategy other than the default, such as `Softmax`.
        gamma: The discount factor.
        initial_q: The value of every action before learning.
        budget: The number of steps that `learn()` takes, and over which schedules decay.
        use_action_mask: Act, and compute targets, over the actions that `info["action_mask"]` allows.
        compiled: "auto" learns on a world's arrays where that is equivalent to stepping the env. True requires that,
            and False always steps the env.

    Raises:
        TypeError: If the env's spaces are not supported.
        ValueError: If a setting is unknown, is out of range, or would have no effect.
    """

    choose_early = True  # choose A' before the update; False has an effect only if the rule does not need A'

    def __init__(self, env: gym.Env, **settings: Unpack[Settings]) -> None:
        agent_name = type(self).__name__
        self.env = env
        self.n_actions = validate_action_space(env, agent_name)
        self._thread_guard = ThreadGuard()
        for name in self.own_settings:
            if not (hasattr(self, name) or name in self.unsaved_settings):
                raise TypeError(f"{agent_name}.__init__ must set self.{name} before it calls super().__init__")
        self.encoding = self.make_encoding()
        overrides = validate_settings(agent_name, settings, self.own_settings, self.max_learning_rate)
        seed = overrides.pop("seed", None)
        compile_mode = overrides.pop("compiled", "auto")
        self._settings = self.get_default_settings(overrides) | overrides
        self._trainer = Trainer(
            self._build_loop_config(overrides),
            self.n_actions,
            compile_mode,
            self.get_timeout_factor(),
            self.use_action_mask,
        )
        self._q = self.make_values()
        self._are_parts_reusable = False
        self._connect_env(env)
        self.restart(seed)
        self._trainer.compile_loop()

    def _build_loop_config(self, overrides: Settings) -> LoopConfig:
        learning_rate, epsilon = self._settings["learning_rate"], self._settings["epsilon"]
        if isinstance(learning_rate, PerVisit) and not self.n_states:
            raise ValueError(f"learning_rate={learning_rate} counts visits, and {type(self).__name__} has no table")
        exploration = self._settings.get("exploration")
        if exploration is not None and (own_schedule := exploration.schedule()) is not None:
            if "epsilon" in overrides:
                raise ValueError(f"epsilon={epsilon} has no effect with exploration={exploration}; drop epsilon")
            epsilon = own_schedule
            del self._settings["epsilon"]
        schedules = get_decay_parameters(epsilon, self.budget), get_decay_parameters(learning_rate, self.budget)
        return LoopConfig(self.gamma, self.choose_early, *schedules)

    def _connect_env(self, env: gym.Env) -> None:
        example_state = 0 if self.n_states else self._q.blank_states(1)[0]
        self._trainer.connect_env(env, self.encoding, example_state)

    # Provided by subclasses

    @abstractmethod
    def make_encoding(self) -> Encoding:
        """Return the encoding of observations as states."""

    @abstractmethod
    def get_default_settings(self, overrides: Settings, /) -> Settings:
        """Return `learning_rate`, `epsilon`, `gamma`, `initial_q` and `budget`, given the caller's `overrides`."""

    @abstractmethod
    def make_values(self) -> ActionValues:
        """Return new action values."""

    @abstractmethod
    def make_learner(self, q: ActionValues) -> Learner:
        """Return a new update rule for the action values `q`. It may use `self.exploration` and `self.rng`."""

    def make_target_policy(self) -> Exploration:
        """Return the policy of an expected target: `exploration`, restricted to allowed actions if masks are used."""
        return MaskedExploration(self.exploration) if self.use_action_mask else self.exploration

    def make_mask_buffer(self, count: int) -> NoMasks:
        """Return a buffer in which a rule can store `count` action masks. It is empty unless masks are used."""
        return ActionMasks(count, self.n_actions) if self.use_action_mask else NoMasks()

    def get_timeout_factor(self) -> float:
        """Return the multiple of the mean episode length at which an episode is truncated, or 0 for none."""
        return 0.0

    @property
    def n_states(self) -> int:
        """The number of rows of the agent's table, or 0 if it has none."""
        return 0

    # Learning

    def restart(self, seed: int | None = None) -> Self:
        """Reset the agent to the state of a new one with the same settings.

        Args:
            seed: The seed of the new run. By default it is drawn at random.

        Returns:
            The agent.
        """
        with self._thread_guard:
            self._trainer.restart(choose_seed(seed))
            self._q.restart(self.seed)
            self._predict_rng = None
            if not self._are_parts_reusable:
                self._build_parts()
        return self

    def _build_parts(self) -> None:
        self._trainer.exploration = exploration = deepcopy(self._settings.get("exploration", EpsilonGreedy()))
        exploration.start(self.n_states, self.n_actions)
        learner = self.make_learner(self._q)
        if not isinstance(learner, Learner):
            raise TypeError(f"make_learner must return a Learner, got {type(learner).__name__}")
        if not isinstance(getattr(learner, "q", None), ActionValues):
            raise TypeError(f"{type(learner).__name__} must store the q that make_learner receives as self.q")
        self._trainer.set_parts(exploration, learner)
        self._initial_snapshot = Snapshot(self._trainer.parts)
        # Rebuilding the parts would dominate the cost of a short run, so `restart` reuses those without state.
        parts = [part for _, part in walk_parts({"exploration": exploration, "learner": learner}, {id(self._q)})]
        self._are_parts_reusable = compiler.are_built_in(parts) and not any(part.get_arrays() for part in parts)

    def set_env(self, env: gym.Env) -> Self:
        """Continue in another env. The values are kept, and the schedules and the budget restart.

        Args:
            env: An env with the same observation space and action space.

        Returns:
            The agent.

        Raises:
            ValueError: If the spaces differ, or if `compiled=True` cannot be met on `env`.
        """
        validate_action_space(env, "set_env")
        if mismatch := find_env_mismatch(describe_env(self.env), describe_env(env)):
            raise ValueError(f"this agent {mismatch}")
        with self._thread_guard:
            previous_source = self._trainer.source
            self._connect_env(env)
            try:
                self._trainer.compile_loop()
            except ValueError:
                self._trainer.source = previous_source
                self._trainer.compile_loop()
                raise
            vars(self)["env"] = env
            self._trainer.restart_schedules()
        return self

    def explain(self, steps: int = 1) -> list[Update]:
        """Learn exactly as `learn(steps)` would, and record each step.

        Args:
            steps: The number of steps, at most 1,000,000.

        Returns:
            An `Update` for each step.

        Raises:
            DivergenceError: If a value becomes NaN or too large.
            ValueError: If `steps` is out of range.
        """
        steps = validation.validate_int("steps", steps, 0, MAX_EXPLAINED_STEPS)
        return self._thread_guard.run_exclusively(self._record_updates, steps)

    def _record_updates(self, step_count: int) -> list[Update]:
        self._trainer.begin_learning()
        recorder = RecordingLearner(self._trainer.source)
        last_step = self.num_timesteps + step_count
        while self.num_timesteps < last_step:
            self._run_chunk(last_step, UNLIMITED, recorder)
        recorder.set_next_action(int(self._trainer.training_state.counters[NEXT_ACTION]))
        return recorder.updates

    def _sample_chunk(self, last_step: int, last_episode: int) -> Samples:
        recorder = RecordingLearner(self._trainer.source)
        self._run_chunk(last_step, last_episode, recorder)
        td_errors = [abs(update.td_error) for update in recorder.updates if update.learned]
        return {"td_error": td_errors, "mean_q": [update.before for update in recorder.updates]}

    @classmethod
    def _get_loadable_class(cls) -> type[BaseAgent]:
        return BaseAgent if cls is Agent else cls  # `Agent.load` opens any saved agent

    # Attributes

    def __setattr__(self, name: str, value: Any) -> None:
        """Let `agent.q = values` fill a table."""
        if name == "q" and self._is_constructed and self.n_states and (table := self.q).flags.writeable:
            table[...] = value
        else:
            super().__setattr__(name, value)

    @property
    def settings(self) -> dict[str, Any]:
        """The effective settings, read-only."""
        if is_built_in(type(exploration := self._settings.get("exploration"))):
            lock_attributes(exploration)
        own_settings = {name: getattr(self, name) for name in self.own_settings if name not in self.unsaved_settings}
        return ReadOnlySettings(self._settings | own_settings)

    @property
    def learner(self) -> Learner:
        """The update rule."""
        return self._trainer.learner

    @property
    def rng(self) -> Rng:
        """The random number generator of the agent's parts."""
        return self._trainer.rng

    @property
    def visits(self) -> np.ndarray:
        """On a gridworld, the number of actions taken in each state, read-only."""
        return make_read_only(self._trainer.source.visits.copy())

    @property
    def position(self) -> int | None:
        """On a gridworld, the index of the current state."""
        return self._trainer.source.position
