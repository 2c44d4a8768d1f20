"""Where each camera's pixels lie in a flat observation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

Shape = tuple[int, int, int]


@dataclass(frozen=True)
class Cameras:
    """A camera is one image of the observation, or two if that is a pair of `previous` and `current`."""

    images: dict[str, Shape]  # (C, H, W) by path, in the order of the row
    paths: dict[str, list[str]]  # of each camera's images, by its name

    @classmethod
    def of(cls, images: dict[str, Shape], paired: bool, joined: bool) -> Self:
        paths: dict[str, list[str]] = {}
        for path in images:
            paths.setdefault(path.partition("/")[2] if paired else path, []).append(path)
        cameras = cls(images, paths)
        return cameras.joined() if joined and cameras.can_join else cameras

    def __len__(self) -> int:
        return len(self.paths)

    @property
    def n_pixels(self) -> int:
        return sum(map(math.prod, self.images.values()))

    @property
    def shapes(self) -> list[Shape]:
        """Of each camera, with its images stacked along the channels."""
        stacks = ([self.images[path] for path in paths] for paths in self.paths.values())
        return [(sum(shape[0] for shape in stack), *stack[0][1:]) for stack in stacks]

    @property
    def are_pairs(self) -> bool:
        return all(
            [path.partition("/")[0] for path in paths] == ["previous", "current"]
            for paths in self.paths.values()
        )

    @property
    def can_join(self) -> bool:
        return len(self) > 1 and len({shape[1:] for shape in self.images.values()}) == 1

    def joined(self) -> Self:
        """As one camera with the channels of all."""
        return replace(self, paths={"": list(self.images)})

    def stack(self, images: dict[str, Tensor]) -> list[Tensor]:
        """From images [..., C, H, W] by path to those of each camera."""
        stacks = ([images[path] for path in paths] for paths in self.paths.values())
        return [torch.cat(stack, -3) if len(stack) > 1 else stack[0] for stack in stacks]

    def split(self, rows: Tensor) -> list[Tensor]:
        """From flat observations [..., O] to the pixels [..., C, H, W] of each camera."""
        pixels = rows[..., : self.n_pixels].split([math.prod(shape) for shape in self.images.values()], -1)
        pairs = zip(self.images.items(), pixels, strict=True)
        return self.stack({path: flat.unflatten(-1, shape) for (path, shape), flat in pairs})

    def put(self, cameras: Sequence[Tensor], rows: Tensor) -> Tensor:
        """`rows` with other pixels, as `split` gives them."""
        images: dict[str, Tensor] = {}
        for paths, stack in zip(self.paths.values(), cameras, strict=True):
            images |= zip(paths, stack.split([self.images[path][0] for path in paths], -3), strict=True)
        columns = [images[path].flatten(-3) for path in self.images]
        if rows.shape[-1] > self.n_pixels:
            columns.append(rows[..., self.n_pixels :])
        return torch.cat(columns, -1) if len(columns) > 1 else columns[0]
