"""`windy-grid evaluate` on Q tables and on many files."""

import csv
import io
import json
import shlex

import gymnasium as gym
import numpy as np
import pytest

from commands import call_command
from windy_agents import Sarsa
from windy_agents.cli.q_tables import TableLayout, read_q_table
from windy_grid_gym import evaluate, solve

LAYOUT = TableLayout(6, 2, ("up", "down"), (2, 3))
VALUES = np.array([[-1.5, 2], [0, 0], [1234.5, -0.25], [3, 1], [1e-05, 7], [8, 9]])


def format_rows(template, header="", order=range(6)):
    lines = [
        template.format(*VALUES[state], state=state, number=state + 1, row=state // 3, col=state % 3) for state in order
    ]
    return header + "\n".join(lines) + "\n"


@pytest.mark.parametrize(
    "text",
    [
        format_rows("{0},{1}"),
        format_rows("{0:.18e} {1:.18e}", "# up down\n"),
        format_rows("{0},{1}", "0,1\n"),
        format_rows("{state},{0},{1}", ",0,1\n"),
        format_rows("{state},{0},{1}"),
        format_rows("{1},{0},{state},up", "down,up,state,best action\n", [1, 0, 2, 3, 4, 5]),
        format_rows("{number},{0},{1}", "state,a1,a2\n"),
        format_rows("{state},{1},{0}", "state,Down,Up\n", [3, 1, 5, 0, 2, 4]),
        format_rows("{state},{state},{0},{1}", ",Unnamed: 0,0,1\n"),
        format_rows("{row},{col},{0},{1}", "row,col,up,down\n", [5, 4, 3, 2, 1, 0]),
        format_rows('"({row}, {col})",{0},{1}', ",0,1\n"),
        format_rows("s{state}\t{0}\t{1}"),
        format_rows("{0};{1}\r", "\ufeffsep=;\r\nup;down\r\n").replace(".", ","),
        format_rows(',"{0:,}","{1}",', "My table,,,\n,,,\n,up,down,\n") + ",,,\n",
        ",0,1,2,3,4,5\n" + "".join(f"{action},{','.join(map(str, VALUES[:, action]))}\n" for action in (0, 1)),
        "".join(f"{','.join(map(str, VALUES[:, action]))}\n" for action in (0, 1)),
    ],
)
def test_csv_dialects_give_the_same_table(tmp_path, text):
    (path := tmp_path / "q.csv").write_bytes(text.encode())
    table = read_q_table(path, LAYOUT)
    assert (table.values.tolist(), table.notes) == (VALUES.tolist(), [])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (format_rows("{state},{0}"), "first column is ambiguous"),
        (format_rows("{0},{1}", "0,1\n", range(5)), "first row is ambiguous"),
        (format_rows("{0},{1},{1}"), "labels .* are ambiguous"),
        (format_rows("{0},{1}", order=range(5)), "5 rows of 2 cells; expected 6 states x 2 actions"),
        (format_rows("{0},{1}").replace("7.0", "seven"), "row 5, column 2 must be a number, got 'seven'"),
        ('"1,234",2\n' * 6, "'1,234' is ambiguous"),
        ("\n", "empty"),
    ],
)
def test_ambiguous_or_malformed_csv_is_refused(tmp_path, text, message):
    (path := tmp_path / "q.csv").write_text(text)
    with pytest.raises(ValueError, match=message):
        read_q_table(path, LAYOUT)


def test_assumptions_are_reported(tmp_path):
    (path := tmp_path / "q.csv").write_text("5,2\n7,3\n")
    assert "could be transposed" in read_q_table(path, TableLayout(2, 2)).notes[0]
    path.write_text(format_rows("{state},{0},{1}", "state,north,south\n", [4, 0]))
    values, notes = read_q_table(path, LAYOUT)
    assert values.tolist() == [[-1.5, 2], [0, 0], [0, 0], [0, 0], [1e-05, 7], [0, 0]]
    assert ("north, south" in notes[0], "2 of 6 states" in notes[1]) == (True, True)


@pytest.fixture(autouse=True)
def working_directory(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def run_evaluate(*arguments):
    stdout, _, exit_code = call_command(shlex.join(["evaluate", *arguments]))
    return stdout, exit_code


def test_each_file_gets_a_row_despite_invalid_files():
    optimal_q = np.eye(4)[solve("WindyGrid-v0").policy]
    np.save("best.npy", optimal_q)
    np.save("transposed.npy", optimal_q.T)
    np.savetxt("=1+1.csv", np.zeros((70, 4)), delimiter=",")  # always up
    np.savetxt("nan.csv", np.full((70, 4), np.nan))
    Sarsa(gym.make("WindyGrid-v0")).save("007")
    names = ["best.npy", "absent.csv", "transposed.npy", "nan.csv", "=1+1.csv", "007"]
    output, exit_code = run_evaluate("WindyGrid-v0", *names, "--json")
    rows = json.loads(output)
    assert exit_code == "windy-grid: 2 of 6 files could not be evaluated"
    assert [row["file"] for row in rows] == names
    assert [row["start_value"] for row in rows] == [-15, None, -15, None, -1000, -1000]
    assert ("No such file" in rows[1]["error"], "cannot be NaN" in rows[3]["error"]) == (True, True)
    csv_rows = list(csv.DictReader(io.StringIO(run_evaluate("WindyGrid-v0", *names, "--csv")[0])))
    assert [(row["file"], float(row["regret"])) for row in csv_rows[-2:]] == [("./=1+1.csv", 985), ("./007", 985)]
    assert all(name in run_evaluate("WindyGrid-v0", *names)[0] for name in names)
    assert json.loads(run_evaluate("WindyGrid-v0", "best.npy", "--json")[0])["optimal"] is True


def test_batch_equals_separate_evaluations():
    tables = np.random.default_rng(0).random((12, 16, 4))
    for index, table in enumerate(tables):
        np.save(f"{index}.npy", table)
    output, exit_code = run_evaluate(
        "FrozenLake-v1", *(f"{index}.npy" for index in range(12)), "--json", "--epsilon=.1"
    )
    expected = [evaluate("FrozenLake-v1", q=table, epsilon=0.1).start_value for table in tables]
    assert ([row["start_value"] for row in json.loads(output)], exit_code) == (pytest.approx(expected), 0)


def test_goal_states_option_selects_the_goals():
    np.save("left.npy", np.tile([1, 0, 0, 0], (16, 1)))  # stays in the first column until it slips into hole 12
    arguments = ("FrozenLake-v1", "left.npy", "--json", "--horizon", "inf")
    assert json.loads(run_evaluate(*arguments)[0])["goal_probability"] == 0
    assert json.loads(run_evaluate(*arguments, "--goal-states", "12,15")[0])["goal_probability"] == pytest.approx(1)
    assert "goal_states" in run_evaluate(*arguments, "--goal-states", "99")[1]


def test_episodes_option_samples_where_no_model_exists():
    agent = Sarsa(gym.make("Blackjack-v1"))
    agent.q[..., 1] = 9  # always hits, and so always loses
    agent.save("a.npz")
    assert "--episodes" in run_evaluate("Blackjack-v1", "a.npz")[1]
    single = json.loads(run_evaluate("Blackjack-v1", "a.npz", "--episodes", "5", "--json")[0])
    rows = json.loads(run_evaluate("Blackjack-v1", "a.npz", "a.npz", "--episodes", "5", "--json")[0])
    assert [(row["start_value"], row["exact"]) for row in [single, *rows]] == [(-1, False)] * 3
