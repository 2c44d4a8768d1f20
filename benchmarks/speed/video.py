"""Reading a LeRobot folder of videos, and one ten times as large, beside PyAV alone on the same files."""

import multiprocessing
import shutil
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import av
import numpy as np

from benchmarks.speed.timing import Row, in_turns, peak_gigabytes
from tests.data.videos import TOP, table_of, video_path, write_table, write_video_folder
from tianshou_ext import load_episodes

EPISODE, SIZE = 100, (96, 128)
CAMERAS = ((96, 128), (480, 640))
TEXTURE = np.random.default_rng(0).integers(256, size=(80, 110, 3), dtype=np.uint8).repeat(8, 0).repeat(8, 1)


def drifting_texture(episode: int, step: int, size: tuple[int, int]) -> np.ndarray:
    """Neither flat nor noise, either of which would decode at a rate unlike a camera's. It is only a view."""
    return TEXTURE[step:, 2 * step :][: size[0], : size[1]]


def write(folder: Path, size: tuple[int, int]) -> Path:
    """One episode, with LeRobot's own settings: AV1, and a keyframe every second frame."""
    options = {"codec": "libsvtav1", "g": "2", "crf": "30", "preset": "12"}
    return write_video_folder(folder, 2, [EPISODE], {TOP: size}, drifting_texture, **options)


def repeat(one: Path, episodes: int) -> Path:
    """A folder with copies of that episode, as encoding takes far longer than all the reading."""
    folder = shutil.copytree(one, one.with_name(str(episodes)))
    for episode in range(1, episodes):
        write_table(folder / f"data/chunk-000/file-{episode:03}.parquet", table_of(episode, EPISODE))
        (path := video_path(folder, 2, TOP, episode)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(video_path(one, 2, TOP, 0), path)
    return folder


def bare_read(folder: Path) -> np.ndarray:
    """With one scaler for all frames, which is faster than PyAV's default of one for each."""
    reformatter, frames = av.video.reformatter.VideoReformatter(), []
    for path in sorted(folder.glob("videos/**/*.mp4")):
        with av.open(str(path)) as video:
            for frame in video.decode(video=0):
                frames.append(reformatter.reformat(frame, SIZE[1], SIZE[0], "rgb24").to_ndarray())
    return np.stack(frames)


def read(folder: Path, max_gb: float = 8.0) -> object:
    return load_episodes(folder, image_size=SIZE, max_gb=max_gb)


def added_gigabytes(one: Path, large: Path, max_gb: float) -> float:
    """How far reading `large` raises the peak memory of a new process, once the libraries are loaded."""
    read(one)
    before = peak_gigabytes()
    read(large, max_gb)
    return peak_gigabytes() - before


def measure(episodes: int = 5, turns: int = 3) -> Iterator[Row]:
    frames = episodes * EPISODE
    max_gb = 2 * frames * SIZE[0] * SIZE[1] * 3 / 1e9  # so the small folder fits, and the large one does not
    for size in CAMERAS:
        with tempfile.TemporaryDirectory() as folder:
            one = write(Path(folder, "one"), size)
            small, large = repeat(one, episodes), repeat(one, 10 * episodes)
            rivals = {"bare": partial(bare_read, small), "ours": partial(read, small, max_gb)}
            seconds = in_turns(rivals | {"ten": partial(read, large, max_gb)}, turns, calls=1)
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                added = pool.apply(added_gigabytes, (one, large, max_gb))
        ours = seconds["ours"]
        ratios = (
            f"{ours / seconds['bare']:.2f} x as long as PyAV alone; ten times the frames take "
            f"{seconds['ten'] / ours:.1f} x as long, "
            f"and as they exceed `max_gb`, add {added / (5 * max_gb):.0%} of their size to the peak memory"
        )
        yield Row(
            f"Reading {frames:,} frames of {size[0]} x {size[1]} video at {SIZE[0]} x {SIZE[1]}", ours, ratios
        )
