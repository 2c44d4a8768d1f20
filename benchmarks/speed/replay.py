"""Whether training, checkpoints and memory mind the size of the replay."""

import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import count
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from tianshou.data import Collector
from tianshou.env import DummyVectorEnv
from tianshou.utils import LazyLogger

import tianshou_ext as ext
from benchmarks.speed.sac import Noise
from benchmarks.speed.timing import Call, Row, in_turns, peak_gigabytes
from tianshou_ext.config.merging import parse_flags
from tianshou_ext.host import epochs
from tianshou_ext.runs.folder import RunFolder
from tianshou_ext.runs.resume.state import TrainingState

N_ENVS, MILLION, NEW = 8, 10**6, 10_000


def grow(collector: Collector, rows: int) -> None:
    """As collecting `rows` would, at once: the rings advance over rows that hold random numbers."""
    buffer, each = collector.buffer, rows // N_ENVS
    for ring in buffer.buffers:
        ring._insertion_idx = (ring._insertion_idx + each) % ring.maxsize
        ring._size, ring.last_index[0] = (
            min(ring._size + each, ring.maxsize),
            (ring._insertion_idx - 1) % ring.maxsize,
        )
    buffer._lengths += np.array([len(ring) for ring in buffer.buffers]) - buffer._lengths
    collector.collect_step += rows


def filled(rows: int) -> Collector:
    policy = ext.SACPolicy(observation_space=Noise.observation_space, action_space=Noise.action_space)
    collector = Collector(
        policy, DummyVectorEnv([Noise] * N_ENVS), ext.UniformVectorReplayBuffer(2 * MILLION, N_ENVS)
    )
    collector.collect(n_step=N_ENVS, random=True, reset_before_collect=True)
    for column in (collector.buffer.obs, collector.buffer.obs_next, collector.buffer.act):
        column[:] = np.random.default_rng(0).uniform(-1, 1, column.shape)
    grow(collector, rows)
    return collector


def cycle(rows: int) -> Call:
    collector = filled(rows)
    return partial(
        next, epochs(collector.policy, collector, steps=N_ENVS, batch_size=128, logger=LazyLogger())
    )


def checkpoint(folder: Path, rows: int) -> Call:
    """The policy has made no update, so its optimisers add nothing that would hide the replay's cost."""
    collector, steps = filled(rows), count()
    with (run := RunFolder(folder)).opened({}, lambda _: {"sha256": {}}, {}):
        run.create({})
    state = TrainingState(run, collector.policy, collector)
    state.save(next(steps), {})

    def save_new_rows() -> None:
        grow(collector, NEW)
        state.save(next(steps), {})

    return save_new_rows


def peak_megabytes(steps: int) -> float:
    """Of a new process on Linux, over a run whose buffer is full after 10,000 steps."""
    options = (
        "--env Pendulum-v1 --buffer-size 10000 --n-envs 50 --updates-per-transition 0.02 --progress false"
    )
    options += (
        f" --eval-every 10000 --eval-episodes 1 --final-episodes 1 --checkpoint-every 2000 --steps {steps}"
    )
    with tempfile.TemporaryDirectory() as folder:
        ext.train("sac", **parse_flags("sac", [*options.split(), f"--out={folder}"]))
    return 1000 * peak_gigabytes()


def measure() -> Iterator[Row]:
    seconds = in_turns({"small": cycle(NEW), "large": cycle(MILLION)}, turns=40, calls=1)
    ratio = f"{seconds['small'] / seconds['large']:.2f} x as fast as with 10,000"
    yield Row(
        "A step of SAC with its update, with 1,000,000 rows of replay", seconds["large"] / N_ENVS, ratio
    )
    with tempfile.TemporaryDirectory() as folder:
        rivals = {
            name: checkpoint(Path(folder, name), rows) for name, rows in (("empty", 0), ("full", MILLION))
        }
        seconds = in_turns(rivals, turns=9, calls=1)
    ratio = f"{seconds['full'] / seconds['empty']:.2f} x as long as with an empty replay"
    yield Row("A checkpoint of 10,000 new rows, after 1,000,000", seconds["full"], ratio)
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as fresh:
        short, long = fresh.map(peak_megabytes, (30_000, 300_000))
    ratio = f"{long / short:.3f} x the {short:.0f} MB of 30,000 steps"
    yield Row("Peak memory of 300,000 steps, with a replay of 10,000", None, ratio)
