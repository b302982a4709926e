"""`watch`: build agents, train them side by side, and return the replay page."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym

from windy_agents.algorithms import catalog
from windy_agents.base.online_agent import Agent
from windy_agents.teaching.watch.recording import MapSampling, record_training
from windy_agents.teaching.watch.rendering import Page, render_page
from windy_agents.training.sources import find_compile_blocker
from windy_grid_gym import validation
from windy_grid_gym.envs.factory import EnvName, make_env
from windy_grid_gym.evaluation.task import make_grid_task

MAX_AGENTS, MAX_STATES = 6, 1_100_000

type AgentSpec = str | type[Agent] | Agent


def watch(
    env: gym.Env | EnvName,
    agents: AgentSpec | Sequence[AgentSpec] | Mapping[str, AgentSpec] = "sarsa",
    *,
    steps: int | None = None,
    seed: int = 0,
    env_kwargs: Mapping[str, Any] | None = None,
    **settings: Any,
) -> Page:
    """Train agents on a gridworld, and make a page that replays the training.

    Args:
        env: A gridworld env, an id, a world file or a `World`.
        agents: Up to 6 names from `windy-grid list`, classes or instances. An instance continues from its current
            state. The keys of a dict are used as labels.
        steps: The number of training steps, which is also the budget of the agents that are constructed here.
            By default the largest of the agents' budgets.
        seed: The seed of the agents that are constructed here.
        env_kwargs: Keyword arguments for `gym.make`, if `env` is not an env instance.
        **settings: Settings of the agents that are constructed here.

    Returns:
        A page that displays in a notebook, and has `save(path)`.

    Raises:
        TypeError: If an agent is not one of this package's.
        ValueError: If `env` is not a gridworld, has extra wrappers or has more than 1.1 million states, or if an
            instance in `agents` is repeated or belongs to another world.
    """
    if env_kwargs and isinstance(env, gym.Env):
        raise ValueError(f"env_kwargs must be None when env is an env instance, got {env_kwargs}")
    reference_env = env if isinstance(env, gym.Env) else make_env(env, **env_kwargs or {})
    grid = make_grid_task(reference_env)[1]
    if (state_count := grid.world.model.n_states) > MAX_STATES:
        raise ValueError(f"env must have at most {MAX_STATES:,} states, got {state_count:,}")
    labels, specs = _label_agents(agents)

    def build_agent(spec: AgentSpec, **defaults: Any) -> Agent:
        if isinstance(spec, Agent):
            return spec
        if not catalog.is_agent_class(catalog.resolve_agent(spec, reference_env, settings)[0]):
            raise TypeError(f"agents must contain only this package's agents, which can record updates, got {spec}")
        keywords = {"observation": catalog.get_default_observation(spec, grid), **(env_kwargs or {})}
        agent_env = env if isinstance(env, gym.Env) else make_env(env, **keywords)
        return catalog.make_agent(
            spec, agent_env, seed, **defaults | validation.lowercase_keys("the settings", settings)
        )

    if steps is None:
        instances = list(map(build_agent, specs))
        steps = max(agent.budget for agent in instances)
    else:
        steps = validation.validate_int("steps", steps, 1, 1e12)
        instances = [build_agent(spec, budget=steps) for spec in specs]
    for agent in instances:
        if reason := find_compile_blocker(
            agent.env, agent.encoding
        ):  # On such an env, each call of learn starts a new episode.
            raise ValueError(f"env must be a gridworld as gym.make returns it, got one with {reason}")
        if make_grid_task(agent.env)[1].world != grid.world:
            raise ValueError(f"agents must be built on the world of env, got {agent!r} from another world")
        if instances.count(agent) > 1:
            raise ValueError(f"agents must be distinct instances, got {agent!r} more than once")
    return render_page(labels, *record_training(instances, steps, MapSampling(grid.world)))


def _label_agents(
    agents: AgentSpec | Sequence[AgentSpec] | Mapping[str, AgentSpec],
) -> tuple[list[str], list[AgentSpec]]:
    if isinstance(agents, Mapping):
        labels, specs = list(map(str, agents)), list(agents.values())
    else:
        specs = list(agents) if isinstance(agents, Sequence) and not isinstance(agents, str) else [agents]
        labels = list(map(_get_default_label, specs))
    if not 1 <= len(specs) <= MAX_AGENTS:
        raise ValueError(f"agents must contain 1 to {MAX_AGENTS} agents, got {len(specs)}")
    return labels, specs


def _get_default_label(spec: AgentSpec) -> str:
    if isinstance(spec, str):
        return catalog.AGENTS[spec].summary if spec in catalog.AGENTS else spec
    return getattr(spec, "__name__", type(spec).__name__)
