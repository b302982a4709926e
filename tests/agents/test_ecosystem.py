"""Compatibility of the envs with TorchRL and Minari."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import windy_grid_gym


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")  # TorchRL warns about its dependencies.
@pytest.mark.parametrize("observation", ["index", "relative"])
def test_torchrl_checks_and_rolls_out_the_env(observation):
    from torchrl.envs import GymEnv, check_env_specs

    env = GymEnv("WindyGrid-v0", observation=observation)
    check_env_specs(env)
    assert env.rollout(5)["next", "reward"].sum() == -5


RECORD_SCRIPT = """
import gymnasium as gym, minari
from minari.data_collector import EpisodeBuffer
from windy_grid_gym import World
for name, kwargs in [("plain", {}), ("own", {"world": World(["S.", ".G"], slip=0.5)}), ("file", {"world": "w.toml"})]:
    env = gym.make("WindyGrid-v0", **kwargs)
    observations = [env.reset(seed=1)[0], env.step(0)[0], env.step(2)[0]]
    episode = EpisodeBuffer(None, 1, None, observations, [0, 2], [-1.0, -1.0], [False, False], [False, True])
    minari.create_dataset_from_buffers(f"{name}-v0", [episode], env, data_format="arrow")
"""
RECOVER_SCRIPT = """
import minari
for name in ("plain", "own", "file"):
    dataset = minari.load_dataset(f"{name}-v0")
    env = dataset.recover_environment()
    observations = [env.reset(seed=1)[0], env.step(0)[0], env.step(2)[0]]
    print(observations == dataset[0].observations.tolist(), env.unwrapped.world.height, env.spec.max_episode_steps)
"""


@pytest.mark.slow
def test_minari_records_under_one_install_and_recovers_under_another(tmp_path):
    install_directory = tmp_path / "install_directory"
    shutil.copytree(Path(windy_grid_gym.__file__).parent, install_directory / "windy_grid_gym")
    (install_directory / "w.toml").write_text('map = "S.G"')
    environment = os.environ | {"MINARI_DATASETS_PATH": str(tmp_path / "datasets")}
    subprocess.run(
        [sys.executable, "-c", RECORD_SCRIPT], cwd=install_directory, env=environment, check=True, capture_output=True
    )
    shutil.rmtree(install_directory)
    output = subprocess.check_output([sys.executable, "-c", RECOVER_SCRIPT], cwd=tmp_path, env=environment, text=True)
    assert output.splitlines() == ["True 7 1000", "True 2 200", "True 1 200"]
