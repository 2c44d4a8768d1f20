"""Short videos of episodes, small enough to be embedded in a page."""

from typing import NamedTuple

import numpy as np
from PIL import Image

from tianshou_ext.nn.observations import ObservationPreprocessor
from tianshou_ext.runs.video import encode

HEIGHT, MOST_FRAMES = 288, 200


class Clip(NamedTuple):
    mp4: bytes
    steps_per_second: float


class Reel:
    """The frames of every `stride`-th step. When it is full it drops every other one, and doubles that."""

    def __init__(self) -> None:
        self.frames: list[np.ndarray] = []
        self.stride = 1

    def wants(self, step: int) -> bool:
        return step % self.stride == 0

    def add(self, *pictures: np.ndarray) -> None:
        """One frame, of `pictures` [H, W, 3] side by side."""
        self.frames.append(np.hstack(list(map(_resized, pictures))))
        if len(self.frames) > MOST_FRAMES:
            self.frames, self.stride = self.frames[::2], 2 * self.stride

    def clip(self, fps: float) -> Clip:
        return Clip(encode(self.frames, ".mp4", fps / self.stride, quality=4), fps)


def camera_reel(reader: ObservationPreprocessor, parts: dict[str, np.ndarray]) -> Reel:
    """What the cameras saw in an episode's observations by path. Of a stack of frames, it is the latest."""
    reel = Reel()
    for step in filter(reel.wants, range(len(parts[reader.images[0]]))):
        images = [reader.tensor(path, parts[path][step]).byte().cpu() for path in reader.images]
        latest = [image[-1:].expand(3, -1, -1) if len(image) % 3 else image[-3:] for image in images]
        reel.add(*(image.movedim(0, -1).numpy() for image in latest))
    return reel


def _resized(picture: np.ndarray) -> np.ndarray:
    height, width = picture.shape[:2]
    size = 2 * max(round(width * HEIGHT / height / 2), 1), HEIGHT
    method = Image.Resampling.NEAREST if height < HEIGHT else Image.Resampling.BILINEAR
    return np.asarray(Image.fromarray(np.ascontiguousarray(picture, np.uint8)).resize(size, method))
