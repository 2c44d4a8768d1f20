"""Steps at a steady rate."""

import math
import time
from numbers import Real

from tianshou_ext.errors import require


class Clock:
    """Ticks `fps` times a second, however long the work between two ticks takes.

    A late step is not made up for, as quick ones would jolt a robot. A clock that `follows` may fall one tick
    behind. So it never waits around an environment that keeps the same rate, whose observation would age.
    """

    def __init__(self, fps: float, follows: bool = False) -> None:
        require(isinstance(fps, Real) and 0 < fps < math.inf, f"fps must be a positive number, not {fps!r}")
        self.fps, self._slack = fps, follows / fps
        self.restart()

    def restart(self) -> None:
        self._tick = time.perf_counter() - self._slack

    def wait(self) -> None:
        now = time.perf_counter()
        self._tick = max(self._tick + 1 / self.fps, now - self._slack)
        time.sleep(max(self._tick - now, 0))
