"""Fitting a `SpriteModel` to frames, without labels."""

import torch
from torch import Tensor

from encoders.detection import PRESENT, NoObjectsError, check_frames
from encoders.sprites import SpriteModel, misfit_of
from encoders.tiles import cut

BATCH, SAMPLE, ROUND = 32, 512, 200
OPACITY_PENALTY = 0.1
# Noise alone makes a second copy of a sprite worth a nat or two.
WORTH_KEEPING = 10.0


def fit_sprites(
    frames: Tensor,
    *,
    tile: int = 8,
    max_sprites: int = 32,
    n_categories: int | None = None,
    max_shift: int = 0,
    code_size: int = 16,
    updates: int = 1000,
) -> SpriteModel:
    """The sprites that best explain `frames` [n, C, H, W], 0 to 255, by maximum likelihood.

    Between rounds, redundant sprites move to badly explained cells; in the end they are dropped. Each one
    left is a category, unless `n_categories` asks for fewer. What never changes is background.
    """
    check_frames(frames)
    if min(max_sprites, code_size, updates) < 1 or not 0 <= max_shift < tile:
        raise ValueError("max_sprites, code_size and updates must be positive, and max_shift less than tile")
    shape = (frames.shape[1], frames.shape[2], frames.shape[3])
    model = SpriteModel(shape, max_sprites, max_sprites, tile, max_shift, code_size).to(frames.device)
    model.background.data = logit(cut(sample(frames, SAMPLE), shape, tile).flatten(1, 2).median(0)[0] / 255)
    useful: list[int] = []
    for done in range(0, updates, ROUND):
        _reseed(model, sample(frames, SAMPLE), useful)
        optim = torch.optim.Adam(model.parameters(), 3e-2)
        for _ in range(min(ROUND, updates - done)):
            optim.zero_grad()
            sprite_loss(model, sample(frames, BATCH)).backward()
            optim.step()
        useful = _useful_sprites(model, sample(frames, SAMPLE))
    if not useful:
        raise NoObjectsError("no objects were found: nothing in the frames differs from their background")
    return _finished(model, useful, n_categories or len(useful), sample(frames, SAMPLE)).eval()


def sprite_loss(model: SpriteModel, pixels: Tensor) -> Tensor:
    """The mean −log p of a cell up to a constant, and a penalty that keeps sprites from hiding background."""
    residuals = model.residuals(pixels)
    log_density = model.log_density(residuals, model.gains(residuals))
    return OPACITY_PENALTY * model.opacity.sigmoid().mean() - log_density.mean()


def sample(frames: Tensor, count: int) -> Tensor:
    return frames[torch.randint(len(frames), (count,))]


def logit(share: Tensor) -> Tensor:
    return share.logit(eps=0.01)


@torch.no_grad()
def _reseed(model: SpriteModel, pixels: Tensor, keep: list[int]) -> None:
    """Copy the other sprites from cells, each drawn by how badly those before explain it, as in k-means++."""
    residuals = model.residuals(pixels)
    cells = (residuals + model.background.sigmoid()).flatten(0, 1)
    misfit = misfit_of(residuals).flatten()
    noise = misfit.median()
    if keep:
        misfit -= model.gains(residuals)[:, :, keep].amax((2, 3)).flatten().clamp(min=0)
    for sprite in sorted(set(range(len(model.colour))) - set(keep)):
        cell = cells[torch.multinomial((misfit - noise).clamp(min=1e-3) ** 2, 1)]
        model.colour[sprite], model.opacity[sprite] = logit(cell).view_as(model.colour[0]), 3.0
        model.frequency[1 + sprite] = 0.0
        misfit = misfit.minimum(misfit_of(cells - cell))


@torch.no_grad()
def _useful_sprites(model: SpriteModel, pixels: Tensor) -> list[int]:
    """Drop, one at a time, each sprite whose cells the background or another sprite explains as well."""
    gains = model.gains(model.residuals(pixels)).amax(-1).flatten(0, 1)
    gains, kept = gains[gains.amax(1) > 0], list(range(gains.shape[1]))
    while kept:
        (best, second), (owner, _) = torch.nn.functional.pad(gains[:, kept], (0, 1)).T.topk(2, 0)
        cells = owner.bincount(minlength=len(kept) + 1)[:-1]
        total = owner.bincount(best - second, minlength=len(kept) + 1)[:-1]
        redundant = total <= WORTH_KEEPING * cells
        if not redundant.any():
            break
        del kept[int(total.where(redundant, torch.inf).argmin())]
    return kept


@torch.no_grad()
def _finished(model: SpriteModel, useful: list[int], n_categories: int, pixels: Tensor) -> SpriteModel:
    """The useful sprites alone, grouped into categories, with a PCA of objects' pixels as their code."""
    from sklearn.cluster import KMeans  # slow to import, and no other encoder needs it

    if n_categories > len(useful):
        raise ValueError(f"{n_categories} categories were asked for, but {len(useful)} sprites were found")
    final = SpriteModel(model.shape, len(useful), n_categories, model.tile, model.max_shift, model.code_size)
    final.to(pixels.device)
    final.background.copy_(model.background)
    final.colour.copy_(model.colour[useful])
    final.opacity.copy_(model.opacity[useful])
    final.frequency.copy_(model.frequency[[0, *(1 + sprite for sprite in useful)]])
    if n_categories < len(useful):
        looks = (final.opacity.sigmoid() * final.colour.sigmoid()).flatten(1).cpu().numpy()
        final.categories.copy_(
            torch.tensor(KMeans(n_categories, n_init=10, random_state=0).fit_predict(looks))
        )

    objects = final.residuals(pixels)[final(pixels).presence >= PRESENT]
    variances, axes = torch.linalg.eigh(objects.T.cov(correction=0))
    size = min(final.code_size, len(axes))
    final.code_basis[:, :size] = axes.flip(1)[:, :size] / variances[-1].clamp(min=1e-2).sqrt()
    final.code_offset.copy_(-objects.mean(0) @ final.code_basis)
    return final
