"""The benchmark harness: command-line arguments, timing, and result files with their versions and hardware."""

import argparse
import json
import math
import os
import platform
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from time import perf_counter
from typing import Any

BENCHMARKS_DIRECTORY = Path(__file__).resolve().parent
PACKAGES = ("windy-grid-gym", "gymnasium", "numpy", "scipy", "numba", "torch", "stable-baselines3", "quantecon")
OURS_ONLY_OPTION = frozendict(action="store_true", help="time only our side of the speed table; save nothing")


class Benchmark:
    """One run of a script. With --quick it is a smoke test, which uses tiny sizes and a temporary directory.

    Args:
        name: The stem of the result file.
        description: The script's --help text.
        **options: The `add_argument` keywords of each further command-line option.
    """

    def __init__(self, name: str, description: str | None, **options: Any) -> None:
        parser = argparse.ArgumentParser(description=description)
        parser.add_argument("--quick", action="store_true", help="run a smoke test; save nothing")
        for option, settings in options.items():
            parser.add_argument(f"--{option.replace('_', '-')}", **settings)
        self.args = parser.parse_args()
        self.quick = self.args.quick
        self.tables: dict[str, list[dict[str, Any]]] = {}
        self._temporary_directory = tempfile.TemporaryDirectory()
        root = Path(self._temporary_directory.name) if self.quick else BENCHMARKS_DIRECTORY
        self.runs_directory = root / "runs"  # finished runs, from which an interrupted benchmark resumes
        self.results_directory = root / "results"
        self.results_directory.mkdir(exist_ok=True)
        self.results_path = self.results_directory / f"{name}.json"

    def select_size(self, full: Any, quick: Any) -> Any:
        return quick if self.quick else full

    def add_row(self, table: str, **columns: Any) -> None:
        """Print a row and append it to `table`. Underscores in column names become spaces."""
        row = {key.replace("_", " "): value for key, value in columns.items()}
        self.tables.setdefault(table, []).append(row)
        print(", ".join(f"{key}: {format_value(value)}" for key, value in row.items()), flush=True)

    def add_comparison(self, table: str, task: str, our_rate: float, peer: str, peer_rate: float) -> None:
        self.add_row(table, task=task, our_rate=our_rate, peer=peer, peer_rate=peer_rate, ratio=our_rate / peer_rate)

    def save_results(self, **extra_versions: str) -> None:
        versions = {name: package.version for name in PACKAGES for package in metadata.distributions(name=name)}
        cpu = _read_proc_field("/proc/cpuinfo", "model name") or platform.processor()
        record = {
            "hardware": f"{cpu}, {os.cpu_count()} cores, {platform.system()}",
            "versions": {"python": platform.python_version(), **versions, **extra_versions},
            "tables": self.tables,
        }
        self.results_path.write_text(json.dumps(record, indent=1) + "\n")


def get_peak_megabytes() -> float:
    """Return this process's peak resident set size, or NaN on systems other than Linux."""
    peak = _read_proc_field("/proc/self/status", "VmHWM")
    return int(peak.split()[0]) / 1024 if peak else math.nan


def format_value(value: Any) -> str:
    """Format a table cell. Floats get three significant digits, and large ones the suffix k, M or G."""
    if not isinstance(value, float):
        return f"{value:,}" if type(value) is int else str(value)
    if not math.isfinite(value):
        return "never" if value > 0 else "-"
    if 999.5 <= abs(value) < 9995:
        return f"{round(value, -1):,.0f}"
    for suffix, scale in [("G", 1e9), ("M", 1e6), ("k", 1e3)]:
        if abs(value) >= 0.9995 * scale:
            return f"{value / scale:.3g}{suffix}"
    return f"{value:.3g}"


def measure_seconds(function: Callable[[], Any], repeat_count: int = 3) -> float:
    """Return the minimum wall-clock time of `repeat_count` calls. The first call is also the warm-up."""
    durations = []
    for _ in range(repeat_count):
        start_time = perf_counter()
        function()
        durations.append(perf_counter() - start_time)
    return min(durations)


def read_json_lines(path: Path) -> list[Any]:
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def append_json_line(path: Path, value: Any) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        print(json.dumps(value, separators=(",", ":")), file=file)


@contextmanager
def pin_to_one_core() -> Iterator[None]:
    """Restrict this thread, and the threads and processes that it starts, to one core, if the system supports it."""
    if not hasattr(os, "sched_setaffinity"):
        yield
        return
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def _read_proc_field(path: str, key: str) -> str | None:
    match = re.search(rf"{key}\s*:\s*(.*)", Path(path).read_text()) if Path(path).exists() else None
    return match[1] if match else None
