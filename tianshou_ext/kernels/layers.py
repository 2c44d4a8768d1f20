"""The loops between matrix products. Each works in place on rows [B, n].

A loop either sums or stores, never both. Otherwise the compiler would choose between two orders of summing by
the arrays' addresses, and one seed could give two results.
"""

import numpy as np

from tianshou_ext.kernels.jit import f32, jit
from tianshou_ext.kernels.scalars import sigmoid

NORM_EPS = f32(1e-5)


@jit
def add_bias(z: np.ndarray, bias: np.ndarray) -> None:
    for i in range(z.shape[0]):
        for j in range(z.shape[1]):
            z[i, j] += bias[j]


@jit
def bias_backward(grad: np.ndarray, bias_grad: np.ndarray) -> None:
    bias_grad[:] = 0
    for i in range(grad.shape[0]):
        for j in range(grad.shape[1]):
            bias_grad[j] += grad[i, j]


@jit
def relu(z: np.ndarray, bias: np.ndarray, slope: float) -> None:
    """z ← ReLU(z + bias), with `slope` below 0."""
    for i in range(z.shape[0]):
        for j in range(z.shape[1]):
            x = z[i, j] + bias[j]
            z[i, j] = x if x > 0 else slope * x


@jit
def relu_backward(grad: np.ndarray, output: np.ndarray, slope: float) -> None:
    for i in range(grad.shape[0]):
        for j in range(grad.shape[1]):
            grad[i, j] *= f32(1) if output[i, j] > 0 else slope


@jit
def norm_relu(z: np.ndarray, bias: np.ndarray, slope: float, output: np.ndarray, inv_std: np.ndarray) -> None:
    """z ← LayerNorm(z + bias), and `output` ← ReLU(z). `inv_std` [B] is kept for the backward pass."""
    rows, n = z.shape
    share = f32(1 / n)
    for i in range(rows):
        mean, variance = f32(0), f32(0)
        for j in range(n):
            mean += z[i, j] + bias[j]
        mean *= share
        for j in range(n):
            deviation = z[i, j] + bias[j] - mean
            variance += deviation * deviation
        inv_std[i] = scale = f32(1) / np.sqrt(variance * share + NORM_EPS)
        for j in range(n):
            z[i, j] = x = (z[i, j] + bias[j] - mean) * scale
            output[i, j] = x if x > 0 else slope * x


@jit
def norm_backward(grad: np.ndarray, normed: np.ndarray, inv_std: np.ndarray) -> None:
    rows, n = grad.shape
    share = f32(1 / n)
    for i in range(rows):
        mean, along = f32(0), f32(0)
        for j in range(n):
            mean += grad[i, j]
            along += grad[i, j] * normed[i, j]
        mean, along, scale = mean * share, along * share, inv_std[i]
        for j in range(n):
            grad[i, j] = (grad[i, j] - mean - normed[i, j] * along) * scale


@jit
def silu(z: np.ndarray) -> None:
    for i in range(z.shape[0]):
        for j in range(z.shape[1]):
            z[i, j] *= sigmoid(z[i, j])
