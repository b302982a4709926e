"""Atomic file writes: a crash or a full disk leaves the previous file intact."""

import errno
import os
import re
import shutil
import stat
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

if sys.platform != "win32":
    import fcntl

# Temporary files have a subdirectory of their own, so finding abandoned ones never scans the output directory.
TEMPORARY_DIRECTORY_NAME = ".windy-grid.tmp" if sys.platform == "win32" else f".windy-grid-{os.getuid()}.tmp"
TEMPORARY_FILE_NAME = re.compile(r"[0-9a-f]{32}\.tmp")
MAX_CREATE_ATTEMPTS = 1000
WINDOWS_GRACE_SECONDS = 60


def check_writable(path: str | os.PathLike[str]) -> None:
    """Raise an OSError if `path` cannot be written. Call this before a long computation; it creates no file."""
    target = Path(path).resolve()
    try:
        if target.exists() and not target.is_file():
            raise OSError(errno.EEXIST, "it is a directory" if target.is_dir() else "it is not a regular file")
        existing_parent = next(parent for parent in target.parents if parent.exists())
        with tempfile.TemporaryDirectory(prefix=".", dir=existing_parent) as probe_directory:
            Path(probe_directory, target.relative_to(existing_parent)).mkdir(parents=True)
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror}") from None


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Open a temporary file that replaces `path` after it is complete and synced to disk.

    It also removes the temporary files that killed processes left in the same directory.
    """
    target = Path(path).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        with _reserve_temporary_path(target.parent) as temporary_path:
            with temporary_path.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, temporary_path)
            temporary_path.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from None


@contextmanager
def _reserve_temporary_path(output_directory: Path) -> Iterator[Path]:
    """Yield the path of a new file that stays locked, and so safe from other writers, until the context exits."""
    directory = output_directory / TEMPORARY_DIRECTORY_NAME
    _remove_abandoned_files(directory)
    try:
        path, descriptor = _create_locked_file(directory)
        try:
            yield path
        finally:
            path.unlink(missing_ok=True)
            if descriptor is not None:
                os.close(descriptor)
    finally:
        with suppress(OSError):  # not empty while another writer is active
            directory.rmdir()


def _create_locked_file(directory: Path) -> tuple[Path, int | None]:
    """Return a new file and the descriptor that holds its lock. Retry if another writer's cleanup comes first."""
    for _ in range(MAX_CREATE_ATTEMPTS):
        with suppress(FileExistsError):
            directory.mkdir()
        path = directory / f"{uuid.uuid4().hex}.tmp"
        try:
            _check_ownership(directory)
            descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
        except FileNotFoundError:
            continue
        if sys.platform == "win32":  # Windows can neither remove nor rename an open file
            os.close(descriptor)
            return path, None
        with suppress(OSError):  # on a file system without locks, the cleanup cannot lock the file either
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        if path.exists():
            return path, descriptor
        os.close(descriptor)
    raise OSError(errno.EBUSY, f"cannot create a temporary file in {directory}")


def _check_ownership(directory: Path) -> None:
    """In a shared directory such as /tmp, refuse a subdirectory in which another user could replace our file."""
    if sys.platform != "win32" and directory.parent.stat().st_mode & stat.S_ISVTX:
        owner = directory.lstat().st_uid
        if owner != os.geteuid():
            raise OSError(errno.EACCES, f"{directory} belongs to user {owner}, expected {os.geteuid()}")


def _remove_abandoned_files(directory: Path) -> None:
    """Remove the temporary files that are not locked. The kernel releases the locks of a killed process."""
    try:
        paths = [path for path in directory.iterdir() if TEMPORARY_FILE_NAME.fullmatch(path.name)]
    except OSError:
        return
    for path in paths:
        with suppress(OSError):  # locked, or already removed
            if sys.platform != "win32":
                with path.open("r+b") as file:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    path.unlink()
            elif time.time() - path.stat().st_mtime > WINDOWS_GRACE_SECONDS:  # it is closed just before its rename
                path.unlink()
