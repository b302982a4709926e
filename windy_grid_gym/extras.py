"""One-line errors for missing optional dependencies."""

from importlib.util import find_spec

MODULES_BY_EXTRA = frozendict(
    agents=("numba", "matplotlib", "typer", "rich", "joblib", "jinja2", "filelock"),
    torch=("torch", "stable_baselines3"),
    human=("pygame",),
    cluster=("distributed",),
    tensorboard=("tensorboard",),
)


def require_extra(extra: str) -> None:
    """Raise an ImportError with the install command if a module of the package extra `extra` is missing."""
    for module in MODULES_BY_EXTRA[extra]:
        if find_spec(module) is None:
            raise ImportError(f'{module} is not installed; run: pip install "windy-grid-gym[{extra}]"')
