"""The errand task from pixels, with objects at any position, angle and size."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box
from PIL import Image, ImageDraw

SIDE, ZOOM = 64, 4
RED, GREEN, BLUE, YELLOW = (220, 60, 50), (60, 180, 80), (70, 110, 230), (230, 200, 50)
FLOOR, WHITE = (35, 35, 45), (240, 240, 240)
# An outline is its corners' distances from the centre, at even angles.
DISC, TRIANGLE, STAR = [0.85] * 24, [1.25] * 3, [1.25, 0.5] * 4
# Neither colour nor shape alone tells a kind.
KINDS = [
    *[(RED, DISC), (RED, TRIANGLE), (GREEN, TRIANGLE), (GREEN, STAR)],
    *[(BLUE, STAR), (BLUE, DISC), (YELLOW, DISC), (YELLOW, TRIANGLE)],
]
WALKER = len(KINDS)
MOVES = np.array([[0, 1], [0, -1], [1, 0], [-1, 0]])
STEP, REACH, LEAST_GAP, MARGIN = 6, 7, 8, 7


class FreeErrand(gym.Env):
    """Walk the white disc to the object of the kind that `goal` names, which pays 1 and ends the episode.

    Objects may touch and partly hide each other. `kinds` and `places` (x and y, in pixels) hold the truth,
    with the walker last.
    """

    action_space = gym.spaces.Discrete(4)
    observation_space = gym.spaces.Dict(
        {"image": Box(0, 255, (SIDE, SIDE, 3), np.uint8), "goal": Box(0, 1, (len(KINDS),))}
    )

    def __init__(self, counts: list[int]) -> None:
        self.counts = counts

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        random, places = self.np_random, []
        self.kinds = np.append(random.permutation(len(KINDS))[: random.choice(self.counts)], WALKER)
        while len(places) < len(self.kinds):
            place = random.uniform(MARGIN, SIDE - MARGIN, 2)
            if all(np.linalg.norm(place - other) > LEAST_GAP for other in places):
                places.append(place)
        self.places = np.array(places)
        self.sizes, self.angles = random.uniform([4, 0], [5.5, 2 * np.pi], (len(places), 2)).T
        return self._observe(), {}

    def step(self, action):
        self.places[-1] = (self.places[-1] + STEP * MOVES[action]).clip(MARGIN, SIDE - MARGIN)
        arrived = bool(np.linalg.norm(self.places[-1] - self.places[0]) < REACH)
        return self._observe(), float(arrived), arrived, False, {"success": arrived}

    def _observe(self):
        image = Image.new("RGB", (ZOOM * SIDE, ZOOM * SIDE), FLOOR)
        for kind, place, size, angle in zip(self.kinds, self.places, self.sizes, self.angles, strict=True):
            colour, outline = (WHITE, [0.6] * 24) if kind == WALKER else KINDS[kind]
            turns = angle + np.linspace(0, 2 * np.pi, len(outline), endpoint=False)
            corners = place + size * (outline * np.array([np.cos(turns), np.sin(turns)])).T
            ImageDraw.Draw(image).polygon((ZOOM * corners).ravel().tolist(), colour)
        return {
            "image": np.array(image.reduce(ZOOM)),
            "goal": np.eye(len(KINDS), dtype=np.float32)[self.kinds[0]],
        }


def make(counts: list[int] = (2, 3)) -> gym.Env:
    """Sixteen steps reach any place, but are too few to visit many objects in turn."""
    return gym.wrappers.TimeLimit(FreeErrand(list(counts)), 16)
