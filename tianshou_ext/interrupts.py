"""SIGTERM, SIGUSR1 and Ctrl-C, as one exception that may wait a moment for a checkpoint."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR1") if hasattr(signal, name)]
GRACE = 5.0  # seconds that a signal waits for the end of a cycle, where a checkpoint can be made


class Interrupted(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        super().__init__(f"stopped by {signal.Signals(number).name}")
        self.exit_status = 128 + number


def _signal_main_thread(number: int) -> None:
    """`raise_signal` would not wake it from a blocking call, but is all that Windows has."""
    if hasattr(signal, "pthread_kill"):
        return signal.pthread_kill(threading.main_thread().ident or 0, number)
    return signal.raise_signal(number)


class Stop:
    """A request to stop. It is raised after `grace` seconds, or at a second signal, if nobody takes it."""

    def __init__(self, grace: float) -> None:
        self.grace, self.number = grace, 0
        self._timer = threading.Timer(grace, lambda: _signal_main_thread(self.number))

    def handle(self, number: int, frame: Any) -> None:
        repeated, self.number = self.number, number
        if repeated or not self.grace:
            raise Interrupted(number)
        self._timer.start()

    def take(self) -> bool:
        """Whether to stop. If so, the caller has all the time it needs to save and leave."""
        if self.number:
            self._timer.cancel()
        return bool(self.number)


@contextmanager
def stoppable(grace: float = 0.0) -> Iterator[Stop]:
    """A block that ends in `Interrupted` if a signal came. Only the main thread hears signals."""
    stop, heard = Stop(grace), SIGNALS if threading.current_thread() is threading.main_thread() else []
    before = {number: signal.signal(number, stop.handle) for number in heard}
    try:
        yield stop
    except (EOFError, ConnectionError, KeyboardInterrupt):
        if not stop.number:  # else the signal ended an environment's process, or Ray changed the exception
            raise
    finally:
        stop.take()
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
    if stop.number:
        raise Interrupted(stop.number)


def leave_signals_to_parent() -> None:
    """For a worker process. SIGTERM must still end it, as that is how it is closed."""
    for number in SIGNALS:
        signal.signal(number, signal.SIG_DFL if number == signal.SIGTERM else signal.SIG_IGN)
