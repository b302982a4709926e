"""Imports point one way. Lazy imports count too."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from importlib.util import find_spec
from pathlib import Path

import pytest
from importlinter.cli import EXIT_STATUS_SUCCESS, lint_imports

ROOT = Path(__file__).parents[2]
PACKAGES = ("windy_grid_gym", "windy_agents")
FILES = {
    ".".join(path.relative_to(root.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for root in (Path(find_spec(name).origin).parent for name in PACKAGES)
    for path in root.rglob("*.py")
}


def list_imports(module):
    """Yield each module that `module` imports, with the name that it takes from it."""
    for node in ast.walk(ast.parse(FILES[module].read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from ((alias.name, "") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                yield (submodule, "") if submodule in FILES else (node.module, alias.name)


def test_imports_follow_the_layers_in_pyproject():
    assert lint_imports(str(ROOT / "pyproject.toml"), no_cache=True) == EXIT_STATUS_SUCCESS


def test_modules_have_no_import_cycle():
    # The two packages' own `__init__` modules import their public names lazily.
    graph = {module: {name for name, _ in list_imports(module) if name in FILES} for module in FILES.keys() - PACKAGES}
    TopologicalSorter(graph).prepare()  # raises CycleError
    assert "windy_agents.core.protocols" in graph["windy_agents.core.loop"]


def test_base_package_and_core_do_not_import_numba():
    modules = [module for module in FILES if module.startswith(("windy_grid_gym", "windy_agents.core"))]
    assert [module for module in modules for name, _ in list_imports(module) if name.startswith("numba")] == []


def test_no_private_name_is_imported():
    imports = [(module, name) for module in FILES for source, name in list_imports(module) if source in FILES]
    assert [(module, name) for module, name in imports if name.startswith("_")] == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "unloaded"),
    [
        ("import windy_grid_gym; assert 'WindyGrid-v0' in sys.modules['gymnasium'].registry", ["scipy", "PIL"]),
        ("import windy_agents.cli", ["numba", "scipy", "matplotlib", "torch"]),
        ("from windy_agents import DeepSarsa, run", ["torch", "matplotlib.pyplot", "distributed"]),
    ],
)
def test_slow_libraries_are_imported_only_on_use(code, unloaded):
    check = f"import sys; {code}; print([name for name in {unloaded} if name in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", check], text=True) == "[]\n"
