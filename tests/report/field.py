"""A task whose failures have a known place and cause, under names that a page or a shell could misread."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box

import tianshou_ext as ext

NAMES = ["<b>east</b>", "north & 'up'", "{{ 7 * 7 }}</script>"]
SHORE, SINKS_AT, STEPS = 0.6, 3, 6


class Field(gym.Env):
    """A point walks east. If it began north of `SHORE`, it sinks from its third step on, and so fails."""

    observation_space, action_space = Box(-9, 9, (3,)), Box(0.0, 1.0, (1,))
    metadata = {"observation_names": NAMES, "render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    steps = 0  # of all instances

    def __init__(self, shore=SHORE, chance="own", note=None, nudge=0, render_mode=None):
        self.shore, self.chance, self.nudge, self.render_mode = shore, chance, nudge, render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        rng = {"own": self.np_random, "global": np.random, "unseeded": np.random.default_rng()}[self.chance]
        self.state, self.t = np.float32([rng.uniform(0, 0.5), rng.uniform(0, 1), 0]), 0
        return self.state.copy(), {}

    def step(self, action):
        Field.steps, self.t = Field.steps + 1, self.t + 1
        self.state += [0.1 * action[0], 0, self.t >= SINKS_AT and self.state[1] > self.shore]
        return self.state.copy(), float(action[0]), False, self.t == STEPS, {"success": not self.state[2]}

    def render(self):
        self.state[1] += self.nudge
        return np.full((10, 15, 3), 60 * self.state[2], np.uint8)


def two_fields(task, render_mode=None):
    return Field(shore={"<dry>": 1, "wet": SHORE}[task], render_mode=render_mode)


def recordings(episodes=30, shore=1):
    """By default on a field without water."""
    env, rng, recorded = Field(shore), np.random.default_rng(0), []
    for seed in range(1000, 1000 + episodes):
        act = rng.uniform(0, 1, (STEPS, 1)).astype(np.float32)
        recorded.append(ext.Episode(np.array([env.reset(seed=seed)[0], *(env.step(a)[0] for a in act)]), act))
    data = ext.Episodes(recorded)
    data.column_names = {"obs": NAMES}
    return data
