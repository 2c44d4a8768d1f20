"""Recording from two cameras: the rate that it holds, and the processor's time for a step."""

import tempfile
import time
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np

from benchmarks.speed.timing import Row
from tests.record.stand_ins import Follower, Leader
from tianshou_ext import lerobot_env, record, train

FPS, CAMERAS = 30, {"top": (96, 96, 3), "wrist": (96, 96, 3)}


class Timed(Follower):
    """Notes when each action arrives, by the clock and by the processor's time."""

    def go_home(self) -> None:
        super().go_home()
        self.times.append([])

    def send_action(self, action: dict[str, float]) -> dict[str, float]:
        self.times[-1].append((time.perf_counter(), time.process_time()))
        return super().send_action(action)


def measure(seconds: int = 10, episodes: int = 3) -> Iterator[Row]:
    robot = Timed(CAMERAS)
    leader = Leader(robot)

    def make() -> object:
        robot.times = []
        return lerobot_env(robot, fps=FPS, seconds=seconds, reset=Timed.go_home)

    def steer(obs: object) -> list[float]:
        return [leader.get_action()[name] + np.random.normal() for name in robot.action_features]

    def take_over(obs: object) -> list[float] | None:
        return steer(obs) if len(robot.times[-1]) % FPS > 20 else None

    def row(who: str, **options: object) -> Row:
        record(folder / "demos", env=make, robot=True, episodes=episodes, **options)
        intervals, busy = np.concatenate([np.diff(one, axis=0) for one in robot.times]).T
        saving = np.mean([one[0][1] - before[-1][1] for before, one in pairwise(robot.times)])
        ratios = (
            f"holds {1 / intervals.mean():.1f} of {FPS} steps a second, the core {busy.mean() * FPS:.0%} "
            f"busy; saving an episode of {seconds} s takes {saving:.2f} s"
        )
        return Row(f"Recording a step of {who}, with two cameras of 96 x 96", float(busy.mean()), ratios)

    leader.connect()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        yield row("a scripted stand-in", person=steer)
        train("bc", data=folder / "demos", out=folder / "clone", steps=10, progress=False)
        yield row("a clone with take-overs", person=take_over, policy=folder / "clone")
