"""The digest that names cached code. Numba's own check misses an edit to a callee or constant in another file."""

import hashlib
from pathlib import Path

from windy_agents.core.source_files import AGENTS_DIRECTORY, GYM_DIRECTORY

# Every file that defines a function, class or constant of built-in compiled code must match one of these patterns.
_PATTERNS = frozendict(
    {
        AGENTS_DIRECTORY: ("core/**/*.py", "jit/**/*.py", "algorithms/**/*.py", "values/**/*.py", "compiled/**/*.py"),
        GYM_DIRECTORY: ("mdp/**/*.py", "envs/views.py"),
    }
)
# Files that match a pattern, but whose edits cannot change machine code.
_EXCLUDED_PATTERNS = (
    "algorithms/catalog.py",
    "core/fingerprint.py",
    "core/formatting.py",
    "core/*guards.py",
    "core/progress.py",
    "core/*settings.py",
    "core/source_files.py",
    "values/cuda_*.py",
    "values/torch_*.py",
)

COMPILED_SOURCE_FILES = tuple(
    path
    for directory, patterns in _PATTERNS.items()
    for pattern in patterns
    for path in sorted(directory.glob(pattern))
    if not any(map(path.match, _EXCLUDED_PATTERNS))
)
SOURCE_DIGEST = hashlib.sha256(b"".join(map(Path.read_bytes, COMPILED_SOURCE_FILES))).hexdigest()[:12]
