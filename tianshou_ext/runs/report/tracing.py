"""Playing episodes one at a time, and keeping of each what a report needs."""

import zlib
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

from tianshou_ext.core.policy import Learner
from tianshou_ext.envs.monitor import Outcome
from tianshou_ext.errors import InputError
from tianshou_ext.nn.seeding import seeded
from tianshou_ext.runs.evaluation import Evaluator
from tianshou_ext.runs.report.clips import Clip, Reel, camera_reel
from tianshou_ext.runs.report.columns import numbers_of
from tianshou_ext.runs.video import frame_rate, render

MOST_CLIPS, LEAST_CLIPS = 6, 2  # of failures: several tasks share the most, but each has the least
BLOCK = 128  # observations that the critics read at once


@dataclass(eq=False)
class Trace:
    """An episode of T steps."""

    seed: int
    outcome: Outcome
    numbers: np.ndarray  # [T + 1, C]
    pixels: int  # a checksum of what the cameras saw
    values: np.ndarray | None  # [T + 1]
    clip: Clip | None
    is_retaken: bool = (
        False  # whether the clip is of a replay that differs, but has the same start and success
    )

    def repeats(self, other: "Trace") -> bool:
        is_alike = self.pixels == other.pixels and self.outcome[1:] == other.outcome[1:]
        return is_alike and np.allclose(self.numbers, other.numbers, rtol=1e-4, atol=1e-5)


class Tracer(Evaluator):
    """Plays each episode alone, so that the policy's noise follows from that episode's seed too.

    It films an environment that was made to render, or else what the policy's cameras see.

    Attributes:
        traces: of the policy's own episodes, without those of its `extra_evaluations`.
        most_clips: of the failures in one task.
        trouble: why it has stopped filming, if it has.
    """

    def __init__(self, policy: Learner, make_env: Callable[[], gym.Env]) -> None:
        super().__init__(policy, make_env, 1, _Watched)
        self._env: Any = self._envs[0]
        self.traces: list[Trace] = []
        self._films_all = False
        self.most_clips = max(MOST_CLIPS // max(len(policy.tasks), 1), LEAST_CLIPS)

    trouble = property(lambda self: self._env.trouble)
    renders = property(lambda self: self._env.render_mode == "rgb_array")

    def play(self, episodes: int, seed: int, **options: Any) -> list[Outcome]:
        if options.get("policy") or options.get("wrap"):
            return super().play(episodes, seed, **options)
        tasks = range(n) if (n := self.policy.frame_preprocessor.n_tasks) else [None]
        possible = [Outcome(success_last=flag, task=task) for flag in (False, True) for task in tasks]
        outcomes = []
        for one in range(seed, seed + episodes):
            self._env.films = self.renders and any(map(self._wants_clip, possible))
            outcomes += super().play(1, one, **options)
            self._env.films = False
            self.traces.append(self._trace(one, outcomes[-1]))
        return outcomes

    def again(self, traces: list[Trace]) -> list[Trace]:
        """Play from their seeds, film all that it can, and close."""
        self._films_all = True
        with closing(self):
            self.check_start()
            for one in traces:
                self.play(1, one.seed)
        return self.traces

    def _wants_clip(self, outcome: Outcome) -> bool:
        """Without a success flag, only the last episode shows which were the worst."""
        filmed = [one.outcome for one in self.traces if one.clip]
        kinds = [(one.task, one.success_last and not one.helped) for one in (*filmed, outcome)]
        most = 1 if (succeeded := kinds[-1][1]) else self.most_clips
        return self._films_all or succeeded is None or kinds.count(kinds[-1]) <= most

    def _trace(self, seed: int, outcome: Outcome) -> Trace:
        (observations, reel), reader = self._env.finished, self.policy.frame_preprocessor
        rows = list(map(reader.select, observations))
        parts = {path: np.stack([row[path] for row in rows]) for path in reader.spaces}
        pixels, clip = sum(zlib.crc32(parts[path].data) for path in reader.images), None
        if (reel or reader.images) and self._wants_clip(outcome):
            try:
                clip = (reel or camera_reel(reader, parts)).clip(frame_rate(self._env))
            except InputError as error:
                self._env.trouble = str(error)
        return Trace(seed, outcome, numbers_of(self.policy, parts), pixels, self._values(parts), clip)

    def _values(self, parts: dict[str, np.ndarray]) -> np.ndarray | None:
        """Blocks overlap by a step, as a policy may read the one before."""
        found = []
        with seeded(0, self.policy.n_updates.device):
            for first in range(0, len(next(iter(parts.values()))), BLOCK):
                block = {path: part[max(first - 1, 0) : first + BLOCK] for path, part in parts.items()}
                if (values := self.policy.eval().state_values(block.get("", block))) is None:
                    return None
                found.append(values[bool(first) :])
        return np.concatenate(found)


class _Watched(gym.Wrapper):
    """`finished` holds the observations of the last whole episode, and its `Reel` if it was filmed."""

    films, trouble = False, ""

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(**kwargs)
        self._observations: list[Any] = []
        self._reel = Reel() if self.films and not self.trouble else None
        self._keep(obs)
        return obs, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        self._keep(obs)
        if terminated or truncated:
            self.finished = self._observations, self._reel
        return obs, reward, terminated, truncated, info

    def _keep(self, obs: Any) -> None:
        if self._reel and self._reel.wants(len(self._observations)):
            try:
                self._reel.add(render(self.env))
            except InputError as error:  # the episode is worth more than its video
                self._reel, self.trouble = None, str(error)
        self._observations.append(obs)
