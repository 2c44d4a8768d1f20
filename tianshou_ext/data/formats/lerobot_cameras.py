"""LeRobot's cameras: videos beside the tables in versions 2 and 3, and pictures within them in any."""

from collections.abc import Generator, Sequence
from contextlib import suppress
from functools import cache, partial
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path

import numpy as np

from tianshou_ext.data.episodes.arrays import Decode, ImageSize
from tianshou_ext.data.episodes.frames import decode_picture
from tianshou_ext.data.episodes.reading import Source, refuse_lfs_pointer
from tianshou_ext.data.formats.arrow import arrow_errors, table_arrays
from tianshou_ext.data.formats.lerobot_metadata import INFO, Metadata
from tianshou_ext.data.formats.video import EXACT, frame_times, frames_at
from tianshou_ext.errors import InputError, import_extra, missing_extra, require


class Cameras:
    """Those of some tables, whose rows are numbered in one sequence."""

    def __init__(self, tables: Sequence[Source], metadata: Metadata) -> None:
        self.tables, self.root, self.info, self.videos = tables, metadata.root, metadata.info, metadata.videos
        pictures = [name.removesuffix("/bytes") for name in tables[0] if name.endswith("/bytes")]
        self.names = [
            name for name in dict.fromkeys([*pictures, *self.videos]) if name not in metadata.depths
        ]

    def unreadable(self) -> dict[str, str]:
        """Why no video can be read, if that is so. The numbers alone must load without importing PyAV."""
        if self.root and not any(self.root.glob("videos/*")):
            return dict.fromkeys(self.videos, "the folder has no videos")
        return {} if find_spec("av") else dict.fromkeys(self.videos, missing_extra("av", "vision"))

    def decoder(self, name: str) -> Decode:
        """A video that is missing, or that the metadata shows to be short, is refused here at once."""
        episodes = self._column("episode_index")
        if name not in self.videos:
            return partial(self._pictures, name, episodes)
        import_extra("av", "vision")
        assert self.root
        times = self._column("timestamp").astype(float)
        bad = ~(np.isfinite(times) & (times >= 0))
        require(not bad.any(), f"episode {episodes[bad.argmax()]} has a row without a timestamp of 0 or more")
        numbers, inverse = np.unique(episodes, return_inverse=True)
        try:
            require(0 < self.info["fps"] < np.inf, f"{INFO} is damaged: its fps is {self.info['fps']}")
            tolerance = 0.5 / self.info["fps"]
            files, starts, ends = zip(*self._locate(name, numbers.astype(int).tolist()), strict=True)
        except InputError:
            raise
        except (ValueError, LookupError, TypeError, AttributeError, ZeroDivisionError) as error:
            raise InputError(f"{INFO} is damaged ({error!r})") from None
        for file, episode in zip(files, numbers, strict=True):
            self._require_video(file, episode)
        steps = self._column("frame_index")
        drifting = np.unique(inverse[abs(times - steps * 2 * tolerance) >= tolerance - EXACT])
        times += np.array(starts)[inverse]
        stamps = cache(frame_times)
        for number in drifting:
            # A recorder that wrote a frame for each row has paired them, whatever its clock measured.
            own, rows = stamps(self.root / files[number]), np.flatnonzero(inverse == number)
            own = own[(starts[number] - tolerance <= own) & (own < ends[number] - tolerance)]
            if len(own) == len(rows):
                times[rows[np.argsort(steps[rows], kind="stable")]] = own
        if (late := times > np.array(ends)[inverse] - tolerance).any():
            row = late.argmax()
            raise InputError(
                f"the video {files[inverse[row]]} is too short for episode {episodes[row]}: the next episode "
                f"begins at {ends[inverse[row]]:.3f} s, and this has a row at {times[row]:.3f} s"
            )
        return partial(self._frames, np.array(files, object)[inverse], episodes, times, tolerance)

    def _column(self, name: str) -> np.ndarray:
        require(all(name in table for table in self.tables), f"the cameras need a column {name!r}")
        return np.concatenate([np.asarray(table[name]).ravel() for table in self.tables])

    def _locate(self, name: str, episodes: list[int]) -> list[tuple[str, float, float]]:
        """Each episode's file, the time at which it begins there, and that at which the next one does."""
        template = partial(self.info["video_path"].format, video_key=name)
        if "{file_index" not in self.info["video_path"]:  # version 2 has a file for each episode
            size = self.info["chunks_size"]
            return [(template(episode_chunk=n // size, episode_index=n), 0.0, np.inf) for n in episodes]
        listed = self._listed_videos(name)
        for episode in episodes:
            require(episode in listed, f"meta/episodes does not say where episode {episode} of {name} is")
        ends = {a: b[2] for a, b in pairwise(sorted(set(listed.values()))) if a[:2] == b[:2]}
        return [
            (template(chunk_index=one[0], file_index=one[1]), one[2], ends.get(one, np.inf))
            for one in map(listed.__getitem__, episodes)
        ]

    def _listed_videos(self, name: str) -> dict[int, tuple[int, int, float]]:
        """The chunk, file and starting time of each episode of version 3."""
        assert self.root
        wanted = [f"videos/{name}/{column}" for column in ("chunk_index", "file_index", "from_timestamp")]
        listed = {}
        for file in sorted(self.root.glob("meta/episodes/**/[!.]*.parquet")):
            with arrow_errors(f"the table {file.relative_to(self.root).as_posix()}"):
                table = table_arrays(file)
            with suppress(KeyError):  # then the episodes of this file are reported as unlisted
                rows = np.column_stack([np.asarray(table[column]) for column in ("episode_index", *wanted)])
                for episode, chunk, number, start in rows[np.isfinite(rows).all(1)].tolist():
                    listed[int(episode)] = int(chunk), int(number), start
        return listed

    def _require_video(self, file: str, episode: int) -> None:
        assert self.root
        require(
            not Path(file).anchor and ".." not in Path(file).parts,
            f"{INFO} puts the video of episode {episode} outside the folder, at {file}",
        )
        require(
            (self.root / file).is_file(),
            f"the video {file} of episode {episode} is missing: fetch it, or pass --cameras false",
        )
        refuse_lfs_pointer(self.root / file, f"the video {file} of episode {episode}")

    def _frames(
        self,
        files: np.ndarray,
        episodes: np.ndarray,
        times: np.ndarray,
        tolerance: float,
        rows: np.ndarray,
        size: ImageSize | None,
    ) -> Generator[np.ndarray, None, None]:
        assert self.root
        for run in _runs(rows, files[rows]):
            file = files[run[0]]
            place = partial(_video_place, file, episodes[run])
            yield from frames_at(self.root / file, times[run], tolerance, size, place)

    def _pictures(
        self, name: str, episodes: np.ndarray, rows: np.ndarray, size: ImageSize | None
    ) -> Generator[np.ndarray, None, None]:
        """Only one table's pictures are held at a time, and those are still compressed."""
        steps, firsts = self._column("frame_index"), first_rows(self.tables)
        owners = np.searchsorted(firsts, np.arange(len(episodes)), "right") - 1
        for run in _runs(rows, owners[rows]):
            table, first = self.tables[owners[run[0]]], firsts[owners[run[0]]]
            require(f"{name}/bytes" in table, f"episode {episodes[run[0]]} has no pictures of {name}")
            encoded = np.asarray(table[f"{name}/bytes"])
            for row in run:
                place = f"{name} at frame {steps[row]} of episode {episodes[row]}"
                yield decode_picture(encoded[row - first], size, place)


def first_rows(tables: Sequence[Source]) -> np.ndarray:
    """The number of each table's first row, and then that of all rows."""
    return np.cumsum([0, *(next(iter(table.values())).shape[0] for table in tables)])


def _runs(rows: np.ndarray, owners: np.ndarray) -> list[np.ndarray]:
    return np.split(rows, np.flatnonzero(owners[1:] != owners[:-1]) + 1)


def _video_place(file: str, episodes: np.ndarray, at: int) -> str:
    return f"the video {file} of episode {episodes[at]}"
