"""The tasks on which Deep SARSA is compared with DQN, and timed training runs with evaluation checkpoints."""

import hashlib
import json
import math
from collections.abc import Callable
from time import process_time
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

import held_out_tasks
from common import Benchmark
from windy_agents import make_agent
from windy_grid_gym import evaluate

EVALUATION_EPISODES = 20  # on envs without exact evaluation

type Run = dict[str, Any]  # the columns of a LearningCurve


class LearningTask(NamedTuple):
    """A policy solves the task if its `metric` is at least `threshold`. relative_return is 1 - relative regret.

    `make_env` takes the run's seed, which selects the world of the task "random".
    """

    make_env: Callable[[int], gym.Env]
    metric: str
    threshold: float
    seed_count: int = 10
    observation: str = "one-hot"

    @property
    def env_id(self) -> str:
        return self.make_env(0).unwrapped.spec.id

    @property
    def is_grid(self) -> bool:
        return self.metric != "return"

    @property
    def seeds(self) -> range:
        """Test seeds, which no hyperparameter search and no choice of defaults used."""
        return range(90_000, 90_000 + self.seed_count)


def ignore_seed(make_env: Callable[..., gym.Env], *arguments: Any, **keywords: Any) -> Callable[[int], gym.Env]:
    return lambda _seed: make_env(*arguments, **keywords)


# The defaults of DeepSarsa were chosen on these, with other seeds.
DEVELOPMENT_TASKS = frozendict({
    "windy": LearningTask(ignore_seed(gym.make, "WindyGrid-v0"), "relative_return", 0.98, 20),
    "stochastic": LearningTask(ignore_seed(gym.make, "WindyGridStochastic-v0"), "relative_return", 0.98, 20),
    "obstacle": LearningTask(ignore_seed(gym.make, "ObstacleGrid-v0"), "relative_return", 0.98, 20),
    "moving": LearningTask(
        ignore_seed(gym.make, "MovingObstacleGrid-v0", observation="relative"), "relative_return", 0.98, 20, "vector"
    ),
    "cliff": LearningTask(ignore_seed(gym.make, "CliffGrid-v0"), "success_rate", 0.99, 20),
    "random": LearningTask(lambda seed: gym.make("RandomGrid-v0", size=20, layout_seed=seed), "success_rate", 0.99, 20),
    "cartpole": LearningTask(ignore_seed(gym.make, "CartPole-v1"), "return", 475, 10, "vector"),
    "acrobot": LearningTask(ignore_seed(gym.make, "Acrobot-v1"), "return", -100, 10, "vector"),
    "mountaincar": LearningTask(ignore_seed(gym.make, "MountainCar-v0"), "return", -120, 10, "vector"),
})  # fmt: skip
HELD_OUT_TASKS = frozendict({
    "toll-roads": LearningTask(ignore_seed(held_out_tasks.make_toll_roads), "relative_return", 0.95),
    "two-exits": LearningTask(ignore_seed(held_out_tasks.make_two_exits), "relative_return", 0.95),
    "swamp": LearningTask(ignore_seed(held_out_tasks.make_swamp), "relative_return", 0.95, 10, "view"),
    "guarded-hall": LearningTask(ignore_seed(held_out_tasks.make_guarded_hall), "relative_return", 0.95, 10, "view"),
    "lava-gap": LearningTask(ignore_seed(held_out_tasks.make_lava_gap), "return", 0.85, 10, "image"),
    "pendulum": LearningTask(ignore_seed(held_out_tasks.make_pendulum), "return", -250, 10, "vector"),
})  # fmt: skip
TASKS = DEVELOPMENT_TASKS | HELD_OUT_TASKS


def sample_mean_return(make_env: Callable[[], gym.Env], agent: Any, episode_count: int = EVALUATION_EPISODES) -> float:
    """Return the mean return of greedy episodes. Their reset seeds are the same for every agent."""
    envs = [make_env() for _ in range(episode_count)]
    observations = {env: env.reset(seed=10**6 + index)[0] for index, env in enumerate(envs)}
    reward_sum = 0.0
    while observations:
        actions, _ = agent.predict(np.array(list(observations.values())), deterministic=True)
        for env, action in zip(list(observations), actions.tolist(), strict=True):
            observations[env], reward, terminated, truncated, _ = env.step(action)
            reward_sum += float(reward)
            if terminated or truncated:
                del observations[env]
    return reward_sum / episode_count


class LearningCurve:
    """The metrics of a run against its env steps and its CPU time, which excludes evaluation."""

    def __init__(self, task: LearningTask, seed: int, budget: int) -> None:
        self.task = task
        self.seed = seed
        self.env = task.make_env(seed)
        first_checkpoint, growth = (100, 1.1) if task.is_grid else (2000, 1.2)
        checkpoints = (round(first_checkpoint * growth**index) for index in range(200))
        self.checkpoints = [steps for steps in checkpoints if steps < budget] + [budget]
        self.columns: dict[str, list[float]] = {}
        self._training_seconds = 0.0
        self._resume_time = process_time()

    def record_checkpoint(self, agent: Any) -> None:
        self._training_seconds += process_time() - self._resume_time
        if self.task.is_grid:
            report = evaluate(self.env, agent)
            metrics = {"relative_return": 1 - report.relative_regret, "success_rate": report.goal_probability}
        else:
            metrics = {"return": sample_mean_return(lambda: self.task.make_env(self.seed), agent)}
        self.columns.setdefault("steps", []).append(agent.num_timesteps)
        for name, value in {"seconds": self._training_seconds, **metrics}.items():
            self.columns.setdefault(name, []).append(float(f"{value:.5g}"))
        self._resume_time = process_time()


def get_run(benchmark: Benchmark, task_name: str, seed: int, agent_name: str, **settings: Any) -> Run:
    """Train one of our agents, unless the run is cached. Delete runs/ after a change to the agents."""
    task = TASKS[task_name]
    agent = make_agent(agent_name, task.make_env(seed), seed, **settings | benchmark.select_size({}, {"budget": 150}))
    settings_digest = hashlib.sha256(repr(agent.settings).encode()).hexdigest()[:12]
    path = benchmark.runs_directory / f"{task_name}-{seed}-{settings_digest}.json"
    if not path.exists():
        agent.learn(1).restart(seed)  # load the compiled code before timing
        curve = LearningCurve(task, seed, agent.budget)
        for _ in agent.learn_until(curve.checkpoints):
            curve.record_checkpoint(agent)
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps(curve.columns))
    return json.loads(path.read_text())


def get_cost_to_solve(run: Run, task: LearningTask, unit: str) -> float:
    """Return the "steps" or "seconds" of the first checkpoint from which the task stays solved, or infinity."""
    stays_solved = np.logical_and.accumulate(np.array(run[task.metric][::-1]) >= task.threshold)[::-1]
    return run[unit][stays_solved.argmax()] if stays_solved.any() else math.inf


def compute_median_cost(runs: list[Run], task: LearningTask, unit: str) -> float:
    """Return the median over the solved runs, which is biased in favor of an agent that fails more often."""
    costs = [cost for run in runs if (cost := get_cost_to_solve(run, task, unit)) < math.inf]
    return float(np.median(costs)) if costs else math.inf


def count_solved(runs: list[Run], task: LearningTask) -> int:
    return sum(get_cost_to_solve(run, task, "steps") < math.inf for run in runs)
