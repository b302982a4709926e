"""The `train` command."""

import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Annotated, Any

import numpy as np
from typer import Option

from windy_agents.algorithms import catalog
from windy_agents.cli import options, signals
from windy_agents.cli.options import make_count_option, make_file_option
from windy_agents.cli.output import print_line, warn_of_avoided_goals
from windy_agents.cli.parsing import parse_goal_states, parse_pairs
from windy_grid_gym.extras import require_extra
lazy from windy_agents.base.base_agent import BaseAgent, DivergenceError
lazy from windy_agents.base.online_agent import Agent
lazy from windy_agents.cli.agent_setup import create_agent, load_agent, make_evaluation_env
lazy from windy_agents.cli.reporting import check_plottable, report_agent
lazy from windy_agents.core.progress import show_progress
lazy from windy_agents.plots.animations import Animation
lazy from windy_agents.plots.learning_frames import FRAME_COUNT, generate_frames
lazy from windy_grid_gym.evaluation.policies import get_evaluation_env
lazy from windy_grid_gym.evaluation.task import Task, make_grid_task
lazy from windy_grid_gym.render.window import Window


def train(
    world: options.World,
    agent_name: Annotated[str | None, Option("--agent", "-a", help=f"{options.AGENT_HELP} By default sarsa.")] = None,
    steps: options.Steps = None,
    episodes: options.Episodes = None,
    seed: Annotated[int | None, make_count_option(0, "The seed of the agent and the env. By default 0.")] = None,
    settings: options.Settings = None,
    env_keywords: options.EnvKeywords = None,
    grade_on: options.GradeOn = None,
    goal_states: options.GoalStates = None,
    save: Annotated[Path | None, make_file_option("Save the agent to this file, also after Ctrl-C or a kill.")] = None,
    resume: Annotated[Path | None, Option(help="Continue this saved agent, with its own class and seed.")] = None,
    transfer: options.Transfer = False,
    explain: Annotated[int | None, make_count_option(1, "First print the arithmetic of the next N updates.")] = None,
    live: Annotated[bool, Option("--live", help="Show the action values in a window during training.")] = False,
    gif: Annotated[Path | None, make_file_option("Write the frames of --live to this .gif file.")] = None,
    plot: options.Plot = None,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Train one agent, and evaluate it against the optimum."""
    options.check_outputs(overwrite, save, image=plot, gif=gif, replaceable=resume)
    if steps and episodes:
        raise ValueError(f"pass --steps or --episodes, not both; got {steps} and {episodes}")
    env_kwargs, agent_settings = parse_pairs(env_keywords), parse_pairs(settings)

    def set_up_agent() -> tuple[Any, Any, int]:
        """Return the agent, its env and its budget."""
        if not resume:
            return create_agent(agent_name or "sarsa", world, env_kwargs, agent_settings, seed or 0, steps)
        agent_class = catalog.get_agent_class(agent_name) if agent_name else None  # imports a user's class
        agent = load_agent(resume, world, env_kwargs, transfer, **agent_settings)
        if seed not in (None, agent.seed) or agent_class not in (None, type(agent)):
            raise ValueError(
                f"--resume {resume} continues a {type(agent).__name__} with seed {agent.seed}; omit --agent and --seed"
            )
        return agent, agent.env, agent.budget

    agent, env, budget = set_up_agent()
    builtin_options = {"--save": save, "--episodes": episodes, "--explain": explain, "--live": live, "--gif": gif}
    for option, value in builtin_options.items():
        if value and not isinstance(agent, BaseAgent):
            raise ValueError(f"{option} works only with this package's agents, got {type(agent).__name__}")
    if explain and not isinstance(agent, Agent):
        raise ValueError(f"--explain needs an agent that learns one step at a time, got {type(agent).__name__}")
    evaluation_env = make_evaluation_env(env, world, env_kwargs | parse_pairs(grade_on)) if grade_on else env
    if task_options := parse_goal_states(goal_states):
        Task(evaluation_env, **task_options)  # validates them before training
    if plot:
        check_plottable(evaluation_env)
    if live or gif:
        make_grid_task(env)
    if live:
        require_extra("human")

    warn_of_avoided_goals(env)
    fields: dict[str, Any] = {}
    if explain:
        # Explain a second agent, since on an external env each call of `learn` starts a new episode.
        updates = set_up_agent()[0].explain(min(explain, steps or explain))
        if json:
            fields["updates"] = [update._asdict() for update in updates]
        else:
            print_line("\n".join(f"{step}. {update}" for step, update in enumerate(updates, 1 + agent.num_timesteps)))

    if not isinstance(agent, BaseAgent):
        learn = partial(agent.learn, steps or budget)
    elif live or gif:
        learn = partial(_learn_with_frames, agent, steps or episodes or agent.steps_left, bool(episodes), live, gif)
    else:
        learn = partial(agent.learn, steps, episodes=episodes, progress_bar=True)
    fields = {"seconds": _learn_and_save(agent, learn, save, overwrite)} | fields
    report_agent(
        agent, evaluation_env if grade_on else get_evaluation_env(agent, env), fields, plot, json, **task_options
    )


def _learn_and_save(agent: Any, learn: Callable[[], object], path: Path | None, overwrite: bool) -> float:
    """Call `learn`, and save the agent to `path` even if that is interrupted or raises. Return the seconds it took."""
    start_time = perf_counter()
    failure = None
    is_replaceable = overwrite or bool(path and path.exists())  # an existing file is the one that was resumed
    with signals.interrupt_once([signal.SIGINT, *signals.TERMINATION_SIGNALS] if path else []) as ignore_signals:
        try:
            learn()
            ignore_signals()
        except KeyboardInterrupt:
            if not isinstance(agent, BaseAgent):
                raise  # an external agent may have no policy before `learn` returns
        except BaseException as error:  # from the env, a user's update rule or a closed terminal
            failure = error
        seconds = round(perf_counter() - start_time, 3)
        if path and path.exists() and not is_replaceable:
            fallback_path = path.with_stem(f"{path.stem}-{os.getpid()}")
            failure = failure or FileExistsError(
                f"{path} appeared during training, so this agent is in {fallback_path}"
            )
            path = fallback_path
        if path and not isinstance(failure, DivergenceError):  # diverged values must not replace an earlier file
            agent.save(path)
            if failure:
                with suppress(OSError):
                    print(f"windy-grid: saved what was learned to {path}", file=sys.stderr)
    if failure:
        raise failure
    return seconds


def _learn_with_frames(agent: BaseAgent, length: int, by_episodes: bool, live: bool, gif: Path | None) -> None:
    window = Window("windy-grid train", fps=6) if live else None
    frames = []
    try:
        with show_progress("Learning", FRAME_COUNT, visible=True) as set_progress:
            for frame in generate_frames(agent, length, by_episodes):
                frames.append(frame)
                set_progress(len(frames))
                if window:
                    window.show_frame(np.asarray(frame))
    finally:
        if window:
            window.close()
        if gif and frames:
            Animation(frames).save(gif)
