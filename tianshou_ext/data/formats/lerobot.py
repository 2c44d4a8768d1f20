"""LeRobot datasets of versions 1 to 3. The tables present are trusted, not the totals in their metadata."""

from pathlib import Path

import numpy as np

from tianshou_ext.data.arrays import map_parts, split_episodes
from tianshou_ext.data.episodes import Episodes
from tianshou_ext.data.formats.arrow import arrow_errors, table_arrays
from tianshou_ext.data.reading import Reading
from tianshou_ext.errors import require
from tianshou_ext.nn.observations import leaves


def tables(folder: Path) -> list[Path]:
    return sorted(folder.glob("data/**/*.parquet")) or sorted(folder.glob("train/*.arrow"))


def read(files: list[Path], reading: Reading) -> Episodes:
    """`next.done` is true on several rows of some datasets, so only `episode_index` tells episodes apart."""
    require(
        all(reading.keys.get(role, True) for role in ("episode", "step")),
        "LeRobot's episode and step cannot be left out",
    )
    with arrow_errors():
        sources = [table_arrays(file) for file in files]
        rew = "next.reward" if "next.reward" in sources[0] else None
        names = {"obs": "observation.state", "episode": "episode_index", "step": "frame_index"}
        found = reading.read_all(sources, **names, rew=rew)
    layouts = [{path: part.shape[1:] for path, part in leaves(columns).items()} for columns in found]
    for file, layout in zip(files, layouts, strict=True):
        require(layout == layouts[0], f"{file.name} has {layout}, but {files[0].name} has {layouts[0]}")
    episode, frame = (
        np.concatenate([columns[role].ravel() for columns in found]) for role in ("episode", "step")
    )
    order = np.lexsort((frame, episode))
    for row in order[1:][(np.diff(episode[order]) == 0) & (np.diff(frame[order]) != 1)][:1]:
        require(False, f"in episode {episode[row]}, the frame before {frame[row]} is missing or repeated")

    def joined(role: str) -> object:
        parts = {
            path: np.concatenate([leaves(one[role])[path] for one in found])
            for path in leaves(found[0][role])
        }
        return map_parts(parts.get("", parts), lambda part: part[order])

    return Episodes(split_episodes({role: joined(role) for role in found[0]}))
