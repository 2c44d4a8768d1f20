"""A collector and its environments, in the middle of their episodes."""

import warnings
from operator import attrgetter
from typing import Any

import numpy as np
from tianshou.data import Collector
from tianshou.env import VectorEnvNormObs, VectorEnvWrapper

from tianshou_ext.envs.limit import LimitedVectorEnv
from tianshou_ext.envs.monitor import Monitor
from tianshou_ext.envs.rewind import Rewindable
from tianshou_ext.envs.shaping import ShapedCollector
from tianshou_ext.envs.skills import SkillVectorEnv
from tianshou_ext.errors import require

# The attributes that change as each class collects.
CHANGING: dict[type, str] = {
    Collector: "collect_step collect_episode _pre_collect_obs_RO _pre_collect_info_R "
    "_pre_collect_hidden_state_RH",
    ShapedCollector: "_open_returns",
    SkillVectorEnv: "_previous _current",
    LimitedVectorEnv: "_previous",
    Monitor: "env_steps outcomes _open",
    VectorEnvNormObs: "obs_rms.mean obs_rms.var obs_rms.count",
}


class Collection:
    """Puts a `Monitor` of `Rewindable` environments beneath a collector's wrappers, unless one is there."""

    def __init__(self, collector: Collector) -> None:
        require(not collector.env.is_async, "asynchronous environments cannot be resumed")
        self.collector, self.layers, envs = collector, [collector], collector.env
        while isinstance(envs, VectorEnvWrapper) and not isinstance(envs, Rewindable):
            self.layers.append(envs)
            envs = envs.venv
        if not isinstance(envs, Rewindable):
            envs = Rewindable(envs, np.random.randint(2**31))
            setattr(self.layers[-1], "venv" if self.layers[1:] else "env", monitor := Monitor(envs))
            self.layers.append(monitor)
            for space in collector.action_space:  # what a warm-up with random=True samples from
                space.seed(np.random.randint(2**31))
        self.envs, self.monitor = envs, self.layers[-1]

    def state(self) -> dict[str, Any]:
        layers = [{name: attrgetter(name)(layer) for name in _changing(layer)} for layer in self.layers]
        return {"layers": layers, "episodes": self.envs.state(), "seed": self.envs.first_seed}

    def fits(self, state: dict[str, Any]) -> bool:
        return list(map(list, state["layers"])) == list(map(_changing, self.layers))

    def restore(self, state: dict[str, Any]) -> bool:
        """Say whether the open episodes played the same again. If not, they are cut and new ones begin."""
        for layer, saved in zip(self.layers, state["layers"], strict=True):
            for path, value in saved.items():
                owner, _, name = path.rpartition(".")
                setattr(getattr(layer, owner) if owner else layer, name, value)
        self.envs.first_seed = state["seed"]
        if self.envs.rewind(**state["episodes"]):
            return True
        warnings.warn(
            "the environment does not repeat an episode from its seed and actions: the open episodes are cut "
            "short, and the run will differ from an unbroken one",
            stacklevel=2,
        )
        self.cut_open_episodes()
        self.collector.reset_env()
        return False

    def cut_open_episodes(self) -> None:
        buffer = self.collector.buffer
        if len(buffer):
            open_ends = buffer.unfinished_index()
            buffer.truncated[open_ends] = buffer.done[open_ends] = True
        for subbuffer in getattr(buffer, "buffers", [buffer]):
            subbuffer._ep_start_idx = subbuffer._insertion_idx
            subbuffer._ep_return, subbuffer._ep_len = 0.0, 0


def _changing(layer: Any) -> list[str]:
    return [name for kind, names in CHANGING.items() if isinstance(layer, kind) for name in names.split()]
