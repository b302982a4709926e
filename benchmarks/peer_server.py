"""Times the peers in their own virtual environment. It answers each JSON line from peers.py with a JSON line."""

import json
import math
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

import peer_agents
import peer_envs
import peer_vector_agent
from common import measure_seconds
from peer_envs import Rollout

JOBS: dict[str, Callable[..., Rollout]] = {
    "gymnax": peer_envs.make_gymnax_rollout,
    "xland": peer_envs.make_xland_rollout,
    "navix": peer_envs.make_navix_rollout,
    "vector": peer_vector_agent.make_vector_sarsa,
    "tabular": peer_agents.make_tabular_sarsa,
    "rlcode": peer_agents.make_rlcode_sarsa,
    "deep": peer_agents.make_deep_sarsa,
}
# Each mode turns a function of one key into a function of a batch of keys.
BATCHING_MODES: dict[str, Callable[[Callable[..., Any]], Any]] = {
    "scan": lambda function: jax.jit(lambda keys: function(keys[0])),
    "vmap": lambda function: jax.jit(jax.vmap(function)),
    "pmap": lambda function: jax.pmap(jax.vmap(function)),
    "pmap, one seed at a time": lambda function: jax.pmap(partial(jax.lax.map, function)),
}


def measure_rollout(
    rollout: Rollout, mode: str, batch_size: int, steps: int, unroll_factors: list[int]
) -> tuple[float, list]:
    """Return the steps per second after compilation, at the fastest unroll factor, and each element's output."""
    keys = jax.random.split(jax.random.key(0), batch_size)
    keys = keys.reshape(jax.device_count(), -1) if "pmap" in mode else keys
    outputs = []

    def compile_and_time(unroll: int) -> tuple[float, Callable[[], None]]:
        compiled = BATCHING_MODES[mode](partial(rollout, steps=steps, unroll=unroll)).lower(keys).compile()

        def run_batch() -> None:
            outputs.append(jax.block_until_ready(compiled(keys)))

        return measure_seconds(run_batch, 1), run_batch

    first_seconds, run_batch = min(map(compile_and_time, unroll_factors), key=lambda trial: trial[0])
    seconds = min(first_seconds, measure_seconds(run_batch, 2 if first_seconds < 1 else 1))
    return batch_size * steps / seconds, np.reshape(outputs[-1], (batch_size, -1)).tolist()


def handle_request(
    job: str, settings: dict[str, Any], mode: str, batch_size: int, steps: int, unroll_factors: list[int]
) -> tuple[float, list]:
    if job == "envpool":
        measure_rate = partial(peer_envs.measure_envpool_rate, settings["env_id"], batch_size, steps)
        return max(map(measure_rate, {1, jax.device_count()})), []
    if "world" in settings:
        settings["world"] = peer_agents.World(**settings["world"])
    rollout = JOBS[job](**settings)
    if not unroll_factors:  # a smoke test traces the function without compiling it
        shape = jax.eval_shape(partial(rollout, steps=steps, unroll=1), jax.random.key(0)).shape
        return math.nan, np.zeros((batch_size, *shape), int).tolist()
    return measure_rollout(rollout, mode, batch_size, steps, unroll_factors)


def main() -> None:
    response_stream = sys.stdout
    sys.stdout = sys.stderr  # keep the libraries' output out of the responses
    for line in sys.stdin:
        print(json.dumps(handle_request(**json.loads(line))), file=response_stream, flush=True)


if __name__ == "__main__":
    main()
