"""Steps at a steady rate."""

import math
import time
from numbers import Real

from tianshou_ext.errors import require


class Clock:
    """Ticks `fps` times a second, however long the work between two ticks takes."""

    def __init__(self, fps: float) -> None:
        require(isinstance(fps, Real) and 0 < fps < math.inf, f"fps must be a positive number, not {fps!r}")
        self.fps = fps
        self.restart()

    def restart(self) -> None:
        self._tick = time.perf_counter()

    def wait(self) -> None:
        """Until the next tick. A late step is not made up for, as quick ones would jolt a robot."""
        now = time.perf_counter()
        self._tick = max(self._tick + 1 / self.fps, now)
        time.sleep(self._tick - now)
