"""From torch's modules and optimisers to the arrays of the kernels, which share their memory."""

import math
from collections.abc import Sequence
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor, nn

from tianshou_ext.kernels.changes import Changes
from tianshou_ext.kernels.critics import Critics
from tianshou_ext.kernels.jit import f32
from tianshou_ext.kernels.layers import NORM_EPS
from tianshou_ext.kernels.mlp import Mlp
from tianshou_ext.kernels.optim import Adam, Dual
from tianshou_ext.kernels.rows import Normalizer
from tianshou_ext.nn.mlp import EnsembleLinear
from tianshou_ext.nn.observations import ObservationPreprocessor
from tianshou_ext.nn.optim import FusedAdam, start_adam

ALIGNMENT = 64  # bytes: a cache line, and the widest vector register

_joined: WeakValueDictionary[tuple[int, ...], np.ndarray] = WeakValueDictionary()


class Unsupported(Exception):
    """No kernel applies. The message completes the words "torch is used, because"."""


def needs(condition: object, otherwise: str) -> None:
    if not condition:
        raise Unsupported(otherwise)


def zeros(*shape: int) -> np.ndarray:
    """Aligned float32, which vector registers read fastest."""
    size = math.prod(shape)
    spare = np.zeros(size + ALIGNMENT // 4, f32)
    first = -spare.ctypes.data % ALIGNMENT // 4
    return spare[first : first + size].reshape(shape)


def split_like(vector: np.ndarray, tensors: Sequence[Tensor]) -> list[Tensor]:
    """Views of `vector`. Each is a storage of its own to torch, so it is saved and copied alone."""
    parts = np.split(vector, np.cumsum([tensor.numel() for tensor in tensors])[:-1])
    return [torch.from_numpy(part.reshape(tensor.shape)) for part, tensor in zip(parts, tensors, strict=True)]


def join(tensors: Sequence[Tensor]) -> np.ndarray:
    """Move `tensors` back to back into one vector, unless they are there already, and return that."""
    vector = _joined.get(tuple(map(Tensor.data_ptr, tensors)))
    if vector is None:
        vector = zeros(sum(tensor.numel() for tensor in tensors))
        for tensor, view in zip(tensors, split_like(vector, tensors), strict=True):
            tensor.data = view.copy_(tensor.detach())
        _joined[tuple(map(Tensor.data_ptr, tensors))] = vector
    return vector


class Views:
    """Makes a kernel's arrays, and tells later whether they still belong to the modules and optimisers.

    They no longer do after `to`, after an optimiser's `load_state_dict`, or when a user replaces a part.
    """

    def __init__(self) -> None:
        self.changes = Changes()
        self._optimizers: list[tuple[torch.optim.Optimizer, np.ndarray]] = []

    def mlp(self, module: nn.Module, rows: int, trained: bool = False) -> Mlp:
        """`module`, which must be a plain MLP, with room for `rows` rows."""
        self.watch(*module.modules())
        linears, has_norm, activation = _read_layers(module)
        silu = isinstance(activation, nn.SiLU)
        needs(not (silu and trained), "the kernel trains only networks with ReLU")
        transposed = isinstance(linears[0], nn.Linear)
        members = 1 if transposed else len(linears[0].weight)
        sizes = [linears[0].weight.shape[1], *(layer.bias.shape[-1] for layer in linears)]
        counts = [layer.weight.numel() + layer.bias.numel() for layer in linears]
        parameters, depth = list(module.parameters()), len(has_norm)
        weights, layer_size = self.vector(parameters), -(-rows * max(sizes[1:]) // 16) * 16
        needs(len(weights) == sum(counts), "a network shares or adds weights")
        grads = zeros(len(weights) if trained else 0)
        if trained:
            for parameter, grad in zip(parameters, split_like(grads, parameters), strict=True):
                parameter.grad = grad
        return Mlp(
            weights=weights,
            grads=grads,
            sizes=np.array(sizes, np.int64),
            starts=np.cumsum([0, *counts[:-1]], dtype=np.int64),
            has_norm=np.array(has_norm, bool),
            slope=f32(1 if silu else getattr(activation, "negative_slope", 0)),
            silu=silu,
            transposed=transposed,
            output=zeros(members, rows, sizes[-1]),
            output_grad=zeros(members, rows, sizes[-1]),
            input_grad=zeros(members, rows, sizes[0]),
            hidden=zeros(members, depth, layer_size),
            normed=zeros(members, depth, layer_size),
            inv_std=zeros(members, depth, rows),
            scratch=zeros(2, layer_size),
        )

    def critics(
        self,
        online: nn.Module,
        target: nn.Module,
        act_shape: tuple[int, int],
        target_range: tuple[float | None, float | None],
        huber: bool = False,
    ) -> Critics:
        (rows, _), (low, high) = act_shape, target_range
        network = self.mlp(online, rows, trained=True)
        return Critics(
            online=network,
            target=self.follower(target, network),
            inputs=zeros(rows, network.sizes[0]),
            td_target=zeros(rows),
            act_grad=zeros(*act_shape),
            low=f32(-np.inf if low is None else low),
            high=f32(np.inf if high is None else high),
            huber=f32(1 if huber else np.inf),
        )

    def follower(self, module: nn.Module, online: Mlp) -> Mlp:
        """A target network or an average of `online`."""
        network = self.mlp(module, online.output.shape[1])
        needs(len(network.weights) == len(online.weights), "a target network differs from its online one")
        return network

    def adam(self, optim: torch.optim.Optimizer, parameters: Any) -> Adam:
        """`optim`, which must be a plain Adam of just these `parameters`."""
        parameters, (group, *others) = list(parameters), optim.param_groups
        plain = type(optim) in (torch.optim.Adam, FusedAdam) and not others
        variants = ("amsgrad", "maximize", "decoupled_weight_decay")
        needs(plain and not any(map(group.get, variants)), "the optimiser is not plain Adam")
        needs(
            not optim._optimizer_step_pre_hooks | optim._optimizer_step_post_hooks, "an optimiser has hooks"
        )
        trained = [parameter for parameter in group["params"] if parameter.requires_grad]
        needs(list(map(id, trained)) == list(map(id, parameters)), "an optimiser trains only some weights")
        start_adam(optim)
        optim._opt_called = True  # type: ignore[attr-defined]  # or a scheduler warns that it never steps
        states = [optim.state[parameter] for parameter in parameters]
        self.changes.watch(vars(optim), optim.state, *states)
        self.changes.trained += parameters
        self._optimizers.append((optim, settings := np.zeros(5)))
        moments = (self.vector([state[key] for state in states]) for key in ("exp_avg", "exp_avg_sq", "step"))
        return Adam(*moments, settings)  # type: ignore[call-arg]

    def dual(
        self, log_value: Tensor, optim: torch.optim.Optimizer | None, floor: float, ceiling: float
    ) -> Dual:
        adam = self.adam(optim, [log_value]) if optim else Adam(zeros(0), zeros(0), zeros(0), np.zeros(5))
        bounds = f32(math.log(floor) if floor else -np.inf), f32(math.log(ceiling))
        return Dual(self.array(log_value), zeros(1), adam, *bounds)

    def normalizer(self, observations: ObservationPreprocessor) -> Normalizer:
        needs(not observations.images, "the observations hold images")
        needs(observations.frozen_encoder is None, "the encoder is your own")
        self.watch(observations, module := observations.standardizer)
        return Normalizer(
            *map(self.array, (module.count, module.mean, module.variance, module.std, module.clip))
        )

    def array(self, tensor: Tensor) -> np.ndarray:
        """`tensor` as a vector."""
        self._take([tensor])
        return tensor.detach().view(-1).numpy()

    def vector(self, tensors: Sequence[Tensor]) -> np.ndarray:
        self._take(tensors)
        return join(tensors)

    def _take(self, tensors: Sequence[Tensor]) -> None:
        self.changes.tensors += tensors
        needs(all(tensor.is_cpu for tensor in tensors), "the device is not the CPU")
        needs(all(x.dtype in (torch.float32, torch.int64) for x in tensors), "the weights are not float32")

    def watch(self, *modules: nn.Module) -> None:
        """Notice if one of these gets another child, tensor or hook."""
        for module in modules:
            hooks = module._forward_hooks, module._forward_pre_hooks, module._backward_hooks
            self.changes.watch(module._modules, module._parameters, module._buffers, *hooks)

    def are_current(self) -> bool:
        """Whether the arrays can be used. If so, they now have the optimisers' latest settings."""
        if self.changes.any():
            return False
        for optim, settings in self._optimizers:
            group = optim.param_groups[0]
            settings[:] = group["lr"], *group["betas"], group["eps"], group["weight_decay"]
        return True


def _read_layers(module: nn.Module) -> tuple[list[Any], list[bool], nn.Module | None]:
    """An MLP's linear layers, whether each hidden one has a LayerNorm, and their activation."""
    parts = list(module.modules())
    hooked = any(x._forward_hooks or x._forward_pre_hooks or x._backward_hooks for x in parts)
    needs(not hooked, "a network has hooks")
    layers: list[Any] = [part for part in parts if not _is_container(part)]
    kind = type(layers[0])
    linears, has_norm, activations = [layers.pop(0)], [], []
    while len(layers) >= 2:
        has_norm.append(_is_plain_norm(layers[0]))
        activations.append(layers[has_norm[-1]])
        linears += layers[has_norm[-1] + 1 : has_norm[-1] + 2]
        del layers[: has_norm[-1] + 2]
    needs(
        kind in (nn.Linear, EnsembleLinear)
        and not layers
        and len(linears) == len(activations) + 1
        and all(type(layer) is kind and layer.bias is not None for layer in linears)
        and all(type(one) in (nn.ReLU, nn.LeakyReLU, nn.SiLU) for one in activations)
        and len(set(map(repr, activations))) <= 1,
        "a network has layers that the kernel lacks",
    )
    return linears, has_norm, next(iter(activations), None)


def _is_container(module: nn.Module) -> bool:
    """Torch's plain ones and ours only pass their input on, from child to child."""
    ours = type(module).__module__.startswith("tianshou_ext.") and not module._parameters
    return ours or type(module) in (nn.Sequential, nn.ModuleList, nn.ModuleDict)


def _is_plain_norm(module: Any) -> bool:
    return (
        type(module) is nn.LayerNorm
        and not module.elementwise_affine
        and math.isclose(module.eps, NORM_EPS, rel_tol=1e-6)
    )
