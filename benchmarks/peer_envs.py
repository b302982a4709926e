"""The envs of gymnax, XLand-MiniGrid, NAVIX and EnvPool under random actions. peer_server.py times them.

Our actions are sampled before timing starts, so theirs come from a linear congruential generator of negligible cost.
"""

import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
lazy import envpool
lazy import gymnax
lazy import xminigrid
lazy from xminigrid.wrappers import GymAutoResetWrapper

from common import measure_seconds

Rollout = Callable[[Array, int, int], Array]  # (key, steps, unroll factor) -> the output of one batch element


def sample_action(rng_state: Array, action_count: int) -> tuple[Array, Array]:
    rng_state = rng_state * jnp.uint32(1664525) + jnp.uint32(1013904223)
    return rng_state, ((rng_state >> 16) * action_count >> 16).astype(jnp.int32)


def make_gymnax_rollout(env_id: str) -> Rollout:
    env, params = gymnax.make(env_id)

    def run_rollout(key: Array, steps: int, unroll: int) -> Array:
        def step_once(carry: Any, _: None) -> tuple[Any, None]:
            state, rng_state, reward_sum = carry
            rng_state, action = sample_action(rng_state, env.num_actions)
            key = jax.random.wrap_key_data(jnp.stack([rng_state, ~rng_state]))  # cheaper than jax.random.split
            _, state, reward, *_ = env.step(key, state, action, params)
            return (state, rng_state, reward_sum + reward), None

        initial_carry = env.reset(key, params)[1], jax.random.bits(key), jnp.float32(0)
        return jax.lax.scan(step_once, initial_carry, length=steps, unroll=unroll)[0][-1]

    return run_rollout


def make_xland_rollout(env_id: str) -> Rollout:
    env, params = xminigrid.make(env_id)
    env = GymAutoResetWrapper(env)
    return make_view_rollout(partial(env.reset, params), partial(env.step, params), env.num_actions(params))


def make_navix_rollout(env_id: str) -> Rollout:
    # The package's __init__ imports its agents, which need dependencies that are not installed.
    sys.modules["navix"] = sys.modules.get("navix") or module_from_spec(find_spec("navix"))
    observation_function = import_module("navix.observations").categorical_first_person  # its cheapest view
    env = import_module("navix.environments.registry").make(env_id, observation_fn=observation_function)
    return make_view_rollout(env.reset, env.step, len(env.action_set))


def make_view_rollout(reset_env: Callable[..., Any], step_env: Callable[..., Any], action_count: int) -> Rollout:
    """The rollout sums the observations, since the compiler would otherwise eliminate them."""

    def run_rollout(key: Array, steps: int, unroll: int) -> Array:
        def step_once(carry: Any, _: None) -> tuple[Any, None]:
            timestep, rng_state, reward_sum, observation_sum = carry
            rng_state, action = sample_action(rng_state, action_count)
            timestep = step_env(timestep, action)
            return (timestep, rng_state, reward_sum + timestep.reward, observation_sum + timestep.observation), None

        timestep = reset_env(key)
        assert timestep.observation.shape[:2] == (7, 7)
        initial_carry = timestep, jax.random.bits(key), jnp.float32(0), timestep.observation
        _, _, reward_sum, observation_sum = jax.lax.scan(step_once, initial_carry, length=steps, unroll=unroll)[0]
        return reward_sum + observation_sum.sum()

    return run_rollout


def measure_envpool_rate(env_id: str, num_envs: int, steps: int, thread_count: int) -> float:
    # envpool.entry registers every env family, and fails without the Atari and MuJoCo assets.
    sys.modules.setdefault("envpool.entry", ModuleType("envpool.entry"))
    import_module("envpool.toy_text.registration")
    envs = envpool.make_gymnasium(env_id, num_envs=num_envs, num_threads=thread_count)
    envs.reset()
    actions = np.random.default_rng(0).integers(envs.action_space.n, size=(steps, num_envs), dtype=np.int32)
    return actions.size / measure_seconds(lambda: [envs.step(batch) for batch in actions])
