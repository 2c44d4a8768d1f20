"""The refiner's networks. Both read the clone's features with a chunk of normalised actions."""

import torch
from torch import Tensor, nn

from tianshou_ext.algorithms.refine.config import RefineConfig
from tianshou_ext.nn.mlp import mlp

N_CRITICS = 2


def joined(features: Tensor, chunk: Tensor) -> Tensor:
    """[B, F] and [B, H, A] to the networks' input [B, F + H·A]."""
    return torch.cat([features, chunk.flatten(1)], 1)


def build_editor(n_inputs: int, n_actions: int, config: RefineConfig) -> nn.Module:
    """Its last layer is zero, so that refining starts from the clone itself."""
    editor = mlp(n_inputs, [config.width] * config.depth, n_actions, norm="layer")
    for parameter in editor[-1].parameters():
        nn.init.zeros_(parameter)
    return editor


def build_critics(n_inputs: int, config: RefineConfig) -> nn.Module:
    return mlp(n_inputs, [config.width] * config.depth, 1, norm="layer", members=N_CRITICS)
