"""A deep spatial autoencoder (Finn et al. 2016): an image as the coordinates of a few learned features."""

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d

CELLS, WIDTH, DECODER_WIDTH = 24, 16, 256
SHARPNESS = 4  # a gain on the heat maps, so that they sharpen within a few thousand updates
SPREAD_WEIGHT = 0.3
LEAST_STD = 0.1  # of a keypoint, or standardising would magnify the faint ones, which follow mere noise
GAIN_JITTER, OFFSET_JITTER = 0.02, 2.0  # standard deviations, the second in levels of 255
BACKGROUND_BATCHES = 100  # the background is the mean over about this many


def _jittered(images: Tensor) -> Tensor:
    """[N, H, W, C], with another gain and offset for each image and channel."""
    count, _, width, channels = images.shape
    # Repeated along a row, as broadcasting over so few channels is slow.
    gain, offset = torch.randn(2, count, 1, channels, device=images.device).repeat(1, 1, 1, width)
    return torch.addcmul(OFFSET_JITTER * offset, images.flatten(2), 1 + GAIN_JITTER * gain).view_as(images)


class KeypointEncoder(nn.Module):
    """Images [N, C, H, W] to standardised coordinates [N, 2 · keypoints].

    A large image is averaged down to under 96 pixels on its shorter side, and the mean training image is
    subtracted, so that what moves stands out. Three convolutions give a heat map of 24 to 47 cells on that
    side for each keypoint, and a spatial softmax its expected x and y.

    A live camera's frames are never quite those of a video, which holds colour at half the resolution. The
    averaging hides most of that, and training jitters the colours.
    """

    grid: Tensor
    background: Tensor
    n_batches: Tensor

    def __init__(self, shape: tuple[int, int, int], keypoints: int = 16) -> None:
        super().__init__()
        channels, height, width = shape
        self.shrink = max(min(height, width) // (2 * CELLS), 1)
        height, width = height // self.shrink, width // self.shrink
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
        self.norm = nn.BatchNorm1d(2 * keypoints, eps=LEAST_STD**2, affine=False)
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
        return self._standardized(self._weights(pixels) @ self.grid)

    def with_loss(self, pixels: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        """The keypoints, and a loss that needs no labels. `target` is `pixels` before any augmentation.

        The loss is the share of the targets' variance that the decoder does not redraw, at the heat maps'
        size, plus the spatial variance of the heat maps. A flat one would follow every flicker of the scene.
        """
        weights = self._weights(pixels)
        means = weights @ self.grid
        spread = weights @ self.grid.square().sum(1) - means.square().sum(-1)
        points, cells = self._standardized(means), avg_pool2d(target, self.shrink * self.stride).flatten(1)
        cells = cells - cells.mean(0)
        errors = self.decoder(points) - cells / (cells.square().mean().sqrt() + 1e-3)
        return points, errors.square().mean() + SPREAD_WEIGHT * spread.mean()

    def _weights(self, pixels: Tensor) -> Tensor:
        """[N, keypoints, cells], which sum to 1 for each keypoint."""
        # With the channels last, these narrow convolutions are about twice as fast on a CPU.
        images = avg_pool2d(pixels, self.shrink).movedim(1, -1).contiguous()
        if self.training:
            self.n_batches += 1
            self.background.lerp_(images.detach().mean(0), 1 / min(int(self.n_batches), BACKGROUND_BATCHES))
            images = _jittered(images)
        heat_maps = self.heat_maps((images - self.background).movedim(-1, 1))
        return (SHARPNESS * heat_maps.flatten(2)).softmax(-1)

    def _standardized(self, means: Tensor) -> Tensor:
        points = means.flatten(1)
        lone = self.training and len(points) == 1  # one image has no variance
        return self.norm(points.expand(2, -1))[:1] if lone else self.norm(points)
