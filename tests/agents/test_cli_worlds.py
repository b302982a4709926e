"""The `solve` command."""

import json

import pytest

from commands import call_command, run_command


@pytest.fixture(autouse=True)
def working_directory(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def test_solve_shows_sweeps_and_values():
    first, second, best, *_ = call_command("solve FourByThreeGrid-v0 --sweeps 2 --values").stdout.split("\n\n")
    assert first.splitlines()[:2] == ["sweep 1, largest change 1", "-0.040  -0.040  -0.040   1.000"]
    assert second.splitlines()[1].split()[2] == "0.752"  # -0.04 + 0.8 * 1 + 0.2 * -0.04
    assert best.splitlines()[1].split() == ["0.812", "0.868", "0.918", "1.000"]
    assert len(run_command("solve CornerGrid-v0 --sweeps 99 --json")["sweeps"]) == 4


def test_solve_warns_if_the_optimum_avoids_the_goal():
    assert "avoids every goal" in call_command("solve WindyGrid-v0 -e rewards.step=0").stderr
    assert call_command("solve WindyGrid-v0")[1:] == ("", 0)


def test_a_map_file_takes_its_tiles_and_starts_as_options(tmp_path):
    (tmp_path / "pacman.lay").write_text("%%%%%%\n% - .%\n%%%%%%\n")
    tiles = "-e tiles.%=# -e 'tiles. =.' -e tiles.-.reward=-3 -e tiles...reward=9 -e tiles...ends=goal"
    assert run_command(f"solve pacman.lay {tiles} -e starts=1,1 --json")["start_value"] == 5


def test_solve_warns_if_its_policy_exceeds_the_time_limit():
    result = call_command("solve WindyGrid-v0 -e max_episode_steps=14 --json")  # the shortest path has 15 steps
    assert "run out of time in 100% of episodes" in result.stderr
    assert json.loads(result.stdout)["note"] == result.stderr.strip()
