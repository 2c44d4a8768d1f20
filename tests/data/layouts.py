"""The same episodes in every layout. Each is written from a list of rows, so that a test can damage one."""

import csv
import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import groupby, zip_longest

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import zarr

from tianshou_ext import Episode

STEP = ("obs", "act", "rew")
FLAGS = ("terminated", "truncated")


def random_episodes(endings, seed):
    """`obs[t, 0]` is 100 · episode + t + 0.5. The rest are random, and short enough for text to hold."""
    rng, episodes = np.random.default_rng(seed), []
    for number, (steps, terminated) in enumerate(endings):
        obs, act, rew = (rng.integers(1, 64, shape) / 64 for shape in ((steps + 1, 3), (steps, 2), steps))
        obs[:, 0] = 100 * number + np.arange(steps + 1) + 0.5
        episodes.append(Episode(obs, act, rew, terminated))
    return episodes


def rows_of(episodes):
    return [
        {
            "obs": one.obs[t],
            "obs_next": one.obs[t + 1],
            "act": one.act[t],
            "rew": one.rew[t],
            "terminated": float(one.terminated and t == one.n_steps - 1),
            "truncated": float(not one.terminated and t == one.n_steps - 1),
            "starts": float(t == 0),
            "episode": number,
            "env_id": number % 2,
            "step": t,
            "of": number,  # stays when the row is blanked
        }
        for number, one in enumerate(episodes)
        for t in range(one.n_steps)
    ]


def blank(row):
    return {name: value if name == "of" else np.nan * np.asarray(value) for name, value in row.items()}


def _ends(row):
    return row["terminated"] or row["truncated"]


def with_final_rows(episodes):
    rows = []
    for row in rows_of(episodes):
        rows.append(row)
        if _ends(row):
            known = {"obs": row["obs_next"], "episode": row["episode"], "step": row["step"] + 1}
            rows.append(blank(row) | known)
    return rows


def taking_turns(episodes, rows_of_env=lambda rows: rows):
    """As two environments give them, which play the even episodes and the odd ones."""
    streams = [rows_of_env([row for row in rows_of(episodes) if row["env_id"] == env]) for env in (0, 1)]
    return [row for turn in zip_longest(*streams) for row in turn if row]


def with_reset_rows(rows):
    """Gymnasium's next-step autoreset."""
    logged = []
    for row, following in zip_longest(rows, rows[1:]):
        logged.append(row)
        if _ends(row) and following:
            reset = {"obs": row["obs_next"], "obs_next": following["obs"], "rew": 0.0}
            logged.append(following | reset | dict.fromkeys(FLAGS, 0.0))
    return logged


def arrays(rows, names):
    return {name: np.array([row[name] for row in rows]) for name in names}


def by_episode(rows, names):
    return [arrays(list(group), names) for _, group in groupby(rows, lambda row: row["of"])]


def write_hdf5(path, named):
    with h5py.File(path, "w") as file:
        file.update(named)
    return path


def write_npz(path, named):
    np.savez(path, **named)
    return path


def write_csv(path, named):
    columns = {}
    for name, array in named.items():
        columns |= {name: array} if array.ndim == 1 else {f"{name}_{i}": x for i, x in enumerate(array.T)}
    with path.open("w", newline="") as file:
        cells = [["" if x != x else x for x in column.tolist()] for column in columns.values()]
        csv.writer(file).writerows([columns, *zip(*cells, strict=True)])
    return path


def write_zarr(path, named, zarr_format=2):
    root = zarr.open_group(path, mode="w", zarr_format=zarr_format)
    for name, array in named.items():
        root.create_array(name, data=array)
    return path


WRITERS = {"npz": write_npz, "hdf5": write_hdf5, "csv": write_csv}


def in_memory(*names):
    return lambda rows, episodes, folder: arrays(rows, STEP + names)


def one_file(kind, *names):
    return lambda rows, episodes, folder: WRITERS[kind](folder / f"all.{kind}", arrays(rows, STEP + names))


def a_file_each(kind, *names):
    def write(rows, episodes, folder):
        for number, named in enumerate(by_episode(rows, STEP + names)):
            WRITERS[kind](folder / f"episode_{number + 8}.{kind}", named)
        return folder

    return write


def in_groups(pattern, *names):
    def write(rows, episodes, folder):
        groups = enumerate(by_episode(rows, STEP + names), start=8)
        named = {pattern.format(n=n, name=name): x for n, group in groups for name, x in group.items()}
        return write_hdf5(folder / "all.h5", named)

    return write


def _lengths(episodes):
    return np.array([one.n_steps for one in episodes])


def by_lengths(rows, episodes, folder):
    return arrays(rows, STEP + FLAGS) | {"lengths": _lengths(episodes)}


def stacked(rows, episodes, folder):
    groups = by_episode(rows, (*STEP, *FLAGS, "obs_next"))
    lengths = [len(group["obs"]) for group in groups]

    def padded(array):
        return np.concatenate([array, np.zeros((max(lengths) + 1 - len(array), *array.shape[1:]))])

    return {name: np.stack([padded(group[name]) for group in groups]) for name in groups[0]} | {
        "lengths": lengths
    }


def npy_folder(rows, episodes, folder):
    for name, array in arrays(rows, (*STEP, *FLAGS, "step")).items():
        np.save(folder / name, array)
    return folder


def diffusion_policy(rows, episodes, folder):
    named = {"data/state": arrays(rows, STEP)["obs"]}
    named |= {f"data/{name}": array for name, array in arrays(rows, ("act", "rew", *FLAGS)).items()}
    return write_zarr(folder / "all.zarr", named | {"meta/episode_ends": _lengths(episodes).cumsum()})


def lerobot(rows, episodes, folder):
    names = {"obs": "observation.state", "act": "action", "rew": "next.reward"}
    names |= {"episode": "episode_index", "step": "frame_index"}
    (folder / "data").mkdir()
    table = pa.table({names[name]: array.tolist() for name, array in arrays(rows, names).items()})
    pq.write_table(table, folder / "data/file-000.parquet")
    return folder


def imitation(rows, episodes, folder):
    groups = by_episode(rows, (*STEP, "obs_next"))
    columns = {
        "obs": [[*one["obs"].tolist(), one["obs_next"][-1].tolist()] for one in groups],
        "acts": [one["act"].tolist() for one in groups],
        "rews": [one["rew"].tolist() for one in groups],
        "infos": [["{}"] * len(one["act"]) for one in groups],
        "terminal": [True] * len(groups),
    }
    for name in ("data-00000-of-00001.arrow", "cache-1.arrow"):
        with pa.ipc.new_stream(str(folder / name), pa.table(columns).schema) as writer:
            writer.write_table(pa.table(columns))
    (folder / "state.json").write_text(
        json.dumps({"_data_files": [{"filename": "data-00000-of-00001.arrow"}]})
    )
    (folder / "dataset_info.json").write_text("{}")
    return folder


@dataclass
class Layout:
    write: Callable
    rows: Callable = rows_of
    final: bool = False
    """Whether it holds the final observations."""
    terminations: bool = True
    in_order: bool = True
    sees_steps: bool = True
    """Whether anything in it can show that a step within an episode is lost or repeated."""
    options: dict = field(default_factory=dict)

    def expected(self, episodes):
        return [
            replace(
                one,
                obs=one.obs if self.final else one.obs[:-1],
                terminated=one.terminated and self.terminations,
            )
            for one in episodes
        ]


def _vector_log(episodes):
    return taking_turns(episodes, with_reset_rows)


NEXT_STEP = {"autoreset": "next-step"}
LAYOUTS = {
    "ids": Layout(in_memory("episode", *FLAGS), sees_steps=False),
    "ids and a counter": Layout(one_file("npz", "episode", "step", *FLAGS)),
    "flags and a counter": Layout(in_memory("step", *FLAGS)),
    "flags and next observations": Layout(one_file("hdf5", "obs_next", *FLAGS), final=True),
    "start flags and end flags": Layout(in_memory("starts", "step", *FLAGS)),
    "lengths": Layout(by_lengths),
    "stacked": Layout(stacked, final=True),
    "episodes take turns": Layout(in_memory("episode", "step", *FLAGS), taking_turns, in_order=False),
    "environments take turns": Layout(
        in_memory("env_id", "obs_next", *FLAGS), taking_turns, True, in_order=False
    ),
    "reset rows": Layout(
        in_memory("env_id", "obs_next", *FLAGS), _vector_log, True, in_order=False, options=NEXT_STEP
    ),
    "CSV with ids": Layout(one_file("csv", "episode", *FLAGS), sees_steps=False),
    "CSV with a counter": Layout(one_file("csv", "step", *FLAGS)),
    "CSV with next observations": Layout(one_file("csv", "obs_next", *FLAGS), final=True),
    "CSV with final rows": Layout(one_file("csv", "step", *FLAGS), with_final_rows, final=True),
    "CSV of two environments": Layout(
        one_file("csv", "env_id", "step", *FLAGS), taking_turns, in_order=False
    ),
    "a list": Layout(lambda rows, *_: by_episode(rows, (*STEP, "obs_next", *FLAGS)), final=True),
    "an npz file each": Layout(a_file_each("npz", "obs_next", *FLAGS), final=True),
    "a CSV file each": Layout(a_file_each("csv", "step", *FLAGS)),
    "an HDF5 file each": Layout(a_file_each("hdf5"), terminations=False, sees_steps=False),
    "a group each": Layout(in_groups("traj_{n}/{name}", "obs_next", *FLAGS), final=True),
    "numbered arrays": Layout(in_groups("{name}_{n}", "step", *FLAGS)),
    "npy files": Layout(npy_folder),
    "zarr": Layout(diffusion_policy),
    "LeRobot": Layout(lerobot, terminations=False),
    "imitation": Layout(imitation, final=True, terminations=False, sees_steps=False),
}
