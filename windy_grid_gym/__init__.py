"""Windy and obstacle gridworlds for Gymnasium. Importing this package registers the ids."""

from windy_grid_gym.envs.registration import register_envs
from windy_grid_gym.worlds.built_in import IDS
lazy from windy_grid_gym.envs.grid_env import GridEnv
lazy from windy_grid_gym.envs.vector_env import GridVectorEnv
lazy from windy_grid_gym.evaluation.goal_avoidance import why_goals_are_avoided
lazy from windy_grid_gym.evaluation.policy_evaluator import evaluate
lazy from windy_grid_gym.evaluation.report import Report
lazy from windy_grid_gym.evaluation.solving import policy_iteration, solve, value_iteration
lazy from windy_grid_gym.solvers.solution import Solution
lazy from windy_grid_gym.validation import InputError
lazy from windy_grid_gym.worlds.generate import random_world
lazy from windy_grid_gym.worlds.patrol import Patrol
lazy from windy_grid_gym.worlds.tiles import Rewards, Tile
lazy from windy_grid_gym.worlds.world import World

__all__ = [
    "IDS",
    "GridEnv",
    "GridVectorEnv",
    "InputError",
    "Patrol",
    "Report",
    "Rewards",
    "Solution",
    "Tile",
    "World",
    "evaluate",
    "policy_iteration",
    "random_world",
    "solve",
    "value_iteration",
    "why_goals_are_avoided",
]

register_envs()
