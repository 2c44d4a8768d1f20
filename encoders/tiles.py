"""Images as a grid of square cells, and a trunk that reads each cell once."""

import torch
from torch import Tensor, nn


def grid_of(shape: tuple[int, int, int], tile: int) -> tuple[int, int]:
    """The rows and columns of cells in an image of `shape`."""
    _, height, width = shape
    if tile < 1 or height % tile or width % tile:
        raise ValueError(
            f"an image of {height} x {width} pixels is not a grid of {tile} x {tile} tiles: "
            f"choose another tile size, and check that {tuple(shape)} is (channels, height, width)"
        )
    return height // tile, width // tile


def cut(pixels: Tensor, shape: tuple[int, int, int], tile: int) -> Tensor:
    """Images [B, *shape] to cells [B, rows, columns, tile · tile · C], with the channels innermost."""
    if pixels.shape[1:] != tuple(shape):
        raise ValueError(f"pixels should be [N, C, H, W] with {tuple(shape)} last, not {tuple(pixels.shape)}")
    rows, columns = grid_of(shape, tile)
    return pixels.movedim(1, -1).reshape(len(pixels), rows, tile, columns, -1).transpose(2, 3).flatten(3)


def join(cells: Tensor, shape: tuple[int, int, int], tile: int) -> Tensor:
    """The images [B, *shape] that `cut` gives these `cells` for."""
    grid = cells.view(-1, *grid_of(shape, tile), tile, tile, shape[0])
    return grid.permute(0, 5, 1, 3, 2, 4).reshape(-1, *shape)


def coordinate_grid(rows: int, columns: int) -> Tensor:
    """The (x, y) of each cell's middle, [rows, columns, 2], with the image spanning 0 to 2."""
    x, y = ((2 * torch.arange(count) + 1) / count for count in (columns, rows))
    return torch.stack(torch.meshgrid(x, y, indexing="xy"), -1)


class TileTrunk(nn.Module):
    """A linear map of each cell, then a 3 x 3 convolution: a twentieth of IMPALA's work, for tiled scenes.

    The floor is subtracted first, so that only objects excite the network. It is the median tile of the
    first batch that the trunk trains on.
    """

    knows_floor: Tensor

    def __init__(self, shape: tuple[int, int, int], tile: int = 8, width: int = 32) -> None:
        super().__init__()
        self.shape, self.tile, self.out_shape = shape, tile, (width, *grid_of(shape, tile))
        self.embedding = nn.Linear(shape[0] * tile**2, width)
        self.neighbours = nn.Conv2d(width, width, 3, padding=1)
        # A parameter, as Tianshou's target networks do not follow buffers.
        self.floor = nn.Parameter(torch.zeros(shape[0] * tile**2), requires_grad=False)
        self.register_buffer("knows_floor", torch.tensor(False))

    def forward(self, pixels: Tensor) -> Tensor:
        cells = cut(pixels, self.shape, self.tile).to(self.floor.dtype)
        if self.training and torch.is_grad_enabled() and not self.knows_floor:
            self.floor.data.copy_(cells.detach().flatten(0, 2).median(0).values)
            self.knows_floor.fill_(True)
        weight = self.embedding.weight / 255  # cheaper than scaling and shifting every pixel
        embedded = nn.functional.linear(cells, weight, self.embedding.bias - weight @ self.floor)
        return self.neighbours(embedded.relu().movedim(-1, 1)).relu()

    def erased(self, pixels: Tensor, cells: Tensor) -> Tensor:
        """`pixels`, with the floor wherever `cells` [B, rows, columns] is true."""
        floor = self.floor.view(self.tile, self.tile, -1).movedim(-1, 0).repeat(1, *cells.shape[1:])
        covered = cells.repeat_interleave(self.tile, 1).repeat_interleave(self.tile, 2)
        return floor.to(pixels).where(covered[:, None], pixels)
