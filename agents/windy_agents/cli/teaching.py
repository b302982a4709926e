"""The `watch` command."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from windy_agents.cli import options
from windy_agents.cli.options import make_count_option, make_file_option
from windy_agents.cli.output import print_line
from windy_agents.cli.parsing import parse_pairs
lazy from windy_agents.teaching.watch.page import watch as build_page


def watch(
    world: options.World,
    agents: Annotated[
        list[str] | None, Option("--agent", "-a", help=f"{options.AGENT_HELP} Repeat for more. By default sarsa.")
    ] = None,
    steps: options.Steps = None,
    seed: Annotated[int, make_count_option(0, "The seed of every agent.")] = 0,
    settings: options.Settings = None,
    env_keywords: options.EnvKeywords = None,
    out: Annotated[Path | None, make_file_option("The page to write. By default a new watch*.html.")] = None,
    open_browser: Annotated[bool, Option("--open", help="Open the page in your browser.")] = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Write an HTML page that replays training side by side, update by update."""
    if out is None:
        out, suffix_number = Path("watch.html"), 1
        while out.exists() and not overwrite:
            suffix_number += 1
            out = Path(f"watch-{suffix_number}.html")
    if out.suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"--out must end in .html or .htm, got {out.name}")
    options.check_outputs(overwrite, out)
    agent_settings = parse_pairs(settings)
    if reserved := {"seed", "steps"} & agent_settings.keys():
        raise ValueError(f"--set takes only agent settings, got {min(reserved)}; use --{min(reserved)}")
    page = build_page(
        world, agents or "sarsa", steps=steps, seed=seed, env_kwargs=parse_pairs(env_keywords), **agent_settings
    )
    page.save(out)
    print_line(f"Open {out} in a browser.")
    if open_browser:
        typer.launch(out.resolve().as_uri())
