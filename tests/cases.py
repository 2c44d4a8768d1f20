"""What the contract suite needs to know of a policy. Each family lists its own in its `cases.py`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import singledispatch

import torch

from tests import host_training
from tests.tasks import DictLine, Line, PixelLine, line_demonstrations
from tianshou_ext.host import OfflineBase, OnPolicyBase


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
    kinds: tuple = (Line, DictLine, PixelLine)  # the observations that it reads
    updates: int = 60

    @property
    def kind(self):
        return self.kinds[0]


def weights(module):
    return {name: tensor.clone() for name, tensor in module.state_dict().items()}


def same(a, b):
    return a.keys() == b.keys() and all(torch.equal(a[name], b[name]) for name in a)
