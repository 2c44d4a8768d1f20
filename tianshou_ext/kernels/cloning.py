"""The update of `BCPolicy`, which `RefinePolicy` also clones back with. A chunk has H actions of size A."""

from typing import NamedTuple

import numpy as np

from tianshou_ext.kernels.jit import f32, jit
from tianshou_ext.kernels.mlp import Mlp, backward, forward
from tianshou_ext.kernels.optim import Adam, adam_step
from tianshou_ext.kernels.scalars import clamp, exp, is_finite


class ActionScaling(NamedTuple):
    """The buffers of an `ActionNormalizer`."""

    columns: np.ndarray
    gain: np.ndarray
    center: np.ndarray
    scale: np.ndarray
    low: np.ndarray
    high: np.ndarray


@jit
def normalize_actions(scaling: ActionScaling, obs: np.ndarray, act: np.ndarray) -> None:
    """In place: actions [N, A] in [-1, 1], each taken at its `obs` [N, O]."""
    columns, gain, center, scale, _, _ = scaling
    for i in range(len(act)):
        for j in range(len(gain)):
            act[i, j] = (act[i, j] - gain[j] * obs[i, columns[j]] - center[j]) / scale[j]


@jit
def play_chunks(
    scaling: ActionScaling, obs: np.ndarray, chunk: np.ndarray, step: np.ndarray, act: np.ndarray
) -> None:
    """Actions [N, A] in [-1, 1], from each row's `step` of normalised chunks [N, H, A]. The steps advance."""
    columns, gain, center, scale, _, _ = scaling
    for i in range(len(act)):
        for j in range(len(gain)):
            position = gain[j] * obs[i, columns[j]] if gain[j] else f32(0)  # a camera may be all there is
            act[i, j] = clamp(position + center[j] + scale[j] * chunk[i, step[i], j], f32(-1), f32(1))
        step[i] = (step[i] + 1) % chunk.shape[1]


class Cloning(NamedTuple):
    network: Mlp
    adam: Adam
    input_noise: np.ndarray  # [F]
    features: np.ndarray  # [B, F]; this and the next two are filled by the caller
    noise: np.ndarray  # [B, F]
    labels: np.ndarray  # normalised chunks [B, H·A], or the indices of discrete actions [B, H]
    variance: np.ndarray  # [A], the batch's mean squared error


@jit
def _squared_error(
    predicted: np.ndarray, labels: np.ndarray, grad: np.ndarray, variance: np.ndarray
) -> float:
    n_actions = len(variance)
    variance[:] = 0
    for first in range(0, predicted.size, n_actions):
        for j in range(n_actions):
            error = predicted[first + j] - labels[first + j]
            grad[first + j] = error * f32(2 / predicted.size)
            variance[j] += error * error * f32(n_actions / predicted.size)
    return variance.mean()


@jit
def _cross_entropy(logits: np.ndarray, labels: np.ndarray, grad: np.ndarray) -> float:
    n_choices, loss = logits.size // labels.size, 0.0
    for i in range(labels.size):
        first = i * n_choices
        largest, total = logits[first], 0.0
        for j in range(first, first + n_choices):
            largest = max(largest, logits[j])
        for j in range(first, first + n_choices):
            total += exp(logits[j] - largest)
        chosen = first + int(labels[i])
        for j in range(first, first + n_choices):
            grad[j] = (exp(logits[j] - largest) / total - (j == chosen)) / labels.size
        loss += np.log(total) + largest - logits[chosen]
    return loss / labels.size


@jit
def update_clone(m: Cloning, noise_factor: float, discrete: bool) -> float:
    """One step on the batch in `m`, unless the loss, which it returns, is not finite."""
    network, features = m.network, m.features
    for i in range(len(features)):
        for j in range(features.shape[1]):
            features[i, j] += f32(noise_factor) * m.input_noise[j] * m.noise[i, j]
    forward(network, features)
    output, grad, labels = network.output.reshape(-1), network.output_grad.reshape(-1), m.labels.reshape(-1)
    loss = (
        _cross_entropy(output, labels, grad) if discrete else _squared_error(output, labels, grad, m.variance)
    )
    if is_finite(loss):
        backward(network, features)
        adam_step(m.adam, network.weights, network.grads)
    return loss
