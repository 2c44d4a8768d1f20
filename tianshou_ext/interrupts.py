"""SIGTERM, SIGHUP, SIGUSR1 and Ctrl-C, as one exception that may wait a moment for a checkpoint."""

import signal
import sys
import threading
import traceback
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

SIGNALS = [one for one in signal.Signals if one.name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1")]
GRACE = 5.0  # seconds that a signal waits for the end of a cycle, where a checkpoint can be made
RETRY = 0.02  # seconds until a signal that came at a bad moment is tried again

_stops: list["Stop"] = []  # of the open blocks, the innermost last


class Interrupted(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        super().__init__(f"stopped by {signal.Signals(number).name}")
        self.exit_status = 128 + number


def _signal_main_thread(number: int) -> None:
    """`raise_signal` would not wake it from a blocking call, but is all that Windows has."""
    if hasattr(signal, "pthread_kill"):
        return signal.pthread_kill(threading.main_thread().ident or 0, number)
    return signal.raise_signal(number)


def _is_under_nohup(number: signal.Signals) -> bool:
    return number.name == "SIGHUP" and signal.getsignal(number) == signal.SIG_IGN


def _import_depth(frame: FrameType | None) -> int:
    return sum(one.f_code.co_name == "_find_and_load" for one, _ in traceback.walk_stack(frame))


class Stop:
    """A request to stop. It is raised after `grace` seconds, or at a second signal, if nobody takes it.

    It waits for an import to end, as a compiled library that is interrupted in its start may crash. If some
    code catches the exception and goes on, it is raised again.
    """

    def __init__(self, grace: float) -> None:
        self.grace, self.number, self.taken = grace, 0, False
        self._timer: threading.Timer | None = None
        self._resent, self._own_imports = False, _import_depth(sys._getframe())

    def handle(self, number: int, frame: FrameType | None) -> None:
        first, resent = not self.number, self._resent
        self.number, self._resent = number, False
        if first and self.grace:
            self._resend_after(self.grace)
        elif (first or resent) and _import_depth(frame) > self._own_imports:
            self._resend_after(RETRY)
        else:
            raise self._watched(Interrupted(number))

    def take(self) -> bool:
        """Whether to stop. If so, the caller has all the time it needs to save and leave."""
        self.taken = bool(self.number)
        if self._timer:
            self._timer.cancel()
        return self.taken

    def _watched(self, error: Interrupted) -> Interrupted:
        """An exception that is freed before it is taken has been swallowed."""
        weakref.finalize(error, self._resend_after, RETRY)
        return error

    def _resend_after(self, seconds: float) -> None:
        if self._timer:
            self._timer.cancel()
        if not self.taken:
            self._timer = threading.Timer(seconds, self._resend)
            self._timer.start()

    def _resend(self) -> None:
        self._resent = True
        _signal_main_thread(self.number)


@contextmanager
def stoppable(grace: float = 0.0) -> Iterator[Stop]:
    """A block that ends in `Interrupted` if a signal came. Only the main thread hears signals."""
    stop, heard = Stop(grace), SIGNALS if threading.current_thread() is threading.main_thread() else []
    before = {number: signal.signal(number, stop.handle) for number in heard if not _is_under_nohup(number)}
    _stops.append(stop)
    try:
        yield stop
    except (EOFError, ConnectionError, KeyboardInterrupt):
        if not stop.number:  # else the signal ended an environment's process, or Ray changed the exception
            raise
    except Exception:
        if not stop.number or stop.taken:  # else a library raised its own exception in place of ours
            raise
    finally:
        stop.take()
        _stops.remove(stop)
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
    if stop.number:
        raise Interrupted(stop.number)


def raise_if_stopped() -> None:
    """For work that must not go on while a signal waits for the end of a cycle."""
    if _stops and _stops[-1].number:
        raise Interrupted(_stops[-1].number)


def leave_signals_to_parent() -> None:
    """For a worker process. SIGTERM must still end it, as that is how it is closed."""
    for number in SIGNALS:
        signal.signal(number, signal.SIG_DFL if number == signal.SIGTERM else signal.SIG_IGN)
