"""The disk cache of machine code: digests, fingerprints, concurrent writers and the compilation notice."""

import ast
import importlib
import inspect
import os
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import pytest

from windy_agents.core.fingerprint import compute_fingerprint
from windy_agents.core.source_files import AGENTS_DIRECTORY, GYM_DIRECTORY, is_built_in, is_installed_path
from windy_agents.jit.functions import prepare_function
from windy_agents.jit.source_digest import COMPILED_SOURCE_FILES
from windy_grid_gym import evaluate

# A "stale" process saves its code as if it had read the index just before another process wrote it.
SCRIPT = """
import sys
import numpy as np
from numba.core.caching import IndexDataCacheFile
from windy_agents import Rng
from windy_agents.jit.compiler import bind_arguments, compile_function

@compile_function
def get_last(array):
    return array[-1]

bind_arguments(Rng.random, [Rng(0)], ())()
if sys.argv[1] == "stale":
    IndexDataCacheFile._load_index = lambda self: {}
    IndexDataCacheFile._save_index = lambda self, overloads: None
print(get_last(np.array([1, 2], sys.argv[2])), len(get_last.stats.cache_hits))
print("done", file=sys.stderr)
"""


def run_on_terminal(script_path, *arguments):
    """Return the words of the script's stdout, and the first word of its stderr, which is a terminal."""
    reader, terminal = pytest.importorskip("pty").openpty()
    environment = os.environ | {"NUMBA_CACHE_DIR": str(script_path.parent)}
    command = [sys.executable, script_path, *arguments]
    stdout = subprocess.check_output(command, env=environment, stderr=terminal, text=True)
    with open(reader, "rb", buffering=0) as file, open(terminal, "wb"):
        return stdout.split(), file.read(1000).split()[0]


@pytest.mark.slow
def test_concurrent_writers_keep_signatures_apart_and_only_a_cache_miss_prints_a_notice(tmp_path):
    script_path = tmp_path / "script.py"
    script_path.write_text(SCRIPT)
    assert run_on_terminal(script_path, "fresh", "float64") == (["2.0", "0"], b"Compiling")
    assert run_on_terminal(script_path, "stale", "float32") == (["2.0", "0"], b"done")
    assert run_on_terminal(script_path, "fresh", "float64") == (["2.0", "1"], b"done")


def list_imports(path):
    """Return the module and the imported names of each import statement in the file at `path`."""
    imports = []
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.ImportFrom):
            imports.append((node.module, [alias.name for alias in node.names]))
        elif isinstance(node, ast.Import):
            imports += [(alias.name, []) for alias in node.names]
    return imports


@pytest.mark.slow
def test_only_one_module_imports_numba_internals():
    public_modules = {"numba", "numba.extending"}
    importers = {
        path.name
        for path in [*AGENTS_DIRECTORY.rglob("*.py"), *GYM_DIRECTORY.rglob("*.py")]
        for module, names in list_imports(path)
        if module.partition(".")[0] == "numba" and (module not in public_modules or {"core", "np"} & set(names))
    }
    assert importers == {"numba_internals.py"}


def test_the_digest_covers_the_constants_that_kernels_import():
    modules = {
        importlib.import_module(module)
        for path in AGENTS_DIRECTORY.glob("compiled/*.py")
        for module, names in list_imports(path)
        if any(name.isupper() for name in names)
    }
    paths = {Path(inspect.getfile(module)) for module in modules if is_built_in(module)}
    assert paths
    assert paths - set(COMPILED_SOURCE_FILES) == set()


def test_built_in_code_outside_the_digest_is_not_compiled():
    with pytest.raises(RuntimeError, match=r"evaluate is compiled, so jit/source_digest\.py must include"):
        prepare_function(evaluate)


def test_a_class_fingerprint_depends_on_member_values_but_not_their_order():
    fingerprint = compute_fingerprint(type("Custom", (), {"first": 1, "second": 2}))
    assert fingerprint == compute_fingerprint(type("Custom", (), {"second": 2, "first": 1}))
    assert fingerprint != compute_fingerprint(type("Custom", (), {"first": 2, "second": 1}))


def test_an_env_fingerprint_depends_on_the_visit_count_channel():
    envs = [gym.make("WindyGrid-v0", observation="view", view_visit_counts=flag) for flag in (False, True)]
    assert compute_fingerprint(envs[0]) != compute_fingerprint(envs[1])


def test_a_library_in_any_site_directory_counts_as_installed(tmp_path):
    assert is_installed_path(str(tmp_path / ".local/lib/python3.15/site-packages/torch/__init__.py"))
    assert is_installed_path(str(tmp_path / "usr/lib/python3/dist-packages/torch/__init__.py"))
    assert not is_installed_path(str(tmp_path / "project/my_agent.py"))
