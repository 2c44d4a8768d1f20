"""Every random stream that training uses, other than the environments' own."""

import random
from typing import Any

import numpy as np
import torch
from tianshou.data import ReplayBuffer

from tianshou_ext.data.sampling.windows import EpisodeBuffer


def generator_states(buffer: ReplayBuffer, device: torch.device) -> dict[str, Any]:
    states = {"python": random.getstate(), "numpy": np.random.get_state(), "cpu": torch.get_rng_state()}
    if device.type != "cpu":
        states[device.type] = getattr(torch, device.type).get_rng_state(device)
    return states | {"buffer": [generator.state for generator in _samplers(buffer)]}


def set_generator_states(states: dict[str, Any], buffer: ReplayBuffer, device: torch.device) -> None:
    random.setstate(states["python"])
    np.random.set_state(states["numpy"])
    torch.set_rng_state(states["cpu"])
    if device.type != "cpu" and device.type in states:
        getattr(torch, device.type).set_rng_state(states[device.type], device)
    for generator, state in zip(_samplers(buffer), states["buffer"], strict=True):
        generator.state = state


def _samplers(buffer: ReplayBuffer) -> list[np.random.BitGenerator]:
    if isinstance(buffer, EpisodeBuffer):
        return [buffer.rng.bit_generator]
    return [subbuffer._random_state._bit_generator for subbuffer in (buffer, *getattr(buffer, "buffers", ()))]
