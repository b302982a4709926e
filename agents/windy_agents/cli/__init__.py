"""The commands of `windy-grid`. Slow imports are lazy, so that `--help` is fast."""

from collections.abc import Callable, Mapping

import typer

from windy_agents.cli import evaluation, experiments, teaching, training, worlds

app = typer.Typer(
    help="Gridworlds, reference agents and exact evaluation. A WORLD is an env id or the path of a world file.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
COMMANDS: Mapping[str, Callable[..., None]] = frozendict(
    list=worlds.list_catalog,
    show=worlds.show,
    solve=worlds.solve,
    train=training.train,
    evaluate=evaluation.evaluate,
    watch=teaching.watch,
    play=worlds.play,
    compare=experiments.compare,
    sweep=experiments.sweep,
)
for name, command in COMMANDS.items():
    app.command(name)(command)
