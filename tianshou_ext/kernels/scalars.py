"""Functions of one float32. Unlike the C library's, they let a loop run in vector registers."""

import math

import numpy as np

from tianshou_ext.kernels.jit import f32, jit

LOG_2 = math.log(2)


@jit
def clamp(x: float, low: float, high: float) -> float:
    """Unlike `min` and `max`, it passes NaN on."""
    return low if x < low else high if x > high else x


@jit
def is_finite(x: float) -> bool:
    """numba's own tests x − x, which the compiler may turn into 0."""
    return abs(x) < np.inf


@jit
def exp(x: float) -> float:
    """2ⁿ·exp(r) with |r| < 0.35, by Taylor's series. It saturates at about 1e-35 and 1e35."""
    x = clamp(f32(x), f32(-80), f32(80))
    n = np.floor(x * f32(1 / LOG_2) + f32(0.5))
    r, series = f32(x - n * LOG_2), f32(1)
    for k in range(7, 0, -1):
        series = f32(1) + series * r * f32(1 / k)
    return series * np.int32((np.int32(n) + 127) << 23).view(f32)


@jit
def sigmoid(x: float) -> float:
    return f32(1) / (f32(1) + exp(-x))


@jit
def tanh(x: float) -> float:
    return f32(2) * sigmoid(f32(2) * x) - f32(1)
