"""Monte Carlo evaluation of a policy on any env."""

from functools import partial
from itertools import batched
from typing import Any

import numpy as np

from windy_grid_gym import validation
from windy_grid_gym.envs.grid_env import GridEnv
from windy_grid_gym.envs.wrapper_inspection import have_same_state_after_reset, list_shared_attributes
from windy_grid_gym.evaluation.policies import check_observation_wrappers
from windy_grid_gym.evaluation.policy_reader import PolicyReader
from windy_grid_gym.evaluation.report import Optimum, compare_with_optimum
from windy_grid_gym.evaluation.rollouts import EpisodePlayer, summarize_sample
from windy_grid_gym.evaluation.task import EnvLike, copy_single_env, get_single_env, list_observation_wrappers
from windy_grid_gym.solvers.problem import validate_horizon

SEED_STREAM = 0x6576616C  # separates evaluation's seeds from those that training derives from the same seed
MAX_BATCH_SIZE = 32  # episodes that are played side by side, since a call of a network costs far more than a step


def evaluate_by_sampling(
    env: EnvLike,
    policy: Any = None,
    *,
    episodes: int,
    q: Any = None,
    discount: float | None = None,
    deterministic: bool = True,
    epsilon: float = 0.0,
    horizon: float | None = None,
    use_action_mask: bool = False,
    seed: int = 0,
) -> dict[str, np.ndarray]:
    """Play `episodes` episodes on a copy of `env`, and return the columns of `compare_with_optimum`.

    `seed` selects the episodes' seeds, which are the same for every policy. Other parameters are as for `evaluate`.
    """
    env, transforms = get_single_env(env)
    if discount is None:
        discount = env.unwrapped.world.discount if isinstance(env.unwrapped, GridEnv) else 1.0
    make_copy = partial(copy_single_env, env, transforms, keep_time_limit=horizon is None)
    env_copy = make_copy()
    reader = PolicyReader(env_copy.observation_space, env_copy.action_space, policy, q, deterministic, use_action_mask)
    check_observation_wrappers(list_observation_wrappers(env, transforms), reader.source)
    if reader.array is not None and not reader.is_array_by_observation:
        raise ValueError(f"an array of shape {reader.array.shape} cannot be indexed by {env_copy.observation_space}")
    if reader.uses_masks and env.has_wrapper_attr("action_masks") and not env_copy.has_wrapper_attr("action_masks"):
        raise ValueError("action_masks() must be a method of the env, got a wrapper's; pass a function that masks")

    seed_generator, generator = np.random.default_rng([validation.validate_int("seed", seed, 0), SEED_STREAM]).spawn(2)
    if not reader.is_discrete:  # only these actions are explored through the space
        env_copy.action_space.seed(int(generator.integers(2**31)))
    discount = validation.validate_float("discount", discount, 0, 1)
    epsilon = validation.validate_float("epsilon", epsilon, 0, 1)
    player = EpisodePlayer(reader, discount, epsilon, validate_horizon(horizon), generator)
    seeds = seed_generator.integers(2**31, size=validation.validate_int("episodes", episodes, 1)).tolist()
    envs = [env_copy]
    results = player.play_episodes(envs, seeds[:1])
    gains_from_batches = len(seeds) > 2 and reader.is_pure and reader.array is None and reader.is_discrete
    # Copies would repeat each other's episodes if an episode depended on earlier ones as well as on its seed.
    if (
        gains_from_batches
        and not list_shared_attributes(env, env_copy)
        and have_same_state_after_reset(make_copy(), env_copy)
    ):
        envs += [make_copy() for _ in seeds[2 : MAX_BATCH_SIZE + 1]]
    for batch in batched(seeds[1:], len(envs), strict=False):
        results += player.play_episodes(envs, batch)
    returns, lengths, *_ = np.transpose(results)
    return compare_with_optimum(summarize_sample(returns, lengths), Optimum())
