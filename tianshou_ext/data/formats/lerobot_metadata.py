"""What a LeRobot folder says of itself. The numbers can be read without any of it."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

INFO = "meta/info.json"


class Metadata:
    """Of the folder that holds `table`. `damage` says why there is none, unless the table stands alone."""

    def __init__(self, table: Path) -> None:
        self.root = next((up for up in table.absolute().parents[:3] if (up / INFO).is_file()), None)
        self.info: dict[str, Any] = {}
        self.features: dict[str, dict[str, Any]] = {}
        self.videos: list[str] = []
        self.depths: list[str] = []
        self.damage = ""
        try:
            self.info = dict(json.loads((self.root / INFO).read_bytes())) if self.root else {"features": {}}
            features = self.info["features"]
            self.depths = [name for name, feature in features.items() if _is_depth(feature)]
            self.videos = [name for name in features if features[name]["dtype"] == "video"]
            self.features = features
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            self.damage = f"{INFO} is damaged ({error!r})"

    def column_names(self, features: list[str], shape: tuple[int, ...]) -> list[str]:
        """Those of `features` side by side, if they name each column of `shape` once."""
        names = [name for one in features for name in _flat(self.features.get(one, {}).get("names"))]
        return names if shape == (len(names),) == (len(set(names)),) and len(names) > 1 else []

    def tasks(self) -> dict[int, str]:
        """By their index. A task that this cannot name goes by its number."""
        with suppress(OSError, ValueError, LookupError, TypeError):
            if self.root and (file := self.root / "meta/tasks.parquet").is_file():
                table = pd.read_parquet(file)  # whose index is the text
                return dict(zip(table["task_index"].tolist(), table.get("task", table.index), strict=True))
            lines = (self.root / "meta/tasks.jsonl").read_bytes().splitlines() if self.root else []
            return {task["task_index"]: task["task"] for task in map(json.loads, filter(bytes.strip, lines))}
        return {}

    def fps(self, intervals: np.ndarray) -> float | None:
        """The stated rate, unless the seconds between the rows show that the recorder kept another."""
        stated = self.info.get("fps")
        stated = float(stated) if isinstance(stated, int | float) and 0 < stated < np.inf else None
        intervals = intervals[intervals > 0]
        if not len(intervals):
            return stated
        measured = float(f"{1 / np.median(intervals):.3g}")
        if stated:  # a clock that is ten times off does not count seconds
            return measured if 0.02 < abs(np.log(measured / stated)) < np.log(10) else stated
        return measured if measured > 1 else None


def _is_depth(feature: dict[str, Any]) -> bool:
    info = feature.get("info") or feature.get("video_info") or {}
    return bool(info.get("is_depth_map") or info.get("video.is_depth_map"))


def _flat(names: Any) -> Iterator[str]:
    """They come as a list, as a list within one, as {"motors": [...]}, or as {name: column}."""
    if isinstance(names, dict):
        is_numbered = all(isinstance(column, int) for column in names.values())
        names = sorted(names, key=names.__getitem__) if is_numbered else list(names.values())
    if isinstance(names, str):
        yield names
    for one in names if isinstance(names, list) else ():
        yield from _flat(one)
