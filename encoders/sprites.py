"""A detector that explains each cell as the background, or as one of a few sprites drawn over it."""

from itertools import product

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from encoders.detection import Detector, Objects
from encoders.tiles import coordinate_grid, cut, grid_of, join

PIXEL_STD = 0.1


def misfit_of(residuals: Tensor) -> Tensor:
    """−log N(residuals; 0, σ²) over the last axis, up to a constant."""
    return residuals.square().sum(-1) / (2 * PIXEL_STD**2)


class SpriteModel(Detector):
    """A mixture over each cell's pixels x, with the background b and sprites of colour s and opacity α:

        p(x) = π_0·N(x; b, σ²) + Σ_k π_k·N(x; α_k·s_k + (1 − α_k)·b, σ²)

    Inference is exact, and the sprite is the category. It is a reduction of MarioNette (Smirnov et al.,
    NeurIPS 2021) to a fixed grid, on which a sprite may be off by `max_shift` pixels.
    `fit_sprites` makes one.
    """

    categories: Tensor
    code_basis: Tensor
    code_offset: Tensor

    def __init__(
        self,
        shape: tuple[int, int, int],
        n_sprites: int,
        n_categories: int,
        tile: int = 8,
        max_shift: int = 0,
        code_size: int = 16,
    ) -> None:
        super().__init__(n_categories, code_size)
        self.arguments = [tuple(shape), n_sprites, n_categories, tile, max_shift, code_size]
        self.shape, self.tile, self.max_shift, self.grid = shape, tile, max_shift, grid_of(shape, tile)
        self.shifts = list(product(range(-max_shift, max_shift + 1), repeat=2))
        cell_size = shape[0] * tile**2
        # All four are logits.
        self.background = nn.Parameter(torch.zeros(self.grid[0] * self.grid[1], cell_size))
        self.colour = nn.Parameter(torch.zeros(n_sprites, tile, tile, shape[0]))
        self.opacity = nn.Parameter(torch.zeros(n_sprites, tile, tile, 1))
        self.frequency = nn.Parameter(torch.zeros(1 + n_sprites))
        self.register_buffer("categories", torch.arange(n_sprites) % n_categories)
        self.register_buffer("code_basis", torch.zeros(cell_size, code_size))
        self.register_buffer("code_offset", torch.zeros(code_size))

    def cells(self, pixels: Tensor) -> Tensor:
        """[B, N, tile · tile · C], with colours from 0 to 1."""
        return cut(pixels, self.shape, self.tile).flatten(1, 2) / 255

    def residuals(self, pixels: Tensor) -> Tensor:
        """Each cell less its background."""
        return self.cells(pixels) - self.background.sigmoid()

    def gains(self, residuals: Tensor) -> Tensor:
        """How much better than the background each sprite explains each cell: nats [B, N, sprites, shifts].

        The squares are expanded, so that no cell is ever drawn with every sprite.
        """
        alpha, paint = self._layers()
        background = self.background.sigmoid()
        overlap = residuals @ paint.T - (residuals * background) @ alpha.T
        size = paint.square().sum(1) - 2 * background @ (alpha * paint).T + background**2 @ alpha.T**2
        return ((overlap - size / 2) / PIXEL_STD**2).unflatten(-1, (-1, len(self.shifts)))

    def scores(self, gains: Tensor) -> Tensor:
        """log p(x, choice) [B, N, 1 + sprites], less the background's log density; choice 0 is no sprite."""
        mean_over_shifts = gains.logsumexp(-1) - torch.tensor(len(self.shifts)).log()
        return pad(mean_over_shifts, (1, 0)) + self.frequency.log_softmax(0)

    def log_density(self, residuals: Tensor, gains: Tensor) -> Tensor:
        """log p(x) [B, N], up to a constant."""
        return self.scores(gains).logsumexp(-1) - misfit_of(residuals)

    def forward(self, pixels: Tensor) -> Objects:
        residuals = self.residuals(pixels)
        return self.objects(residuals, self.gains(residuals))

    def objects(self, residuals: Tensor, gains: Tensor) -> Objects:
        scores = self.scores(gains)
        presence, best = 1 - scores.softmax(-1)[..., 0], scores[..., 1:].argmax(-1)
        shift = gains.take_along_dim(best[..., None, None], 2).squeeze(2).argmax(-1)
        offsets = 2 * torch.tensor(self.shifts) / torch.tensor(self.shape[:0:-1])
        centre = (coordinate_grid(*self.grid) - 1).flatten(0, 1).to(presence) + offsets.to(presence)[shift]
        code = residuals @ self.code_basis + self.code_offset
        return Objects(presence, centre, self.categories[best], code)

    def redraw(self, pixels: Tensor) -> Tensor:
        """The frames as the model explains them."""
        return 255 * join(self.paint(self.gains(self.residuals(pixels))), self.shape, self.tile)

    def paint(self, gains: Tensor) -> Tensor:
        """Cells [B, N, tile · tile · C]: the likeliest sprite of each, over its background."""
        gain, best = gains.flatten(2).max(-1)
        alpha, paint = (x[best] * (gain[..., None] > 0) for x in self._layers())
        return paint + (1 - alpha) * self.background.sigmoid()

    def _layers(self) -> tuple[Tensor, Tensor]:
        """The opacity, and the colour times it, of each sprite at each shift."""
        opacity = self.opacity.sigmoid().expand_as(self.colour)
        return self._shifted(opacity), self._shifted(opacity * self.colour.sigmoid())

    def _shifted(self, sprites: Tensor) -> Tensor:
        """[K, tile, tile, C] to [K · shifts, tile · tile · C]. What leaves the cell is cut off."""
        moved = [pad(sprites, (0, 0, x, -x, y, -y)) for x, y in self.shifts]
        return torch.stack(moved, 1).flatten(2).flatten(0, 1)
