"""Users' own parts, beyond what docs/extending.md shows."""

import functools
import inspect
import math
import os
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from windy_agents import (
    Agent,
    AgentFileError,
    DeepSarsa,
    EpsilonGreedy,
    ExpectedSarsa,
    Exploration,
    Learner,
    NStepSarsa,
    QLearning,
    Rng,
    Sarsa,
    SarsaRule,
    TabularAgent,
    greedy,
)
from windy_agents.jit.compiler import bind_arguments

MANUAL_PAGE = Path(__file__).parents[2] / "docs" / "extending.md"
REWARD_BONUS = 0.0


def make_windy_agent(agent_class, **settings):
    return agent_class(gym.make("WindyGrid-v0"), seed=0, **settings)


def make_agent_with_rule(rule_class, **settings):
    agent_class = type("CustomAgent", (TabularAgent,), {"make_learner": lambda self, q: rule_class(q)})
    return make_windy_agent(agent_class, **settings)


def run_python(*arguments, directory, **environment):
    """Return the stdout of a Python process, which must succeed."""
    command = [sys.executable, *arguments]
    result = subprocess.run(command, cwd=directory, env=os.environ | environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_rng_gives_the_splitmix64_reference_sequence_in_python_and_compiled():
    expected_outputs = [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4, 0x06C45D188009454F]  # from state 0
    rng = Rng(0)
    for draw in (rng.draw_float_and_bits, bind_arguments(Rng.draw_float_and_bits, [rng], ())):
        rng.state[0] = 0
        assert [draw() for _ in range(3)] == [((bits >> 32) / 2**32, bits % 2**32) for bits in expected_outputs]


def get_reward_bonus():
    return REWARD_BONUS


class ShapedRule(SarsaRule):
    def target(self, step):
        return step.reward + get_reward_bonus() + step.discount * step.next_values[step.next_action]


@pytest.mark.slow
def test_a_user_rule_matches_the_built_in_one_and_is_recompiled_after_each_edit(monkeypatch):
    agent = make_agent_with_rule(ShapedRule).learn(3000)
    assert agent.compiled
    assert np.array_equal(agent.q, make_windy_agent(Sarsa).learn(3000).q)
    assert np.array_equal(agent.q, make_agent_with_rule(ShapedRule, compiled=False).learn(3000).q)
    monkeypatch.setitem(globals(), "REWARD_BONUS", 1.0)
    assert not agent.restart(0).learn(500).q.any(), "the bonus cancels every reward"
    monkeypatch.setattr(ShapedRule, "target", lambda self, step: 7.0)
    assert make_agent_with_rule(ShapedRule, learning_rate=1).learn(50).q.max() == 7


@pytest.mark.slow
def test_a_patch_of_a_built_in_method_is_compiled_and_not_cached(monkeypatch):
    @functools.wraps(SarsaRule.target)  # copies the built-in method's `__module__`
    def compute_target(self, step):
        return 7.0

    with monkeypatch.context() as patch:
        patch.setattr(SarsaRule, "target", compute_target)
        assert make_windy_agent(Sarsa, learning_rate=1, compiled=True).learn(50).q.max() == 7
    assert make_windy_agent(Sarsa, learning_rate=1).learn(50).q.max() == 0


class ConstantAction(Exploration):
    action = 0

    def choose(self, state, values, epsilon, rng):
        return self.action


def test_a_callback_can_modify_a_part_and_a_subclass_can_fix_a_setting(tmp_path):
    class ConstantAgent(QLearning):
        def __init__(self, env, seed):
            super().__init__(env, seed=seed, exploration=ConstantAction())

        def make_learner(self, q):
            return SarsaRule(q)

    agent = make_windy_agent(ConstantAgent)
    agent.learn(6, callback=lambda agent: setattr(agent.exploration, "action", 3), callback_steps=3)
    assert agent.compiled
    assert agent.position == 2  # three steps up, with a fourth already chosen
    agent.save(tmp_path / "agent")
    loaded = Agent.load(tmp_path / "agent", agent.env)
    assert type(loaded) is ConstantAgent
    assert loaded.explain()[0].next_action == 3


def test_a_structural_setting_is_read_only():
    with pytest.raises(AttributeError, match=r"\bn is "):
        make_windy_agent(NStepSarsa).n = 5


def test_an_exploration_subclass_does_not_inherit_stale_probabilities():
    uniform = type("Uniform", (EpsilonGreedy,), {"probability": lambda self, state, values, epsilon, action: 0.25})
    assert uniform().expectation(0, np.array([0, 0, 0, 4.0]), 0.1) == 1
    constant = type("Constant", (EpsilonGreedy,), {"choose": ConstantAction.choose})
    with pytest.raises(TypeError, match=r"Constant.*probability"):
        make_windy_agent(ExpectedSarsa, exploration=constant())


class OffsetIndexRule(Learner):
    state_offset = action_offset = value_offset = 0

    def learn(self, step):
        target = self.q.values(step.state + self.state_offset)[self.value_offset]
        self.q.update(step.state, step.action + self.action_offset, target, step.step_size)


@pytest.mark.slow
@pytest.mark.parametrize("attribute", ["state_offset", "action_offset", "value_offset"])
def test_an_invalid_index_raises_in_compiled_code(attribute):
    agent = make_agent_with_rule(OffsetIndexRule, compiled=True).learn(1)
    setattr(agent.learner, attribute, 10**6)
    with pytest.raises(IndexError):
        agent.learn(1)


class AllocatingExploration(Exploration):
    """Allocates an array at each step, and chooses an invalid action once a value is below -2."""

    def choose(self, state, values, epsilon, rng):
        shifted_values = values + 2
        for value in shifted_values:
            if value < 0:
                return 9
        return rng.integers(4)


@pytest.mark.slow
def test_an_exploration_can_allocate_and_its_invalid_action_raises():
    agent = make_windy_agent(Sarsa, exploration=AllocatingExploration(), compiled=True).learn(2)
    with pytest.raises(ValueError, match=r"exploration.*action"):
        agent.learn()


class PrintingRule(Learner):
    """Has attributes of many types, and calls a method with default and keyword-only arguments."""

    def __init__(self, q):
        self.q = q
        self.step_count = np.array(0)
        self.strided_array = np.arange(12, dtype=np.int16).reshape(3, 4).T[::2]
        self.mixed_tuple = (1, 0.5, True)
        self.empty_tuple = ()
        self.scalar = np.float32(0.25)

    def add_arguments(self, first, second=2.0, *, third=3):
        return first + second + third + len(self.empty_tuple)

    def learn(self, step):
        self.step_count[()] += 1
        total = self.add_arguments(self.strided_array[1, 2], third=self.mixed_tuple[1])
        print(self.step_count[()], total, self.scalar, self.mixed_tuple[2], self.strided_array.size)


@pytest.mark.slow
def test_compiled_code_supports_attribute_types_keyword_arguments_and_print(capsys):
    agent = make_agent_with_rule(PrintingRule, compiled=True).learn(2)
    assert capsys.readouterr().out == "1 12.5 0.25 True 6\n2 12.5 0.25 True 6\n"
    assert agent.learner.step_count == 2


class DictExploration(Exploration):
    """Keeps its state in a dict, an int and a list, none of which compiled code can modify."""

    def start(self, n_states, n_actions):
        self.counts = defaultdict(lambda: np.zeros(n_actions))
        self.step_count = 0
        self.recent_choices = []

    def choose(self, state, values, epsilon, rng):
        action = greedy(values - 0.1 * self.counts[int(state)] + self.step_count % 3 * np.arange(4), rng)
        self.counts[int(state)][action] += 1
        self.step_count += 1
        self.recent_choices = [*self.recent_choices[-2:], (int(state), action)]
        return action


@pytest.mark.slow
def test_an_uncompilable_part_runs_as_python_and_is_saved_completely(tmp_path):
    exploration = DictExploration()
    agent = make_windy_agent(Sarsa, exploration=exploration).learn(100)
    assert not agent.compiled
    assert "self.counts must be a number" in agent.why_not_compiled
    assert vars(exploration) == {}, "the agent works on a copy"
    agent.predict(30)
    agent.save(tmp_path / "agent")
    loaded = Agent.load(tmp_path / "agent", agent.env)
    assert loaded.exploration.recent_choices == agent.exploration.recent_choices
    assert np.array_equal(loaded.learn(200).q, make_windy_agent(Sarsa, exploration=exploration).learn(300).q)
    with pytest.raises(TypeError, match=r"DictExploration.*probability"):
        make_windy_agent(ExpectedSarsa, exploration=exploration)
    agent.exploration.log = sys.stdin
    with pytest.raises(TypeError, match=r"exploration\.log"):
        agent.save(tmp_path / "agent")


class GlobalGeneratorExploration(Exploration):
    def choose(self, state, values, epsilon, rng):
        return np.random.randint(4)  # noqa: NPY002


def test_a_part_that_uses_a_global_generator_is_not_compiled():
    agent = make_windy_agent(Sarsa, exploration=GlobalGeneratorExploration()).learn(1)
    assert "GlobalGeneratorExploration.choose must use rng" in agent.why_not_compiled


@pytest.mark.slow
def test_the_manuals_agent_runs_from_a_user_file_on_the_command_line(tmp_path):
    code = re.search(r"```python\n(.*?)```", MANUAL_PAGE.read_text(encoding="utf-8"), re.DOTALL)[1]
    assert len(code.splitlines()) <= 25
    (tmp_path / "mine.py").write_text(code)

    def run_command(line):
        return run_python("-m", "windy_agents", *line.split(), directory=tmp_path)

    run_command("train CliffGrid-v0 -a mine:Wary -s fear=0.2 -s compiled=no --steps 500 --save a.npz")
    with pytest.raises(AgentFileError, match=r"class Wary.*mine"):
        Sarsa.load(tmp_path / "a.npz", gym.make("CliffGrid-v0"))
    assert re.search(r"agent +Wary", run_command("evaluate CliffGrid-v0 a.npz -a mine:Wary"))
    sweep_command = "sweep CliffGrid-v0 -a mine:Wary --over fear=0,0.2 -s compiled=no --steps 300 --seeds 2 -j 2"
    assert "fear=0.2" in run_command(sweep_command)


TRAIN_EVERY_AGENT = """
import gymnasium as gym
from windy_agents import Agent, Softmax, make_agent
from windy_agents.algorithms.catalog import AGENTS

env = gym.make("WindyGridStochastic-v0")
for name in AGENTS.keys() - {"dqn", "dqn-defaults", "vector-deep-sarsa"}:  # these use torch, not numba
    make_agent(name, env, 0).learn(60).save(name)
    Agent.load(name, env).learn(5).predict(0)
make_agent("expected-sarsa", env, 0, exploration=Softmax()).learn(60)
"""


@pytest.mark.slow
def test_every_agent_runs_with_jit_disabled_and_resumes_with_it_enabled(tmp_path):
    run_python("-W", "error", "-c", TRAIN_EVERY_AGENT, directory=tmp_path, NUMBA_DISABLE_JIT="1")
    env = gym.make("WindyGridStochastic-v0")
    assert np.array_equal(Agent.load(tmp_path / "sarsa", env).learn(99).q, Sarsa(env, seed=0).learn(159).q)
    expected = DeepSarsa(env, seed=0).learn(70).q
    assert Agent.load(tmp_path / "deep-sarsa", env).learn(10).q == pytest.approx(expected, abs=1e-3)


def test_an_agents_signature_lists_inherited_settings():
    assert list(inspect.signature(NStepSarsa).parameters)[:5] == ["env", "n", "seed", "learning_rate", "epsilon"]
    assert "epsilon: 'float | Linear | Exponential'" in str(inspect.signature(Sarsa))


RULE_WITH_LAZY_IMPORT = """
lazy from math import tanh
class SquashedRule(SarsaRule):
    def target(self, step):
        return tanh(step.reward)
"""


@pytest.mark.slow
def test_a_rule_that_uses_a_lazy_import_compiles():
    namespace = {"__name__": __name__, "SarsaRule": SarsaRule}
    exec(RULE_WITH_LAZY_IMPORT, namespace)
    agent = make_agent_with_rule(namespace["SquashedRule"], learning_rate=1, compiled=True).learn(1)
    assert agent.q.min() == pytest.approx(math.tanh(-1))
