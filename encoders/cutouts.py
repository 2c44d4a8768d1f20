"""Objects cut out of a still camera's frames, sorted into categories, and pasted into new scenes."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample, pad

from encoders.detection import NoObjectsError

SAMPLE, MOST_CUTOUTS = 1500, 1500
LEAST_CONTRAST, LEAST_AREA = 0.08, 6
HARMONICS = 4
POSE_SIZE = 1 + 2 * HARMONICS
SAME_LOOK = 0.06  # the distance in colour and outline within which two cutouts are neighbours


@dataclass
class Cutouts:
    """M objects as they looked where they touched nothing. Colours are from 0 to 1."""

    background: Tensor  # [C, H, W]
    patches: Tensor  # [M, C + 1, P, P]: colour times opacity, then opacity, around the object's centroid
    labels: Tensor  # [M]

    @property
    def n_categories(self) -> int:
        return int(self.labels.max()) + 1

    def draw(self, count: int) -> tuple[Tensor, Tensor]:
        """Patches and their labels, each turned and resized at random. All categories are as likely."""
        chosen = torch.multinomial(1 / self.labels.bincount()[self.labels], count, replacement=True)
        turn = torch.polar(0.9 + 0.2 * torch.rand(count), 2 * torch.pi * torch.rand(count))
        zero = torch.zeros(count)
        matrices = torch.stack([turn.real, -turn.imag, zero, turn.imag, turn.real, zero], 1).view(-1, 2, 3)
        patches = self.patches[chosen]
        return _warped(patches, matrices, patches.shape[-2:]), self.labels[chosen]


def find_cutouts(frames: Tensor) -> Cutouts:
    """From `frames` [n, C, H, W], 0 to 255. The background is their median, and an object a blob on it.

    Blobs of one colour and outline, at any angle and size, are a category. Rare ones are objects that touch.
    """
    pixels = frames[torch.randperm(len(frames))[:SAMPLE]].cpu()
    background = pixels.median(0).values / 255
    blobs = [_matte(*blob) for blob in _separate_blobs(pixels, background)[:MOST_CUTOUTS]]
    if not blobs:
        raise NoObjectsError("no objects were found: no blob stands apart from the frames' background")
    patches = _centred(blobs)
    colours = patches[:, :-1].sum((2, 3)) / patches[:, -1:].sum((2, 3))
    outlines = pose(patches)[:, 1:].unflatten(1, (-1, 2)).norm(dim=-1)
    labels = _categories(torch.cat([colours, outlines], 1))
    return Cutouts(background, patches[labels >= 0], labels[labels >= 0])


def pose(patches: Tensor) -> Tensor:
    """[M, POSE_SIZE]: the root mean square radius in pixels, then the outline's first harmonics.

    Harmonic k is the mean of r²·exp(ikθ) over that of r², as two numbers. Turning an object by φ turns it by
    kφ, so its length tells the shape, and its direction the angle.
    """
    axis = torch.arange(patches.shape[-1]) - (patches.shape[-1] - 1) / 2
    places = torch.complex(*torch.meshgrid(axis, axis, indexing="xy")).flatten()
    opacity = patches[:, -1].flatten(1)
    inertia = opacity * places.abs() ** 2
    waves = torch.view_as_real(torch.exp(1j * places.angle()[:, None] * torch.arange(1, HARMONICS + 1)))
    total = inertia.sum(1, keepdim=True)
    return torch.cat([(total / opacity.sum(1, keepdim=True)).sqrt(), inertia @ waves.flatten(1) / total], 1)


def paste(scenes: Tensor, patches: Tensor, centres: Tensor) -> tuple[Tensor, Tensor]:
    """`scenes` [B, C, H, W] under `patches` [B, N, C + 1, P, P], at `centres` [B, N, 2] in pixels.

    A later patch hides an earlier one. The second result [B, N] is the share of each that is to be seen.
    """
    size, side = scenes.shape[-2:], patches.shape[-1]
    extent = torch.tensor(size[::-1])
    shifts = (extent - 2 * centres.flatten(0, 1)) / side
    matrices = torch.cat([torch.diag(extent / side).expand(len(shifts), 2, 2), shifts[..., None]], 2)
    layers = _warped(patches.flatten(0, 1), matrices, size).unflatten(0, centres.shape[:2])
    clear, painted, seen = torch.ones_like(scenes[:, :1]), torch.zeros_like(scenes), []
    for layer in reversed(layers.unbind(1)):
        painted += clear * layer[:, :-1]
        seen.append((clear * layer[:, -1:]).sum((1, 2, 3)))
        clear *= 1 - layer[:, -1:]
    areas = patches[:, :, -1].sum((2, 3)).clamp(min=1)
    return painted + clear * scenes, torch.stack(seen[::-1], 1) / areas


def _warped(images: Tensor, matrices: Tensor, size: torch.Size) -> Tensor:
    grid = affine_grid(matrices, [*images.shape[:2], *size], align_corners=False)
    return grid_sample(images, grid, align_corners=False)


def _separate_blobs(pixels: Tensor, background: Tensor) -> list[tuple[Tensor, Tensor, Tensor]]:
    """Each blob's pixels, background and mask, from the frames in which the most blobs are apart.

    A blob at the frame's edge may be a part of an object, and one over half as wide as the frame is none.
    """
    from scipy import ndimage

    noise = (pixels[:32] / 255 - background).abs().median()
    by_frame, counts = [], []
    for frame in pixels:
        differs = (frame / 255 - background).abs().amax(0) > max(LEAST_CONTRAST, 6 * float(noise))
        numbers, _ = ndimage.label(differs.numpy(), torch.ones(3, 3))
        boxes = enumerate(ndimage.find_objects(numbers), 1)
        masks = [(box, torch.from_numpy(numbers[box] == number)) for number, box in boxes]
        large = [(box, mask) for box, mask in masks if mask.sum() >= LEAST_AREA]
        counts.append(len(large))
        by_frame.append(
            [
                (frame[:, *box] / 255, background[:, *box], mask)
                for box, mask in large
                if all(
                    part.start > 0 and part.stop < side and 2 * (part.stop - part.start) <= side
                    for part, side in zip(box, differs.shape, strict=True)
                )
            ]
        )
    most = torch.tensor(counts).float().quantile(0.8, interpolation="lower")
    return [blob for blobs, count in zip(by_frame, counts, strict=True) if count >= most for blob in blobs]


def _categories(looks: Tensor) -> Tensor:
    """The cluster [M] of each of `looks` [M, F], or -1 for a rare one."""
    from sklearn.cluster import DBSCAN  # slow to import

    labels = torch.tensor(DBSCAN(SAME_LOOK, min_samples=max(3, len(looks) // 100)).fit_predict(looks.numpy()))
    if labels.max() < 0:
        raise NoObjectsError("no objects were found: no shape appears again and again")
    # On a grid of pixels, one small shape has a few distinct outlines, which form clusters side by side.
    means = torch.stack([looks[labels == label].mean(0) for label in range(int(labels.max()) + 1)])
    merged = torch.tensor(DBSCAN(2.5 * SAME_LOOK, min_samples=1).fit_predict(means.numpy()))
    return merged[labels].where(labels >= 0, -1)


def _matte(pixels: Tensor, background: Tensor, mask: Tensor) -> Tensor:
    """[C + 1, h, w]. A pixel is opaque if it is as far from the background as the blob's colour is."""
    difference = (pixels - background).norm(dim=0)
    colour = pixels[:, mask & (difference >= difference[mask].median())].median(1).values
    contrast = (colour[:, None, None] - background).norm(dim=0).clamp(min=LEAST_CONTRAST)
    opacity = mask * (difference / contrast).clamp(max=1)
    return torch.cat([mask * (pixels - (1 - opacity) * background), opacity[None]])


def _centred(blobs: list[Tensor]) -> Tensor:
    """Square patches of one size, with room for nearly all the blobs to turn about their centroids."""
    diagonals = torch.tensor([blob.shape[1:] for blob in blobs]).float().norm(dim=1)
    side, patches = int(diagonals.quantile(0.95)) + 4, []
    for blob in blobs:
        longer = max(blob.shape[1:])
        square = pad(blob, (0, longer - blob.shape[2], 0, longer - blob.shape[1]))
        axis, opacity = (2 * torch.arange(longer) + 1) / longer - 1, square[-1] / square[-1].sum()
        matrix = torch.tensor(
            [[side / longer, 0, opacity.sum(0) @ axis], [0, side / longer, opacity.sum(1) @ axis]]
        )
        patches.append(_warped(square[None], matrix[None], torch.Size([side, side]))[0])
    return torch.stack(patches)
