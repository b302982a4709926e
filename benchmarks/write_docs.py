"""Generate the tables of docs/benchmarks.md, README.md and results/README.md from results/*.json.

A generated block is between `<!-- script: table -->` and `<!-- end -->`. With --check, write nothing, and fail if a
page is out of date.
"""

import json
import math
import re
import sys
from typing import Any

from common import BENCHMARKS_DIRECTORY, format_value

type Row = dict[str, Any]

RESULTS = {path.stem: json.loads(path.read_text()) for path in sorted(BENCHMARKS_DIRECTORY.glob("results/*.json"))}
README_PATH = BENCHMARKS_DIRECTORY.parent / "README.md"
MANUAL_PATH = BENCHMARKS_DIRECTORY.parent / "docs" / "benchmarks.md"
RESULTS_PAGE_PATH = BENCHMARKS_DIRECTORY / "results" / "README.md"
BLOCK_PATTERN = re.compile(r"<!-- ([^\n]+) -->\n.*?<!-- end -->", re.DOTALL)
# The rows of the speed table: (script, table, regular expression for the task, format of the label).
SPEED_ROWS = (
    ("env_speed", "single env, steps per second", "CliffGrid-v0", "a step through `gym.make`"),
    ("env_speed", "7x7 views of new layouts, steps per second", ".*", "a step with a 7x7 view, {}"),
    ("env_speed", "frames per second", ".*", "a frame of {}"),
    ("peers", "steps per second", "4,096.*", "{}"),
    ("agent_speed", "steps per second", ".*", "{}"),
    ("peers", "steps per second", ".*(SARSA|Sarsa).*", "{}"),
    ("solver_speed", "stochastic wind, worlds built and solved per second", ".*", "solving {}"),
    ("solver_speed", "slip, worlds built and solved per second", ".*", "solving {}"),
)


def get_table(script: str, table: str) -> list[Row]:
    return RESULTS[script]["tables"][table]


def format_table(rows: list[Row]) -> str:
    body = [[format_value(value) for value in row.values()] for row in rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in [list(rows[0]), ["---"] * len(rows[0]), *body])


def get_fastest_peer_rows(script: str, table: str) -> dict[str, Row]:
    """Return, for each task of a comparison table, the row with the fastest peer."""
    rows_by_task: dict[str, list[Row]] = {}
    for row in get_table(script, table):
        rows_by_task.setdefault(row["task"], []).append(row)
    return {task: max(rows, key=lambda row: row["peer rate"]) for task, rows in rows_by_task.items()}


def format_speed_table() -> str:
    rows = []
    for script, table, pattern, label in SPEED_ROWS:
        for task, row in get_fastest_peer_rows(script, table).items():
            if re.fullmatch(pattern, task):
                ratio = format_value(row["ratio"])
                rows.append(row | {"task": label.format(task), "ratio": ratio if row["ratio"] >= 1 else f"**{ratio}**"})
    return format_table(rows)


def format_held_out_ratios(agent: str, column: str) -> str:
    """List a ratio for each kind of observation. It is 0 or infinite where the agent's median seed fails."""
    rows = [row for row in get_table("held_out", "summary") if row["agent"] == agent]
    ratios = (f"{format_value(row[column])}x" if 0 < row[column] < math.inf else "unsolved" for row in rows)
    return ", ".join(f"{row['observation']}: {ratio}" for row, ratio in zip(rows, ratios, strict=True))


def format_headline_table() -> str:
    totals = {row["agent"]: row["solved seeds"] for row in get_table("held_out", "all envs")}
    unseen = get_table("unseen", "unseen layouts")[0]
    lander = next(row for row in get_table("hard_tasks", "hard tasks") if row["row"] == "lunar-lander")
    sarsa = get_fastest_peer_rows("peers", "steps per second")["SARSA, 1 seed"]
    env_step = get_fastest_peer_rows("env_speed", "single env, steps per second")["CliffGrid-v0"]
    headlines = {
        "seeds that solve six envs that shaped no default": (
            f"default Deep SARSA {totals['Deep SARSA']}; with replay {totals['with replay']}; "
            f"a DQN tuned for each env {totals['DQN']}"
        ),
        "that DQN's time to solve them, over default Deep SARSA's": (
            format_held_out_ratios("Deep SARSA", "DQN's time / ours")
        ),
        "the same with replay": format_held_out_ratios("with replay", "DQN's time / ours"),
        "env steps with replay, over that DQN's": format_held_out_ratios("with replay", "steps / DQN's"),
        "success rate on unseen maps": (
            f"{float(unseen['success (%)']):.0f}% at 16x16, {float(unseen['success (%) at 32x32']):.0f}% at 32x32"
        ),
        "`VectorDeepSarsa` on LunarLander, which shaped its defaults": (
            f"a mean return of {lander['mean return']:.0f} over {lander['seeds']} seeds"
        ),
        "SARSA": f"{format_value(sarsa['our rate'])} steps a second, {sarsa['ratio']:.1f}x JAX",
        "a step through `gym.make`": (
            f"{format_value(env_step['our rate'])} a second, {env_step['ratio']:.0f}x CliffWalking-v1"
        ),
    }
    return format_table([{"on one core": label, "": value} for label, value in headlines.items()])


def format_near_optimal_table() -> str:
    """Return the counts of seeds within 2% of the optimum, for the worlds on which some agent has fewer than 100."""
    counts_by_world: dict[str, Row] = {}
    for row in get_table("default_quality", "of 100 seeds"):
        counts_by_world.setdefault(row["world"], {})[row["agent"]] = row["within 2%"]
    return format_table(
        [{"world": world} | counts for world, counts in counts_by_world.items() if min(counts.values()) < 100]
    )


DERIVED_TABLES = frozendict(
    {"speeds": format_speed_table, "headline": format_headline_table, "near the optimum": format_near_optimal_table}
)


def format_block(match: re.Match[str]) -> str:
    script, _, table = match[1].partition(": ")
    if not table:
        content = DERIVED_TABLES[match[1]]()
    elif table in RESULTS.get(script, {}).get("tables", {}):
        content = format_table(get_table(script, table))
    else:
        content = f'No stored results: run `{script}.py` for the table "{table}".'
    return f"<!-- {match[1]} -->\n{content}\n<!-- end -->"


def format_results_page(manual: str) -> str:
    """Return a page with the hardware, the versions, and each table that `manual` does not include."""
    platforms = [
        {
            "script": f"{script}.py",
            "hardware": result["hardware"],
            "versions": ", ".join(map(" ".join, result["versions"].items())),
        }
        for script, result in RESULTS.items()
    ]
    header = [
        "# Results",
        "The remaining tables of [the benchmarks](../../docs/benchmarks.md), which describes their methods. "
        "`write_docs.py` generates this page.",
        format_table(platforms),
    ]
    sections = [
        f"## {script}.py: {table}\n\n{format_table(rows)}"
        for script, result in RESULTS.items()
        for table, rows in result["tables"].items()
        if f"<!-- {script}: {table} -->" not in manual
    ]
    return "\n\n".join([*header, *sections]) + "\n"


def main() -> None:
    pages = {path: BLOCK_PATTERN.sub(format_block, path.read_text("utf-8")) for path in (README_PATH, MANUAL_PATH)}
    pages[RESULTS_PAGE_PATH] = format_results_page(pages[MANUAL_PATH])
    for path, text in pages.items():
        if "--check" not in sys.argv:
            path.write_text(text, "utf-8")
        elif text != path.read_text("utf-8"):
            sys.exit(f"{path} is out of date; run benchmarks/write_docs.py")


if __name__ == "__main__":
    main()
