import re

import gymnasium as gym

from windy_agents import Linear, Sarsa
from windy_grid_gym import World


def extract_text(html):
    return re.findall(r">([^<>]+)<", html)


def test_an_agent_displays_its_settings_values_and_greedy_actions():
    agent = Sarsa(gym.make("WindyGrid-v0", world=World("S.G")), seed=0, epsilon=Linear(0.3, 0.1)).learn(1)
    agent.q = [[-3, -3, -3, -2], [-2, -2, -3, -1], [0, 0, 0, 0]]
    text = extract_text(agent._repr_html_())
    assert "0.3 to 0.1" in text[text.index("epsilon") + 1]
    assert text[-5:] == ["-2", "→", "-1", "→", "G"]


def test_an_agent_on_another_env_displays_only_its_settings():
    assert Sarsa(gym.make("FrozenLake-v1")).learn(10)._repr_html_().count("<table") == 1
