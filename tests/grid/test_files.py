import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from windy_grid_gym.file_writing import atomic_write

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX file locks")

PAUSED_WRITER = """
import sys
from windy_grid_gym.file_writing import atomic_write
with atomic_write(sys.argv[1]) as file:
    file.write(b"complete")
    print("writing", flush=True)
    input()
"""


def start_paused_writer(path):
    command = [sys.executable, "-c", PAUSED_WRITER, path]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    assert process.stdout.readline() == "writing\n"
    return process


def write_bytes(path, data):
    with atomic_write(path) as file:
        file.write(data)


@pytest.mark.slow
def test_next_write_removes_abandoned_files_and_keeps_live_ones(tmp_path):
    (tmp_path / ".user.tmp").touch()
    with start_paused_writer(tmp_path / "live") as live, start_paused_writer(tmp_path / "killed") as killed:
        killed.kill()
        killed.wait()
        assert len(list(tmp_path.glob("*/*"))) == 2
        write_bytes(tmp_path / "next", b"next")
        assert len(list(tmp_path.glob("*/*"))) == 1
        live.communicate("\n")
    assert (tmp_path / "live").read_bytes() == b"complete"
    assert sorted(path.name for path in tmp_path.iterdir()) == [".user.tmp", "live", "next"]


def test_concurrent_writes_all_succeed(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    expected = {str(index): str(index).encode() * 100 for index in range(600)}
    with ThreadPoolExecutor(8) as executor:
        list(executor.map(write_bytes, [tmp_path / name for name in expected], expected.values()))
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == expected


def test_failed_write_leaves_no_file(tmp_path):
    with pytest.raises(TypeError):
        write_bytes(tmp_path / "file", "not bytes")
    assert list(tmp_path.iterdir()) == []
