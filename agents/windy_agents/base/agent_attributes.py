"""The attributes that every agent has, and the check that a write to one takes effect or raises."""

import inspect
from abc import ABC, abstractmethod
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np

from windy_agents.core.exploration import Exploration
from windy_agents.core.settings import Settings, build_signature, get_own_parameters
from windy_agents.core.source_files import is_built_in
from windy_agents.core.training_state import EPSILON, STEP_SIZE, TOTAL_RETURN, History
from windy_agents.core.write_guards import CHANGE_SETTING_HINT
from windy_agents.storage.serialization import Snapshot
from windy_agents.training.trainer_protocol import TrainerProtocol
from windy_agents.values.spaces import Observation
from windy_grid_gym.envs.wrapper_inspection import is_observation_wrapper, list_layers

# The constructor reads these once, so a later write would have no effect.
CONSTRUCTION_ATTRIBUTES = frozenset(
    {"env", "n_actions", "encoding", "choose_early", "on_policy", "multistep", "uses_network"}
)


class AgentAttributes(ABC):
    """An agent's settings, counters and values, as read-only properties.

    Attributes:
        own_settings: The names of the settings that the subclass's constructors add to `Settings`.
        unsaved_settings: Constructor keywords that are not stored, and must be passed to `load` again.
    """

    uses_network = False
    max_learning_rate = 1.0
    unsaved_settings: ClassVar[tuple[str, ...]] = ()
    own_settings: ClassVar[tuple[str, ...]] = ()
    __signature__: ClassVar[inspect.Signature]
    _env_parameter: ClassVar[str] = "env"  # the name of the constructor's first parameter

    # A subclass's constructor sets these. Setting the snapshot ends construction.
    env: Any
    n_actions: int
    _trainer: TrainerProtocol
    _settings: Any
    _initial_snapshot: Snapshot

    def __init_subclass__(cls) -> None:
        cls.own_settings = tuple(get_own_parameters(cls))
        cls.__signature__ = build_signature(cls, cls._env_parameter)

    @abstractmethod
    def action_values(self, observation: Observation) -> np.ndarray:
        """Return the learned value of each action, for one observation or a batch."""

    @property
    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """The effective settings, read-only."""

    @property
    def _is_constructed(self) -> bool:
        return "_initial_snapshot" in vars(self)

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_") and self._is_constructed:
            self._check_attribute_write(name, value)
        super().__setattr__(name, value)

    def _check_attribute_write(self, name: str, value: object) -> None:
        agent_name = type(self).__name__
        class_attribute = getattr(type(self), name, None)
        if name in self.own_settings or name in Settings.__annotations__:
            raise AttributeError(f"{name} is fixed after construction; {CHANGE_SETTING_HINT}")
        if name in CONSTRUCTION_ATTRIBUTES or (isinstance(class_attribute, property) and not class_attribute.fset):
            if name in vars(self) and vars(self)[name] is value:  # as in a subclass that repeats `self.env = env`
                return
            hint = "; use set_env(env)" if name == "env" else ""
            raise AttributeError(f"{agent_name}.{name} is read-only{hint}")
        # A user's subclass may have any attribute. On a built-in class, only replacing a method has an effect.
        if is_built_in(type(self)) and not callable(class_attribute):
            raise AttributeError(
                f"{agent_name} has no writable attribute {name!r}. Its settings ({', '.join(self.settings)}) are fixed "
                "after construction; to add attributes, subclass it"
            )

    @property
    def exploration(self) -> Exploration:
        """The agent's copy of its exploration strategy."""
        return self._trainer.exploration

    @property
    def seed(self) -> int:
        """The seed of the run, also where it was drawn at random."""
        return self._trainer.seed

    @property
    def gamma(self) -> float:
        """The discount factor."""
        return self._settings["gamma"]

    @property
    def initial_q(self) -> float:
        """The value of every action before learning."""
        return self._settings["initial_q"]

    @property
    def budget(self) -> int:
        """The number of steps that `learn()` takes, and over which schedules decay."""
        return self._settings["budget"]

    @property
    def use_action_mask(self) -> bool:
        """Whether learning is restricted to the actions that `info["action_mask"]` allows."""
        return self._settings.get("use_action_mask", False)

    @property
    def steps_left(self) -> int:
        """The steps that `learn()` would take: the rest of the budget, or at its end another full budget."""
        return self.budget - (self.num_timesteps - self._trainer.schedule_start[0]) % self.budget

    @property
    def epsilon(self) -> float:
        """The exploration rate at the next step; for `Softmax`, the temperature."""
        return float(self._trainer.training_state.counters[EPSILON])

    @property
    def learning_rate(self) -> float:
        """The step size at the next step."""
        return float(self._trainer.training_state.counters[STEP_SIZE])

    @property
    def compiled(self) -> bool:
        """Whether learning runs as machine code, without calling the env."""
        return self._trainer.why_not_compiled is None

    @property
    def why_not_compiled(self) -> str | None:
        """The reason that `compiled` is False, or None."""
        return self._trainer.why_not_compiled

    @property
    def num_timesteps(self) -> int:
        """The number of steps so far."""
        return self._trainer.counts[0]

    @property
    def num_episodes(self) -> int:
        """The number of finished episodes."""
        return self._trainer.counts[1]

    @property
    def history(self) -> History:
        """The returns and lengths of finished episodes, read-only."""
        returns, lengths, dropped = self._trainer.training_state.get_history()
        return History(make_read_only(returns), make_read_only(lengths), dropped)

    @property
    def total_return(self) -> float:
        """The sum of the returns of all finished episodes."""
        return float(self._trainer.training_state.counters[TOTAL_RETURN])

    @property
    def q(self) -> np.ndarray:
        """The `[state, action]` values of every Discrete observation, or of every state of a gridworld, read-only."""
        env, grid = self._trainer.source.env, self._trainer.source.grid
        space = env.observation_space
        if isinstance(space, gym.spaces.Discrete):
            return make_read_only(self.action_values(space.start + np.arange(space.n)))
        if grid and not grid.layouts and not any(map(is_observation_wrapper, list_layers(env))):
            return make_read_only(self.action_values(grid.observations.table[: grid.world.model.n_states]))
        raise AttributeError(f"q needs an enumerable observation space, got {space}; use action_values(observations)")

    @property
    def position(self) -> int | None:
        """On a single gridworld, the index of the current state."""
        return None

    def get_env(self) -> Any:
        """Return `env`, as Stable-Baselines3's method of this name does."""
        return self.env

    def __repr__(self) -> str:
        if not self._is_constructed:
            return super().__repr__()
        counts = f"{self.num_timesteps:,} steps, {self.num_episodes:,} episodes"
        return f"<{type(self).__name__}, seed {self.seed}: {counts}>"


def make_read_only(array: np.ndarray) -> np.ndarray:
    """Mark a copy of the agent's state as read-only, so that a write to it raises instead of being lost."""
    array.flags.writeable = False
    return array
