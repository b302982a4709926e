"""Each setting takes effect or raises."""

import gymnasium as gym
import pytest
import torch

from stored import FIXTURES
from windy_agents import (
    Agent,
    DeepSarsa,
    DynaQ,
    LinearSarsa,
    MonteCarlo,
    NSteps,
    NStepSarsa,
    SarsaLambda,
    SarsaRule,
)

NETWORK = {"network": lambda: torch.nn.Linear(70, 4)}


class DeepOneStep(DeepSarsa):
    def make_learner(self, q):
        return SarsaRule(q)


@pytest.mark.parametrize(
    ("agent_class", "settings", "unused"),
    [
        *((DeepSarsa, NETWORK, {name: 1}) for name in ("hidden", "direct", "shared", "active_share")),
        (DeepSarsa, NETWORK, {"layer_norm": True}),
        (DeepSarsa, NETWORK, {"normalize": True}),
        (DeepSarsa, NETWORK, {"value_scale": "auto"}),
        (DeepSarsa, {}, {"memory": 100}),
        (DeepSarsa, {}, {"device": "cpu"}),
        (DeepSarsa, {}, {"normalize": "bounds"}),
        (DeepSarsa, {"hidden": ()}, {"direct": 3.0}),
        (DeepSarsa, {"hidden": ()}, {"layer_norm": True}),
        (DeepSarsa, {"layer_norm": True}, {"active_share": 0.1}),
        (LinearSarsa, {"n": 3}, {"traces": "accumulating"}),
        (LinearSarsa, {}, {"tiles": 4}),
    ],
)
def test_a_setting_without_effect_raises(agent_class, settings, unused):
    ((name, value),) = unused.items()
    with pytest.raises(ValueError, match=f"{name}={value!r} has no effect"):
        agent_class(gym.make("WindyGrid-v0"), **settings, **unused)


@pytest.mark.parametrize(
    ("base", "name", "value"),
    [
        (DeepSarsa, "replay", 4),
        (DeepSarsa, "n", 3),
        (DeepSarsa, "trace_decay", 0.5),
        (DeepSarsa, "expected", True),
        (LinearSarsa, "trace_decay", 0.5),
        (NStepSarsa, "n", 3),
        (SarsaLambda, "traces", "accumulating"),
        (DynaQ, "planning_steps", 3),
        (MonteCarlo, "first_visit", False),
    ],
)
def test_a_setting_that_make_learner_ignores_raises(base, name, value):
    agent_class = type("Custom", (base,), {"make_learner": lambda self, q: SarsaRule(q)})
    with pytest.raises(ValueError, match=f"Custom.make_learner does not read self.{name}"):
        agent_class(gym.make("WindyGrid-v0"), **{name: value})


def test_make_learner_may_read_a_setting_or_call_super(tmp_path):
    class ReadsN(DeepSarsa):
        def make_learner(self, q):
            return NSteps(SarsaRule(q), self.n, self.gamma)

    class CallsSuper(DeepSarsa):
        def make_learner(self, q):
            return super().make_learner(q)

    env = gym.make("CartPole-v1")
    ReadsN(env, n=4).save(tmp_path / "agent.npz")
    agent = Agent.load(tmp_path / "agent.npz", env).restart(1)
    assert (agent.learner.n, agent.settings["n"], agent.settings["expected"]) == (4, 4, None)
    assert len(CallsSuper(env, replay=2, memory=9, expected=True).learner.buffer.actions) == 9


def test_format_3_opens_with_settings_that_had_no_effect():
    """The file stores n=3, memory=7 and normalize=True."""
    agent = Agent.load(FIXTURES / "format-3-networks" / "ignored-settings.npz", gym.make("WindyGrid-v0"))
    assert (type(agent), agent.num_timesteps) == (DeepOneStep, 20)
    assert [agent.settings[name] for name in ("n", "memory", "normalize")] == [None, None, False]
