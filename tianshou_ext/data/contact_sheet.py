"""A picture of a data set's images, to see at a glance that they are the right ones, the right way up."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from tianshou_ext.data.episodes.episode import Episodes
from tianshou_ext.nn.observations import leaves
from tianshou_ext.storage.files import replacing

MOST_EPISODES, FRAMES = 8, 8
HEIGHT, CAPTION, GAP = 96, 14, 4  # pixels


def image_paths(episodes: Episodes) -> list[str]:
    """The parts of the observations that can be shown."""
    return [path for path, part in leaves(episodes[0].obs).items() if _is_picture(_channels_last(part[0]))]


def write_contact_sheet(episodes: Episodes, file: Path) -> None:
    """A row for each camera of episodes from the first to the last, with frames from its start to its end."""
    rows = [
        _row(leaves(episodes[number].obs)[path], f"episode {number}  {path}")
        for number in _spread(len(episodes), MOST_EPISODES)
        for path in image_paths(episodes)
    ]
    sheet = Image.new("RGB", (max(row.width for row in rows), sum(row.height for row in rows)), "white")
    for at, row in enumerate(rows):
        sheet.paste(row, (0, at * row.height))
    with replacing(file) as stream:
        sheet.save(stream, "PNG")


def _row(frames: np.ndarray, title: str) -> Image.Image:
    pictures = {step: Image.fromarray(_channels_last(frames[step])) for step in _spread(len(frames), FRAMES)}
    width = max(round(HEIGHT * pictures[0].width / pictures[0].height), 1)
    row = Image.new("RGB", (GAP + FRAMES * (width + GAP), HEIGHT + 2 * CAPTION + GAP), "white")
    draw = ImageDraw.Draw(row)
    draw.text((GAP, 1), title, "black")
    for at, (step, picture) in enumerate(pictures.items()):
        left = GAP + at * (width + GAP)
        row.paste(picture.resize((width, HEIGHT), Image.Resampling.BILINEAR), (left, CAPTION))
        draw.text((left, CAPTION + HEIGHT), f"step {step}", "gray")
    return row


def _channels_last(frame: np.ndarray) -> np.ndarray:
    """As Pillow takes it: [H, W, 3], or [H, W] if it is grey."""
    frame = np.asarray(frame)
    if frame.ndim == 3 and frame.shape[0] in (1, 3):
        frame = np.moveaxis(frame, 0, -1)
    return frame[..., 0] if frame.shape[2:] == (1,) else frame


def _is_picture(frame: np.ndarray) -> bool:
    return frame.dtype == np.uint8 and frame.ndim > 1 and frame.shape[2:] in ((), (3,))


def _spread(count: int, most: int) -> list[int]:
    return np.linspace(0, count - 1, min(count, most)).round().astype(int).tolist()
