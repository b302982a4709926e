"""Arguments and options that several commands share, and the validation of output paths."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from windy_agents.cli.parsing import make_count_parser, parse_output_path
from windy_grid_gym.file_writing import check_writable

IMAGE_SUFFIXES = (".png", ".svg", ".pdf", ".jpg", ".jpeg", ".webp", ".tif", ".tiff", ".eps", ".ps")
AGENT_HELP = "A name from `windy-grid list`, or module:Class."


def make_count_option(minimum: int, help_text: str, allows_infinity: bool = False) -> Any:
    return Option(parser=make_count_parser(minimum, allows_infinity), metavar="N", help=help_text)


def make_file_option(help_text: str) -> Any:
    return Option(parser=parse_output_path, metavar="FILE", help=help_text)


World = Annotated[str, Argument(metavar="WORLD", help="An env id, or the path of a world file.")]
EnvKeywords = Annotated[
    list[str] | None,
    Option("--env", "-e", metavar="KEY=VALUE", help="A keyword for gym.make, such as moves=8 or size=20."),
]
GradeOn = Annotated[
    list[str] | None,
    Option(metavar="KEY=VALUE", help="A change to --env for evaluation only, such as layouts=10000:10200 or size=16."),
]
Settings = Annotated[
    list[str] | None,
    Option("--set", "-s", metavar="KEY=VALUE", help="An agent's setting, such as epsilon=0.1 or epsilon=0.3..0."),
]
Steps = Annotated[int | None, make_count_option(1, "Steps to train for. By default the agent's budget.")]
Episodes = Annotated[int | None, make_count_option(1, "Episodes to train for, instead of --steps.")]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Plot = Annotated[Path | None, make_file_option("Write a figure to this .png, .svg or .pdf file.")]
Discount = Annotated[float | None, Option(help="The discount factor. By default the world's.")]
Horizon = Annotated[
    float | None, make_count_option(1, "Count only this many steps; inf for all.", allows_infinity=True)
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace existing output.")]
Transfer = Annotated[bool, Option("--transfer", help="Allow a saved agent that learned on another world.")]
GoalStates = Annotated[
    str | None, Option(metavar="N,N", help="The goals of a toy-text env whose table does not identify them.")
]


def check_outputs(
    overwrite: bool,
    file: Path | None = None,
    *,
    image: Path | None = None,
    gif: Path | None = None,
    replaceable: Path | None = None,
) -> None:
    """Validate output paths before any work. `file` may be the existing file `replaceable` without `overwrite`."""
    if image and image.suffix.lower() not in ("", *IMAGE_SUFFIXES):
        raise ValueError(f"an image file must end in one of {' '.join(IMAGE_SUFFIXES)}, got {image.name}")
    if gif and gif.suffix.lower() not in ("", ".gif"):
        raise ValueError(f"--gif must end in .gif, got {gif.name}")
    paths = [path for path in (file, image, gif) if path]
    for path in paths:
        check_writable(path)
        if sum(other.resolve().is_relative_to(path.resolve()) for other in paths) > 1:
            raise ValueError(f"{path} is used for two outputs")
        is_replaceable = overwrite or (path == file and replaceable and replaceable.resolve() == path.resolve())
        if path.exists() and not is_replaceable:
            raise FileExistsError(f"{path} exists; choose another name, or add --overwrite")
