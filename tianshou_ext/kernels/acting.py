"""Networks and observations for acting, on NumPy arrays of any number of rows."""

import copy
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from tianshou_ext.kernels.jit import f32
from tianshou_ext.kernels.mlp import predict
from tianshou_ext.kernels.rows import observe, standardize
from tianshou_ext.kernels.views import Views
from tianshou_ext.nn.observations import ObservationPreprocessor

M = TypeVar("M", bound=nn.Module)

BLOCK = 256  # rows of one forward pass


class Network:
    """An MLP's forward pass: float32 [N, in] to [N, out], or to [K, N, out] for an ensemble."""

    def __init__(self, views: Views, module: nn.Module) -> None:
        self.mlp = views.mlp(module, BLOCK)
        self.n_in, (self.members, _, self.n_out) = self.mlp.sizes[0], self.mlp.output.shape

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        outputs = np.empty((self.members, len(inputs), self.n_out), f32)
        predict(self.mlp, inputs, outputs)
        return outputs[0] if self.mlp.transposed else outputs

    def on_tensor(self, inputs: Tensor) -> Tensor:
        return torch.from_numpy(self(inputs.contiguous().numpy()))


def with_kernels(views: Views, module: M, *names: str) -> M:
    """A shallow copy of `module`, whose MLPs of these `names` run as kernels. It passes no gradients."""
    views.watch(module)
    twin = copy.copy(module)
    vars(twin).update({name: Network(views, getattr(module, name)).on_tensor for name in names})
    return twin


class Observations:
    """An `ObservationPreprocessor` without images."""

    def __init__(self, views: Views, preprocessor: ObservationPreprocessor) -> None:
        self.preprocessor, self.normalizer = preprocessor, views.normalizer(preprocessor)
        first, *others = preprocessor.spaces.values()
        self._vector_shape = first.shape if len(first.shape) == 1 and not others else None

    def flatten(self, obs: Any) -> np.ndarray:
        """A new float32 array [N, O]."""
        if type(obs) is np.ndarray and obs.shape[1:] == self._vector_shape and obs.dtype.kind == "f":
            return obs.astype(f32, order="C")
        return self.preprocessor.flatten(obs).numpy(force=True).reshape(-1, self.preprocessor.size).copy()

    def update(self, flat: np.ndarray) -> None:
        if self.normalizer.seen[0]:
            observe(self.normalizer, flat)
        else:  # the first rows also set the clip
            self.preprocessor.update(torch.from_numpy(flat))

    def standardize(self, flat: np.ndarray) -> np.ndarray:
        """In place."""
        standardize(self.normalizer, flat)
        return flat


def normal(*shape: int) -> np.ndarray:
    """From torch's generator, as the torch code would draw it."""
    return torch.randn(shape).numpy()
