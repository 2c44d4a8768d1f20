"""Loading a million transitions, and ten million, beside a bare read of the same arrays."""

import tempfile
import tracemalloc
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import h5py
import numpy as np

from benchmarks.speed.timing import Row, in_turns
from tianshou_ext import load_episodes

MILLION, EPISODE = 10**6, 1000


def d4rl_arrays(rows: int) -> dict[str, np.ndarray]:
    """HalfCheetah's sizes."""
    rng = np.random.default_rng(0)
    states = rng.random((rows // EPISODE, EPISODE + 1, 17), np.float32)
    return {
        "observations": states[:, :-1].reshape(rows, -1),
        "next_observations": states[:, 1:].reshape(rows, -1),
        "actions": rng.random((rows, 6), np.float32),
        "rewards": rng.random(rows, np.float32),
        "terminals": np.zeros(rows, bool),
        "timeouts": np.arange(rows) % EPISODE == EPISODE - 1,
    }


def write(path: Path, arrays: dict[str, np.ndarray]) -> Path:
    if path.suffix == ".npz":
        np.savez(path, **arrays)
    else:
        with h5py.File(path, "w") as file:
            file.update(arrays)
    return path


def bare_read(path: Path) -> list[np.ndarray]:
    with np.load(path) if path.suffix == ".npz" else h5py.File(path) as file:
        return [file[name][()] for name in file]


def measure() -> Iterator[Row]:
    for suffix in (".npz", ".hdf5"):
        with tempfile.TemporaryDirectory() as folder:
            small, large = (write(Path(folder, f"{n}{suffix}"), d4rl_arrays(n * MILLION)) for n in (1, 10))
            rivals = {"bare": partial(bare_read, small), "ours": partial(load_episodes, small)}
            seconds = in_turns(rivals | {"ten": partial(load_episodes, large)}, turns=5, calls=1)
            tracemalloc.start()
            load_episodes(small)
            peak = tracemalloc.get_traced_memory()[1] / small.stat().st_size
            tracemalloc.stop()
        ours = seconds["ours"]
        ratios = (
            f"{ours / seconds['bare']:.1f} x as long as a bare read, "
            f"with a peak memory of {peak:.1f} x their size; "
            f"ten million take {seconds['ten'] / ours:.1f} x as long"
        )
        yield Row(f"Loading a million transitions from {suffix}", ours, ratios)
