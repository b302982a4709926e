"""An experiment's output directory: `experiment.json`, a file in `runs/` for each finished job, and `agents/`."""

import json
import platform
import re
import uuid
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from windy_agents.core.fingerprint import compute_digest
from windy_agents.experiments import agent_files, merging, report_files
from windy_agents.experiments.config import ExperimentConfig, describe_run_config
from windy_agents.experiments.series import MEASURES, AgentFiles, ResultChunk, Series, build_series
from windy_grid_gym.file_writing import atomic_write, check_writable

FORMAT = 3
OLD_FORMATS = frozendict(
    {
        1: "has format 1, which is evaluated without time limits",
        2: "has format 2, which is evaluated against solve's policy and not the optimum within the time limit",
    }
)
PACKAGES = ("windy-grid-gym", "gymnasium", "numpy", "scipy", "numba", "torch", "stable-baselines3")
INDEX_NAME = "experiment.json"
CHUNK_NAME = re.compile(r"\d+-[0-9a-f]{12}\.npz")
AGENT_FILE_NAME = re.compile(rf"seed-\d+\.({'|'.join(agent_files.SUFFIXES)})")
# Our files are recognized by their first bytes, however damaged the rest may be.
INDEX_PREFIX = rb'(\xef\xbb\xbf)?\{\s*"format": \d+,\s*"versions": \{\s*"python"'
CHUNK_PREFIX = rb"(?s)PK.{28}(config|plan|cell)\.npy"  # a zip, and the name of its first member
READ_ERRORS = (ValueError, LookupError, TypeError, EOFError, zipfile.BadZipFile)
ADVICE = "choose another output directory, or pass overwrite=True (--overwrite)"
CHUNK_ADVICE = "; move it out of the directory, and the missing seeds will run again"

type Record = dict[str, Any]


def create_record(experiment_record: Record) -> Record:
    versions = {name: package.version for name in PACKAGES for package in metadata.distributions(name=name)}
    return {"format": FORMAT, "versions": {"python": platform.python_version(), **versions}, "plan": experiment_record}


@contextmanager
def lock_directory(directory: Path, writes_report: bool, keeps_agents: bool) -> Iterator[None]:
    """Check that every output can be written, and exclude other experiments meanwhile."""
    report_names = [*report_files.PREFIX_BY_NAME, "figures/figure"] if writes_report else []
    for name in [INDEX_NAME, "runs/chunk", *report_names, *(["agents/agent"] if keeps_agents else [])]:
        check_writable(directory / name)
    directory.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(directory / ".experiment.lock").acquire(blocking=False)  # the OS frees it if we are killed
    except Timeout:
        raise FileExistsError(
            f"an experiment is running in {directory}; wait for it, or choose another output directory"
        ) from None
    with lock:
        yield


def prepare_directory(
    directory: Path, experiment: ExperimentConfig, overwrite: bool, writes_report: bool, keeps_agents: bool
) -> tuple[Record, list[Series]]:
    """Add `experiment` to a locked directory, and return its record and its series with the runs that are stored.

    Finished runs are deleted only with `overwrite`, and files that we did not write never.
    """
    index_path = directory / INDEX_NAME
    record = create_record(experiment.record)
    own_files = [
        *report_files.list_report_files(directory),
        *_list_chunk_files(directory),
        *_list_agent_files(directory),
    ]
    own_files += [index_path] if report_files.has_prefix(index_path, INDEX_PREFIX) else []
    for path in [index_path, *(directory / name for name in report_files.PREFIX_BY_NAME if writes_report)]:
        if path.exists() and path not in own_files:
            raise FileExistsError(
                f"{path} exists, and windy-grid did not write it; move it, or choose another output directory"
            )
    if own_files and not overwrite:
        if index_path not in own_files:
            raise FileExistsError(f"{directory} holds other results; {ADVICE}")
        stored_record = _read_record(directory)
        chunks = dict(_read_chunks(directory, stored_record))
        if any(len(chunk.seeds) for chunk in chunks.values()):
            return _extend_directory(directory, stored_record, chunks, experiment, keeps_agents)
    for path in own_files:
        path.unlink()
    _write_record(directory, record)
    return record, build_series(experiment.record)


def _extend_directory(
    directory: Path, stored: Record, chunks: dict[Path, ResultChunk], experiment: ExperimentConfig, keeps_agents: bool
) -> tuple[Record, list[Series]]:
    if stored["format"] in OLD_FORMATS:
        raise FileExistsError(f"{directory} {OLD_FORMATS[stored['format']]}; read it with Results.load, {ADVICE}")
    finished_digests = {chunk.config_digest for chunk in chunks.values() if len(chunk.seeds)}
    finished_configs = [config for config in stored["plan"]["cells"] if compute_digest(config) in finished_digests]
    if conflict := merging.find_conflict(finished_configs, experiment.record["cells"]):
        raise FileExistsError(f"{directory} holds other results: {conflict}; {ADVICE}")
    for config in experiment.run_configs:
        if config.digest in finished_digests and (names := config.dependencies.dynamic_importers):
            raise FileExistsError(
                f"{directory} may hold other results for {describe_run_config(config.record)}: {min(names)} loads "
                f"code at run time, so an edit to that code cannot be detected. Use an import statement, {ADVICE}"
            )
    all_series = build_series(experiment.record, chunks.values())
    has_missing_runs = any(series.list_missing_seeds(keeps_agents) for series in all_series)
    if has_missing_runs and stored["versions"] != create_record({})["versions"]:
        raise FileExistsError(f"{directory} was started with the versions {stored['versions']}; {ADVICE}")

    # A run config without a finished run is dropped unless it is requested again, so that its code can be fixed.
    kept_digests = finished_digests | {config.digest for config in experiment.run_configs}
    for path, chunk in chunks.items():
        if chunk.config_digest not in kept_digests:
            path.unlink()
    kept_configs = [config for config in stored["plan"]["cells"] if compute_digest(config) in kept_digests]
    merged_record = merging.merge_records(kept_configs, stored["plan"]["seeds"], experiment.record)
    _write_record(directory, stored | {"plan": merged_record})
    return stored | {"plan": experiment.record}, all_series


def load_directory(directory: Path) -> tuple[Record, list[Series]]:
    record = _read_record(directory)
    chunks = [chunk for _, chunk in _read_chunks(directory, record)]
    with _explain_read_errors(directory / INDEX_NAME):
        return record, build_series(record["plan"], chunks)


def save_chunk(directory: Path, config_index: int, config_record: Record, chunk: ResultChunk) -> None:
    """Write a chunk. Its agents are written first, so that a stored chunk never refers to a missing one."""
    for seed, files in chunk.agent_files.items():
        for suffix, content in files.items():
            agent_directory = _get_agent_directory(directory, config_record["agent"], chunk.config_digest)
            with atomic_write(agent_directory / f"seed-{seed}.{suffix}") as file:
                file.write(content)
    policies: dict[str, Any] = {f"policy_{index}": policy for index, policy in enumerate(chunk.policies)}
    with atomic_write(directory / "runs" / f"{config_index}-{uuid.uuid4().hex[:12]}.npz") as file:
        np.savez(
            file,
            config=chunk.config_digest,
            measures=MEASURES,
            seeds=chunk.seeds,
            data=chunk.data,
            failures=json.dumps(chunk.failures),
            has_agents=chunk.has_agents,
            **policies,
        )


def read_agent_files(directory: Path, series: Series, seed: int) -> AgentFiles:
    agent_directory = _get_agent_directory(directory, series.agent, series.config_digest)
    paths = {suffix: agent_directory / f"seed-{seed}.{suffix}" for suffix in agent_files.SUFFIXES}
    return {suffix: path.read_bytes() for suffix, path in paths.items() if suffix == "json" or path.exists()}


def _get_agent_directory(directory: Path, agent_name: str, config_digest: str) -> Path:
    return directory / "agents" / f"{re.sub(r'[^A-Za-z0-9]+', '-', agent_name[:40])}-{config_digest}"


def _list_agent_files(directory: Path) -> list[Path]:
    with suppress(OSError, *READ_ERRORS):
        return [
            path
            for config in _read_record(directory)["plan"]["cells"]
            for path in _get_agent_directory(directory, config["agent"], compute_digest(config)).glob("seed-*")
            if AGENT_FILE_NAME.fullmatch(path.name)
        ]
    return []


def _list_chunk_files(directory: Path) -> list[Path]:
    paths = (path for path in directory.glob("runs/*.npz") if CHUNK_NAME.fullmatch(path.name))
    return sorted(path for path in paths if report_files.has_prefix(path, CHUNK_PREFIX))


def _write_record(directory: Path, record: Record) -> None:
    with atomic_write(directory / INDEX_NAME) as file:
        file.write(json.dumps(record, indent=1).encode())


def _read_record(directory: Path) -> Record:
    with _explain_read_errors(path := directory / INDEX_NAME):
        record = json.loads(path.read_text(encoding="utf-8-sig"))
        if record["format"] not in (*OLD_FORMATS, FORMAT):
            raise ValueError(f"it has format {record['format']!r}, not {FORMAT}; upgrade windy-grid-gym")
        return record


def _read_chunks(directory: Path, record: Record) -> Iterator[tuple[Path, ResultChunk]]:
    with _explain_read_errors(directory / INDEX_NAME):
        config_digests = [compute_digest(config) for config in record["plan"]["cells"]]
        experiment_digest = compute_digest(record["plan"]) if record["format"] == 2 else None
    for path in _list_chunk_files(directory):
        with _explain_read_errors(path, CHUNK_ADVICE), path.open("rb") as file, np.load(file) as saved:
            failures = {int(seed): error for seed, error in json.loads(saved["failures"].item()).items()}
            if record["format"] == FORMAT and saved.get("config") in config_digests:
                data = saved["data"][..., [saved["measures"].tolist().index(measure) for measure in MEASURES]]
                policies = [saved[f"policy_{index}"] for index in range(len(data))]
                has_agents = saved["has_agents"].item()
                chunk = ResultChunk(saved["config"].item(), saved["seeds"], data, policies, failures, has_agents)
            elif record["format"] < FORMAT and saved.get("plan") == experiment_digest:
                data = _migrate_data(saved, record["format"])
                config_digest = config_digests[saved["cell"].item()]
                chunk = ResultChunk(config_digest, saved["seeds"], data, [saved["policy"]], failures)
            else:
                raise ValueError("it is part of another experiment")
        yield path, chunk


def _migrate_data(saved: Mapping[str, np.ndarray], format_number: int) -> np.ndarray:
    """Append the measures that formats 1 and 2 lack, and the axis of evaluation envs."""
    data = saved["data"]
    if format_number == 1:  # each of its evaluations is exact
        data = np.dstack([data, np.where(np.isnan(data[..., -1]), np.nan, 0)])
    is_exact = data[..., -1] == 0  # the standard error
    return np.dstack([data, is_exact, np.full(is_exact.shape, np.nan)])[None]


@contextmanager
def _explain_read_errors(path: Path, advice: str = "") -> Iterator[None]:
    try:
        yield
    except READ_ERRORS as error:
        raise ValueError(f"cannot read {path}: {error}{advice}") from None
