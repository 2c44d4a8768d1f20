"""Which cameras of a recording are read, at what size, and under which of an environment's names."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import gymnasium as gym
import numpy as np

from tianshou_ext.data.episodes.arrays import ImageSize
from tianshou_ext.data.episodes.columns import is_within, listed
from tianshou_ext.data.episodes.episode import Episodes
from tianshou_ext.data.episodes.reading import Reading
from tianshou_ext.data.episodes.schema import part_key
from tianshou_ext.errors import InputError, require
from tianshou_ext.nn.observations import leaves

LEFT_OUT = "cameras are left out"
MOST_PIXELS = 8192  # along a side
# These words of a name do not tell one part from another: "observation.images.top" is "pixels/top".
GENERIC_WORDS = {"", "obs", "observation", "observations", "image", "images", "pixels", "rgb"}
STATE_NAMES = ("state", "qpos")  # LeRobot's and ALOHA's
USUAL_STATES = ("agent_pos", "observation")  # of LeRobot's environments, and of Gymnasium-Robotics


def check_camera_options(cameras: Any, image_size: Any) -> None:
    names = cameras if isinstance(cameras, list | tuple) else [cameras]
    require(
        isinstance(cameras, bool | None) or (names and all(isinstance(name, str) for name in names)),
        f"cameras must be true, false, a name or a list of names, not {cameras!r}",
    )
    sides = image_size if isinstance(image_size, list | tuple) and len(image_size) == 2 else [image_size]
    require(
        image_size is None or all(isinstance(side, Integral) and 8 <= side <= MOST_PIXELS for side in sides),  # type: ignore[operator]
        f"image_size must be the shorter side or [height, width], from 8 to {MOST_PIXELS} pixels, "
        f"not {image_size!r}",
    )


def choose_cameras(
    found: Sequence[str], reading: Reading, unreadable: Mapping[str, str] | None = None
) -> dict[str, ImageSize | None]:
    """The cameras to read, each with its size.

    `unreadable` says why some cannot be read. They are left out with a warning, unless they were asked for.
    """
    asked = _asked(found, reading)
    # Whoever lists the observations in `keys` has chosen, and gets no camera unasked.
    is_open = reading.cameras is None and (reading.image_size or "obs" not in reading.keys)
    space = reading.observation_space() if asked or (found and is_open) else None
    wanted = _camera_spaces(space) if space else {}
    paths = _match_cameras(asked or found, wanted)
    if space:
        _require_cameras(asked, paths, wanted)
    chosen = asked or [name for name in paths if name not in (unreadable or {})]

    if (left := [name for name in found if name not in chosen]) and is_open:
        message = f"{LEFT_OUT} ({', '.join(left)})"
        reasons = [unreadable[name] for name in left if unreadable and name in unreadable]
        images = [path for path, part in leaves(space).items() if _is_image(part)]
        if lacking := [path for path in images if path not in map(paths.get, chosen)]:
            theirs = ", ".join(f"{path or 'image'} {leaves(space)[path].shape}" for path in lacking)
            cause = (
                reasons[0] if reasons else "give them the same names, with uint8 [height, width, 3] frames"
            )
            raise InputError(
                f"the camera {', '.join(left)} cannot be read as the environment's {theirs}: {cause}. "
                "To train without it, choose with --cameras, such as --cameras false"
            )
        if images:
            reading.warnings.append(f"{message}: the environment's are {_list_cameras(wanted)}")
        elif reasons:
            reading.notes.append(f"{', '.join(left)} cannot be read: {reasons[0]}")
        else:
            reading.notes.append(f"{message}: to read them, pass --cameras true (in Python, cameras=True)")
    if not space:
        return dict.fromkeys(chosen, reading.image_size)
    return {name: reading.image_size or wanted[paths[name]].shape[:2] for name in chosen}


def choose_extras(found: Sequence[str], reading: Reading, are_readable: bool = True) -> list[str]:
    """Of the parts that are not read by default, such as depth maps, those that the environment has."""
    if not found or "obs" in reading.keys:
        return []
    space = reading.observation_space() if reading.cameras is not False else None
    others = leaves(space).keys() - _camera_spaces(space).keys() if space else ()
    chosen = list(_match_names(found, others))
    require(
        are_readable or not chosen,
        f"the environment has {', '.join(chosen)} too, but depth videos and pictures cannot be read: "
        "store the depths as arrays, or leave them out with --policy.obs_keys",
    )
    if left := [name for name in found if name not in chosen]:
        way = "to read them, list the observations with keys" if are_readable else "they cannot be read"
        reading.notes.append(f"{LEFT_OUT}, or other sensors ({', '.join(left)}): {way}")
    return chosen


def candidates(found: Sequence[str], reading: Reading) -> list[str]:
    """Images that `keys` names stay the arrays that they are, unless cameras or a size are asked for."""
    named = [name for name in found if any(is_within(name, stem) for stem in listed(reading.keys.get("obs")))]
    if reading.cameras or not named:
        return list(found)
    return named if reading.image_size else []


def _asked(found: Sequence[str], reading: Reading) -> list[str]:
    if reading.cameras is None and reading.image_size and not reading.observation_space():
        return list(found)
    if not reading.cameras or reading.cameras is True:
        return list(found) if reading.cameras else []
    names = _match_names(listed(reading.cameras), found)
    for name in listed(reading.cameras):
        require(name in names, f"there is no camera {name!r}; found: {', '.join(found) or 'none'}")
    return list(names.values())


def takes_names(episodes: Episodes) -> bool:
    """Whether the parts are named by a format's conventions, which an environment need not share."""
    return bool(episodes.cameras or leaves(episodes[0].obs).keys() & set(STATE_NAMES))


def with_names_of(space: Any, episodes: Episodes) -> Episodes:
    """The episodes with their cameras, and the numbers beside them, named as the parts of `space` are."""
    given, cameras = leaves(episodes[0].obs), _camera_spaces(space)
    if not episodes.cameras and "" in leaves(space):
        return episodes
    found = _match_cameras(list(episodes.cameras.values()), cameras)
    _require_cameras(episodes.cameras.values(), found, cameras)
    paths = {path: found[name] for path, name in episodes.cameras.items()}
    for path, name in episodes.cameras.items():
        _require_size(name, given[path].shape[1:3], cameras[paths[path]].shape[:2])
    numbers = {path: part.shape[1:] for path, part in given.items() if path not in paths}
    parts = leaves(space).items()
    wanted = {path: part.shape for path, part in parts if path in numbers or not _is_image(part)}
    paths |= _match_numbers(numbers, wanted, bool(episodes.cameras))

    def renamed(obs: Any) -> Any:
        parts = {paths.get(path, path): part for path, part in leaves(obs).items()}
        return parts.get("", parts)

    named = episodes.with_episodes(replace(one, obs=renamed(one.obs)) for one in episodes)
    named.cameras = {paths[path]: name for path, name in episodes.cameras.items()}
    keys = {part_key(path): part_key(other) for path, other in paths.items()}
    named.column_names = {keys.get(key, key): names for key, names in episodes.column_names.items()}
    return named


def _require_size(name: str, size: Sequence[int], wanted: Sequence[int]) -> None:
    require(
        tuple(size) == tuple(wanted),
        f"the frames of {name} are {size[0]} x {size[1]}, and the environment's {wanted[0]} x {wanted[1]}: "
        "make image_size the environment's, or resize the environment's frames",
    )


def _is_image(space: Any) -> bool:
    return isinstance(space, gym.spaces.Box) and space.dtype == np.uint8 and len(space.shape) >= 2


def _camera_spaces(space: Any) -> dict[str, Any]:
    return {path: part for path, part in leaves(space).items() if _is_image(part) and part.shape[2:] == (3,)}


def _list_cameras(wanted: Collection[str]) -> str:
    return ", ".join(path or "its whole observation" for path in wanted) or "none of uint8 [height, width, 3]"


def _require_cameras(names: Collection[str], paths: Mapping[str, str], wanted: Collection[str]) -> None:
    lacking = ", ".join(name for name in names if name not in paths)
    require(
        not lacking,
        f"the environment lacks the camera {lacking}; its cameras are {_list_cameras(wanted)}: "
        "give them the data's names, or choose others with --cameras",
    )


def _words(name: str) -> list[str]:
    return [word for word in re.split("[/._]", name.lower()) if word not in GENERIC_WORDS]


def _match_names(names: Collection[str], others: Collection[str]) -> dict[str, str]:
    """For each name the other that ends as it does, or else has its words, where that pairs them uniquely."""
    pairs: dict[str, str] = {}
    for alike in (str.__eq__, _share_ending, lambda a, b: _words(a) == _words(b)):
        free = [other for other in others if other not in pairs.values()]
        found = [(name, other) for name in names if name not in pairs for other in free if alike(name, other)]
        pairs |= {a: b for a, b in found if sum(a == name or b == other for name, other in found) == 1}
    return {name: pairs[name] for name in names if name in pairs}


def _share_ending(a: str, b: str) -> bool:
    short, long = sorted((a, b), key=len)
    return long.endswith((f".{short}", f"/{short}")) and _words(a) == _words(b)


def _match_cameras(names: Collection[str], paths: Collection[str]) -> dict[str, str]:
    """A lone camera needs no name: "pixels" is "observation.images.top", but "wrist" is not."""
    if len(names) == len(paths) == 1 and not all(map(_words, [*names, *paths])):
        return dict(zip(names, paths, strict=True))
    return _match_names(names, paths)


def _match_numbers(given: dict[str, Any], wanted: dict[str, Any], has_cameras: bool) -> dict[str, str]:
    """From shapes by path. Beside cameras, the robot's state may also be the one part that has its shape."""
    paths = _match_names(given, wanted)
    for name in STATE_NAMES:
        if name in given and name not in paths:
            fitting = [path for path in wanted if wanted[path] == given[name] and path not in paths.values()]
            fitting = [path for path in fitting if path in USUAL_STATES] or fitting * has_cameras
            if len(fitting) == 1:
                paths[name] = fitting[0]
    require(
        paths or not (given and wanted and has_cameras),
        f"the data does not fit the environment: beside its cameras it has {given}, and the environment "
        f"{wanted}: give them the same names, or choose among the environment's with --policy.obs_keys",
    )
    return paths
