"""This family's small policies for the contract suite, and a tiny command for each of its recipes."""

from functools import cache

import torch
from torch import nn

import tianshou_ext as ext
from encoders import fit_sprites
from tests.cases import PolicyCase, spaces_of, with_small_sizes
from tests.commands import PPO, SPRITES
from tests.tasks import Line, PixelLine
from tianshou_ext.algorithms.common.discovery import random_frames
from tianshou_ext.nn.seeding import seeded


@with_small_sizes
def new_ppo(kind=Line, **options):
    return ext.ObjectCentricPPOPolicy(**spaces_of(kind) | {"width": 32} | options)


@cache
def line_sprites():
    with seeded(0, torch.device("cpu")):
        return fit_sprites(random_frames(PixelLine(), 100, seed=0), tile=4, max_sprites=6, updates=10)


@with_small_sizes
def new_ocarl(kind=PixelLine, **options):
    return ext.OCARLPolicy(**spaces_of(kind) | {"detector": line_sprites(), "tile": 4} | options)


@with_small_sizes
def new_smorl(kind=PixelLine, **options):
    return ext.SMORLPolicy(**spaces_of(kind) | {"detector": line_sprites()} | options)


def with_head(new):
    return lambda kind, encoder: new(kind, encoder=encoder, head=nn.Linear(4, 2))


ONE_IMAGE = {"kinds": (PixelLine,), "updates": 8, "frames": 1}
CASES = [
    PolicyCase("ObjectCentricPPOPolicy", new_ppo, frames=1),
    PolicyCase("OCARLPolicy", new_ocarl, with_encoder=with_head(new_ocarl), **ONE_IMAGE),
    PolicyCase("SMORLPolicy", new_smorl, with_encoder=with_head(new_smorl), **ONE_IMAGE),
]
RUNS = {
    "ppo": f"ppo {PPO} --rollout-steps 32 --policy.width 16",
    "rrl": f"rrl {PPO} --rollout-steps 32",
    "smorl": f"smorl {PPO} --rollout-steps 32 {SPRITES}",
    "ocarl": f"ocarl {PPO} --rollout-steps 32 {SPRITES}",
}
