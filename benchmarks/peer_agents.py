"""Our agents' algorithms in JAX, each as one `lax.scan` that returns its greedy actions. peer_server.py times them.

They step with our world's tables, and take two shortcuts: ties go to the first action, and an episode's first action
is chosen before the last update of the previous episode.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
lazy import optax

from peer_envs import Rollout

# The constants of windy_agents/values.
SECOND_MOMENT_DECAY = 0.999
ERROR_RMS_DECAY = 0.9998
OUTPUT_MAGNITUDE = 6
HIDDEN_BIAS_RANGE = 3


class World:
    def __init__(self, next_state: list, reward: list, terminal: list, features: list, start: int) -> None:
        self.next_state = jnp.array(next_state)
        self.reward = jnp.array(reward)
        self.terminal = jnp.array(terminal)
        self.features = jnp.array(features)
        self.start = jnp.int32(start)
        self.action_count = len(next_state[0])

    def step(self, state: Array, action: Array) -> tuple[Array, Array, Array]:
        """Return the next state, the reward and whether the episode terminated, in which case it resets."""
        next_state = self.next_state[state, action]
        terminated = self.terminal[next_state]
        return jnp.where(terminated, self.start, next_state), self.reward[next_state], terminated


def choose_action(values: Array, uniform: Array, epsilon: Array | float) -> Array:
    """Epsilon-greedy, with one uniform sample for both the decision to explore and the random action."""
    return jnp.where(uniform < epsilon, (uniform / epsilon * len(values)).astype(int), values.argmax())


def make_tabular_sarsa(world: World) -> Rollout:
    """SARSA with the settings of Example 6.5."""

    def update(carry: Any, uniform: Array) -> tuple[Any, None]:
        q, state, action = carry
        next_state, reward, terminated = world.step(state, action)
        next_action = choose_action(q[next_state], uniform, 0.1)
        td_error = reward + jnp.where(terminated, 0, q[next_state, next_action]) - q[state, action]
        return (q.at[state, action].add(0.5 * td_error), next_state, next_action), None

    def train_agent(key: Array, steps: int, unroll: int) -> Array:
        initial_carry = jnp.zeros(world.next_state.shape), world.start, jnp.int32(0)
        (q, *_), _ = jax.lax.scan(update, initial_carry, jax.random.uniform(key, (steps,)), unroll=unroll)
        return q.argmax(axis=1)

    return train_agent


def make_rlcode_sarsa(world: World) -> Rollout:
    """Deep SARSA with two hidden layers of 30 units, Adam, and a constant epsilon."""
    optimizer = optax.adam(1e-3)
    shapes = [(world.features.shape[1], 30), (30, 30), (30, world.action_count)]

    def forward(layers: Any, x: Array) -> Array:
        for weights, biases in layers[:-1]:
            x = jax.nn.relu(x @ weights + biases)
        return x @ layers[-1][0] + layers[-1][1]

    def update(carry: Any, uniform: Array) -> tuple[Any, None]:
        layers, optimizer_state, state, action = carry
        next_state, reward, terminated = world.step(state, action)
        next_values = forward(layers, world.features[next_state])
        next_action = choose_action(next_values, uniform, 0.1)
        target = reward + jnp.where(terminated, 0, 0.99 * next_values[next_action])
        gradients = jax.grad(lambda layers: (forward(layers, world.features[state])[action] - target) ** 2)(layers)
        updates, optimizer_state = optimizer.update(gradients, optimizer_state)
        return (optax.apply_updates(layers, updates), optimizer_state, next_state, next_action), None

    def train_agent(key: Array, steps: int, unroll: int) -> Array:
        key, *layer_keys = jax.random.split(key, 4)
        layers = [
            (jax.nn.initializers.he_uniform()(layer_key, shape), jnp.zeros(shape[1]))
            for layer_key, shape in zip(layer_keys, shapes, strict=True)
        ]
        layers[-1] = jnp.zeros(shapes[-1]), layers[-1][1]
        initial_carry = layers, optimizer.init(layers), world.start, jnp.int32(0)
        (layers, *_), _ = jax.lax.scan(update, initial_carry, jax.random.uniform(key, (steps,)), unroll=unroll)
        return forward(layers, world.features).argmax(axis=1)

    return train_agent


def make_deep_sarsa(
    world: World,
    width: int,
    gamma: float,
    initial_q: float,
    epsilon: list,
    learning_rate: list,
    td_error_clip: float,
    replay: int,
    memory: int,
) -> Rollout:
    """`DeepSarsa` with one hidden layer of `width` units.

    It has running normalization, layer norm, the expected target, TD-error clipping and the intentional optimizer.
    `epsilon` decays linearly between its two values, and `learning_rate` exponentially.
    """
    input_size = world.features.shape[1]
    mean_weights = jnp.full(width, 1 / width)

    def forward(parameters: Any, x: Array) -> Array:
        hidden_weights, hidden_biases, output_weights, output_biases = parameters
        preactivations = x @ hidden_weights + hidden_biases
        preactivations -= (preactivations @ mean_weights)[..., None]
        hidden = jax.nn.relu(preactivations * jax.lax.rsqrt((preactivations**2 @ mean_weights)[..., None] + 1e-5))
        return hidden @ output_weights.T + output_biases

    def normalize(x: Array, mean: Array, square_sum: Array, count: Array | int) -> Array:
        return ((x - mean) * jnp.where(square_sum > 0, jax.lax.rsqrt(square_sum / count), 0)).clip(-10, 10)

    def update(carry: Any, step_inputs: Any) -> tuple[Any, None]:
        parameters, second_moments, scale, error_square_sum, mean, square_sum, buffer, state, action = carry
        count, uniform, buffer_rows, epsilon, learning_rate, moment_correction, error_correction = step_inputs
        next_state, reward, terminated = world.step(state, action)
        x, next_x = world.features[state], world.features[next_state]
        actions = action
        discount = gamma * ~terminated
        deviation = x - mean
        mean += deviation / count
        square_sum += deviation * (x - mean)
        if replay:
            buffer = buffer.at[buffer_rows[0]].set(jnp.hstack([x, next_x, action, reward, discount]))
            x, next_x, scalars = jnp.split(buffer[buffer_rows], [input_size, 2 * input_size], axis=1)
            actions, reward, discount = scalars.T

        next_values = scale * forward(parameters, normalize(next_x, mean, square_sum, count))
        next_action = choose_action(next_values[0] if replay else next_values, uniform, epsilon)
        target = reward + discount * ((1 - epsilon) * next_values.max(axis=-1) + epsilon * next_values.mean(axis=-1))
        outputs, backward = jax.vjp(partial(forward, x=normalize(x, mean, square_sum, count)), parameters)
        action_mask = actions[..., None] == jnp.arange(world.action_count)
        max_target = abs(target).max()
        next_scale = jnp.where(max_target > 2 * OUTPUT_MAGNITUDE * scale, max_target / OUTPUT_MAGNITUDE, scale)
        errors = action_mask * (target[..., None] - scale * outputs) / next_scale
        error_norm = jnp.sqrt((errors**2).sum())
        (gradients,) = backward(errors / (error_norm + 1e-30))
        if td_error_clip:  # the running RMS is in units of reward, and includes the current error
            error_square_sum = ERROR_RMS_DECAY * error_square_sum + (error_norm * next_scale) ** 2
            error_rms = jnp.sqrt(error_correction * error_square_sum)
            error_norm = jnp.minimum(error_norm, td_error_clip * error_rms / next_scale)

        second_moments = jax.tree.map(lambda v, g: SECOND_MOMENT_DECAY * v + g**2, second_moments, gradients)
        directions = jax.tree.map(lambda v, g: g / (jnp.sqrt(moment_correction * v) + 1e-8), second_moments, gradients)
        step_size = learning_rate * error_norm / (sum(map(jnp.vdot, directions, gradients, strict=True)) + 1e-30)
        rescalings = 1, 1, scale / next_scale, scale / next_scale  # preserve the values when the scale changes
        parameters = tuple(
            rescaling * parameter + step_size * direction
            for rescaling, parameter, direction in zip(rescalings, parameters, directions, strict=True)
        )
        statistics = next_scale, error_square_sum, mean, square_sum
        return (parameters, second_moments, *statistics, buffer, next_state, next_action), None

    def train_agent(key: Array, steps: int, unroll: int) -> Array:
        weight_key, bias_key, replay_key, action_key = jax.random.split(key, 4)
        scale = abs(initial_q) / OUTPUT_MAGNITUDE
        capacity = min(memory, steps) if replay else 0
        parameters = (
            jax.nn.initializers.he_uniform()(weight_key, (input_size, width)),
            jax.random.uniform(bias_key, (width,), minval=-HIDDEN_BIAS_RANGE, maxval=HIDDEN_BIAS_RANGE),
            jnp.zeros((world.action_count, width)),
            jnp.full(world.action_count, initial_q / scale, jnp.float32),
        )
        counts = jnp.arange(1, steps + 1)
        buffer_rows = None
        if replay:  # the newest transition, then `replay` samples
            samples = jax.random.uniform(replay_key, (steps, replay)) * counts.clip(max=capacity)[:, None]
            buffer_rows = jnp.column_stack([(counts - 1) % capacity, samples.astype(int)])
        step_inputs = (
            counts,
            jax.random.uniform(action_key, (steps,)),
            buffer_rows,
            jnp.linspace(*epsilon, steps),
            jnp.geomspace(*learning_rate, steps),
            *((1 - decay) / (1 - decay**counts) for decay in (SECOND_MOMENT_DECAY, ERROR_RMS_DECAY)),
        )
        statistics = jnp.float32(scale), jnp.float32(0), *jnp.zeros((2, input_size))
        second_moments = jax.tree.map(jnp.zeros_like, parameters)
        buffer = jnp.zeros((capacity, 2 * input_size + 3))
        initial_carry = parameters, second_moments, *statistics, buffer, world.start, jnp.int32(0)
        (parameters, _, _, _, mean, square_sum, *_), _ = jax.lax.scan(update, initial_carry, step_inputs, unroll=unroll)
        return forward(parameters, normalize(world.features, mean, square_sum, steps)).argmax(axis=1)

    return train_agent
