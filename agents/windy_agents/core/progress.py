"""The progress bar."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

lazy from rich.console import Console
lazy from rich.markup import escape
lazy from rich.progress import Progress


@contextmanager
def show_progress(title: str, total: float, visible: bool) -> Iterator[Callable[[float], None]]:
    """Show a progress bar if stderr is a terminal. Yield a function that sets the completed amount."""
    if not visible:
        yield lambda completed: None
        return
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal, redirect_stdout=False) as bar:
        task = bar.add_task(escape(title), total=total)
        yield lambda completed: bar.update(task, completed=completed)
