"""robomimic's HDF5 files: a group for each demonstration."""

import h5py

from tianshou_ext.data.arrays import one_episode
from tianshou_ext.data.episodes import Episodes
from tianshou_ext.data.formats.hdf5 import datasets, numbered
from tianshou_ext.data.reading import Reading
from tianshou_ext.errors import require


def demos(file: h5py.File) -> list[str]:
    return numbered(file["data"], "demo_") if isinstance(file.get("data"), h5py.Group) else []


def read(file: h5py.File, reading: Reading) -> Episodes:
    """Images are read only if `keys` names them. `dones` marks success in some exports, so it is not used."""
    sources = [datasets(file["data"][name]) for name in demos(file)]
    seen = [name for name in sources[0] if name.startswith("obs/")]
    require(
        seen or "obs" in reading.keys,
        "this raw robomimic recording has no observations: run robomimic's dataset_states_to_obs.py first",
    )
    small = [name for name in seen if sources[0][name].ndim <= 2]
    require(small or "obs" in reading.keys, f"all observations are images: choose among {seen} with keys")
    chosen = reading.keys.get("obs") or small
    following = f"next_{chosen}" if isinstance(chosen, str) else [f"next_{name}" for name in chosen]
    extracted = any(name.startswith("next_obs/") for name in sources[0]) and "obs" in str(chosen)
    found = reading.read_all(sources, obs=chosen, obs_next=following if extracted else None, done=None)
    return Episodes(map(one_episode, found), "unit")
