"""The frames of a video file at given times, through PyAV."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from tianshou_ext.data.episodes.arrays import ImageSize
from tianshou_ext.data.episodes.frames import scaled
from tianshou_ext.errors import InputError, import_extra, require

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
        with closing(_nearest(path, times)) as found:
            for (frame, offset), time in zip(found, times.tolist(), strict=True):
                if frame is None or abs(offset) > tolerance + EXACT:
                    nearest = "it has none" if frame is None else f"the nearest is at {time + offset:.3f} s"
                    raise InputError(
                        f"{place(at)} is too short or has lost frames: there is none at {time:.3f} s, "
                        f"and {nearest}"
                    )
                yield _upright(frame, reformatter, size, place(at))
                at += 1
    except (av.FFmpegError, _Damaged) as error:
        cause = getattr(error, "strerror", error)
        raise InputError(f"{place(at)} is damaged or was cut short ({cause})") from None


def frame_times(path: Path) -> np.ndarray:
    """Of every frame, in order, without decoding any. Empty for a damaged video, which decoding reports."""
    with suppress(import_extra("av", "vision").FFmpegError, _Damaged), _opened(path) as (container, stream):
        ticks = sorted(packet.pts for packet in container.demux(stream) if packet.pts is not None)
        return np.array(ticks) * float(stream.time_base) - _delay(stream)
    return np.empty(0)


class _Damaged(Exception):
    """What FFmpeg itself lets pass."""


def _upright(frame: Any, reformatter: Any, size: ImageSize | None, place: str) -> np.ndarray:
    """As a player shows it, which a phone's video says with a tag."""
    components = frame.format.components
    require(
        len(components) > 1 or components[0].bits <= 8,
        f"{place} has {components[0].bits} bits of grey, like a depth map: leave it out with --cameras",
    )
    turns = round(frame.rotation / 90) % 4
    if turns % 2:
        width, height = scaled(frame.width, frame.height, size)
    else:
        height, width = scaled(frame.height, frame.width, size)
    return np.rot90(reformatter.reformat(frame, width, height, "rgb24").to_ndarray(), turns)


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, Any]]:
    av = import_extra("av", "vision")
    with av.open(str(path.absolute()), container_options={"format_whitelist": CONTAINERS}) as container:
        if not container.streams.video or container.streams.video[0].codec_context is None:
            raise _Damaged("it has no video stream that can be decoded")
        stream = container.streams.video[0]
        # By default, H.264's decoder paints over damage, and AV1's does not check how a tile ends.
        stream.codec_context.options = {"err_detect": "explode", "strict": "strict"}
        yield container, stream


def _delay(stream: Any) -> float:
    """A fragmented MP4 stamps all its frames late, by as long as its decoder holds them back."""
    is_late = stream.start_time and stream.codec_context.has_b_frames and not stream.frames
    return float(stream.start_time * stream.time_base) if is_late else 0.0


def _nearest(path: Path, times: np.ndarray) -> Generator[tuple[Any, float], None, None]:
    """Each frame, and how much later it is than its time.

    With open GOPs, frames after a keyframe refer to some before it, which a strict decoder misses once it
    has skipped there. So where skipping fails, the video is decoded from its start.
    """
    done = 0
    with suppress(import_extra("av", "vision").FFmpegError, _Damaged):
        for found in _search(path, times, SEEK_AHEAD):
            yield found
            done += 1
        return
    yield from _search(path, times[done:], np.inf)


def _search(path: Path, times: np.ndarray, seek_ahead: float) -> Iterator[tuple[Any, float]]:
    """Each frame is decoded once, as long as the times rise."""
    with _opened(path) as (container, stream):
        frames, previous = _decoded(container, stream), 0.0
        before = after = None
        for time in (times + _delay(stream)).tolist():
            if not previous <= time <= previous + seek_ahead:
                # A keyframe may be stored before frames that are shown before it, hence the second to spare.
                target = max(time - 1, 0) if seek_ahead < np.inf else 0
                container.seek(int(target / stream.time_base), stream=stream)
                frames, before, after = _decoded(container, stream), None, None
            previous = time
            while (after is None or after.time < time - EXACT) and (frame := next(frames, None)) is not None:
                before, after = after, frame
            is_before = before is not None and after is not None and time - before.time < after.time - time
            nearest = before if is_before else after
            yield nearest, np.inf if nearest is None else nearest.time - time


def _decoded(container: Any, stream: Any) -> Iterator[Any]:
    for frame in container.decode(stream):
        if frame.is_corrupt or frame.pts is None:
            raise _Damaged("a frame is incomplete")
        yield frame
