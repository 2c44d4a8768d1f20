"""A deep spatial autoencoder (Finn et al. 2016): an image as the coordinates of a few learned features."""

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d

CELLS, WIDTH, DECODER_WIDTH = 24, 16, 256
SHARPNESS = 4  # a gain on the heat maps, so that they sharpen within a few thousand updates
BACKGROUND_BATCHES = 100  # the background is the mean over about this many


class KeypointEncoder(nn.Module):
    """Images [N, C, H, W] to standardised coordinates [N, 2 · keypoints].

    The mean training image is subtracted, so that what moves stands out. Three convolutions then give a heat
    map for each keypoint, and a spatial softmax its expected x and y. The first has a stride that leaves 24
    to 47 cells on the shorter side, so large images cost little more.
    """

    grid: Tensor
    background: Tensor
    n_batches: Tensor

    def __init__(self, shape: tuple[int, int, int], keypoints: int = 16) -> None:
        super().__init__()
        channels, height, width = shape
        self.stride = stride = max(min(height, width) // CELLS, 1)
        output = nn.Conv2d(WIDTH, keypoints, 3, padding=1, bias=False)
        output.weight.data /= SHARPNESS
        self.heat_maps = nn.Sequential(
            nn.Conv2d(channels, WIDTH, stride, stride, bias=False),
            nn.BatchNorm2d(WIDTH),
            nn.ReLU(inplace=True),
            nn.Conv2d(WIDTH, WIDTH, 3, padding=1, bias=False),
            nn.BatchNorm2d(WIDTH),
            nn.ReLU(inplace=True),
            output,
        )
        self.norm = nn.BatchNorm1d(2 * keypoints, affine=False)
        rows, columns = (torch.linspace(-1, 1, side // stride) for side in (height, width))
        self.register_buffer("grid", torch.cartesian_prod(rows, columns), persistent=False)
        self.register_buffer("background", torch.zeros(height, width, channels))
        self.register_buffer("n_batches", torch.zeros((), dtype=torch.long))
        self.decoder = nn.Sequential(
            nn.Linear(2 * keypoints, DECODER_WIDTH),
            nn.ReLU(inplace=True),
            nn.Linear(DECODER_WIDTH, channels * len(self.grid)),
        )

    def forward(self, pixels: Tensor) -> Tensor:
        # With the channels last, these narrow convolutions are about twice as fast on a CPU.
        images = pixels.movedim(1, -1).contiguous()
        if self.training:
            self.n_batches += 1
            self.background.lerp_(images.detach().mean(0), 1 / min(int(self.n_batches), BACKGROUND_BATCHES))
        heat_maps = self.heat_maps((images - self.background).movedim(-1, 1))
        points = ((SHARPNESS * heat_maps.flatten(2)).softmax(-1) @ self.grid).flatten(1)
        lone = self.training and len(points) == 1  # one image has no variance
        return self.norm(points.expand(2, -1))[:1] if lone else self.norm(points)

    def reconstruction_loss(self, pixels: Tensor, points: Tensor) -> Tensor:
        """The share of the images' variance, at the heat maps' size, that `points` do not explain."""
        cells = avg_pool2d(pixels, self.stride).flatten(1)
        cells = cells - cells.mean(0)
        return (self.decoder(points) - cells / (cells.square().mean().sqrt() + 1e-3)).square().mean()
