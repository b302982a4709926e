"""The commands of `windy-grid`, and their errors."""

import itertools
import json
import os
import signal
import subprocess
import sys
from xml.etree import ElementTree

import gymnasium as gym
import pytest
from gymnasium.envs.toy_text import FrozenLakeEnv
from PIL import Image

from commands import run_command
from windy_agents import Agent, Sarsa
from windy_agents.algorithms.catalog import AGENTS
from windy_agents.cli import parsing
from windy_grid_gym import IDS, World


@pytest.fixture(autouse=True)
def working_directory(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("argument", ["--help", "list"])
def test_help_and_list_load_neither_torch_nor_numba(argument):
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "windy_agents", argument], capture_output=True, text=True
    )
    assert (result.returncode, "train" in result.stdout or "WindyGrid-v0" in result.stdout) == (0, True)
    assert not {"torch", "numba", "matplotlib"} & {line.split("|")[-1].strip() for line in result.stderr.splitlines()}


@pytest.mark.slow
def test_list_show_and_solve():
    assert [world["id"] for world in run_command("list --json")["worlds"]] == list(IDS)
    assert "S . . . . . . G . ." in run_command("show WindyGrid-v0 -e moves=8 --save mine.toml --picture map.png")
    assert World.load("mine.toml").moves == run_command("show mine.toml --json")["moves"] == 8
    assert run_command("solve mine.toml --json --plot best.png")["start_value"] == -7
    assert "→ → → → → → → G → ↓" in run_command("solve WindyGrid-v0")
    assert run_command("solve WindyGrid-v0 -e map=SG#. -e wind=[] --json")["values"] == [-1, 0, 0, "-inf"]
    for name in ("map.png", "best.png"):
        with Image.open(name) as image:
            assert image.width > 700


@pytest.mark.slow
def test_train_save_resume_evaluate():
    trained = run_command(
        "train MovingObstacleGrid-v0 -a deep-sarsa --steps 5000 -s epsilon=.5..0.1 --save a.npz --json"
    )
    assert trained["settings"]["epsilon"] == {"start": 0.5, "end": 0.1, "steps": None, "share": 1}
    assert run_command("evaluate MovingObstacleGrid-v0 a.npz --json")["start_value"] == trained["start_value"]
    assert run_command("train MovingObstacleGrid-v0 --resume a.npz --save a.npz --steps 10 --json")["steps"] == 5010
    assert run_command("train WindyGrid-v0 --json --plot all.svg")["optimal"] is True
    assert run_command("train FrozenLake-v1 --episodes 20 --json")["episodes"] == 20


def test_resume_rejects_conflicting_options():
    run_command("train WindyGrid-v0 --steps 9 --save a.npz")
    for options, message in [
        ("-a q-learning", "continues a Sarsa with seed 0"),
        ("-s epsilon=7", "cannot be loaded with epsilon=7"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            run_command(f"train WindyGrid-v0 --resume a.npz {options}")


def test_save_does_not_replace_a_file_created_during_training(tmp_path, monkeypatch):
    monkeypatch.setattr(Agent, "learn", lambda *_, **__: (tmp_path / "a.npz").write_text("theirs"))
    with pytest.raises(RuntimeError, match="appeared during training"):
        run_command("train WindyGrid-v0 --save a.npz")
    (fallback_path,) = tmp_path.glob("a-*.npz")
    assert ((tmp_path / "a.npz").read_text(), Agent.load(fallback_path, gym.make("WindyGrid-v0")).seed) == ("theirs", 0)


@pytest.mark.parametrize("error_type", [ZeroDivisionError, ConnectionError, SystemExit])
def test_train_saves_what_was_learned_when_the_env_raises(monkeypatch, error_type):
    original_step, original_learn, step_counter = FrozenLakeEnv.step, Agent.learn, itertools.count()

    def fail_after_100_steps(env, action):
        if next(step_counter) == 100:
            raise error_type("simulator failed")
        return original_step(env, action)

    def learn_on_failing_env(agent, *arguments, **keyarguments):
        with monkeypatch.context() as patch:
            patch.setattr(FrozenLakeEnv, "step", fail_after_100_steps)
            original_learn(agent, *arguments, **keyarguments)

    monkeypatch.setattr(Agent, "learn", learn_on_failing_env)
    with pytest.raises(RuntimeError, match=r"simulator failed.*saved what was learned to a\.npz"):
        run_command("train FrozenLake-v1 -s initial_q=5 -s budget=1000 --save a.npz")
    expected = original_learn(Sarsa(gym.make("FrozenLake-v1"), seed=0, initial_q=5, budget=1000), 100)
    assert Agent.load("a.npz", expected.env).q.tolist() == expected.q.tolist()


def test_train_and_evaluate_report_a_binding_time_limit():
    trained = run_command("train FrozenLake-v1 --steps 9 --save a.npz --json")
    assert (trained["limit_binds"], trained["stationary_value"]) == (True, pytest.approx(0.740165, abs=1e-6))
    assert "solve's policy earns 0.740165" in trained["note"]
    assert run_command("evaluate FrozenLake-v1 a.npz").splitlines()[-1] == trained["note"]
    assert "binds" not in run_command("train WindyGrid-v0 --steps 9")


def test_train_on_layouts_requires_an_observation_for_a_users_class():
    line = "train RandomGrid-v0 -e size=5 -e layouts=2 -a toys:GoRight --steps 3"
    with pytest.raises(RuntimeError, match="GoRight needs an explicit observation"):
        run_command(line)
    assert run_command(f"{line} -e observation=view --json")["agent"] == "GoRight"


@pytest.mark.slow
def test_live_and_gif_do_not_change_the_results():
    with_frames = run_command("train ObstacleGrid-v0 --steps 6 --live --gif film.gif --json")
    assert with_frames | {"seconds": 0} == run_command("train ObstacleGrid-v0 --steps 6 --json") | {"seconds": 0}
    with Image.open("film.gif") as film:
        assert film.n_frames == 6


def test_play_reads_letters_and_arrow_keys():
    assert "You reached the goal. The best expected return is 59.049" in (
        out := run_command("play ObstacleGrid-v0", "ddd?ssa")
    )
    assert "steps 6   return 59.049" in out
    assert "steps 2" not in run_command("play ObstacleGrid-v0", "dxd")
    assert "steps 6   return 59.049" in run_command(
        "play ObstacleGrid-v0", "\x1b[CDd\x1b[B\x1bOBa"
    )  # arrows, in one burst


@pytest.mark.slow
def test_compare_and_sweep(tmp_path):
    result = run_command("compare --seeds 1 --steps 150 --checkpoints 2 -j 1 --json")
    assert [row["agent"] for row in result["summary"]] == ["sarsa", "deep-sarsa", "deep-sarsa-tuned", "dqn"] * 2
    assert {"report.html", "results.csv", "experiment.json"} < {p.name for p in (tmp_path / result["folder"]).iterdir()}
    out = run_command("sweep CliffGrid-v0 -a q-learning --over learning_rate=.5,1 --episodes 300 --seeds 2 --out here")
    assert (out.count("100%"), "return while learning" in out) == (4, True), "each is optimal and reaches the goal"
    with pytest.raises(RuntimeError, match="here holds other results"):
        run_command("sweep CliffGrid-v0 --over epsilon=0 --out here")
    with pytest.raises(RuntimeError, match=r"1 runs failed.*unlucky"):
        run_command("compare CliffGrid-v0 -a toys:GoRight -s fail=[7] --first-seed 7 --seeds 1 --steps 9")


@pytest.mark.slow
def test_default_compare_reproduces_example_6_6():
    sarsa, q_learning = run_command("compare CliffGrid-v0 -a sarsa -a q-learning --json")["summary"]
    assert (q_learning["regret_mean"], sarsa["share_optimal"], sarsa["share_never_arrive"]) == (0, 0, 0)
    assert 2 <= sarsa["regret_mean"] <= 4  # one or two rows further from the edge
    assert [sarsa["learning_return"], q_learning["learning_return"]] == pytest.approx([-21, -51], abs=3)


def test_solve_shows_ties_within_a_horizon():
    out = run_command("solve WindyGrid-v0 --horizon 1")
    assert (out.count("+"), "→" in out) == (69 + 1, False)
    assert "+ + + + +\n+ " not in run_command("solve WindyGrid-v0 --horizon inf")
    assert run_command("solve FrozenLake-v1 --json")["start_value"] == pytest.approx(14 / 17)


def test_evaluate_applies_the_time_limit():
    assert run_command("train WindyGrid-v0 --steps 1 --save a.npz --json")["start_value"] == -1000
    assert run_command("evaluate WindyGrid-v0 a.npz -e max_episode_steps=1e2 --json")["start_value"] == -100
    assert run_command("evaluate WindyGrid-v0 a.npz --horizon inf --json")["start_value"] == "-inf"


@pytest.mark.slow
@pytest.mark.parametrize("name", AGENTS)
def test_every_listed_agent_trains(name):
    assert run_command(f"train ObstacleGrid-v0 -a {name} --steps 1e2 --json")["optimal_value"] == pytest.approx(59.049)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1e5", 100_000), ("100k", 100_000), ("1e-3", 0.001), (".5", 0.5), ("1.0", 1.0), ("-1", -1),
        ("64,64", [64, 64]), ("(64, 64)", [64, 64]), ("[64]", [64]), ("64,", [64]), ("8x8", "8x8"),
        ("0,1,0", [0, 1, 0]),
        ("no", False), ("False", False), ("YES", True), ("None", None), ("[]", []), ("coords", "coords"),
        ("0.3..0", {"start": 0.3, "end": 0}), ("S..G", "S..G"), ("S.#,..G", ["S.#", "..G"]),
        ("{'goal': 5}", {"goal": 5}), ('{"net_arch": [8, 8]}', {"net_arch": [8, 8]}),
    ],
)  # fmt: skip
def test_parse_value(text, expected):
    assert (parsing.parse_value(text), type(parsing.parse_value(text))) == (expected, type(expected))


def test_parsed_options_reach_the_agent_and_the_env():
    trained = run_command("train WindyGrid-v0 -a rlcode-deep-sarsa --steps 1e3 -s hidden=8,4 -s Initial_Q=-3 --json")
    assert (trained["steps"], trained["settings"]["hidden"], trained["settings"]["initial_q"]) == (1000, [8, 4], -3)
    world = run_command("show RandomGrid-v0 -e Size=5x8 -e random_starts=no -e rewards.goal=7 --picture m.svg --json")
    assert (len(world["map"]), len(world["map"][0]), "".join(world["map"]).count("S")) == (5, 8, 1)
    assert world["rewards"]["goal"] == 7
    assert ElementTree.parse("m.svg").getroot().tag.endswith("svg")
    assert run_command("solve FrozenLake-v1 -e is_slippery=no -e map_name=8x8 --json")["start_value"] == 1


def start_process(line, directory, **environment):
    """Start the command as the installed script does, without the working directory on `sys.path`."""
    arguments = [sys.executable, "-P", "-m", "windy_agents", *line.split()]
    return subprocess.Popen(arguments, cwd=directory, env=os.environ | environment, stdout=subprocess.PIPE)


@pytest.mark.slow
def test_final_garbage_collection_runs_if_torch_is_imported():
    # triton reports leaks if the garbage collector is frozen at exit. This callback runs after that of `main`.
    probe = "import atexit, gc, sys; atexit.register(lambda: print(gc.get_freeze_count() > 1000)); "
    program = probe + "sys.modules['torch'] = None; from windy_agents.__main__ import main; main()"
    result = subprocess.run([sys.executable, "-c", program, "list"], capture_output=True, text=True, check=True)
    assert result.stdout.splitlines()[-1] == "False"


@pytest.mark.slow
def test_modules_are_imported_from_the_working_directory(tmp_path):
    (tmp_path / "course").mkdir()
    (tmp_path / "course" / "envs.py").write_text(
        "import gymnasium\ngymnasium.register('Mine-v0', 'windy_grid_gym:GridEnv', kwargs={'world': {'map': 'S.G'}})"
    )
    (tmp_path / "mine.py").write_text(
        "class Agent:\n    def __init__(self, env, seed): pass\n    def learn(self, steps): self.action = 3\n"
        "    def predict(self, observation): return self.action"
    )
    out = start_process("train course.envs:Mine-v0 -a mine:Agent --json", tmp_path).communicate()[0]
    assert json.loads(out)["start_value"] == -2


@pytest.mark.slow
def test_policy_is_ascii_if_the_encoding_lacks_arrows(tmp_path):
    out = start_process("solve WindyGrid-v0", tmp_path, PYTHONIOENCODING="cp1252").communicate()[0]
    assert b"> > > > > > > G > v" in out


@pytest.mark.skipif(sys.platform == "win32", reason="uses Unix signals")
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_signals_save_the_agent(name, monkeypatch):
    number, learn, save = getattr(signal, name), Agent.learn, Agent.save

    def learn_until_signal(agent, *_, **__):
        learn(agent, 10**9, callback=lambda _: signal.raise_signal(number), callback_steps=500)

    monkeypatch.setattr(Agent, "learn", learn_until_signal)
    monkeypatch.setattr(
        Agent, "save", lambda *arguments: (signal.raise_signal(number), save(*arguments))
    )  # a second signal
    previous_handler = signal.signal(number, signal.SIG_DFL)
    try:
        run_command("train WindyGrid-v0 --save a.npz")
    finally:
        signal.signal(number, previous_handler)
    assert Agent.load("a.npz", gym.make("WindyGrid-v0")).num_timesteps == 500


@pytest.mark.parametrize(
    "options",
    ["--save taken/a", "--save .", f"--save {'a' * 300}", "--plot p.doc", "--gif f.mp4", "--save a.png --plot a.png"],
)
def test_outputs_are_checked_before_training(options, tmp_path, monkeypatch):
    (tmp_path / "taken").write_text("mine")
    monkeypatch.setattr(Agent, "__init__", lambda *_, **__: pytest.fail("training started"))
    with pytest.raises(RuntimeError, match=r"cannot write|must end in|two outputs"):
        run_command(f"train WindyGrid-v0 {options} --overwrite")
    assert os.listdir(tmp_path) == ["taken"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("show WindyGrd-v0", "did you mean 'WindyGrid-v0'"),
        ("show absent.toml", "neither an env id nor a file"),
        ("solve WindyGrid-v0 -e moves", "expected KEY=VALUE"),
        ("solve WindyGrid-v0 --phase 3", "phase"),
        ("solve CartPole-v1", "exact answers need"),
        ("train WindyGrid-v0 -a sarssa", "did you mean 'sarsa'"),
        ("train WindyGrid-v0 -a dqn --save a", "--save works only with this package's agents"),
        ("train WindyGrid-v0 -a fractions:Fraction", r"built as Fraction\(env, seed="),
        ("train WindyGrid-v0 -s Initial_Q=", "expected KEY=VALUE"),
        ("train WindyGrid-v0 -s budget=100,000", "one number or a list"),
        ("train WindyGrid-v0 --steps 1.5", "expected an integer"),
        ("show WindyGrid-v0 -e map=S.G", r"keeps the old wind; pass wind=\[\]"),
        ("show RandomGrid-v0 -e random_starts=maybe", "must be true or false"),
        ("show WindyGrid-v0 -e size=5", "only RandomGrid-v0 takes it $"),
        ("sweep WindyGrid-v0 --over initial_q=1,000", "one number or a list"),
        ("train WindyGrid-v0 --steps 100.000", "expected an integer"),
        ("train WindyGrid-v0 -s gamma=1 -s gamma=0", "gamma is given twice"),
        ("train WindyGrid-v0 -s seed=3", "--seed"),
        ("train WindyGrid-v0 --save new/", "got the directory"),
        ("train WindyGrid-v0 -a stable_baselines3:SAC", "only supports"),
        ("show FrozenLake-v1", "WORLD must be one of our gridworlds"),
        ("show WindyGrid-v0 --picture m.doc", r"must end in one of .* got m\.doc"),
        ("train WindyGrid-v0 -s epsilon=2", "epsilon"),
        ("train WindyGrid-v0 --save taken", "taken exists"),
        ("train WindyGrid-v0 --steps many", "Invalid value"),
        ("evaluate WindyGrid-v0 taken", "not a saved agent"),
        ("evaluate WindyGrid-v0 absent.npz", "No such file"),
        ("compare -a nowhere:Mine", "No module named 'nowhere'"),
    ],
)
def test_invalid_input_exits_with_a_message(line, message, tmp_path):
    (tmp_path / "taken").write_text("mine")
    with pytest.raises(RuntimeError, match=message):
        run_command(line)
    assert (tmp_path / "taken").read_text() == "mine"
