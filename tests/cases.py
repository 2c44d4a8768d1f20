"""What the contract suite needs to know of a policy. Each family lists its own in its `cases.py`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import singledispatch

import torch
from torch import nn

from tests import host_training
from tests.tasks import CameraLine, DictLine, Line, PixelLine, line_demonstrations
from tianshou_ext.config.needs import options_checked
from tianshou_ext.host import OfflineBase, OnPolicyBase

# For what gives a policy small sizes, not all of which act on every task or beside a test's own network.
with_small_sizes = options_checked()


def spaces_of(kind):
    keys = list(kind.keys) if hasattr(kind, "keys") else None
    return {
        "observation_space": kind.observation_space,
        "action_space": kind().action_space,
        "obs_keys": keys,
    }


@singledispatch
def train(policy, kind=Line, updates=12, buffer=None, batch_size=32):
    """With Tianshou's own trainer. A family that needs more registers its own way."""
    if isinstance(policy, OnPolicyBase):
        return host_training.train_on_policy(
            policy, host_training.collector_for(policy, kind), updates, 16, 16
        )
    if isinstance(policy, OfflineBase):
        return host_training.train_offline(policy, line_demonstrations(type(kind())), updates, batch_size)
    return host_training.train_off_policy(
        policy, host_training.collector_for(policy, kind, buffer), updates, batch_size
    )


@dataclass(frozen=True)
class PolicyCase:
    name: str
    new: Callable
    frozen: tuple[str, ...] = ()  # sub-modules that training must not change
    q: Callable | None = None  # for those that learn it from a replay buffer: (policy, obs, act) to Q [B]
    chain_options: dict = field(default_factory=dict)  # to learn Q fast, and of the rewards alone
    acts: bool = True
    kinds: tuple = (Line, DictLine, PixelLine, CameraLine)  # the observations that it reads
    with_encoder: Callable | None = None  # (kind, encoder) to a policy, if not by `new(kind, encoder=...)`
    frames: int = 2  # of each camera, that an update reads for each row of its batch
    updates: int = 60

    @property
    def kind(self):
        return self.kinds[0]


class Camera(nn.Module):
    """A user's encoder, for images of any size. It counts the frames that it has seen."""

    def __init__(self, channels=3):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(channels, 4, 3), nn.BatchNorm2d(4), nn.Dropout(0.1), nn.ReLU())
        self.seen = 0

    def forward(self, pixels, objects=None):
        features = self.layers(pixels / 255).mean((2, 3))
        self.seen += len(pixels)
        return features


def weights(module):
    return {name: tensor.clone() for name, tensor in module.state_dict().items()}


def same(a, b):
    return a.keys() == b.keys() and all(torch.equal(a[name], b[name]) for name in a)
