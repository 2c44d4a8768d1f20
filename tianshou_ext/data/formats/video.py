"""The frames of a video file at given times, through PyAV."""

from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tianshou_ext.data.arrays import ImageSize
from tianshou_ext.data.frames import scaled
from tianshou_ext.errors import InputError, import_extra

EXACT = 1e-4  # seconds: no other frame can be nearer than this
SEEK_AHEAD = 5.0  # seconds: a shorter gap is decoded through
# FFmpeg would also take a playlist for a video, and open the files and addresses that it lists.
CONTAINERS = "mov,matroska,avi"


def frames_at(
    path: Path, times: np.ndarray, tolerance: float, size: ImageSize | None, place: Callable[[int], str]
) -> Generator[np.ndarray, None, None]:
    """The nearest frame to each of `times`, as RGB [H, W, 3]. `place` names the i-th in an error."""
    av = import_extra("av", "vision")
    reformatter, at = av.video.reformatter.VideoReformatter(), 0
    try:
        with av.open(str(path.absolute()), container_options={"format_whitelist": CONTAINERS}) as container:
            for frame, time in zip(_nearest(container, times), times.tolist(), strict=True):
                if frame is None or abs(frame.time - time) > tolerance + EXACT:
                    nearest = "it has none" if frame is None else f"the nearest is at {frame.time:.3f} s"
                    raise InputError(
                        f"{place(at)} is too short or has lost frames: there is none at {time:.3f} s, "
                        f"and {nearest}"
                    )
                height, width = scaled(frame.height, frame.width, size)
                yield reformatter.reformat(frame, width, height, "rgb24").to_ndarray()
                at += 1
    except (av.FFmpegError, _Damaged) as error:
        cause = getattr(error, "strerror", error)
        raise InputError(f"{place(at)} is damaged or was cut short ({cause})") from None


class _Damaged(Exception):
    """What FFmpeg itself lets pass."""


def _nearest(container: Any, times: np.ndarray) -> Iterator[Any]:
    """Each frame is decoded once, as long as the times rise."""
    if not container.streams.video or container.streams.video[0].codec_context is None:
        raise _Damaged("it has no video stream that can be decoded")
    stream = container.streams.video[0]
    # By default, H.264's decoder paints over damage, and AV1's does not check that a tile ends as it should.
    stream.codec_context.options = {"err_detect": "explode", "strict": "strict"}
    frames, previous = _decoded(container, stream), 0.0
    before = after = None
    for time in times.tolist():
        if not previous <= time <= previous + SEEK_AHEAD:
            # A keyframe may be stored before frames that are shown before it, hence the second to spare.
            container.seek(int(max(time - 1, 0) / stream.time_base), stream=stream)
            frames, before, after = _decoded(container, stream), None, None
        previous = time
        while (after is None or after.time < time - EXACT) and (frame := next(frames, None)) is not None:
            before, after = after, frame
        is_before = before is not None and after is not None and time - before.time < after.time - time
        yield before if is_before else after


def _decoded(container: Any, stream: Any) -> Iterator[Any]:
    for frame in container.decode(stream):
        if frame.is_corrupt or frame.pts is None:
            raise _Damaged("a frame is incomplete")
        yield frame
