"""Loading a million transitions, and ten million, beside a bare read of them; and a report on them."""

import resource
import tempfile
import tracemalloc
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import gymnasium as gym
import h5py
import numpy as np

from benchmarks.speed.timing import Row, in_turns
from tianshou_ext import SACPolicy, evaluate, load_episodes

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


def report_on(logs: Path) -> None:
    """Of one episode, so that nearly all of the time is what the logs cost."""
    with tempfile.TemporaryDirectory() as folder:
        evaluate(logs.with_name("policy.pt"), env=cheetah, episodes=1, data=logs, report=folder)


def cheetah() -> gym.Env:
    """It takes no `render_mode`, so nothing is filmed."""
    return gym.make("HalfCheetah-v5", max_episode_steps=100)


def user_seconds() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_utime


def measure() -> Iterator[Row]:
    """In CPU time, which includes the system's for fresh memory."""
    for suffix in (".npz", ".hdf5"):
        with tempfile.TemporaryDirectory() as folder:
            small, large = (write(Path(folder, f"{n}{suffix}"), d4rl_arrays(n * MILLION)) for n in (1, 10))
            jobs = {"bare": bare_read, "ours": load_episodes}
            if suffix == ".npz":
                spaces = {name: getattr(cheetah(), name) for name in ("observation_space", "action_space")}
                SACPolicy(**spaces).save(Path(folder, "policy.pt"))
                jobs["report"] = report_on
            rivals = {name: partial(job, small) for name, job in jobs.items()}
            rivals |= {f"ten {name}": partial(job, large) for name, job in jobs.items()}
            seconds = in_turns(rivals, turns=5, calls=1)
            own = in_turns({name: rivals[name] for name in ("ours", "ten ours")}, 5, 1, user_seconds)
            tracemalloc.start()
            load_episodes(small)
            peak = tracemalloc.get_traced_memory()[1] / small.stat().st_size
            tracemalloc.stop()
        growth = {name: f"{seconds[f'ten {name}'] / seconds[name]:.1f} x" for name in jobs}
        ratios = (
            f"{seconds['ours'] / seconds['bare']:.1f} x as long as a bare read, "
            f"with a peak memory of {peak:.1f} x their size; "
            f"ten million take {growth['ours']} as long, and their bare read {growth['bare']}; "
            f"without the system's time, {own['ten ours'] / own['ours']:.1f} x"
        )
        yield Row(f"Loading a million transitions from {suffix}", seconds["ours"], ratios)
        if "report" in jobs:
            ratios = f"ten million take {growth['report']} as long"
            yield Row("Loading those, and a report of one episode beside them", seconds["report"], ratios)
