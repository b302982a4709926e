"""`VectorDeepSarsa`'s update in JAX, with its env in the same `lax.scan`. peer_server.py times it.

It takes shortcuts that save time: constant rates, no running scales, and no bootstrap after truncation.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
lazy import gymnax
lazy import optax
lazy from flax import linen

from peer_agents import World, choose_action
from peer_envs import Rollout

EPSILON, LEARNING_RATE, MAX_GRADIENT_NORM, SHARED_OUTPUT_GAIN = 0.1, 1e-3, 10.0, 10.0


def make_env_functions(world: World | None) -> tuple[Callable[..., Any], Callable[..., Any], int]:
    """Return `reset` and `step` with gymnax's signatures, and the number of actions. Without `world`, CartPole's."""
    if world is None:
        env, _ = gymnax.make("CartPole-v1")
        return env.reset, lambda *arguments: env.step(*arguments)[:4], env.num_actions

    def step_world(_key: Array, state: Array, action: Array) -> tuple[Array, ...]:
        state, reward, terminated = world.step(state, action)
        return world.features[state], state, reward, terminated

    return lambda _key: (world.features[world.start], world.start), step_world, world.action_count


def make_network(hidden: list[int], action_count: int) -> Any:
    layers: list[Any] = [lambda x: x.astype(jnp.float32).reshape(len(x), -1)]
    for width in hidden:
        layers += [linen.Dense(width), linen.LayerNorm(), jax.nn.relu]
    layers += [linen.Dense(action_count + 1), lambda x: x[:, :-1] + SHARED_OUTPUT_GAIN * x[:, -1:]]
    return linen.Sequential(layers)


def make_vector_sarsa(
    hidden: list[int],
    num_envs: int,
    rollout_steps: int,
    minibatch_count: int,
    epoch_count: int,
    gamma: float,
    trace_decay: float,
    world: World | None = None,
) -> Rollout:
    reset_env, step_env, action_count = make_env_functions(world)
    network = make_network(hidden, action_count)
    optimizer = optax.chain(optax.clip_by_global_norm(MAX_GRADIENT_NORM), optax.adam(LEARNING_RATE))

    def collect_step(carry: Any, key: Array) -> tuple[Any, Any]:
        parameters, observations, states = carry
        values = network.apply(parameters, observations)
        actions = jax.vmap(choose_action, (0, 0, None))(values, jax.random.uniform(key, (num_envs,)), EPSILON)
        next_observations, states, rewards, done = jax.vmap(step_env)(jax.random.split(key, num_envs), states, actions)
        state_values = (1 - EPSILON) * values.max(axis=1) + EPSILON * values.mean(axis=1)
        row = observations, actions, rewards, gamma * ~done, state_values, values[jnp.arange(num_envs), actions]
        return (parameters, next_observations, states), row

    def step_backwards(next_target: Array, row: Any) -> tuple[Array, Array]:
        reward, discount, state_value, action_value = row
        lambda_return = reward + discount * next_target
        return state_value + trace_decay * (lambda_return - action_value), lambda_return

    def compute_loss(parameters: Any, observations: Array, actions: Array, targets: Array) -> Array:
        return (
            0.5 * ((network.apply(parameters, observations)[jnp.arange(len(actions)), actions] - targets) ** 2).mean()
        )

    def learn_from_rollout(carry: Any, key: Array) -> tuple[Any, None]:
        *carry, optimizer_state = carry
        carry, (observations, actions, *columns) = jax.lax.scan(
            collect_step, tuple(carry), jax.random.split(key, rollout_steps)
        )
        parameters, last_observations, states = carry
        last_values = network.apply(parameters, last_observations).max(axis=1)
        _, targets = jax.lax.scan(step_backwards, last_values, columns, reverse=True)
        batch = [array.reshape(-1, *array.shape[2:]) for array in (observations, actions, targets)]
        orders = jax.random.permutation(key, jnp.tile(jnp.arange(targets.size), (epoch_count, 1)), 1, independent=True)

        def take_gradient_step(carry: Any, indices: Array) -> tuple[Any, None]:
            parameters, optimizer_state = carry
            gradients = jax.grad(compute_loss)(parameters, *(array[indices] for array in batch))
            updates, optimizer_state = optimizer.update(gradients, optimizer_state)
            return (optax.apply_updates(parameters, updates), optimizer_state), None

        minibatches = orders.reshape(epoch_count * minibatch_count, -1)
        (parameters, optimizer_state), _ = jax.lax.scan(take_gradient_step, (parameters, optimizer_state), minibatches)
        return (parameters, last_observations, states, optimizer_state), None

    def train_agent(key: Array, steps: int, unroll: int) -> Array:
        observations, states = jax.vmap(reset_env)(jax.random.split(key, num_envs))
        parameters = network.init(key, observations)
        keys = jax.random.split(key, steps // (num_envs * rollout_steps))
        carry = parameters, observations, states, optimizer.init(parameters)
        (parameters, observations, *_), _ = jax.lax.scan(learn_from_rollout, carry, keys, unroll=unroll)
        return network.apply(parameters, observations[:1])

    return train_agent
