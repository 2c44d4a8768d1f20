"""The IMPALA encoder (Espeholt et al., ICML 2018)."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn


class ImpalaTrunk(nn.Module):
    """Stages of a convolution, a max-pool that halves the image, and two residual blocks.

    With the default `widths`, 64 x 64 pixels give a map whose `out_shape` is (32, 8, 8).
    """

    def __init__(self, shape: tuple[int, int, int], widths: Sequence[int] = (16, 32, 32)) -> None:
        super().__init__()
        self.out_shape = (widths[-1], *(math.ceil(side / 2 ** len(widths)) for side in shape[1:]))
        self.layers = nn.Sequential()
        for channels, width in zip([shape[0], *widths], widths, strict=False):
            pool = nn.MaxPool2d(3, stride=2, padding=1)
            self.layers.extend([_convolution(channels, width), pool, _Residual(width), _Residual(width)])

    def forward(self, pixels: Tensor) -> Tensor:
        # On a CPU, pooling and convolving are much faster with the channels innermost.
        return self.layers(pixels.contiguous(memory_format=torch.channels_last) / 255).relu()


class ImpalaEncoder(ImpalaTrunk):
    """The trunk's map, flattened: 2,048 features for 64 x 64 pixels."""

    def forward(self, pixels: Tensor) -> Tensor:
        return super().forward(pixels).flatten(1)


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            nn.ReLU(), _convolution(width, width), nn.ReLU(inplace=True), _convolution(width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        return x + self.branch(x)


def _convolution(n_in: int, n_out: int) -> nn.Conv2d:
    return nn.Conv2d(n_in, n_out, 3, padding=1)
