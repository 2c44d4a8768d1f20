"""gym-hil's pick-cube, and scripted stand-ins for the person at it. docs/robot.md has the commands."""

from collections import deque

import gymnasium as gym
import numpy as np

STEP = 0.025  # metres that an action of 1 moves the hand's target
OPEN, CLOSE = 0.0, 2.0
DELAY = 2  # steps of 0.1 s, until a person reacts to what they see
PATIENCE = 8  # steps without progress, after which a person takes over


def make(**options):
    """With the cube anywhere in its range, and without gym-hil's pause of a second at each reset."""
    options = {"random_block_position": True, "reset_delay_seconds": 0} | options
    return gym.make("gym_hil:gym_hil/PandaPickCube-v0", **options)


def _scene(obs):
    """The way from the hand to the cube, the cube's height, and whether the fingers are told to close."""
    hand, cube = obs["agent_pos"][-3:], obs["environment_state"]
    return cube - hand, cube[2], obs["agent_pos"][-4] > 127


class Demonstrator:
    """Moves over the cube, goes down, grips and lifts. It reacts late, and its pace and aim drift."""

    def reset(self):
        self.pace, self.drift = np.random.uniform(0.3, 0.7), np.zeros(3)
        self.seen, self.gripped = deque(maxlen=DELAY + 1), 0  # for so many steps

    def __call__(self, obs):
        self.seen.append(obs)
        way, _, is_closed = _scene(self.seen[0])
        holds = np.linalg.norm(way) < (0.035 if is_closed else 0.018)
        self.gripped = self.gripped + 1 if holds else 0
        if holds:
            move = np.array([0, 0, 2 * self.pace * (self.gripped > 3)])
        else:
            above = min(2 * max(np.linalg.norm(way[:2]) - 0.015, 0), 0.06)
            move = 0.4 * self.pace * (way + np.array([0, 0, above])) / STEP
        self.drift = 0.7 * self.drift + np.random.normal(0, 0.07, 3)
        return [*(move + self.drift).clip(-1, 1), CLOSE if holds else OPEN]


class Corrector(Demonstrator):
    """Watches a policy, and finishes the episode once that has stopped making progress."""

    def reset(self):
        super().reset()
        self.best, self.waited = -np.inf, 0

    def __call__(self, obs):
        way, height, _ = _scene(obs)
        progress = height - np.linalg.norm(way)
        if self.waited < PATIENCE:
            self.waited = 0 if progress > self.best + 0.002 else self.waited + 1
            self.best = max(self.best, progress)
        return super().__call__(obs) if self.waited >= PATIENCE else None
