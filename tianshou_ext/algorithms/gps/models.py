"""The local models. Their tensors have the leading axes [M, T]: conditions, then time."""

from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

Model = TypeVar("Model", bound=tuple)


class LinearGaussian(NamedTuple):
    """b ~ N(gain·a + offset, cov): a controller from x to u, or dynamics from z = [x; u] to the next x."""

    gain: Tensor
    offset: Tensor
    cov: Tensor

    def mean(self, a: Tensor) -> Tensor:
        return apply(self.gain, a) + self.offset

    def precision(self) -> Tensor:
        return torch.cholesky_inverse(torch.linalg.cholesky(self.cov))


class Quadratic(NamedTuple):
    """½·zᵀ·hessian·z + gradientᵀ·z + constant."""

    hessian: Tensor
    gradient: Tensor
    constant: Tensor


class Moments(NamedTuple):
    mean: Tensor
    cov: Tensor


def apply(matrix: Tensor, vector: Tensor) -> Tensor:
    return (matrix @ vector[..., None])[..., 0]


def outer(vector: Tensor) -> Tensor:
    return vector[..., None] * vector[..., None, :]


def symmetric(matrix: Tensor) -> Tensor:
    return (matrix + matrix.mT) / 2


def pick(model: Model, *index: Any) -> Model:
    """The same index into each of a model's tensors."""
    return type(model)(*(tensor[index] for tensor in model))
