"""Adding episodes to a Minari data set, so that a crash leaves each of them whole or absent.

Minari writes in place. So it writes into a draft, whose files are then moved into the set. Its Arrow format
has a folder for each episode, which makes that move one step.
"""

import json
import os
import re
import shutil
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from inspect import signature
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from filelock import FileLock, Timeout
from gymnasium.envs.registration import EnvSpec

from tianshou_ext.data.episodes.episode import ColumnNames
from tianshou_ext.data.episodes.schema import Schema
from tianshou_ext.data.formats.minari import METADATA, OURS, TAKEOVERS, episode_numbers, space_leaves
from tianshou_ext.errors import InputError, describe_error, import_extra, require
from tianshou_ext.storage.files import read_mapping, write_text

LOCK, DRAFT = ".lock", ".draft"


@dataclass
class Take:
    """An episode as it is played: T + 1 observations and flags, and T actions and rewards.

    `marks` go into its metadata. `successes` is None at each step that has no such flag.
    """

    seed: int
    obs: list[Any]
    act: list[Any] = field(default_factory=list)
    rew: list[float] = field(default_factory=list)
    takeovers: list[bool] = field(default_factory=lambda: [False])
    successes: list[bool | None] = field(default_factory=lambda: [None])
    terminated: bool = False
    marks: dict[str, Any] = field(default_factory=dict)


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """A block in which only this process writes to `folder`. If it stays empty, it is removed again."""
    import_extra("minari", "record")
    import_extra("pyarrow", "record")
    require(folder.is_dir() or not folder.exists(), f"{folder} is a file: --out needs a folder")
    is_new = not folder.exists()
    if not (folder / "data" / METADATA).is_file():
        held = sorted(entry.name for entry in folder.glob("[!.]*"))
        require(
            not held, f"{folder} holds {', '.join(held[:5])}, and no Minari data set: choose another --out"
        )
    folder.mkdir(parents=True, exist_ok=True)
    try:
        (lock := FileLock(folder / LOCK)).acquire(timeout=0)
    except Timeout:
        raise InputError(f"another process is recording into {folder}: stop it, or wait for it") from None
    try:
        yield
    finally:
        shutil.rmtree(folder / DRAFT, ignore_errors=True)
        lock.release()
        if is_new and not (folder / "data").exists():
            with suppress(OSError):
                (folder / LOCK).unlink(missing_ok=True)
                folder.rmdir()


class MinariWriter:
    """Use it within `claimed(folder)`. It refuses at once whatever it could not add to the set there.

    Attributes:
        n_episodes, n_steps: of the whole set.
        seeds: those of its episodes.
    """

    def __init__(
        self, folder: Path, env: gym.Env, spec: EnvSpec | None, names: ColumnNames, fps: float | None
    ) -> None:
        self._minari = import_extra("minari", "record")
        self._storage = self._minari.dataset.minari_storage.MinariStorage
        # Minari fails on a relative path.
        self._folder, self._data, self._draft = folder, folder.absolute() / "data", folder.absolute() / DRAFT
        self._spaces = env.observation_space, env.action_space
        # Before 0.5.4, Minari stores every camera as JPEG.
        can_choose = "jpeg_encoding" in signature(self._storage.new).parameters
        self._options = {"jpeg_encoding": False} if can_choose else {}
        self._metadata = self._rehearsed(spec)
        self._metadata[OURS] = {"column_names": names, "fps": fps}
        self.n_episodes, self.n_steps, self.seeds = 0, 0, list[int]()
        if self._data.exists():
            self._open_saved()

    def add(self, take: Take) -> None:
        try:
            self._write_draft(take)
            for file in (written := self._draft / str(self.n_episodes)).iterdir():
                with file.open("rb+") as opened:
                    os.fsync(opened.fileno())
            is_first = not self._data.exists()
            if not is_first:
                written.rename(self._data / written.name)
            self.n_episodes, self.n_steps = self.n_episodes + 1, self.n_steps + len(take.rew)
            self._write_metadata(self._draft if is_first else self._data)
            if is_first:
                self._draft.rename(self._data)
        except OSError as error:
            raise OSError(f"cannot add an episode to {self._folder}: {error.strerror or error}") from error
        self.seeds.append(take.seed)

    def _rehearsed(self, spec: EnvSpec | None) -> dict[str, Any]:
        """A new set's metadata, after a made-up episode has shown that Minari takes these spaces."""
        obs, act = self._spaces
        self.n_episodes = 0
        try:
            self._write_draft(Take(0, [obs.sample()] * 2, [act.sample()], [0.0], [False] * 2, [None] * 2))
        except OSError as error:
            raise OSError(f"cannot write to {self._folder}: {error.strerror or error}") from error
        except Exception as error:
            raise InputError(
                f"Minari cannot store the environment's spaces: {describe_error(error)}"
            ) from error
        metadata = json.loads((self._draft / METADATA).read_bytes())
        name = re.sub(r"[^\w-]", "_", self._folder.resolve().name)
        metadata["dataset_id"] = name if re.search(r".-v\d+$", name) else f"{name}-v0"
        if spec:
            with suppress(TypeError, ValueError):  # JSON cannot hold every argument
                metadata["env_spec"] = spec.to_json()
        return metadata | {"minari_version": self._minari.__version__}

    def _write_draft(self, take: Take) -> None:
        shutil.rmtree(self._draft, ignore_errors=True)
        storage = self._storage.new(self._draft, *self._spaces, data_format="arrow", **self._options)
        is_last = np.arange(len(take.rew)) == len(take.rew) - 1
        infos = {TAKEOVERS: take.takeovers}
        if any(flag is not None for flag in take.successes):
            infos["success"] = list(map(bool, take.successes))
        buffer = self._minari.data_collector.EpisodeBuffer(
            id=self.n_episodes,
            seed=take.seed,
            observations=_stacked(self._spaces[0], take.obs),
            actions=_stacked(self._spaces[1], take.act),
            rewards=take.rew,
            terminations=is_last & take.terminated,
            truncations=is_last & (not take.terminated),
            infos=infos,
        )
        storage.update_episodes([buffer])
        storage.update_episode_metadata([take.marks], [self.n_episodes])

    def _write_metadata(self, folder: Path) -> None:
        megabytes = round(sum(file.stat().st_size for file in folder.glob("*/part-*")) / 1e6, 1)
        totals = {"total_episodes": self.n_episodes, "total_steps": self.n_steps, "dataset_size": megabytes}
        write_text(folder / METADATA, json.dumps(self._metadata | totals))

    def _open_saved(self) -> None:
        """The episodes are counted anew, as a crash may have come before the totals were written."""
        saved, place = read_mapping(self._data / METADATA), f"the data set {self._folder}"
        require(saved is not None, f"the {METADATA} of {place} is damaged")
        assert saved is not None
        elsewhere = "record into a new folder, and give both to --data"
        require(saved.get("data_format") == "arrow", f"{place} is not in Minari's Arrow format: {elsewhere}")
        is_jpeg = saved.get("jpeg_encoding", True)
        require(self._options or is_jpeg, f"{place} needs a newer Minari: {elsewhere}")
        self._options = dict.fromkeys(self._options, is_jpeg)
        numbers = episode_numbers(self._data)
        require(
            numbers == list(map(str, range(len(numbers)))),
            f"an episode of {place} has been taken out, and Minari counts them from 0: {elsewhere}",
        )
        try:
            self._require_same_columns(saved, place)
            episodes = [json.loads((self._data / number / METADATA).read_bytes()) for number in numbers]
            self.n_episodes, self.n_steps = len(episodes), sum(one["total_steps"] for one in episodes)
            self.seeds = [int(one["seed"]) for one in episodes if one.get("seed") is not None]
            envs = [json.loads(one.get("env_spec") or "{}").get("id") for one in (saved, self._metadata)]
        except InputError:
            raise
        except (ValueError, KeyError, TypeError, AttributeError, FileNotFoundError) as error:
            raise InputError(f"{place} is damaged ({error!r})") from None
        if envs[0] not in (None, envs[1]):
            warnings.warn(
                f"{place} was begun in {envs[0]}, and goes on naming that environment", stacklevel=4
            )
        self._metadata = saved
        if saved.get("total_episodes") != self.n_episodes:
            self._write_metadata(self._data)

    def _require_same_columns(self, saved: dict[str, Any], place: str) -> None:
        old, new = _columns(saved), _columns(self._metadata)
        for key in {**old, **new}:
            require(
                old.get(key) == new.get(key),
                f"{place} has other columns: its {key} is {old.get(key, 'absent')}, and the environment's "
                f"{new.get(key, 'absent')}. Record into a new folder",
            )
        bounds = [json.loads(one["action_space"]) for one in (saved, self._metadata)]
        require(
            _bounds(bounds[0]) == _bounds(bounds[1]),
            f"the actions of {place} have other bounds than the environment's: record into a new folder",
        )
        fps = [one.get(OURS, {}).get("fps") for one in (saved, self._metadata)]
        Schema({}, fps[0], source=place).check_rate(fps[1], "the environment")


def _columns(metadata: dict[str, Any]) -> dict[str, str]:
    """Each array's type, shape and names, in words."""
    names, described = metadata.get(OURS, {}).get("column_names", {}), {}
    for root, key in (("obs", "observation_space"), ("act", "action_space")):
        for path, leaf in space_leaves(metadata[key], root):
            named = f" of {', '.join(names[path])}" if path in names else ""
            described[path] = f"{leaf['dtype'] or leaf['type']} {tuple(leaf['shape'] or ())}{named}"
    return described


def _bounds(space: dict[str, Any]) -> list[Any]:
    parts = space.get("subspaces", ())
    own = [space.get(name) for name in ("low", "high", "n", "nvec", "start")]
    return [own, *map(_bounds, parts.values() if isinstance(parts, dict) else parts)]


def _stacked(space: gym.Space, steps: list[Any]) -> Any:
    if isinstance(space, gym.spaces.Dict):
        return {key: _stacked(part, [step[key] for step in steps]) for key, part in space.items()}
    if isinstance(space, gym.spaces.Tuple):
        return tuple(_stacked(part, [step[i] for step in steps]) for i, part in enumerate(space))
    return steps if space.shape is None else np.array(steps, space.dtype).reshape(-1, *space.shape)
