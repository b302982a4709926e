"""The update without host synchronization. It runs on any device, so most of these tests need no GPU."""

import gymnasium as gym
import numpy as np
import pytest
import torch

from toys import Scripted
from windy_agents import Agent, DeepSarsa, DivergenceError
from windy_agents.algorithms import deep_sarsa
from windy_agents.values.cuda_network import CudaNetwork

requires_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="requires a CUDA device")
DEVICES = ["cpu", pytest.param("cuda", marks=requires_cuda)]
OPTIMIZERS = ["adam", "intentional", "normalized"]


def make_module():
    return torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Tanh(), torch.nn.Linear(8, 2))


def force_cuda_network(monkeypatch):
    monkeypatch.setattr(deep_sarsa, "uses_cuda", lambda network, device: True)


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("rule", [{}, {"trace_decay": 0.5}, {"replay": 3, "memory": 50}], ids=str)
def test_it_learns_and_resumes_like_the_cpu_network(device, optimizer, rule, monkeypatch, tmp_path):
    env, observations = gym.make("CartPole-v1"), np.eye(4, dtype=np.float32)
    settings = {"optimizer": optimizer, "td_error_clip": 0.9, "value_scale": 2, "epsilon": 1, "seed": 0} | rule
    expected = DeepSarsa(env, network=make_module, **settings).learn(20).learn(20).action_values(observations)
    force_cuda_network(monkeypatch)
    DeepSarsa(env, network=make_module, device=device, **settings).learn(20).save(tmp_path / "agent.npz")
    agent = Agent.load(tmp_path / "agent.npz", env, network=make_module, device=device)
    assert isinstance(agent.learner.q, CudaNetwork)
    assert len(agent.explain(20)) == 20
    assert agent.action_values(observations) == pytest.approx(expected, abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("device", ["meta", pytest.param("cuda", marks=requires_cuda)])
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_an_update_does_not_synchronize(device, optimizer, monkeypatch):
    """A meta tensor has no data, so any read from the host raises."""
    force_cuda_network(monkeypatch)
    settings = {"optimizer": optimizer, "td_error_clip": 20, "trace_decay": 0.5}
    q = DeepSarsa(gym.make("CartPole-v1"), network=make_module, device=device, **settings).learner.q
    states = q.blank_states(3)
    if device == "cuda":
        torch.cuda.set_sync_debug_mode("error")
    try:
        q.update(states[0], np.int64(1), np.float64(1), 0.1)
        q.update_many(states, np.array([0, 1, 0]), np.ones(3), 0.1)
        q.clear_traces()
    finally:
        if device == "cuda":
            torch.cuda.set_sync_debug_mode("default")
    assert q.optimizer.update_count[0] == 2


@pytest.mark.parametrize("device", DEVICES)
def test_divergence_raises_at_the_next_step_and_keeps_finite_weights(device, monkeypatch):
    force_cuda_network(monkeypatch)
    agent = DeepSarsa(Scripted([(0, np.nan, False, False)], 1), network=lambda: torch.nn.LazyLinear(1), device=device)
    initial_values = agent.q.copy()
    with pytest.raises(DivergenceError):
        agent.learn(2)
    assert np.array_equal(agent.q, initial_values)
