import io
import json
import os
import shutil
import subprocess
import sys
import zipfile

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from hypothesis import given, settings
from hypothesis import strategies as st

import stored
from stored import FIXTURES, load_agent
from toys import Guess
from windy_agents import (
    Agent,
    AgentFileError,
    Exponential,
    Linear,
    NStepSarsa,
    QLearning,
    Results,
    Sarsa,
    SarsaLambda,
    SarsaRule,
    make_agent,
    run,
)
from windy_agents.core.parts import Part, walk_parts
from windy_agents.storage import env_description
from windy_grid_gym import World, evaluate, random_world

requires_linux = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's resource limits")


@pytest.mark.slow
def test_format_1_loads():
    """The fixtures are never regenerated: later releases must read them unchanged."""
    env = gym.make("WindyGrid-v0", world=FIXTURES / "world.toml")
    assert env.unwrapped.world == World(["S..", ".H.", "..G"], [0, 1, 0], moves=8, discount=0.9, rewards={"goal": 10})
    for name in ("sarsa-lambda", "deep-sarsa"):
        agent = Agent.load(FIXTURES / f"{name}.npz", env)
        assert (agent.num_timesteps, agent.seed, agent.history.lengths.sum() <= 2000) == (2000, 7, True)
        assert evaluate(env, agent).start_value == pytest.approx(-1 - 0.9 + 0.81 * 10)
        assert agent.learn(10).num_timesteps == 2010
    (series,) = Results.load(FIXTURES / "experiment")
    assert (series.world, series.seeds.tolist()) == (env.unwrapped.world, [0, 1])
    assert series["steps"].tolist() == [[1000, 2000]] * 2
    assert series["start_value"][:, -1] == pytest.approx(6.2)


def make_slippery_env(**keywords):
    return gym.make("WindyGrid-v0", world=FIXTURES / "world.toml", slip=0.1, **keywords)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "steps", "tolerance"),
    [
        ("n-step-sarsa", 100, 0),
        ("sarsa-lambda", 30, 0),
        *((f"deep-sarsa{k}", 30, 1e-4) for k in ("", "-box", "-torch")),
    ],
)
def test_format_1_resumes_as_in_the_first_release(name, steps, tolerance):
    env = make_slippery_env(observation="relative") if "box" in name else make_slippery_env()
    env = gym.make("WindyGrid-v0", world=FIXTURES / "world.toml") if name in ("sarsa-lambda", "deep-sarsa") else env
    agent = Agent.load(FIXTURES / f"{name}.npz", env, **{"network": torch.nn.Linear(9, 8)} if "torch" in name else {})
    with np.load(FIXTURES / "values-of-0.1.0.npz") as values:
        assert np.array_equal(agent.q, values[name][0])
        assert np.abs(agent.learn(steps).q - values[name][1]).max() <= tolerance


@pytest.mark.parametrize("name", ["sarsa", "q-learning", "expected-sarsa", "n-step-sarsa", "sarsa-lambda"])
def test_tabular_runs_are_identical_to_the_first_release(name):
    settings = {"epsilon": Linear(0.5, 0.1), "learning_rate": Exponential(0.5, 0.1), "gamma": 0.9, "initial_q": 0}
    settings |= {"n-step-sarsa": {"n": 3}, "sarsa-lambda": {"trace_decay": 0.8}}.get(name, {})
    agent = make_agent(name, make_slippery_env(max_episode_steps=6), 7, budget=2000, **settings).learn()
    with np.load(FIXTURES / "values-of-0.1.0.npz") as values:
        assert np.array_equal(agent.q, values[f"fresh-{name}"])


@pytest.mark.parametrize(
    "path",
    [*sorted(FIXTURES.glob("format-2/*.npz")), FIXTURES / "format-3" / "layouts.npz"],
    ids=lambda path: f"{path.parent.name}-{path.stem}",
)
def test_formats_2_and_3_load_with_their_arrays(path):
    agent = load_agent(path)
    assert (agent.num_timesteps, agent.seed) == (300, 7)
    with np.load(path) as arrays:
        assert bool(agent.get_timeout_factor()) == ("patience.lengths" in arrays)
        assert np.array_equal(agent.history.returns, arrays["tally.returns"])
        actual = {f"learner.q.{name}": array for name, array in agent.learner.q.get_arrays().items()}
        assert {np.array_equal(actual[name], arrays[name]) for name in actual.keys() & set(arrays)} == {True}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("directory", "values_file"), [("format-2", "values-of-0.3.0.npz"), ("format-3", "values-of-format-3.npz")]
)
def test_stored_agents_resume_as_in_their_release_and_keep_their_keys(tmp_path, directory, values_file):
    """Runs without numba, or each agent would have to compile."""
    command = [sys.executable, stored.__file__, directory, tmp_path]
    subprocess.run(command, env=os.environ | {"NUMBA_DISABLE_JIT": "1"}, check=True)
    with np.load(tmp_path / "values.npz") as actual, np.load(FIXTURES / values_file) as expected:
        assert sorted(actual) == sorted(expected)
        for name in expected:
            assert actual[name] == pytest.approx(expected[name], rel=1e-3, abs=1e-3), name
    compiled_only_keys = {"learner.q.last_live", "learner.q.order"}
    for path in (FIXTURES / directory).glob("*.npz"):
        with np.load(path) as original, np.load(tmp_path / path.name) as resaved:
            assert set(original) - compiled_only_keys - set(resaved) == set(), path.name


def test_stored_worlds_and_specs_load():
    patrols = [{"route": [(1, 0), (1, 3)], "start": (1, 1), "pace": 2}]
    rules = {"wind": [0, 1, 0, 0], "row_wind": [0, -1, 0], "gusts": [1, 2, 1], "moves": 9, "discount": 0.95}
    world = World(["S..#", "....", "C..G"], patrols=patrols, **rules)
    specs = {path.stem: EnvSpec.from_json(path.read_text()) for path in FIXTURES.glob("specs/*.json")}
    env, layouts, vector_env = gym.make(specs["world"]), gym.make(specs["layouts"]), gym.make_vec(specs["vector"])
    assert World.load(FIXTURES / "patrols.toml") == env.unwrapped.world == world
    assert (env.reset()[0].tolist(), env.spec.max_episode_steps) == ([0, 0, 0], 200)
    assert (layouts.unwrapped.layouts[5], layouts.observation_space.shape) == (random_world(6, 5), (5, 5, 8))
    assert (vector_env.num_envs, vector_env.unwrapped.world) == (3, World.load(FIXTURES / "tiles.toml"))


def test_format_1_results_keep_their_meaning(tmp_path):
    directory = shutil.copytree(FIXTURES / "experiment", tmp_path / "old")
    (series,) = results = Results.load(directory)
    assert (series.horizon, series["standard_error"].any(), results.summary()[0]["share_optimal"]) == (np.inf, False, 1)
    with pytest.raises(FileExistsError, match="without time limits"):
        run("sarsa", series.world, seeds=2, steps=2000, checkpoints=2, out=directory)
    run("sarsa", series.world, seeds=1, steps=9, out=directory, overwrite=True, report=False)
    assert len(list(directory.glob("runs/*"))) == 1


def test_format_2_results_load():
    (series,) = Results.load(FIXTURES / "experiment-2")
    assert (series.horizon, series.seeds.tolist(), series["standard_error"].any()) == (200, [0, 1], False)
    assert series["start_value"][:, -1] == pytest.approx(-1 - 0.9 + 0.81 * 10)
    always_right, ours = swept = Results.load(FIXTURES / "experiment-swept")
    assert (always_right["steps"].tolist(), always_right["regret"].tolist()) == ([[6, 12]], [[0, 0]])
    assert (ours.label, ours["episodes"].tolist()) == ("sarsa epsilon=1 to 0.1, in a line", [[2, 4]] * 2)
    assert [(failure["seed"], failure["error"]) for failure in swept.failures] == [(1, "RuntimeError: <b>unlucky</b>")]


@pytest.fixture(scope="module")
def saved_agent(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "agent.npz"
    agent = SarsaLambda(gym.make("ObstacleGrid-v0"), seed=0).learn(55)
    agent.save(path)
    return agent, path


def rewrite_member(path, name, change):
    """Return a copy of the archive with valid checksums, in which `change` is applied to the member `name`."""
    target = path.with_name("edited.npz")
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(target, "w") as new:
        for member in old.namelist():
            new.writestr(member, change(old.read(member)) if member == name else old.read(member))
    return target


def test_numpy_reads_the_archive_without_pickle(saved_agent):
    with np.load(saved_agent[1], allow_pickle=False) as arrays:
        assert np.array_equal(arrays["learner.q.entries"], saved_agent[0].q)
        assert json.loads(arrays["agent.json"])["format"] == 4


@pytest.mark.slow
@given(st.floats(0, 1), st.integers(0, 300), st.binary(max_size=4), st.booleans())
@settings(max_examples=300)
def test_a_corrupted_file_raises_or_loads_unchanged(saved_agent, position, length, junk, deletes):
    agent, path = saved_agent
    data = path.read_bytes()
    offset = int(position * len(data))
    damaged = path.with_name("damaged.npz")
    damaged.write_bytes(data[:offset] + junk + data[offset + (length if deletes else len(junk)) :])
    try:
        loaded = Agent.load(damaged, agent.env)
    except AgentFileError:
        return
    assert np.array_equal(loaded.q, agent.q)
    assert loaded.settings == agent.settings


@pytest.mark.parametrize(
    ("name", "fill"),
    [
        ("learner.q.traces.rows", 99),
        ("learner.q.traces.live", 9999),
        ("env.place", -1),
        ("tally.progress", 7),
        ("learner.q.entries", np.nan),
    ],
)
def test_out_of_range_arrays_are_rejected(saved_agent, name, fill):
    def change(data):
        np.save(buffer := io.BytesIO(), np.full_like(np.load(io.BytesIO(data)), fill))
        return buffer.getvalue()

    with pytest.raises(AgentFileError, match=r"out of range|not finite"):
        Agent.load(rewrite_member(saved_agent[1], f"{name}.npy", change), saved_agent[0].env)


def test_errors_name_a_newer_format_and_another_class(saved_agent):
    agent, path = saved_agent
    newer = rewrite_member(path, "agent.json", lambda data: data.replace(b'"format": 4', b'"format": 5'))
    with pytest.raises(AgentFileError, match="format 5, expected 1 to 4; upgrade"):
        Agent.load(newer, agent.env)
    with pytest.raises(AgentFileError, match="holds a SarsaLambda, not a QLearning"):
        QLearning.load(path, agent.env)
    with pytest.raises(FileNotFoundError):
        Sarsa.load(path.with_name("absent"), agent.env)


@pytest.mark.slow
@requires_linux
@pytest.mark.parametrize(
    ("fault", "code"),
    [
        ("resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))", 1),  # as on a full disk
        ("os.fsync = lambda file: os.kill(os.getpid(), 9)", -9),
    ],
)
def test_a_failed_save_leaves_the_existing_file_intact(saved_agent, fault, code):
    path = saved_agent[1]
    before = path.read_bytes()
    script = f"""
import os, resource, sys, gymnasium as gym
from windy_agents import Sarsa
agent = Sarsa(gym.make("WindyGrid-v0"))
{fault}
agent.save(sys.argv[1])
"""
    result = subprocess.run([sys.executable, "-B", "-c", script, path], capture_output=True, text=True)
    assert result.returncode == code
    assert code < 0 or f"File too large: '{path}'" in result.stderr
    assert path.read_bytes() == before


@pytest.mark.slow
@requires_linux
def test_over_limit_input_is_refused_within_a_gigabyte(tmp_path):
    source = tmp_path / "agent.npz"
    source.write_bytes((FIXTURES / "deep-sarsa.npz").read_bytes())

    def widen(data):
        header = json.loads(data)
        header["settings"]["hidden"] = [10**6, 10**6]
        return json.dumps(header)

    patrols = "".join(f"[[patrols]]\nroute = [[0, 0], [0, {n}]]\n" for n in (11, 13, 17, 19, 23, 29))
    (tmp_path / "big.toml").write_text(f'map = "S{"." * 40}G"\n{patrols}')
    for arguments in [
        ["show", tmp_path / "big.toml"],
        ["evaluate", FIXTURES / "world.toml", rewrite_member(source, "agent.json", widen)],
    ]:
        capped = 'ulimit -d 1000000; export OPENBLAS_NUM_THREADS=1; exec "$@"'
        command = ["sh", "-c", capped, "sh", sys.executable, "-m", "windy_agents", *arguments]
        result = subprocess.run(command, capture_output=True, text=True)
        assert (result.returncode, "limit" in result.stderr, "Traceback" in result.stderr) == (1, True, False)


@pytest.mark.parametrize(
    ("env_id", "keywords", "changed_name"),
    [
        ("FrozenLake-v1", {"desc": ["SFFF", "FFFF", "FHHF", "FFFG"]}, "transition table"),
        ("FrozenLake-v1", {"desc": ["FSFF", "FHFH", "FFFH", "HFFG"]}, "transition table"),
        ("FrozenLake-v1", {"is_slippery": False}, "is_slippery"),
        ("FrozenLake-v1", {"reward_schedule": (5, 0, 0)}, "transition table"),
        ("Blackjack-v1", {"natural": True}, "natural"),
    ],
)
def test_load_refuses_an_env_with_other_dynamics(tmp_path, env_id, keywords, changed_name):
    agent = Sarsa(gym.make(env_id), seed=0).learn(50)
    agent.save(path := tmp_path / "agent.npz")
    with pytest.raises(AgentFileError, match=f"{env_id} with a different .*{changed_name}.*transfer"):
        Agent.load(path, gym.make(env_id, **keywords))
    assert np.array_equal(Agent.load(path, gym.make(env_id, **keywords), transfer=True).q, agent.q)


@pytest.mark.parametrize(
    ("env_id", "keywords"),
    [
        ("FrozenLake-v1", {"desc": ["SFFF", "FHFH", "FFFH", "HFFG"], "is_slippery": True, "render_mode": "ansi"}),
        ("CartPole-v1", {"sutton_barto_reward": False, "render_mode": "rgb_array", "max_episode_steps": 7}),
    ],
)
def test_equivalent_keywords_describe_the_same_env(env_id, keywords):
    stored_description = json.loads(json.dumps(env_description.describe_env(gym.make(env_id))))
    assert env_description.is_same_env(stored_description, gym.make(env_id, **keywords))


def test_descriptions_distinguish_composite_spaces():
    binary, discrete = spaces.MultiBinary(2), spaces.Discrete(2)
    candidates = [
        binary,
        spaces.MultiBinary([2, 1]),
        spaces.Dict(a=discrete),
        spaces.Dict(b=discrete),
        spaces.Dict(a=binary),
        spaces.Dict([("a", discrete), ("b", binary)]),
        spaces.Dict([("b", binary), ("a", discrete)]),
        spaces.Tuple([spaces.Dict(a=spaces.MultiDiscrete([2, 3]))]),
        spaces.Tuple([spaces.Dict(a=spaces.MultiDiscrete([3, 2]))]),
    ]
    assert len({env_description.describe_env(Guess(space))["observations"] for space in candidates}) == len(candidates)


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(FIXTURES.glob("format-3/*.npz")), ids=lambda path: path.stem)
def test_built_in_parts_declare_their_stored_keys(path):
    """A key is declared in `stored_keys`, or written out by a method that overrides `Part.arrays`."""
    for _, part in walk_parts(load_agent(path)._trainer.parts):
        if type(part).__module__.startswith("windy_agents"):
            assert part.get_child_parts().keys() <= part.stored_keys.keys(), type(part)
            if type(part).get_arrays is Part.get_arrays:
                assert part.get_arrays().keys() <= part.stored_keys.keys(), type(part)


class RenamedRule(SarsaRule):
    compiles = False
    stored_keys = frozendict(visits="visit_counts", steps="step_count")
    transient_attributes = frozenset({"scratch"})

    def __init__(self, q):
        self.q, self.step_count = q, 0
        self.visit_counts, self.scratch = np.zeros(1), np.zeros(1)


class ExtendedRule(RenamedRule):
    def __init__(self, q):
        super().__init__(q)
        self.visits, self.steps = np.zeros(1), 0


class Extended(Sarsa):
    def make_learner(self, q):
        return ExtendedRule(q)


def test_declared_keys_and_a_subclass_attributes_are_stored_separately(tmp_path):
    agent = Extended(gym.make("WindyGrid-v0"))
    rule = agent.learner
    rule.visit_counts[0], rule.visits[0], rule.scratch[0], rule.step_count, rule.steps = 1, 2, 3, 4, 5
    agent.save(path := tmp_path / "agent.npz")
    with np.load(path) as arrays:
        assert arrays["learner.visits"] == 1
        assert json.loads(arrays["agent.json"])["attributes"]["learner.steps"] == 4
    rule = Agent.load(path, agent.env).learner
    assert (rule.visit_counts[0], rule.visits[0], rule.scratch[0], rule.step_count, rule.steps) == (1, 2, 0, 4, 5)


class WithoutSettings(NStepSarsa):
    def __init__(self, env):
        super().__init__(env, n=3, epsilon=0.25, gamma=0.5)


class WithFixedSettings(NStepSarsa):
    def __init__(self, env, label, **settings):
        self.label = label
        super().__init__(env, n=3, epsilon=0.25, **settings)


@pytest.mark.parametrize(
    ("agent_class", "keywords"), [(WithoutSettings, {}), (WithFixedSettings, {"label": "a", "gamma": 0.5, "budget": 9})]
)
def test_a_subclass_that_fixes_settings_loads_with_the_others(tmp_path, agent_class, keywords):
    agent = agent_class(gym.make("WindyGrid-v0"), **keywords)
    agent.save(tmp_path / "agent.npz")
    loaded = Agent.load(tmp_path / "agent.npz", agent.env)
    assert (type(loaded), loaded.seed, loaded.settings) == (agent_class, agent.seed, agent.settings)
