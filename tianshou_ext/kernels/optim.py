"""Adam, target networks and the dual variable, each as one pass over a flat vector."""

from typing import NamedTuple

import numpy as np

from tianshou_ext.kernels.jit import f32, jit

TINY = f32(1e-30)  # a dead unit's moments would decay into denormal numbers, on which some CPUs crawl


class Adam(NamedTuple):
    """The state of a `torch.optim.Adam`. `Views.adam` makes it."""

    mean: np.ndarray
    square: np.ndarray
    steps: np.ndarray  # torch counts them for each tensor
    settings: np.ndarray  # the learning rate, β₁, β₂, ε and the weight decay


@jit
def adam_step(adam: Adam, weights: np.ndarray, grads: np.ndarray) -> None:
    for i in range(len(adam.steps)):
        adam.steps[i] += 1
    lr, beta1, beta2, eps, decay = adam.settings
    size, unbias = f32(lr / (1 - beta1 ** adam.steps[0])), f32((1 - beta2 ** adam.steps[0]) ** -0.5)
    rate1, rate2, means, squares = f32(1 - beta1), f32(1 - beta2), adam.mean, adam.square
    for i in range(len(weights)):
        grad = grads[i] + f32(decay) * weights[i]
        mean = means[i] + rate1 * (grad - means[i])
        square = squares[i] + rate2 * (grad * grad - squares[i])
        means[i] = f32(0) if abs(mean) < TINY else mean
        squares[i] = f32(0) if square < TINY else square
        weights[i] -= size * mean / (np.sqrt(square) * unbias + f32(eps))


@jit
def soft_update(target: np.ndarray, online: np.ndarray, tau: float) -> None:
    keep, take = f32(1 - tau), f32(tau)
    for i in range(len(target)):
        target[i] = keep * target[i] + take * online[i]


class Dual(NamedTuple):
    """The log of a constraint's weight, such as α. If the weight is fixed, `adam` has no steps to count."""

    log_value: np.ndarray  # [1]
    grad: np.ndarray  # [1]
    adam: Adam
    low: float
    high: float


@jit
def dual_step(dual: Dual, gradient: float) -> None:
    if len(dual.adam.steps):
        dual.grad[0] = gradient
        adam_step(dual.adam, dual.log_value, dual.grad)
        dual.log_value[0] = min(max(dual.log_value[0], dual.low), dual.high)
