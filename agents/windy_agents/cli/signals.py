"""Handle Ctrl-C, `kill` and a closed terminal alike."""

import signal
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

TERMINATION_SIGNALS = tuple(getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name))


@contextmanager
def interrupt_once(signal_numbers: Iterable[int]) -> Iterator[Callable[[], None]]:
    """Raise KeyboardInterrupt at the first of these signals, and ignore later ones so that work can be saved.

    Yields a function that makes it ignore the first one too. A signal that is already ignored, as under `nohup`,
    stays ignored.
    """
    handled_numbers = [number for number in signal_numbers if signal.getsignal(number) not in (signal.SIG_IGN, None)]
    is_enabled = True

    def ignore_signals() -> None:
        nonlocal is_enabled
        is_enabled = False

    def handle_signal(*_: object) -> None:
        if is_enabled:
            ignore_signals()
            raise KeyboardInterrupt

    previous_handlers = {number: signal.signal(number, handle_signal) for number in handled_numbers}
    try:
        yield ignore_signals
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
