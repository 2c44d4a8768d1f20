"""What a detector gives, and the one that reads true labels."""

import colorsys
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot

from encoders.tiles import coordinate_grid

PRESENT = 0.8


class NoObjectsError(ValueError):
    """The frames are sound, but discovery finds nothing in them."""


def check_frames(frames: Tensor) -> None:
    if frames.ndim != 4 or frames.max() <= 1:
        raise ValueError("frames must be [n, C, H, W], with pixels from 0 to 255")


class Objects(NamedTuple):
    """N slots for each of B frames. A slot with presence 0 is empty, but its numbers must be finite."""

    presence: Tensor  # [B, N], from 0 to 1
    centre: Tensor  # [B, N, 2]: x and y, with the image spanning -1 to 1
    label: Tensor  # [B, N], integers below n_categories
    code: Tensor  # [B, N, code_size]: what the object looks like


class Detector(nn.Module):
    """Subclass this to plug in any detector: `forward` maps pixels [B, C, H, W], 0 to 255, to `Objects`.

    A detector is never trained by its user. If `reads` names a part of a dict observation, a policy gives
    it that part in place of the pixels.
    """

    reads: str | None = None

    def __init__(self, n_categories: int, code_size: int) -> None:
        super().__init__()
        self.n_categories, self.code_size = n_categories, code_size

    def forward(self, pixels: Tensor) -> Objects:
        raise NotImplementedError

    def check(self, objects: Objects, n_frames: int) -> None:
        """Raise on output that would put an object silently in the wrong cell or category."""
        if not isinstance(objects, Objects):
            raise ValueError(f"a detector must give Objects, not {type(objects).__name__}")
        slots, shapes = (n_frames, objects.presence.shape[-1]), [tuple(field.shape) for field in objects]
        if shapes != (wanted := [slots, (*slots, 2), slots, (*slots, self.code_size)]):
            raise ValueError(f"presence, centre, label and code should have shapes {wanted}, not {shapes}")
        if objects.label.dtype != torch.long:
            raise ValueError(f"labels must be int64, not {objects.label.dtype}")
        # A centre may lie a little outside the image.
        ranges = {
            "presence": (0, 1),
            "centre": (-1.5, 1.5),
            "label": (0, self.n_categories - 1),
            "code": (-1e9, 1e9),
        }
        for name, (low, high) in ranges.items():
            least, most = getattr(objects, name).aminmax()
            if not low <= least <= most <= high:
                raise ValueError(f"{name} should be within {low:g} and {high:g}, not {least:g} to {most:g}")

    @torch.no_grad()
    def draw(self, pixels: Tensor, objects: Objects | None = None, zoom: int = 4) -> Tensor:
        """The frames as RGB [B, zoom · H, zoom · W, 3], with a ring on each object, coloured by category."""
        objects = self(pixels) if objects is None else objects
        rgb = pixels[:, -3:] if pixels.shape[1] >= 3 else pixels[:, -1:].expand(-1, 3, -1, -1)
        pictures = rgb.movedim(1, -1).repeat_interleave(zoom, 1).repeat_interleave(zoom, 2).byte().cpu()
        places = coordinate_grid(*pictures.shape[1:3]) - 1
        radius = 0.9 / objects.presence.shape[1] ** 0.5
        for frame, slot in (objects.presence >= PRESENT).nonzero().tolist():
            distance = (places - objects.centre[frame, slot].cpu()).norm(dim=-1)
            colour = colorsys.hsv_to_rgb(int(objects.label[frame, slot]) / self.n_categories, 1, 255)
            pictures[frame, (distance < radius) & (distance > 0.8 * radius)] = torch.tensor(colour).byte()
        return pictures


class Oracle(Detector):
    """Reads true labels [B, rows, columns] from the observation: 0 for nothing, else 1 to `n_categories`."""

    def __init__(self, n_categories: int, reads: str = "labels") -> None:
        super().__init__(n_categories, code_size=n_categories)
        self.reads, self.arguments = reads, [n_categories, reads]

    def forward(self, labels: Tensor) -> Objects:
        known = torch.compiler.is_compiling() or 0 <= labels.min() <= labels.max() <= self.n_categories
        if labels.ndim != 3 or not known:
            raise ValueError(f"the oracle needs grids [B, rows, columns] of labels 0 to {self.n_categories}")
        centres = (coordinate_grid(*labels.shape[1:]) - 1).flatten(0, 1).to(labels.device)
        labels = labels.flatten(1).long()
        code = one_hot(labels, self.n_categories + 1)[..., 1:].float()
        return Objects(code.sum(-1), centres.expand(len(labels), -1, -1), (labels - 1).clamp(min=0), code)


def category_map(
    objects: Objects, n_categories: int, grid: tuple[int, int], threshold: float = PRESENT
) -> Tensor:
    """Shares [B, rows, columns, n_categories + 1] that sum to 1 in each cell, with the background last."""
    (rows, columns), kept = grid, (objects.presence >= threshold).to(objects.presence.dtype)
    column, row = (
        ((objects.centre[..., axis] + 1) * count / 2).floor().clamp(0, count - 1).long()
        for axis, count in enumerate((columns, rows))
    )
    first = (row * columns + column) * (n_categories + 1)
    sums = kept.new_zeros(len(kept), rows * columns * (n_categories + 1))
    sums.scatter_add_(1, first + objects.label, kept)
    sums.scatter_add_(1, first + n_categories, kept * objects.presence)
    sums = sums.view(-1, rows, columns, n_categories + 1)
    sums[..., -1] = (1 - sums[..., -1]).clamp(min=0)
    return sums / sums.sum(-1, keepdim=True)
