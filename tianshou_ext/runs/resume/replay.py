"""A replay buffer on disk, as one file for the transitions that each checkpoint added."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
from tianshou.data import HERReplayBuffer, PrioritizedReplayBuffer, ReplayBuffer
from tianshou.data.batch import alloc_by_keys_diff

from tianshou_ext.errors import require
from tianshou_ext.host.storage import drop_unfit_info, widen
from tianshou_ext.storage.checkpoint import read_checkpoint, write_checkpoint
from tianshou_ext.storage.plain import from_plain, to_plain

SUBBUFFER_STATE = ("_insertion_idx", "_size", "_ep_start_idx", "_ep_return", "_ep_len")


class ReplayFiles:
    """Mirrors the sub-buffers of `buffer`, one for each environment, in `folder`.

    A file is named by the steps that it covers, and is deleted once its transitions are all overwritten.
    """

    def __init__(self, folder: Path, buffer: ReplayBuffer) -> None:
        self.folder, self.buffer = folder, buffer
        self.subbuffers = list(getattr(buffer, "buffers", [buffer]))
        self.capacity, self.offsets = self.subbuffers[0].maxsize, buffer.subbuffer_edges[:-1]
        self.files: list[dict[str, Any]] = []
        self.step, self._saved_ends = -1, np.zeros(len(self.subbuffers), int)

    def save(self, step: int, added: int) -> dict[str, Any]:
        """Write the `added` newest transitions, and return what `load` needs beside the files."""
        for subbuffer in self.subbuffers:
            if isinstance(subbuffer, HERReplayBuffer):
                subbuffer._restore_cache()  # it holds relabelled goals from one sample to its next call
        ends, sizes = (
            np.array([getattr(subbuffer, name) for subbuffer in self.subbuffers])
            for name in SUBBUFFER_STATE[:2]
        )
        counts = (ends - self._saved_ends) % self.capacity
        if counts.sum() != added or not self.files:  # a sub-buffer wrapped round, or was filled by hand
            counts = sizes
            if self.files and added >= self.buffer.maxsize:
                warnings.warn("the replay is overwritten between checkpoints: each saves all", stacklevel=2)
        files = self.files
        if counts.any():
            name = f"replay_{self.step + 1:011}_{step:011}.pt"
            places = [np.arange(end - n, end) % self.capacity for end, n in zip(ends, counts, strict=True)]
            rows = np.concatenate([offset + own for offset, own in zip(self.offsets, places, strict=True)])
            contents = {"places": places, "rows": self.buffer._meta[rows]}
            checksum = write_checkpoint(self.folder / name, to_plain(contents))
            files, self.step = [*files, {"name": name, "counts": counts, "checksum": checksum}], step
        while files and (sum(file["counts"] for file in files[1:]) >= sizes).all():
            files = files[1:]
        self.files, self._saved_ends = files, ends
        state = {"files": files, "step": self.step, "capacity": self.capacity}
        state["rings"] = [
            {name: getattr(subbuffer, name) for name in SUBBUFFER_STATE} for subbuffer in self.subbuffers
        ]
        if isinstance(self.buffer, PrioritizedReplayBuffer):
            held = zip(self.offsets, sizes, strict=True)
            state["priorities"] = [self.buffer.weight[offset + np.arange(size)] for offset, size in held]
            state["extremes"] = {name: x for name, x in vars(self.buffer).items() if name.endswith("_prio")}
        return state

    def prune(self) -> None:
        """Once a checkpoint is safe, delete the files that it does not name."""
        named = {file["name"] for file in self.files}
        for path in self.folder.glob("replay_*.pt"):
            if path.name not in named:
                path.unlink()

    def check(self, state: dict[str, Any]) -> None:
        """Raise unless `load` would succeed."""
        subbuffers, prioritized = state["rings"], isinstance(self.buffer, PrioritizedReplayBuffer)
        require(
            len(subbuffers) == len(self.subbuffers)
            and state["capacity"] <= self.capacity
            and prioritized == ("priorities" in state),
            f"the replay in {self.folder} needs a buffer of the same kind as before, with {len(subbuffers)} "
            f"environments and {len(subbuffers) * state['capacity']} rows or more",
        )
        for file in state["files"]:
            self._read(file)

    def load(self, state: dict[str, Any]) -> None:
        """In a buffer of the same size, transitions keep their indices. A larger one starts oldest first."""
        capacity, subbuffers, buffer = state["capacity"], state["rings"], self.buffer
        grown = capacity < self.capacity
        oldest = [
            subbuffer["_insertion_idx"] if grown and subbuffer["_size"] == capacity else 0
            for subbuffer in subbuffers
        ]

        def rows_at(places: list[np.ndarray]) -> np.ndarray:
            each = zip(self.offsets, places, oldest, strict=True)
            return np.concatenate([offset + (own - first) % capacity for offset, own, first in each])

        for file in state["files"]:
            contents = self._read(file)
            drop_unfit_info(buffer._meta, contents["rows"])
            widen(buffer._meta, contents["rows"])
            alloc_by_keys_diff(buffer._meta, contents["rows"], buffer.maxsize, False)
            buffer._meta[rows_at(contents["places"])] = contents["rows"]
        if state["files"]:
            buffer.set_batch(buffer._meta)  # so that the sub-buffers see it
        for subbuffer, saved, first in zip(self.subbuffers, subbuffers, oldest, strict=True):
            vars(subbuffer).update({name: saved[name] for name in SUBBUFFER_STATE})
            subbuffer._ep_start_idx = (subbuffer._ep_start_idx - first) % capacity
            subbuffer._insertion_idx = subbuffer._size if grown else subbuffer._insertion_idx
            subbuffer.last_index[0] = (subbuffer._insertion_idx - 1) % max(subbuffer._size, 1)
        buffer.last_index = self.offsets + [subbuffer.last_index[0] for subbuffer in self.subbuffers]
        buffer._lengths = np.array([len(subbuffer) for subbuffer in self.subbuffers])
        if "priorities" in state and len(buffer):
            places = [np.arange(len(subbuffer)) for subbuffer in self.subbuffers]
            buffer.weight[rows_at(places)] = np.concatenate(state["priorities"])
            vars(buffer).update({name: x for name, x in state["extremes"].items() if name.endswith("_prio")})
        self.files, self.step = [] if grown else state["files"], state["step"]
        self._saved_ends = np.array([subbuffer._insertion_idx for subbuffer in self.subbuffers])

    def _read(self, file: dict[str, Any]) -> dict[str, Any]:
        return from_plain(read_checkpoint(self.folder / Path(file["name"]).name, file["checksum"]))
