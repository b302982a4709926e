"""The file format of saved agents: a zip of JSON and .npy arrays, which `numpy.load` also opens. It has no pickle."""

import json
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from typing import Any

import numpy as np

from windy_agents.core.parts import Part, walk_parts
from windy_agents.storage import migrations, serialization
from windy_agents.storage.env_description import EnvDescription, describe_env
from windy_agents.training.trainer_protocol import TrainerProtocol
from windy_grid_gym.file_writing import atomic_write

FORMAT = 4
HEADER_NAME = "agent.json"
MAX_HEADER_BYTES = 200_000_000

type Path = str | PathLike[str]


class AgentFileError(ValueError):
    """A saved agent is damaged, or does not fit the env or the class that it is loaded for."""


def write_agent(
    path: Path,
    agent_class: type,
    settings: Mapping[str, object],
    trainer: TrainerProtocol,
    initial_snapshot: serialization.Snapshot,
) -> None:
    """Write an agent atomically. Raise FloatingPointError if its values are not finite."""
    header: dict[str, Any] = {
        "format": FORMAT,
        "agent": agent_class.__name__,
        "module": agent_class.__module__,
        "seed": trainer.seed,
        "origin": trainer.schedule_start[0],
        "origin_episode": trainer.schedule_start[1],
        "settings": {},
        "needs": [],
        "env": describe_env(trainer.source.env),
        "attributes": initial_snapshot.encode_changes(trainer.parts),
    }
    for name, value in settings.items():
        try:
            header["settings"][name] = serialization.encode_value(value)
        except TypeError:  # such as a torch module or a function
            header["needs"].append(name)
    arrays = {key: array for key, array in collect_arrays(trainer.parts).items() if key not in header["attributes"]}
    if any(has_invalid_numbers(key, array) for key, array in arrays.items()):
        raise FloatingPointError
    text = json.dumps(header, indent=None if header["attributes"] else 1)
    _check_header_size(len(text))
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as zip_file:
        zip_file.writestr(HEADER_NAME, text)
        for key, array in arrays.items():
            with zip_file.open(f"{key}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(array, order="C"), (1, 0), allow_pickle=False)


@contextmanager
def open_archive(path: Path, keywords: Mapping[str, Any] = frozendict()) -> Iterator[zipfile.ZipFile]:
    """Open a saved agent. Any error in the block becomes an AgentFileError, which names the `keywords` of `load`."""
    overrides = ", ".join(f"{name}={value}" for name, value in keywords.items() if name not in ("network", "device"))
    problem = f"cannot be loaded with {overrides}" if overrides else "is damaged or is not a saved agent"
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as zip_file:
                yield zip_file
        except AgentFileError:
            raise
        except serialization.UnknownClassError as error:
            raise AgentFileError(f"{path} {error}") from None
        except Exception as error:  # zipfile, zlib, json and numpy raise many types
            raise AgentFileError(f"{path} {problem}: {error}") from error


def read_header(path: Path) -> dict[str, Any]:
    """Return the header of a saved agent, migrated to the current format."""
    with open_archive(path) as zip_file:
        _check_header_size(zip_file.getinfo(HEADER_NAME).file_size)
        header = json.loads(zip_file.read(HEADER_NAME))
        if header["format"] not in range(1, FORMAT + 1):
            raise AgentFileError(
                f"{path} has format {header['format']!r}, expected 1 to {FORMAT}; upgrade windy-grid-gym"
            )
        if missing_keys := EnvDescription.__required_keys__ - header["env"].keys():
            raise ValueError(f"the header's env lacks the keys {sorted(missing_keys)}")
        return migrations.migrate_header(header)


def read_arrays(zip_file: zipfile.ZipFile, max_bytes: int) -> dict[str, np.ndarray]:
    """Return all arrays by key. Their size is checked first, so that a file cannot cause a huge allocation."""
    members = [member for member in zip_file.infolist() if member.filename.endswith(".npy")]
    if (size := sum(member.file_size for member in members)) > max_bytes:
        raise ValueError(f"its arrays have {size:,} bytes, above this agent's limit of {max_bytes:,}")
    arrays = {}
    for member in members:
        with zip_file.open(member) as file:
            np.lib.format.read_magic(file)
            shape, _, dtype = np.lib.format.read_array_header_1_0(file)
            arrays[member.filename.removesuffix(".npy")] = np.frombuffer(file.read(), dtype).reshape(shape)
    return arrays


def collect_arrays(parts: Mapping[str, Part]) -> dict[str, np.ndarray]:
    """Return the arrays of `parts` and their descendants, by archive key."""
    return {f"{path}.{key}": array for path, part in walk_parts(parts) for key, array in part.get_arrays().items()}


def has_invalid_numbers(key: str, array: np.ndarray) -> bool:
    """Return whether values or counters are not finite. Other arrays may be, such as a bound in a user's part."""
    return key.startswith(("learner.q.", "tally.")) and not np.isfinite(array).all()


def _check_header_size(size: int) -> None:
    if size > MAX_HEADER_BYTES:
        raise ValueError(f"{HEADER_NAME} has {size:,} bytes, above the limit of {MAX_HEADER_BYTES:,}")
