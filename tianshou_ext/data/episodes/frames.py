"""Decoding cameras into uint8 arrays, in memory or on disk.

A reader gives each camera's row numbers in place of its frames. They are cut into episodes like any other
column, and only then is each frame decoded, once, into its final place.
"""

import io
import math
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from tianshou_ext.data.episodes.arrays import Camera, ImageSize, Recording
from tianshou_ext.data.episodes.columns import listed, members, part_paths
from tianshou_ext.data.episodes.episode import Episodes
from tianshou_ext.data.episodes.reading import Members, Reading, Source
from tianshou_ext.errors import InputError, require
from tianshou_ext.nn.observations import leaves


def scaled(height: int, width: int, size: ImageSize | None) -> tuple[int, int]:
    """A frame's height and width at `size`."""
    if isinstance(size, Sequence):
        return int(size[0]), int(size[1])
    scale = size / min(height, width) if size else 1
    return round(height * scale), round(width * scale)


def resized(image: Image.Image, size: ImageSize | None) -> np.ndarray:
    height, width = scaled(image.height, image.width, size)
    return np.asarray(image.resize((width, height), Image.Resampling.BILINEAR))


def decode_picture(encoded: Any, size: ImageSize | None, place: str) -> np.ndarray:
    """The bytes of a PNG or JPEG file as RGB [H, W, 3]. Pillow's other formats include some that run code."""
    require(encoded is not None, f"{place} has no picture")
    try:
        with Image.open(io.BytesIO(encoded), formats=["PNG", "JPEG"]) as image:
            mode, picture = image.mode, ImageOps.exif_transpose(image).convert("RGB")
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        raise InputError(f"the picture of {place} is damaged, or is neither PNG nor JPEG") from None
    require(not mode.startswith("I"), f"the picture of {place} has 16 bits, like a depth map: leave it out")
    return resized(picture, size)


def with_row_numbers(source: Source, numbers: Mapping[str, np.ndarray]) -> Source:
    """`source`, with `numbers` in place of the arrays of those names and of their parts."""
    names = [name for name in source if not any(name.startswith(f"{camera}/") for camera in numbers)]
    return Members([*names, *numbers], lambda name: numbers[name] if name in numbers else source[name])


def observation_names(given: str | Sequence[str] | None, source: Source, cameras: Any) -> dict[str, str]:
    """The arrays that `given` names and the `cameras`, each with its path in the observation."""
    names = [name for stem in listed(given) for name in members(source, stem) or [stem]]
    return part_paths(list(dict.fromkeys([*names, *cameras])))


def with_frames(episodes: Episodes, owners: list[Recording], names: list[str], reading: Reading) -> Episodes:
    """The episodes with frames in place of row numbers. `owners` and `names` have an entry for each."""
    cameras, parts = owners[0].cameras, [leaves(episode.obs) for episode in episodes]
    for owner, name in zip(owners, names, strict=True):
        require(owner.cameras.keys() == cameras.keys(), f"{name} has other cameras than {names[0]}")
    ends = np.cumsum([episode.n_observations for episode in episodes])
    with reading.within(owners[0].name):
        shapes = {path: (int(ends[-1]), *_frame_shape(cameras[path], parts[0][path])) for path in cameras}
    n_bytes = sum(map(math.prod, shapes.values()))
    on_disk = reading.n_bytes + n_bytes > reading.frames_gb * 1e9
    if on_disk:
        _require_room(n_bytes)
        reading.notes.append(f"the frames take {n_bytes / 1e9:.3g} GB, over max_gb, and are kept on disk")
    for path, shape in shapes.items():
        frames = _decoded(path, [one[path] for one in parts], owners, names, shape[1:], reading)
        stored = _on_disk(frames, shape) if on_disk else _in_memory(frames, shape)
        for one, episode_frames in zip(parts, np.split(stored, ends[:-1]), strict=True):
            one[path] = episode_frames
    decoded = episodes.with_episodes(
        replace(episode, obs=one.get("", one)) for episode, one in zip(episodes, parts, strict=True)
    )
    decoded.cameras = {path: camera.name for path, camera in cameras.items()}
    return decoded


def _frame_shape(camera: Camera, rows: np.ndarray) -> tuple[int, ...]:
    with closing(camera.decode(rows[:1], camera.size)) as frames:
        return next(frames).shape


def _decoded(
    path: str,
    rows: list[np.ndarray],
    owners: list[Recording],
    names: list[str],
    shape: tuple[int, ...],
    reading: Reading,
) -> Iterator[np.ndarray]:
    """A camera's frames in all episodes. Those of one recording are decoded in one pass."""
    firsts = [i for i, owner in enumerate(owners) if not i or owner is not owners[i - 1]]
    for first, end in zip(firsts, [*firsts[1:], len(owners)], strict=True):
        camera = owners[first].cameras[path]
        episode_of = np.repeat(np.arange(first, end), [len(one) for one in rows[first:end]])
        with reading.within(owners[first].name):
            frames = camera.decode(np.concatenate(rows[first:end]), camera.size)
            for episode, frame in zip(episode_of, frames, strict=True):
                if frame.shape != shape:
                    raise InputError(
                        f"{camera.name} has frames of {frame.shape[:2]} in {names[episode]}, but of "
                        f"{shape[:2]} in {names[0]}: give image_size as [height, width]"
                    )
                yield frame


def _in_memory(frames: Iterator[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    stored = np.empty(shape, np.uint8)
    for row, frame in enumerate(frames):
        stored[row] = frame
    return stored


def _on_disk(frames: Iterator[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    """The file has no name, so it goes with the last array that maps it, even if the process is killed.

    It is written before it is mapped: a full disk is then an error, where a write to the map would crash.
    """
    with tempfile.TemporaryFile() as file:
        for frame in frames:
            file.write(frame.tobytes())
        file.flush()
        return np.memmap(file, np.uint8, "r+", shape=shape)


def _require_room(n_bytes: int) -> None:
    free = shutil.disk_usage(folder := tempfile.gettempdir()).free
    require(
        n_bytes < free,
        f"the frames take {n_bytes / 1e9:.3g} GB, and {folder} has {free / 1e9:.3g} GB free: "
        "make them smaller with --image-size, or set TMPDIR to a folder on a larger disk",
    )
