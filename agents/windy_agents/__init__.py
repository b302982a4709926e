"""Reference agents for any Gymnasium env, and experiments that evaluate them exactly on gridworlds."""

lazy from windy_agents.algorithms.catalog import make_agent
lazy from windy_agents.algorithms.deep_sarsa import DeepSarsa
lazy from windy_agents.algorithms.double_q_learning import DoubleQLearning
lazy from windy_agents.algorithms.dyna_q import DynaQ
lazy from windy_agents.algorithms.expected_sarsa import ExpectedSarsa
lazy from windy_agents.algorithms.linear_sarsa import LinearSarsa
lazy from windy_agents.algorithms.monte_carlo import MonteCarlo
lazy from windy_agents.algorithms.monte_carlo_prediction import MonteCarloPrediction
lazy from windy_agents.algorithms.n_step_sarsa import NSteps, NStepSarsa
lazy from windy_agents.algorithms.q_learning import QLearning
lazy from windy_agents.algorithms.sarsa import Sarsa, SarsaRule
lazy from windy_agents.algorithms.sarsa_lambda import SarsaLambda, WithTraces
lazy from windy_agents.algorithms.tabular import TabularAgent
lazy from windy_agents.algorithms.td_prediction import TdPrediction
lazy from windy_agents.base.base_agent import DivergenceError
lazy from windy_agents.base.online_agent import Agent
lazy from windy_agents.core.exploration import EpsilonGreedy, Exploration, Persistent, Softmax, greedy
lazy from windy_agents.core.protocols import ActionValues, Learner, Step
lazy from windy_agents.core.rng import Rng
lazy from windy_agents.core.schedules import Exponential, Linear, PerVisit
lazy from windy_agents.experiments.config import Entrant
lazy from windy_agents.experiments.results import Results
lazy from windy_agents.storage.archive import AgentFileError
lazy from windy_agents.study.runner import run
lazy from windy_agents.teaching.diagnosis.analysis import diagnose
lazy from windy_agents.teaching.diagnosis.recorder import Recorder
lazy from windy_agents.teaching.watch.page import watch
lazy from windy_agents.training.explanation import Update
lazy from windy_agents.vector.agent import VectorDeepSarsa

__all__ = [
    "ActionValues", "Agent", "AgentFileError", "DeepSarsa", "DivergenceError", "DoubleQLearning", "DynaQ", "Entrant",
    "EpsilonGreedy", "ExpectedSarsa", "Exploration", "Exponential", "Learner", "Linear", "LinearSarsa", "MonteCarlo",
    "MonteCarloPrediction", "NStepSarsa", "NSteps", "PerVisit", "Persistent", "QLearning", "Recorder", "Results", "Rng",
    "Sarsa", "SarsaLambda", "SarsaRule", "Softmax", "Step", "TabularAgent", "TdPrediction", "Update", "VectorDeepSarsa",
    "WithTraces", "diagnose", "greedy", "make_agent", "run", "watch",
]  # fmt: skip
