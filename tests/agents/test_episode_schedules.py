import gymnasium as gym
import numpy as np
import pytest

from toys import Scripted
from windy_agents import Agent, Exponential, Linear, Sarsa, Softmax, VectorDeepSarsa
from windy_agents.cli.parsing import parse_pairs
from windy_agents.core.fingerprint import compute_fingerprint

SCHEDULES = {
    "epsilon": Linear(1, 0.25, steps=3, per="episode"),
    "learning_rate": Exponential(0.8, 0.15, decay=0.5, per="episode"),
}


def make_env():
    return gym.make("WindyGrid-v0", max_episode_steps=7)


def test_rates_change_only_between_episodes():
    agent = Sarsa(Scripted([(1, 0.0, False, False), (2, 0.0, True, False)]), **SCHEDULES)
    assert [update.step_size for update in agent.explain(10)] == [0.8, 0.8, 0.4, 0.4, 0.2, 0.2, 0.15, 0.15, 0.15, 0.15]
    epsilons = []
    agent.restart().learn(8, callback=lambda agent: epsilons.append(agent.epsilon), callback_steps=1)
    assert epsilons == [1, 0.75, 0.75, 0.5, 0.5, 0.25, 0.25, 0.25]


def test_a_temperature_decays_per_episode():
    agent = Sarsa(make_env(), exploration=Softmax(Exponential(8, 0, decay=0.5, per="episode")), compiled=False)
    agent.explain(15)
    assert agent.epsilon == 2


def test_a_saved_agent_resumes_its_schedules_also_after_set_env(tmp_path):
    agent = Sarsa(make_env(), seed=0, **SCHEDULES).learn(episodes=5).set_env(make_env())
    assert (agent.epsilon, agent.learning_rate) == (1, 0.8)
    agent.learn(10).save(tmp_path / "agent.npz")
    loaded = Agent.load(tmp_path / "agent.npz", make_env())
    assert (loaded.epsilon, loaded.learning_rate, loaded.settings) == (0.75, 0.4, agent.settings)
    assert np.array_equal(loaded.learn(50).q, agent.learn(50).q)


def test_the_vector_agent_counts_the_episodes_of_all_envs():
    agent = VectorDeepSarsa(make_env(), num_envs=2, **SCHEDULES)
    assert (agent.learn(12).epsilon, agent.learning_rate) == (1, 0.8)
    assert (agent.learn(2).epsilon, agent.learning_rate) == (0.5, 0.2)


def test_the_command_line_sets_per():
    settings = parse_pairs(["epsilon=1..0.01", "epsilon.decay=0.995", "epsilon.per=episode"])
    assert Sarsa(make_env(), **settings).settings["epsilon"] == Exponential(1, 0.01, 0.995, per="episode")


def test_per_step_schedules_keep_the_fingerprint_of_stored_experiments():
    assert compute_fingerprint(Linear(1, 0.1)) == {"start": 1, "end": 0.1, "steps": None, "share": 1}
    assert Linear(1, 0.1, 5) != Linear(1, 0.1, 5, per="episode")


@pytest.mark.parametrize(
    ("schedule", "message"),
    [
        (Linear(1, 0, per="episode"), "needs steps= or decay="),
        (Exponential(1, 0.1, per="episode"), "needs steps= or decay="),
        (Linear(1, 0, steps=5, per="epoch"), "epsilon.per must be 'step' or 'episode', got 'epoch'"),
    ],
)
def test_invalid_schedules_raise(schedule, message):
    with pytest.raises(ValueError, match=message):
        Sarsa(make_env(), epsilon=schedule)
