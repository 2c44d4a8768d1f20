"""LeRobot folders with real video files, whose frames show which they are."""

import json
import os
import sys
from fractions import Fraction

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

FPS = 10
TOP, WRIST = "observation.images.top", "observation.images.wrist"
SIZES = {TOP: (32, 48), WRIST: (16, 16)}
TEMPLATES = {
    2: "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4",
    3: "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4",
}
PER_FILE = 2  # episodes in a chunk of version 2, and in a file of version 3


def frame_of(episode, step, size):
    """Its red tells the episode, and its green the step. The upper half is blue too."""
    frame = np.full((*size, 3), (30 + 40 * (episode % 5), 20 + 14 * (step % 16), 20), np.uint8)
    frame[: size[0] // 2, :, 2] = 200
    return frame


def shown(frames):
    """The episode and step of each frame, from a corner that compression leaves nearly as it was."""
    red, green, _ = np.asarray(frames)[:, -2:, -2:].mean((1, 2)).T
    return [(round((r - 30) / 40), round((g - 20) / 14)) for r, g in zip(red, green, strict=True)]


def write_video(path, frames, ticks=None, fps=FPS, codec="libx264", rotation=0, muxer=None, **options):
    """`ticks` are the frames' times in steps of 1 / `fps`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options=muxer or {}) as container:
        stream = container.add_stream(codec, fps, {"crf": "10", "g": "4"} | options)
        stream.height, stream.width = frames[0].shape[:2]
        if rotation:
            stream.set_display_rotation(rotation)
        for tick, array in zip(ticks or range(len(frames)), frames, strict=True):
            frame = av.VideoFrame.from_ndarray(array, "rgb24")
            frame.pts, frame.time_base = tick, Fraction(1, fps)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    if sys.platform == "linux":  # under root, the AV1 encoder leaves its caller at real-time priority
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))


def video_path(folder, version, camera, episode):
    group = episode // PER_FILE
    places = {"episode_chunk": group, "episode_index": episode, "chunk_index": 0, "file_index": group}
    return folder / TEMPLATES[version].format(video_key=camera, **places)


def table_of(episode, length):
    steps = np.arange(length)
    return {
        "observation.state": [[float(episode), float(step)] for step in steps],
        "action": [[np.cos(step)] for step in steps],
        "next.reward": (steps == length - 1).astype(np.float32),
        "timestamp": (steps / FPS).astype(np.float32),
        "frame_index": steps,
        "episode_index": np.full(length, episode),
    }


def write_table(path, columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)


def write_video_folder(folder, version=3, lengths=(5, 7, 6), sizes=SIZES, draw=frame_of, **options):
    """Each episode has a table of its own, so that a test can take one away."""
    videos, listed = {}, []
    for episode, length in enumerate(lengths):
        write_table(folder / f"data/chunk-000/file-{episode:03}.parquet", table_of(episode, length))
        listed.append({"episode_index": episode, "length": length, "tasks": ["push"]})
        for camera, size in sizes.items():
            frames = videos.setdefault(video_path(folder, version, camera, episode), [])
            place = {"chunk_index": 0, "file_index": episode // PER_FILE, "from_timestamp": len(frames) / FPS}
            frames += [draw(episode, step, size) for step in range(length)]
            place["to_timestamp"] = len(frames) / FPS
            listed[-1] |= {f"videos/{camera}/{name}": value for name, value in place.items()}
    for path, frames in videos.items():
        write_video(path, frames, **options)
    features = {camera: {"dtype": "video", "shape": [*size, 3]} for camera, size in sizes.items()}
    info = {"codebase_version": f"v{version}.0", "fps": FPS, "chunks_size": PER_FILE, "features": features}
    (folder / "meta").mkdir()
    (folder / "meta/info.json").write_text(json.dumps(info | {"video_path": TEMPLATES[version]}))
    if version == 3:
        write_table(folder / "meta/episodes/chunk-000/file-000.parquet", pa.Table.from_pylist(listed))
    return folder
