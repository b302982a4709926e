"""Identify the files of a report by their content, so that a user's files with the same names are never deleted."""

import base64
import re
from pathlib import Path

FIGURE_SOFTWARE = "windy-grid report"  # the "Software" metadata of each PNG figure
FIGURE_NAME = re.compile(r"\d+-.*-(learning|regret|return|goal|sensitivity|policy|path)")
PREFIX_BY_NAME = frozendict(
    {
        "results.csv": rb"env,agent,(.*,)?seed,checkpoint,steps,episodes,seconds,.*,expected_steps(,\w+)*\r?\n",
        "summary.csv": rb"env,agent,(.*,)?seeds,failed,regret_mean,.*,seconds(_high)?\r?\n",
        "report.html": rb"(?s)<!doctype html>.*<title>windy-grid report</title>",
    }
)
PREFIX_SIZE = 4096  # bytes


def list_report_files(directory: Path) -> list[Path]:
    """List the report's files. The page is last, so that an interrupted deletion can be repeated."""
    paths = [directory / name for name, prefix in PREFIX_BY_NAME.items() if has_prefix(directory / name, prefix)]
    page_path = directory / "report.html"
    embedded_images = set(re.findall(rb'base64,([^"]*)"', page_path.read_bytes() if page_path in paths else b""))
    # Figures of format 1 have no metadata, but their page embeds them.
    figure_paths = [
        path
        for path in directory.glob("figures/*.png")
        if FIGURE_NAME.match(path.name) and path.is_file()
        if has_prefix(path, b"(?s).*" + FIGURE_SOFTWARE.encode())
        or base64.b64encode(path.read_bytes()) in embedded_images
    ]
    return figure_paths + paths


def has_prefix(path: Path, pattern: bytes) -> bool:
    """Return whether `path` is a file whose first bytes match the regular expression `pattern`."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return re.match(pattern, file.read(PREFIX_SIZE)) is not None
