"""Rebuild an agent from its file: find its class, check the env, call the constructor and restore its state."""

import zipfile
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from windy_agents.core.exploration import Exploration
from windy_agents.core.parts import walk_parts
from windy_agents.core.settings import get_own_parameters, list_setting_parameters
from windy_agents.core.unused_settings import UnusedSettingError
from windy_agents.storage import archive, env_description, migrations, serialization
from windy_agents.storage.archive import AgentFileError
from windy_agents.training.trainer_protocol import TrainerProtocol
from windy_grid_gym import validation

VARIABLE_LENGTH_KEYS = ("tally.returns", "tally.lengths")
COMPILED_NETWORK_KEYS = ("learner.q.last_live", "learner.q.order")  # absent from a file of the plain network
REPLACEABLE_PARTS = ("exploration", "patience")  # a keyword of `load` may add these, so the file may lack their arrays


class AgentLoader:
    """An open file, and the `keywords` of `load`, which take precedence over its settings."""

    def __init__(self, path: archive.Path, zip_file: zipfile.ZipFile, keywords: Mapping[str, Any]) -> None:
        self.path = path
        self.zip_file = zip_file
        self.keywords = keywords
        self.header = archive.read_header(path)

    def find_agent_class[A](self, requested_class: type[A], base_class: type) -> type[A]:
        """Return the saved class or `requested_class`, whichever is the subclass of the other."""
        if requested_class.__name__ == self.header["agent"]:
            return requested_class
        saved_class: type[A] = serialization.find_class(base_class, self.header["agent"], self.header["module"])
        if issubclass(saved_class, requested_class):
            return saved_class
        if issubclass(requested_class, saved_class):
            return requested_class
        raise AgentFileError(
            f"{self.path} holds a {saved_class.__name__}, not a {requested_class.__name__}; use Agent.load"
        )

    def check_env(self, env: gym.Env, transfer: bool) -> bool:
        """Return whether the agent learned on `env`. Raise if it cannot be loaded for `env`."""
        description = self.header["env"]
        if mismatch := env_description.find_env_mismatch(description, env_description.describe_env(env)):
            raise AgentFileError(f"{self.path} {mismatch}")
        is_same_env = env_description.is_same_env(description, env)
        if not (is_same_env or transfer):
            training_env = env_description.describe_training_env(description, env)
            raise AgentFileError(
                f"{self.path} learned on {training_env}; to use it on this env, pass transfer=True or --transfer"
            )
        return is_same_env

    def create_agent[A](self, agent_class: type[A], env: object, env_settings: Mapping[str, Any]) -> A:
        """Call the constructor with those stored settings that it accepts."""
        settings = self._decode_settings() | dict(env_settings)
        parameters = list_setting_parameters(agent_class.__init__)
        parameter_names = {parameter.name for parameter in parameters}
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
            settings = {name: value for name, value in settings.items() if name in parameter_names}

        def construct_agent(names: list[str]) -> A:
            constructor: Callable[..., A] = agent_class
            return constructor(env, **{name: settings[name] for name in names} | dict(self.keywords))

        own_parameters = get_own_parameters(agent_class)
        names = [name for name in own_parameters if name in settings]
        names += [name for name in settings if name not in own_parameters]
        try:
            return _construct_without_unused(construct_agent, names)
        except TypeError:
            # A subclass that calls `super().__init__(env, n=3, **settings)` rejects `n`, which no signature shows.
            required_names = [name for name in names if name in parameter_names]
            names.sort(key=lambda name: name not in own_parameters or _has_default(own_parameters[name]))
            return _construct_without_unused(
                construct_agent, _find_accepted_names(construct_agent, required_names, names)
            )

    def _decode_settings(self) -> dict[str, Any]:
        for name in self.header["needs"]:
            if self.keywords.get(name) is None:
                raise AgentFileError(f"{self.path} does not contain its {name}, so it must be loaded with {name}=")
        if self.keywords.get("network") is not None and "network" not in self.header["needs"]:
            raise AgentFileError(f"{self.path} contains the built-in network, so it must be loaded without network=")
        stored = {"seed": self.header["seed"]} | self.header["settings"]
        settings = {
            name: serialization.decode_value(data) for name, data in stored.items() if name not in self.keywords
        }
        exploration = self.keywords.get("exploration")
        if isinstance(exploration, Exploration) and exploration.schedule() is not None:
            settings.pop("epsilon", None)
        return settings

    def restore_trainer(self, trainer: TrainerProtocol, is_same_env: bool) -> None:
        """Copy the stored state into the parts of a new agent's `trainer`."""
        parts = {path: part for path, part in trainer.parts.items() if is_same_env or part is not trainer.source}
        initial_arrays = archive.collect_arrays(parts)
        stored = archive.read_arrays(self.zip_file, 20 * sum(array.nbytes for array in initial_arrays.values()) + 2**28)
        stored = migrations.migrate_arrays(self.header, stored, initial_arrays, trainer.learner)
        attributes = self.header["attributes"]
        for path, part in list(walk_parts(parts)):
            arrays = {}
            for key, initial in part.get_arrays().items():
                full_key = f"{path}.{key}"
                if full_key in attributes or (path.startswith(REPLACEABLE_PARTS) and full_key not in stored):
                    arrays[key] = initial
                elif full_key in stored or full_key not in COMPILED_NETWORK_KEYS:
                    arrays[key] = _validate_array(full_key, stored, initial)
            part.restore(arrays)
            for full_key, data in attributes.items():
                owner_path, _, key = full_key.rpartition(".")
                if owner_path == path:
                    name = part.get_attribute_name(key)
                    vars(part)[name] = serialization.decode_value(data, vars(part).get(name))
        trainer.schedule_start = (
            validation.validate_int("origin", self.header["origin"], 0, trainer.counts[0]),
            validation.validate_int("origin_episode", self.header["origin_episode"], 0, trainer.counts[1]),
        )
        if "seed" not in self.keywords:
            trainer.seed = validation.validate_int("seed", self.header["seed"], 0, 2**63)
        if not is_same_env:
            trainer.restart_schedules()
        trainer.update_rates()
        trainer.set_parts(
            trainer.exploration, trainer.learner
        )  # the compiled loop is bound to their previous attributes


def _construct_without_unused[A](construct_agent: Callable[[list[str]], A], names: list[str]) -> A:
    """Formats 1 to 3 store settings that had no effect, which constructors now reject."""
    try:
        return construct_agent(names)
    except UnusedSettingError as error:
        if error.setting_name not in names:
            raise
        return _construct_without_unused(construct_agent, [name for name in names if name != error.setting_name])


def _find_accepted_names(
    construct_agent: Callable[[list[str]], object], accepted_names: list[str], candidates: list[str]
) -> list[str]:
    """Extend `accepted_names` by each of `candidates` that the constructor takes without a TypeError."""
    for name in candidates:
        try:
            construct_agent([*accepted_names, name])
        except TypeError:
            continue
        except ValueError:
            pass  # the keyword was bound; its value may depend on a later candidate
        accepted_names = [*accepted_names, name]
    return accepted_names


def _has_default(parameter: Any) -> bool:
    return parameter.default is not parameter.empty


def _validate_array(key: str, stored: Mapping[str, np.ndarray], initial: np.ndarray) -> np.ndarray:
    if key not in stored:
        raise ValueError(f"it lacks the array {key}")
    array = stored[key]
    if array.dtype != initial.dtype or (array.shape != initial.shape and key not in VARIABLE_LENGTH_KEYS):
        raise ValueError(f"{key} must be {initial.dtype} {initial.shape}, got {array.dtype} {array.shape}")
    if archive.has_invalid_numbers(key, array):
        raise ValueError(f"{key} is not finite")
    return array
