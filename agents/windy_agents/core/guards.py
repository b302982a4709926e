"""Detect concurrent calls to `learn`, and env use inside callbacks."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium as gym


class ThreadGuard:
    """A reentrant lock for an agent, whose compiled parts share scratch buffers and check no bounds.

    A thread waits for another thread's `predict`, and gets a RuntimeError during its `learn`.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._is_learning = False

    def __enter__(self) -> None:
        while not self._lock.acquire(timeout=0.01):
            if self._is_learning:
                raise RuntimeError("another thread is training this agent; use a callback, or one agent per thread")

    def __exit__(self, *exc_info: object) -> None:
        self._lock.release()

    def run_exclusively[T](self, function: Callable[..., T], *arguments: Any) -> T:
        """Return `function(*arguments)`, and reject other threads meanwhile."""
        with self:
            was_learning, self._is_learning = self._is_learning, True
            try:
                return function(*arguments)
            finally:
                self._is_learning = was_learning

    def __reduce__(self) -> tuple[Any, ...]:
        return ThreadGuard, ()


class EnvUseDetector:
    """A proxy for an env's method, which records whether it was called."""

    def __init__(self, method: Callable[..., Any]) -> None:
        self.method = method
        self.was_called = False

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        self.was_called = True
        return self.method(*arguments, **keywords)

    def __eq__(self, other: object) -> bool:
        """Compare equal to the method, so that `evaluate` does not treat the env's `step` as overridden."""
        return self.method == other

    def __hash__(self) -> int:
        return hash(self.method)


@contextmanager
def detect_env_use(env: gym.Env | gym.vector.VectorEnv, on_use: Callable[[], None]) -> Iterator[None]:
    """Call `on_use` on exit if `env` was reset or stepped, through any of its wrappers."""
    attributes = vars(env.unwrapped)
    detectors = {name: EnvUseDetector(getattr(env.unwrapped, name)) for name in ("reset", "step")}
    overrides = {name: attributes[name] for name in detectors if name in attributes}
    attributes.update(detectors)
    try:
        yield
    finally:
        for name in detectors:
            del attributes[name]
        attributes.update(overrides)
        if any(detector.was_called for detector in detectors.values()):
            on_use()
