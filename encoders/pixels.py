"""Small convolutional encoders, and the shift that augments their input."""

import torch
from torch import Tensor, nn


class ConvEncoder(nn.Module):
    """TD-MPC's encoder: unpadded convolutions of 32 channels, stride 2 and kernels 7, 5, 3, 3.

    It stops at the first kernel that no longer fits, so 84 pixels give 288 features and 32 give 128.
    """

    def __init__(self, shape: tuple[int, int, int]) -> None:
        super().__init__()
        channels, side = shape[0], min(shape[1:])
        if side < 7:
            raise ValueError(f"images must be at least 7 pixels on a side, not {shape[1:]}")
        self.layers = nn.Sequential()
        for kernel in (7, 5, 3, 3):
            if kernel > side:
                break
            convolution = nn.Conv2d(channels, 32, kernel, stride=2)
            nn.init.orthogonal_(convolution.weight, gain=2**0.5)
            nn.init.zeros_(convolution.get_parameter("bias"))
            self.layers.extend([convolution, nn.ReLU(inplace=True)])
            channels, side = 32, (side - kernel) // 2 + 1

    def forward(self, pixels: Tensor) -> Tensor:
        return self.layers(pixels / 255).flatten(1)


class FrameEncoder(nn.Module):
    """SPiRL's encoder: each layer halves the image and doubles the channels, from 8. Gives 32 features."""

    def __init__(self, shape: tuple[int, int, int]) -> None:
        super().__init__()
        channels, height, width = shape
        self.layers = nn.Sequential()
        while min(height, width) >= 8:
            first = not self.layers
            wider = 8 if first else 2 * channels
            self.layers.append(nn.Conv2d(channels, wider, 4, stride=2, padding=1, bias=first))
            self.layers.extend([*([] if first else [nn.BatchNorm2d(wider)]), nn.LeakyReLU(0.2)])
            channels, height, width = wider, height // 2, width // 2
        self.layers.append(nn.Conv2d(channels, 32, (height, width)))

    def forward(self, pixels: Tensor) -> Tensor:
        return self.layers(pixels / 127.5 - 1).flatten(1)


class RandomShift(nn.Module):
    """Moves each image [N, C, H, W] by up to `pad` whole pixels each way, repeating its edge.

    With `alike`, all images of a batch move by the same amount.
    """

    def __init__(self, pad: int, alike: bool = False) -> None:
        super().__init__()
        self.pad, self.alike = pad, alike

    def forward(self, pixels: Tensor) -> Tensor:
        n, channels, height, width = pixels.shape
        if self.alike:
            x, y = torch.randint(-self.pad, self.pad + 1, (2,)).tolist()
            return nn.functional.pad(pixels, (x, -x, y, -y), "replicate")
        shifts = torch.randint(-self.pad, self.pad + 1, (2, n, 1), device=pixels.device)
        rows = (torch.arange(height, device=pixels.device) + shifts[0]).clamp(0, height - 1)
        columns = (torch.arange(width, device=pixels.device) + shifts[1]).clamp(0, width - 1)
        sources = (rows[:, :, None] * width + columns[:, None]).view(n, 1, -1)
        return pixels.flatten(2).gather(2, sources.expand(-1, channels, -1)).view(pixels.shape)
