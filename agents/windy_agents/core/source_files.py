"""Tell built-in, installed and user code apart by file, and find the user's files that a module imports."""

import ast
import hashlib
import inspect
import sysconfig
from collections.abc import Iterable
from contextlib import suppress
from functools import cache, lru_cache
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import FunctionType
from typing import Any

import windy_grid_gym

AGENTS_DIRECTORY = Path(__file__).parents[1]
GYM_DIRECTORY = Path(windy_grid_gym.__file__).parent
BUILT_IN_DIRECTORIES = (AGENTS_DIRECTORY, GYM_DIRECTORY)
# Code in these directories is identified by its name, and by the versions in experiment.json.
INSTALLED_DIRECTORIES = (
    *BUILT_IN_DIRECTORIES,
    *(Path(sysconfig.get_path(key)) for key in ("stdlib", "purelib", "platlib")),
)
# The user's site directory, or that of a base environment, is not among those of `sysconfig`.
SITE_DIRECTORY_NAMES = frozenset({"site-packages", "dist-packages"})


def is_built_in(code: Any) -> bool:
    """Return whether a function, class or module is defined in a file of this project's two packages."""
    if isinstance(code, FunctionType):  # its `__module__` may have been copied by `functools.wraps`
        return _is_inside(code.__code__.co_filename, BUILT_IN_DIRECTORIES)
    return _is_inside(getattr(inspect.getmodule(code), "__file__", None) or "", BUILT_IN_DIRECTORIES)


def is_installed_path(path: str) -> bool:
    """Return whether `path` is in this project, the standard library or any site directory."""
    return _is_inside(path, INSTALLED_DIRECTORIES) or not SITE_DIRECTORY_NAMES.isdisjoint(Path(path).parts)


@cache
def _is_inside(path: str, directories: tuple[Path, ...]) -> bool:
    return any(Path(path).is_relative_to(directory) for directory in directories)


def find_user_modules(name: str, from_names: Iterable[str], level: int, package: str | None) -> list[ModuleSpec]:
    """Find the user's modules that `from <level dots><name> import <from_names>` in `package` would execute."""
    try:
        top_name, *submodule_names = resolve_name("." * level + name, package).split(".")
        top_spec = find_spec(top_name)
    except ImportError, ValueError:  # the statement itself would fail, or the module has no file, like `__main__`
        return []
    if top_spec is None:
        return []
    locations = [top_spec.origin] if top_spec.has_location else list(top_spec.submodule_search_locations or [])
    if all(is_installed_path(str(location)) for location in locations):
        return []
    specs = [top_spec]
    for submodule_name in submodule_names:
        specs += _find_submodules(specs[-1], [submodule_name])
    return specs + _find_submodules(specs[-1], from_names)


def _find_submodules(parent: ModuleSpec, names: Iterable[str]) -> list[ModuleSpec]:
    specs = []
    for name in names:
        if spec := PathFinder.find_spec(name, list(parent.submodule_search_locations or [])):
            specs.append(child := ModuleSpec(f"{parent.name}.{name}", spec.loader, origin=spec.origin))
            child.has_location = spec.has_location
            if spec.submodule_search_locations is not None:
                child.submodule_search_locations = [
                    str(Path(location, name)) for location in parent.submodule_search_locations or []
                ]
    return specs


def digest_source_files(path: str, package: str | None) -> dict[str, str]:
    """Return a digest, by path, of the file at `path` and of each user's file that it imports transitively."""
    digests: dict[str, str] = {}
    pending = [(path, package)]
    while pending:
        path, package = pending.pop()
        if path in digests:
            continue
        content = Path(path).read_bytes()
        digests[path] = hashlib.sha256(content).hexdigest()[:12]
        for statement in _parse_imports(content) if path.endswith(".py") else ():
            specs = find_user_modules(*statement, package)
            pending += [(str(spec.origin), spec.parent) for spec in specs if spec.has_location]
    return digests


@lru_cache(maxsize=1024)
def _parse_imports(source: bytes) -> list[tuple[str, list[str], int]]:
    """Return the module name, imported names and level of each import statement, including those in functions."""
    statements = []
    with suppress(SyntaxError):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                statements += [(alias.name, list[str](), 0) for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                statements.append((node.module or "", [alias.name for alias in node.names], node.level))
    return statements
