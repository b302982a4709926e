"""Serialize a run's final agent, with the arguments that rebuild its env.

Our agents and Stable-Baselines3's models are stored in their own formats, beside a JSON manifest. Whatever those
cannot hold, such as a wrapped env or a user's class, goes into a pickle.
"""

import io
import json
import pickle
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import cloudpickle
import gymnasium as gym

from windy_agents.algorithms.catalog import get_agent_class, is_stable_baselines
from windy_agents.base.base_agent import BaseAgent
from windy_agents.core.fingerprint import is_installed
from windy_agents.experiments.series import AgentFiles
from windy_agents.storage.archive import read_header
from windy_grid_gym.envs.factory import make_env
from windy_grid_gym.envs.wrapper_inspection import get_loaded_classes
from windy_grid_gym.evaluation.task import list_observation_wrappers

SUFFIXES = ("npz", "zip", "pkl", "json")


def serialize_agent(agent: Any, make_arguments: dict[str, Any] | None) -> AgentFiles:
    """Return the content of each file by suffix. `make_arguments` is as in `EnvConfig`."""
    agent_type = type(agent)
    files: dict[str, bytes] = {}
    objects: dict[str, Any] = {}
    if isinstance(agent, BaseAgent):
        with tempfile.TemporaryDirectory() as directory:
            agent.save(path := Path(directory, "agent.npz"))
            files["npz"] = path.read_bytes()
            if names := read_header(path)["needs"]:
                objects["keywords"] = {name: agent.settings.get(name) or getattr(agent, name) for name in names}
    elif is_stable_baselines(agent_type):
        agent.save(buffer := io.BytesIO())
        files["zip"] = buffer.getvalue()
    else:
        return {"pkl": cloudpickle.dumps({"agent": agent}), "json": b"{}"}

    manifest: dict[str, Any] = {}
    if is_installed(agent_type):
        manifest["class"] = f"{agent_type.__module__}:{agent_type.__name__}"
    else:
        objects["class"] = agent_type
    if make_arguments and not list_observation_wrappers(agent.get_env()):
        manifest["env"] = make_arguments
    else:
        with suppress(TypeError, pickle.PicklingError):  # `deserialize_agent` then asks for the env
            objects["env"] = cloudpickle.dumps(_split_normalizer(agent.get_env()))
    if objects:
        files["pkl"] = cloudpickle.dumps(objects)
    return files | {"json": json.dumps(manifest).encode()}


def deserialize_agent(files: AgentFiles, env: gym.Env | None = None) -> Any:
    """Rebuild an agent, on `env` or else on a copy of its training env."""
    manifest = json.loads(files["json"])
    objects = pickle.loads(files["pkl"]) if "pkl" in files else {}
    if "agent" in objects:
        if env is not None:
            raise ValueError(
                f"training_env must be None for {type(objects['agent']).__name__}, whose pickle has its env"
            )
        return objects["agent"]
    if env is None:
        env = _restore_env(manifest, objects)
    agent_type = objects.get("class") or get_agent_class(manifest["class"])
    if "zip" in files:
        return agent_type.load(io.BytesIO(files["zip"]), env, device="cpu")
    with tempfile.TemporaryDirectory() as directory:
        (path := Path(directory, "agent.npz")).write_bytes(files["npz"])
        return agent_type.load(path, env, **objects.get("keywords", {}))


def _split_normalizer(env: Any) -> tuple[Any, Any]:
    """Return the env and the env that it wraps, if it is a `VecNormalize`, whose pickle omits that."""
    is_normalizer = isinstance(env, get_loaded_classes("stable_baselines3.common.vec_env", "VecNormalize"))
    return env, env.venv if is_normalizer else None


def _restore_env(manifest: dict[str, Any], objects: dict[str, Any]) -> Any:
    if "env" in manifest:
        return make_env(manifest["env"]["id"], **manifest["env"]["kwargs"])
    if "env" not in objects:
        raise ValueError("this agent's env could not be pickled; pass it to load_agent as training_env=")
    env, wrapped_env = pickle.loads(objects["env"])
    if wrapped_env is not None:
        env.set_venv(wrapped_env)
    return env
